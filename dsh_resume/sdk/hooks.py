"""Defines the `hooks` capability: how an agent is made to call `dsh hook`, and what its calls mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.sdk.types import Source

__all__ = ["OWN_FILE", "HookEvent", "Hooks", "Trigger", "own_file_text"]

Trigger = Literal["mid-turn", "turn-end", "compaction", "exit"]

HOOK_ARGUMENTS = ("-EP", "-m", "dsh_resume", "hook")
"""The arguments after the interpreter in each of our hooks. `-EP` stops the project's modules from being imported."""

LIMIT_ARGUMENTS = ("-EP", "-m", "dsh_resume", "limit-hook")

OWN_FILE = "Written by `dsh hooks install`, which replaces any edits. `dsh hooks uninstall` removes it."
"""Marks a file as wholly ours."""


class HookEvent(NamedTuple):
    """A request to save the session in `path`, or without a path the one with `session_id`.

    If the agent fires the event before it writes the data, `awaited` are the pieces of the line to wait for. Where the
    file is not plain lines, `is_written` is asked instead, until it returns true.
    """

    trigger: Trigger
    path: Path | None
    awaited: tuple[bytes, ...] = ()
    session_id: str | None = None
    is_written: Callable[[Source], bool] | None = None


class Hooks(ABC):
    """Edits the text of an agent's hook file, and parses its events. Only the core reads and replaces files."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @abstractmethod
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        """Return the file's text with hooks that run `command`, in place of any that we installed before.

        A `command` of `None` removes our hooks. Empty text stands for no file. Text that needs no change is returned
        as it is. Raise `DshError` rather than lose anything of the user's.
        """

    @abstractmethod
    def event(self, payload: bytes) -> HookEvent | None:
        """Return the event that the hook's standard input describes, or `None` if there is nothing to save.

        Raise `ValueError` if the input is malformed.
        """

    def own_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        """Return further files that the hooks need, each with `OWN_FILE` in its text. One with `#!` is executable."""
        return {}

    def limit_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        """Return files, each with `OWN_FILE` in its text, that make the agent run `command` when a turn has failed.

        Its input is `{"session_id": …, "error": …}`. At a usage limit it prints how to go on in another agent, which
        the agent must show its user, and not its model.
        """
        return {}

    def advice(self, text: str) -> str:
        """Return what the user must still do for the hooks in this text to run."""
        return ""


def own_file_text(text: str, file: Path, wanted: str) -> str:
    """Do what `Hooks.edit` does, for a file that is wholly ours: return `wanted`, which has `OWN_FILE` or is empty.

    A file without that mark is the user's. It stays, and installing is refused.
    """
    if not text or OWN_FILE in text:
        return wanted
    if wanted:
        raise DshError(f"{file} was not written by `dsh`.", hint="Rename it, and try again.")
    return text
