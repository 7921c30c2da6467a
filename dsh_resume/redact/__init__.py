"""Finds likely secrets in text, and replaces them. It knows no store and no agent.

`rules` says what a secret looks like, and how to add a rule. `scan` applies the rules, and `replace` redacts.
"""
