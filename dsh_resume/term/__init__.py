"""Text for people: wording, colours and tables. Nothing here prints."""
