"""Writes commands for the user to paste into a shell.

Other programs are called `dsh` too, such as DeepSeek Harness. Where a shell would run one of those, our commands are
written with a name that reaches us.
"""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

_LAUNCHER_BYTES = 1 << 20

# A command is in backticks, follows a colon or a colour, or starts a line.
_OUR_COMMAND = re.compile(r"(`|: |\x1b\[36m|^ *)dsh(?= [a-zA-Z]| {2}|`)", re.MULTILINE)


def quote(word: str) -> str:
    """Return the text as one word of a command."""
    return shlex.quote(word)


def command_line(argv: Sequence[str], cwd: str | None = None) -> str:
    """Return the line that runs `argv`, in `cwd` if that is given. It is empty if there is nothing to run.

    The program `dsh` is this one.
    """
    words = [own_command(), *map(quote, argv[1:])] if argv and argv[0] == "dsh" else map(quote, argv)
    line = " ".join(words)
    return f"cd {quote(cwd)} && {line}" if line and cwd is not None else line


def own_command() -> str:
    """Return what runs this program in the user's shell: `dsh`, unless that is another program there."""
    return _own_command(os.environ.get("PATH", ""))


def unmistakable_command() -> str:
    """Return what runs this program even where `dsh` does not, as in the shell of an agent that has that name."""
    return _other_command(os.environ.get("PATH", ""))


def with_own_command(text: str) -> str:
    """Return text of ours with each `dsh` command in it starting as `own_command` does."""
    if "dsh" not in text or (command := own_command()) == "dsh":
        return text
    return _OUR_COMMAND.sub(lambda match: match[1] + command, text)


@lru_cache(maxsize=1)
def _own_command(path: str) -> str:
    import shutil

    found = shutil.which("dsh", path=path)
    if found is None or _starts_us(Path(found)):
        return "dsh"
    return _other_command(path)


def _other_command(path: str) -> str:
    import shutil

    return "dsh-resume" if shutil.which("dsh-resume", path=path) else f"{quote(sys.executable)} -P -m dsh_resume"


def _starts_us(launcher: Path) -> bool:
    """Return whether a program imports our package, as each launcher that an installer writes does."""
    try:
        with launcher.open("rb") as file:
            return b"dsh_resume." in file.read(_LAUNCHER_BYTES)
    except OSError:
        return False
