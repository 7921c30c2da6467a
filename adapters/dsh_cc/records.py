"""Declares Claude Code's records, with only the fields that we read."""

from typing import Any

from msgspec import Raw, Struct

from dsh_resume.sdk import Lines

SIGNER = "anthropic"
ORIGIN_KEY = "dshOrigin"
ROLE_KEY = "dshRole"
"""Marks a line that we translated: it has this role, and its text is literal whatever tags it holds."""
SPILL_KEY = "dshSpill"

_ABSENT = Raw(b"null")


class Record(Struct, rename="camel", gc=False):
    """One line of a session file.

    Fields that differ between types and releases are loosely typed, so that an odd value does not cost the line.
    """

    type: str
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    timestamp: Any = None
    cwd: str | None = None
    git_branch: str | None = None
    version: Any = None
    subtype: str | None = None
    message: Raw = _ABSENT
    content: Raw = _ABSENT
    tool_use_result: Raw = _ABSENT
    attachment: Raw = _ABSENT
    rendered: Raw = _ABSENT
    compact_metadata: Raw = _ABSENT
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    leaf_uuid: str | None = None
    explicit: bool | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    summary: Any = None
    tool_use_id: str | None = None
    name: Any = None
    input: Raw = _ABSENT
    dsh_origin: Any = None
    dsh_role: Any = None
    dsh_spill: Any = None

    @property
    def is_message(self) -> bool:
        return self.type in ("user", "assistant")


RECORDS = Lines(Record)


class BlockSource(Struct, gc=False):
    type: str = ""
    media_type: str = ""
    data: str = ""
    url: str = ""


class Block(Struct, gc=False):
    """A content block of any type."""

    type: str
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: Any = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Raw = _ABSENT
    is_error: bool | None = None
    source: BlockSource | str | None = None
    tool_name: str = ""


Body = str | list[Block]


class Tokens(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class Message(Struct, gc=False):
    content: Body
    id: str | None = None
    model: str | None = None
    usage: Tokens | None = None


class Ending(Struct, gc=False):
    """The part of a message that says why the model stopped."""

    stop_reason: str | None = None


class Attachment(Struct, rename="camel", gc=False):
    type: str
    prompt: Raw = _ABSENT
    command_mode: str | None = None
    is_meta: bool | None = None


class Rendered(Struct, gc=False):
    """A message that Claude Code made from an attachment and sent to the model."""

    content: Body


class PreservedMessages(Struct):
    uuids: tuple[str, ...] = ()


class PreservedSegment(Struct, rename="camel"):
    head_uuid: str
    tail_uuid: str


class CompactMetadata(Struct, rename="camel"):
    preserved_messages: PreservedMessages | None = None
    preserved_segment: PreservedSegment | None = None


class SubagentMeta(Struct, rename="camel"):
    tool_use_id: str | None = None
