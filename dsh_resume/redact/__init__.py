"""Finds likely secrets in text, and replaces them. Knows no store and no agent."""
