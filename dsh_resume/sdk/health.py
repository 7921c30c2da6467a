"""What `dsh doctor` asks an adapter: how its agent ends a turn, and what it loses or refuses."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import ClassVar, Literal

from msgspec import Struct

from dsh_resume.ir import Branch, Node, Session, ToolCall, ToolResult, text_of
from dsh_resume.sdk.types import Source

__all__ = ["Ending", "Finding", "Health"]

Ending = Literal["closed", "open", "approval", "failed"]
"""Of the last turn. A user's own cancel closes it."""
Level = Literal["problem", "warning", "info"]

_QUOTED = 300


class Finding(Struct, frozen=True):
    """A `problem` makes `doctor` exit with 3. `line`, `time` and `text` are the evidence, and `next` is what to do."""

    kind: str
    level: Level
    message: str
    next: str | None = None
    line: int | None = None
    time: datetime | None = None
    text: str | None = None

    @classmethod
    def at(cls, node: Node, kind: str, level: Level, message: str) -> "Finding":
        """With this node as its evidence."""
        calls = " ".join(f"{call.name} {call.arguments}" for call in node.calls)
        results = text_of(part for result in node.results for part in result.content)
        text = node.error or calls or results or node.text
        return cls(kind, level, message, None, node.line, node.time, text[:_QUOTED] or None)


class Health:
    """Every method only reads, and has a default that suits an agent of which nothing more is known."""

    programs: ClassVar[tuple[str, ...]] = ()
    """The names of the agent's processes."""
    limits_images: ClassVar[bool] = True
    """Whether its model may be one that takes few and small images."""

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """`guess` is what the nodes alone suggest."""
        return guess

    def faults(self, source: Source, branch: Branch) -> Iterable[Finding]:
        """Damage that only this agent suffers from. The core finds bad bytes, broken links and orphaned results."""
        return ()

    def bridges(self, before: Node, after: Node) -> bool:
        """Whether the agent itself joins these two when the link between them is broken."""
        return False

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        """The result without what differs on every run, such as timings. `None` for a call that only waits."""
        return result.content

    def owner(self, source: Source, session_id: str) -> int | None:
        """The pid of the process that has the session loaded, or its database open."""
        return None

    def expires(self, source: Source) -> datetime | None:
        """When the agent will delete the session by itself."""
        return None

    def setup(self, sessions: Mapping[str, Source]) -> Iterable[Finding]:
        """The agent's settings, and its index of these sessions."""
        return ()
