"""Saving and showing handoff notes."""
