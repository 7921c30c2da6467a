"""Defines the `skills` capability: where an agent looks for skills, and how a new session is shown a handoff note."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec import Struct, json

from dsh_resume.sdk.json_hooks import with_handlers

__all__ = ["JsonStartHook", "Skills", "StartHook"]

START_ARGUMENTS = ("-EP", "-m", "dsh_resume", "start-hook")
"""The arguments after the interpreter in a start hook. They distinguish it from the hooks that save sessions."""


class _StartPayload(Struct):
    cwd: str
    source: str = "startup"


class StartHook(ABC):
    """Makes an agent run a command when a session starts, and give the model what it prints.

    Only the core reads and replaces `file`. `advice` is what the user must still do for the hook to run.
    """

    def __init__(self, file: Path, advice: str = "") -> None:
        self.file, self.advice = file, advice

    @abstractmethod
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        """Do what `Hooks.edit` does, for the start hook alone. The hooks that save sessions must stay as they are."""

    def folder(self, payload: bytes) -> Path | None:
        """Return the session's folder from the hook's standard input, or `None` unless the session is new.

        Raise `ValueError` if the input is malformed.
        """
        start = json.decode(payload, type=_StartPayload)
        return Path(start.cwd) if start.source in ("startup", "clear") else None


class JsonStartHook(StartHook):
    """A start hook in the layout of `JsonHooks`, whose `options` and `comments` it has too."""

    options: ClassVar[Mapping[str, object]] = {"timeout": 10}
    comments: ClassVar[bool] = False

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return with_handlers(text, self.file, command, ["SessionStart"], START_ARGUMENTS, self.options, self.comments)


class Skills(NamedTuple):
    """Where an agent's skills and its start hook are installed.

    A skill goes to `folder/NAME/SKILL.md`, unless one of the folders in `others` has `NAME` or `NAME.md`.
    """

    folder: Path
    others: tuple[Path, ...] = ()
    start_hook: StartHook | None = None
