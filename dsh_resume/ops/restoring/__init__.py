"""Writing a snapshot as a new session: which history, up to which point, in which folder."""
