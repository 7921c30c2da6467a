"""Writes commands for the user to paste into a shell."""

import shlex
from collections.abc import Sequence


def quote(word: str) -> str:
    """Return the text as one word of a command."""
    return shlex.quote(word)


def command_line(argv: Sequence[str], cwd: str | None = None) -> str:
    """Return the line that runs `argv`, in `cwd` if that is given. It is empty if there is nothing to run."""
    line = " ".join(map(quote, argv))
    return f"cd {quote(cwd)} && {line}" if line and cwd is not None else line
