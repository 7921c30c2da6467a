"""The `hooks` capability: how an agent is made to call `dsh hook`, and what its calls mean."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

__all__ = ["HookEvent", "Hooks", "Trigger"]

Trigger = Literal["mid-turn", "turn-end", "compaction", "exit"]

HOOK_ARGUMENTS = ("-EP", "-m", "dsh_resume", "hook")
"""They follow the interpreter in every hook of ours. `-EP` keeps the project's modules out of our imports."""


class HookEvent(NamedTuple):
    """Keep the session in `path`. If the event precedes its data, `awaited` are the pieces of the line to wait for."""

    trigger: Trigger
    path: Path
    awaited: tuple[bytes, ...] = ()


class Hooks(ABC):
    """Touches no disk: the core reads and replaces `file`."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @abstractmethod
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        """The file's text with hooks that run `command`, in place of any earlier ones of ours; without any for `None`.

        Empty text stands for no file. Text that is already so comes back unchanged. Raise `DshError` rather than
        lose anything of the user's.
        """

    @abstractmethod
    def event(self, payload: bytes) -> HookEvent | None:
        """What the command's standard input means; `None` if there is nothing to keep. `ValueError` if malformed."""

    def advice(self, text: str) -> str:
        """What the user must still do for the hooks in this text to run."""
        return ""
