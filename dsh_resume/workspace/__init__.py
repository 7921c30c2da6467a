"""Captures and rebuilds a session's workspace: its project folder, and the git repository that holds it."""
