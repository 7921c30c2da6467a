"""Remotes, push and pull."""
