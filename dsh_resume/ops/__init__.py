"""The use cases, and what they share. They take a `Runtime`, return plain values, and print nothing."""

SHORT_ID = 12
"""How much of a snapshot id people are shown."""

SHORT_SESSION_ID = 13
"""And of a session's: the first two groups of a UUID."""
