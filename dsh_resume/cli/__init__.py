"""Defines the commands. Each parses its options, calls its function in `ops`, and renders the result.

Only this package prints. A command imports `ops` when it runs, so that `--help` and completion start fast.
"""
