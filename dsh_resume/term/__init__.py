"""Formats text for people: wording, colours and tables.

Nothing here prints. `--help` imports this package, so it loads neither the IR nor any library at start-up.
"""
