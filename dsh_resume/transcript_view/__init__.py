"""A conversation as people read it, and as a page. It knows no store, so it can show only what it is handed."""
