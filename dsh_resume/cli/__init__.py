"""The commands: parse, call a use case, render. Only here is anything printed.

A command imports its use case when it runs, so that `--help` and completion start fast.
"""
