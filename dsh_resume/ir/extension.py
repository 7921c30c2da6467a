"""The extension layer: reasoning, tool use and what else an agent records beside text."""

from typing import Any

from msgspec import Struct

from dsh_resume.ir.actions import Action, Hunk
from dsh_resume.ir.base import Image, Tagged, Text


class Reasoning(Tagged, frozen=True, tag="reasoning"):
    """The readable part of a model's thinking. A signature or ciphertext stays in the native record.

    `signer` names the provider that can verify it, and is `None` when nobody can.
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
    """A call as written, and its meaning. `arguments` is a string if the tool takes free text, or if garbled."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    action: Action | None = None
    namespace: str | None = None


Content = Text | Image | Opaque


class Spill(Struct, frozen=True, gc=False):
    """The full output lies in a file: `path` as the result spells it, and the snapshot's stream that holds it."""

    path: str
    stream: str


class Nested(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call that a script made, with its outcome."""

    call: ToolCall
    content: tuple[Content, ...] = ()
    is_error: bool = False
    exit_code: int | None = None


class ToolResult(Tagged, frozen=True, tag="result"):
    """`content` is exactly what the model is sent. `hunks` are the lines that an edit changed, where recorded."""

    call_id: str
    content: tuple[Content, ...] = ()
    is_error: bool = False
    exit_code: int | None = None
    hunks: tuple[Hunk, ...] = ()
    spill: Spill | None = None
    nested: tuple[Nested, ...] = ()


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Tokens of one model response. A later node of the `reply` may correct them. `input` leaves out cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Subagent(Struct, frozen=True, omit_defaults=True, gc=False):
    """A subagent whose transcript the snapshot holds in `stream`."""

    id: str
    stream: str
    call_id: str | None = None


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a session that we wrote came from: a snapshot, the node where it was cut, and a digest of its content."""

    adapter: str
    session_id: str
    snapshot: str
    leaf: str
    digest: str
