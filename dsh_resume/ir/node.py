"""The node: one entry of a session's log."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from dsh_resume.ir.base import Image, Text
from dsh_resume.ir.extension import Opaque, Reasoning, ToolCall, ToolResult, Usage

Time = Annotated[datetime, Meta(tz=True)]
Part = Text | Image | Reasoning | ToolCall | ToolResult | Opaque
Role = Literal["user", "assistant", "tool", "context", "compaction", "event"]

OURS = "[DSH-Resume]"
"""Opens each message that we add to a session, so that it is known again in any format."""


class Node(Struct, omit_defaults=True, gc=False):
    """One entry of the log. Treat it as immutable once it is in one.

    Roles: `user` is a prompt and starts a turn. `assistant` is model output. `tool` holds results. `context` is
    anything else that the model is sent from the user's side: the output of a user's command, a subagent's report,
    injected text. `compaction` replaces all before it with its parts. `event` is never sent.

    `reply` is shared by the nodes of one model response; neighbouring assistant nodes without one form one response.
    `thread` names the subagent that the node belongs to. `keeps` lists the earlier nodes that a compaction leaves in
    the context, after itself. `sealed_by` names the only provider that can read a compaction. `amends` makes an event
    replace the content of an earlier node with its own parts, or hide it if it has none. `error` is the provider's
    error that ended a turn. `stream` (absent: the main one) and `line` locate the native record.
    `meta["turn"]` is a unique id for the nodes from here on, from an agent whose forks keep it but not the times.
    """

    role: Role
    parts: tuple[Part, ...] = ()
    time: Time | None = None
    id: str = ""
    parent: str | None = None
    reply: str | None = None
    thread: str | None = None
    model: str | None = None
    usage: Usage | None = None
    keeps: tuple[str, ...] = ()
    sealed_by: str | None = None
    amends: str | None = None
    error: str | None = None
    ours: bool = False
    stream: str | None = None
    line: int | None = None
    meta: dict[str, str] | None = None
    # The record itself, for a restore into the same agent. A reader attaches it; it is never stored with the IR.
    native: bytes | None = None

    def with_parts(self, parts: Iterable[Part]) -> "Node":
        """The node with other content. It no longer stands for its native record."""
        return structs.replace(self, parts=tuple(parts), native=None)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def text(self) -> str:
        """What was said, without injected text."""
        return text_of(self.parts)


def text_of(parts: Iterable[Part]) -> str:
    """The text parts that are not injected, a blank line apart."""
    return "\n\n".join(part.text for part in parts if isinstance(part, Text) and not part.injected)
