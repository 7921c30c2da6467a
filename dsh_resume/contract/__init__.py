"""Holds the tests that every registered adapter must pass: `pytest --pyargs dsh_resume.contract [-k NAME]`.

See docs/adapters.md. Nothing here is public.
"""
