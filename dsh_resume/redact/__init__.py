"""Finds likely secrets in text, and replaces them. It knows no store and no agent.

`rules` says what a secret looks like, and how to add a rule. `names` knows one by the name before it, and `values`
tells it from a harmless value. `scan` applies them all, and `replace` redacts.
"""
