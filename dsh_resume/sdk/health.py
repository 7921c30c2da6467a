"""Defines what `dsh doctor` asks an adapter: how its agent ends a turn, and what it loses or refuses."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct

from dsh_resume.ir import Branch, Node, Session, ToolCall, ToolResult, text_of
from dsh_resume.sdk.types import Source

if TYPE_CHECKING:
    from dsh_resume.sdk.host_log import HostLogDiagnosis

__all__ = ["Ending", "Finding", "Health"]

Ending = Literal["closed", "open", "approval", "failed"]
"""How the last turn ended. A turn that the user cancelled is closed."""
Level = Literal["problem", "warning", "info"]

_MAX_QUOTE_LENGTH = 300


class Finding(Struct, frozen=True):
    """Something that `doctor` reports. A `problem` makes it exit with 3.

    `line`, `time` and `text` are the evidence, and `next` is what the user should do.
    """

    kind: str
    level: Level
    message: str
    next: str | None = None
    line: int | None = None
    time: datetime | None = None
    text: str | None = None

    @classmethod
    def at(cls, node: Node, kind: str, level: Level, message: str) -> "Finding":
        """Return a finding that has this node as its evidence."""
        calls = " ".join(f"{call.name} {call.arguments}" for call in node.calls)
        results = text_of(part for result in node.results for part in result.content)
        text = node.error or calls or results or node.text
        return cls(kind, level, message, line=node.line, time=node.time, text=text[:_MAX_QUOTE_LENGTH] or None)


class Health:
    """Answers the questions of `dsh doctor` about one agent.

    Every method only reads, and has a default that suits an agent of which nothing more is known.
    """

    programs: ClassVar[tuple[str, ...]] = ()
    """The names of the agent's processes."""
    limits_images: ClassVar[bool] = True
    """Whether the agent's model may be one that limits the number and size of images."""
    expires_by_file_time: ClassVar[bool] = True
    """Whether `expires` follows the time of the session's file, and not a time that the session records."""

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return how the last turn ended. `guess` is what the nodes alone suggest."""
        return guess

    def faults(self, source: Source, branch: Branch) -> Iterable[Finding]:
        """Return the damage that affects only this agent. The core finds bad bytes, broken links and orphan results."""
        return ()

    def bridges(self, before: Node, after: Node) -> bool:
        """Return whether the agent itself joins these two nodes when the link between them is broken."""
        return False

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        """Return the result without what differs on every run, such as timings, or `None` if the call only waits."""
        return result.content

    def owner(self, source: Source, session_id: str) -> int | None:
        """Return the pid of the process that has the session loaded, or its database open."""
        return None

    def expires(self, source: Source) -> datetime | None:
        """Return when the agent will delete the session automatically, or `None` if it is not known to."""
        return None

    def setup(self, sessions: Mapping[str, Source]) -> Iterable[Finding]:
        """Check the agent's settings, and its index of these sessions."""
        return ()

    def logs(self, sessions: Mapping[str, Source]) -> Iterable[Path]:
        """Return the logs in which `diagnose_log` should look for trouble with these sessions."""
        return ()

    def diagnose_log(self, path: Path, typed: Path) -> "HostLogDiagnosis | None":
        """Return what a log shows, or `None` if it is not this agent's. The result names the file as it was `typed`."""
        return None
