"""Holds the logic of each command, in a module named after it, and the modules that the commands share.

A public function takes `runtime` as its last keyword, and `dsh_resume.api` exports it. An internal one takes it first.
All of them return plain values and print nothing.
"""
