"""Defines the nodes of a session's log and their parts.

Text and images are the base IR layer: messages that hold only these are a whole session. Reasoning, tool use and
whatever else an agent records are the extension IR layer.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from dsh_resume.ir.actions import Action, Hunk, Tagged

OURS = "[DSH-Resume]"
"""The marker that starts each message that we add to a session, so that it is recognized in any format."""

# Stored sessions hold these sentences, and readers know our messages by them, so they must not change.
NOTICE_PREFIX = f"{OURS} This session was moved"
SUMMARY_OPENING = f"{OURS} The earlier part of this session does not fit the context window. This digest stands for it."
LOST_START = f"{OURS} The start of this conversation is not recorded."


class Text(Tagged, frozen=True, tag="text"):
    """A piece of text.

    `injected` marks the agent's own boilerplate, such as a reminder of its tools, which no other agent is sent.
    `supplied` marks context that a user, skill, hook or tool gave the model through the agent, such as the text of a
    command or an attached file. It travels, but it is not the user's own words, so it makes no title.
    """

    text: str
    injected: bool = False
    supplied: bool = False


class Image(Tagged, frozen=True, tag="image"):
    """An image, whose `data` is base64."""

    media_type: str
    data: str


class Reasoning(Tagged, frozen=True, tag="reasoning"):
    """The readable part of a model's thinking. A signature or ciphertext stays in the native record.

    `signer` names the provider that can verify it, and is `None` if none can.
    """

    text: str = ""
    signer: str | None = None


class Opaque(Tagged, frozen=True, tag="opaque"):
    """Content that only its own agent can send, such as a document or a search that the provider ran.

    `text` stands for it elsewhere. Without one, it is lost outside that agent.
    """

    kind: str
    text: str = ""


class ToolCall(Tagged, frozen=True, tag="call"):
    """A tool call as it was written, and the action that it means.

    `arguments` is a string if the tool takes free text, or if they are garbled. `signer` names the provider that
    can verify the signature on the call, if its native record has one.
    """

    id: str
    name: str
    arguments: dict[str, Any] | str
    action: Action | None = None
    namespace: str | None = None
    signer: str | None = None


Content = Text | Image | Opaque


class Spill(Struct, frozen=True, gc=False):
    """The file in which an agent put a long tool output.

    `path` is spelled as in the result, and `stream` names the snapshot's stream that holds the file.
    """

    path: str
    stream: str


class Nested(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call that a script made, with its outcome."""

    call: ToolCall
    content: tuple[Content, ...] = ()
    is_error: bool = False
    exit_code: int | None = None


class ToolResult(Tagged, frozen=True, tag="result"):
    """The result of a tool call.

    `content` is exactly what the model is sent. `hunks` are the lines that an edit changed, where recorded.
    """

    call_id: str
    content: tuple[Content, ...] = ()
    is_error: bool = False
    exit_code: int | None = None
    hunks: tuple[Hunk, ...] = ()
    spill: Spill | None = None
    nested: tuple[Nested, ...] = ()


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """The token counts of one model response.

    A later node of the same `reply` may correct them. `input` leaves out cached tokens. Two things raise the price:
    `cache_write_1h` is the part of `cache_write` that is kept for an hour, and `fast` marks a priority or fast request.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    fast: bool = False


class Subagent(Struct, frozen=True, omit_defaults=True, gc=False):
    """A subagent whose transcript the snapshot holds in `stream`."""

    id: str
    stream: str
    call_id: str | None = None


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """The source of a restored session: a snapshot, the node where it was cut, and a digest of its content."""

    adapter: str
    session_id: str
    snapshot: str
    leaf: str
    digest: str


class ContextItem(Struct, frozen=True, omit_defaults=True, gc=False):
    """Something that an agent had at work beside the conversation, and that another agent may lack.

    `name` is the absolute path of an `instructions` or `memory` file, the name of a `skill` or of an `mcp` server, or a
    background `job`'s id; `plan-mode` has none. `about` says what a job does. An item that is not `active` ends an
    earlier one of the same kind and name.
    """

    kind: Literal["instructions", "memory", "skill", "mcp", "job", "plan-mode"]
    name: str = ""
    active: bool = True
    about: str = ""


Time = Annotated[datetime, Meta(tz=True)]

Part = Text | Image | Reasoning | ToolCall | ToolResult | Opaque

Role = Literal["user", "assistant", "tool", "context", "compaction", "event"]


class Node(Struct, omit_defaults=True, gc=False):
    """One entry of the log. Treat it as immutable once it is in a log.

    Roles: `user` is a prompt and starts a turn. `assistant` is model output. `tool` holds results. `context` is
    anything else that the model is sent from the user's side: the output of a user's command, a subagent's report,
    injected text. `compaction` replaces all before it with its parts. `event` is never sent.

    `reply` is shared by the nodes of one model response; neighbouring assistant nodes without one form one response.
    `thread` names the subagent that the node belongs to. `keeps` lists the earlier nodes that a compaction leaves in
    the context, after itself. `sealed_by` names the only provider that can read a compaction. `amends` makes an event
    replace the content of an earlier node with its own parts, or hide it if it has none. `error` is the provider's
    error that ended a turn. `stream` (absent: the main one) and `line` locate the native record.
    `working_context` lists what began or ended here: plan mode, a background job, the use of a skill.
    An event with a `thread` and a `usage` reports a subagent's response, which its own transcript may hold too.
    `meta["turn"]` is a unique id for the nodes from here on, from an agent whose forks copy that id but not the times.
    `meta["sent"]` is `first` or `last` for context that its agent sends before or after all else between two responses.
    `meta["instructions"]` names instructions of the user's that the native record holds, if their path is not known.
    `meta["results"]` is `unrecorded` for a response whose calls may have returned, although the log has no results.
    `meta["recorded-parent"]` is a link that the agent wrote by mistake, and that the reader corrected in `parent`.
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
    # The native record, for a restore into the same agent. A reader attaches it; it is never stored with the IR.
    native: bytes | None = None
    working_context: tuple[ContextItem, ...] = ()

    def with_parts(self, parts: Iterable[Part]) -> "Node":
        """Return a copy with other content. It has no native record, since the record no longer matches it."""
        return structs.replace(self, parts=tuple(parts), native=None)

    @property
    def calls(self) -> list[ToolCall]:
        # These run many times for each node, and a Struct's metaclass makes a failing `isinstance` six times slower.
        return [part for part in self.parts if type(part) is ToolCall]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if type(part) is ToolResult]

    @property
    def text(self) -> str:
        """The node's text, without injected text. Of a prompt, it is only the user's own words."""
        if self.role == "user":
            return text_of(part for part in self.parts if not (isinstance(part, Text) and part.supplied))
        return text_of(self.parts)


def text_of(parts: Iterable[Part]) -> str:
    """Join the text parts that are not injected, with a blank line between them."""
    return "\n\n".join([part.text for part in parts if type(part) is Text and not part.injected])
