"""The `skills` capability: where an agent looks for skills, and how a new session of it is shown a handoff note."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, json

from dsh_resume.sdk.json_hooks import with_handlers

__all__ = ["JsonStartHook", "Skills", "StartHook"]

START_ARGUMENTS = ("-EP", "-m", "dsh_resume", "start-hook")
"""They follow the interpreter in a start hook, and tell it from the hooks that keep sessions."""


class _Start(Struct):
    cwd: str
    source: str = "startup"


class StartHook(ABC):
    """Runs a command when a session starts, and gives the model what it prints. Touches no disk."""

    def __init__(self, file: Path, advice: str = "") -> None:
        """`advice` is what the user must still do for it to run."""
        self.file, self.advice = file, advice

    @abstractmethod
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        """As `Hooks.edit`, whose hooks it must leave alone."""

    def folder(self, payload: bytes) -> Path | None:
        """Where the session runs, by the command's input; `None` unless it is new. `ValueError` if malformed."""
        given = json.decode(payload, type=_Start)
        return Path(given.cwd) if given.source in ("startup", "clear") else None


class JsonStartHook(StartHook):
    """For the layout of `JsonHooks`."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return with_handlers(text, self.file, command, ["SessionStart"], START_ARGUMENTS, {"timeout": 10})


class Skills(NamedTuple):
    """A skill goes to `folder/NAME/SKILL.md`, unless a folder of `others` has `NAME` or `NAME.md`."""

    folder: Path
    others: tuple[Path, ...] = ()
    start_hook: StartHook | None = None
