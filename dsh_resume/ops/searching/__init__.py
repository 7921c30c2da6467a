"""`search`, its index, and getting a file back."""
