"""Holds the logic of each command, in a module named after it, and the modules that the commands share.

A public function takes `runtime` as its last keyword, and `dsh_resume.api` exports it. An internal one takes it first.
All of them return plain values and print nothing.

Larger parts of a command `NAME` are in `NAME_*.py`. `switch` is in `restore`, and `adapters` in `init`. Of the shared
modules, `discovery` and `refs` find what a user means; `places`, `membership` and `projects` tie sessions to folders;
and `traces`, `states`, `relatives`, `ancestry` and `conversations`, in this order, join them into conversations.
"""
