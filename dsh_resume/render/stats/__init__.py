"""Statistics for people: one set of charts, drawn in a terminal or on a page."""
