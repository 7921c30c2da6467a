"""Renders a conversation for people to read. It knows no store, so it can show only what it is given."""
