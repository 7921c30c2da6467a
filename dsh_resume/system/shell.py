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

from dsh_resume.system import windows_shell
from dsh_resume.system.host import is_windows
from dsh_resume.system.paths import plain_path
from dsh_resume.system.programs import split_variables, which

_LAUNCHER_BYTES = 1 << 20

# A command is in backticks, follows a colon or a colour, or starts a line.
_OUR_COMMAND = re.compile(r"(`|: |\x1b\[36m|^ *)dsh(?= [a-zA-Z]| {2}|`)", re.MULTILINE)


def quote(word: str) -> str:
    """Return the text as one word of a command."""
    return windows_shell.quote(word) if is_windows() else shlex.quote(word)


def command_line(argv: Sequence[str], cwd: str | None = None) -> str:
    """Return the line that runs `argv`, in `cwd` if that is given. It is empty if there is nothing to run.

    The program `dsh` is this one.
    """
    if not argv:
        return ""
    if argv[0] == "dsh":
        argv = [*_own_words(os.environ.get("PATH", "")), *argv[1:]]
    if is_windows():
        variables, rest = split_variables(argv)
        return windows_shell.line(rest, cwd and plain_path(cwd), variables)
    return shlex.join(argv) if cwd is None else f"cd {quote(cwd)} && {shlex.join(argv)}"


def hook_line(argv: Sequence[str]) -> str:
    """Return the line by which an agent's shell runs `argv`. `shlex.split` reads it on every system."""
    return windows_shell.hook_line(argv) if is_windows() else shlex.join(argv)


def own_command() -> str:
    """Return what runs this program in the user's shell: `dsh`, unless that is another program there."""
    return command_line(["dsh"])


def unmistakable_command() -> str:
    """Return what runs this program even where `dsh` does not, as in the shell of an agent that has that name."""
    return command_line(_other_words(os.environ.get("PATH", "")))


def with_own_command(text: str) -> str:
    """Return text of ours with each `dsh` command in it starting as `own_command` does."""
    if "dsh" not in text or (command := own_command()) == "dsh":
        return text
    return _OUR_COMMAND.sub(lambda match: match[1] + command, text)


@lru_cache(maxsize=1)
def _own_words(path: str) -> tuple[str, ...]:
    found = which("dsh", {"PATH": path})
    if found is None or _starts_us(Path(found)):
        return ("dsh",)
    return _other_words(path)


def _other_words(path: str) -> tuple[str, ...]:
    return ("dsh-resume",) if which("dsh-resume", {"PATH": path}) else (sys.executable, "-P", "-m", "dsh_resume")


def _starts_us(launcher: Path) -> bool:
    """Return whether a program imports our package, as each launcher that an installer writes does."""
    try:
        with launcher.open("rb") as file:
            return b"dsh_resume." in file.read(_LAUNCHER_BYTES)
    except OSError:
        return False
