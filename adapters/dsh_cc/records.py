"""Declares Claude Code's records, with only the fields that we read, and lists those that are only bookkeeping."""

from typing import Any

from msgspec import Raw, Struct

from dsh_resume.sdk import Lines

SIGNER = "anthropic"
PROXY_SIGNER = "anthropic-compatible"
"""Stands for any other endpoint, where thinking often has no signature at all."""
ORIGIN_KEY = "dshOrigin"
ROLE_KEY = "dshRole"
"""Marks a line that we translated: it has this role, and its text is literal whatever tags it holds."""
SPILL_KEY = "dshSpill"

BOOKKEEPING = frozenset(
    {
        # Titles and labels.
        *("agent-color", "agent-name", "agent-setting", "ai-title", "custom-title", "pr-link", "summary", "tag"),
        # Where the session is, and in what state.
        *("continued-in", "derived-from", "ended-by-model", "last-prompt", "relocated", "resume-head-vouch"),
        *("dev-mods", "memory-mode", "mode", "permission-mode", "repl-mode", "worktree-state"),
        # Accounts and other devices.
        *("atis-latch", "bridge-session", "history-suppression", "host-row", "hybrid-organization", "session-owner"),
        *("artifact-autoreact-ledger", "artifact-comment-monitor", "frame-link", "isolation-latch", "observer-ref"),
        # Logs and counters, which repeat what the messages say.
        *("api-request", "api-request-blob", "api-request-resumed", "api-request-route", "api-request-shape"),
        *("call-started", "cost-state", "denial-counts", "progress", "queue-operation", "tools-used"),
        *("attribution-snapshot", "data-flow-handover", "data-flow-incomplete", "data-flow-records"),
        *("file-history-delta", "file-history-snapshot", "speculation-accept"),
        # A shorter form in which a result is sent. The whole result is in its own record.
        "content-replacement",
    }
)
"""The types of record that hold nothing of the conversation."""

SYSTEM_BOOKKEEPING = frozenset(
    {
        # Marks in the chain.
        *("compact_boundary", "microcompact_boundary", "rewind_stand_in", "stop_hook_summary", "turn_duration"),
        # Retries and changes of model.
        *("api_error", "api_metrics", "model_consent_fallback", "model_fallback"),
        *("model_refusal_fallback", "model_refusal_no_fallback"),
        # Notices on the screen.
        *("agents_killed", "away_summary", "bridge_status", "cloud_session_status", "informational", "memory_saved"),
        *("permission_retry", "read_divider", "scheduled_task_fire", "thinking"),
        # A copy of the plan file, for a session in the cloud.
        "file_snapshot",
    }
)
"""The subtypes of `system` record that the model is never sent."""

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
    rendered_role: Any = None
    request_id: Any = None
    api_block_index: Any = None
    origin: Raw = _ABSENT
    permission_mode: Any = None
    relocated_cwd: Any = None
    worktree_session: Raw = _ABSENT
    summarize_metadata: Raw = _ABSENT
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
    data: Raw = _ABSENT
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
    text: str | None = None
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
    cache_creation: Any = None
    speed: Any = None


class Message(Struct, gc=False):
    content: Body
    id: str | None = None
    model: str | None = None
    usage: Tokens | None = None
    stop_reason: Any = None


class _ReportedMessage(Struct, gc=False):
    id: str
    model: str
    usage: Tokens


class _ReportedRecord(Struct, gc=False):
    message: _ReportedMessage


class SubagentProgress(Struct, rename="camel", gc=False):
    """The `data` of a `progress` record that repeats a line of a subagent's response."""

    message: _ReportedRecord
    agent_id: str | None = None


class Ending(Struct, gc=False):
    """The part of a message that says why the model stopped."""

    stop_reason: str | None = None


class Attachment(Struct, rename="camel", gc=False):
    type: str
    prompt: Raw = _ABSENT
    command_mode: str | None = None
    is_meta: bool | None = None
    origin: Raw = _ABSENT


class Sender(Struct, gc=False):
    """The `origin` of a message: a person, a background task or another session, for example."""

    kind: str = ""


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


class SummarizeMetadata(Struct):
    direction: str = ""


class Worktree(Struct, rename="camel"):
    worktree_path: str
    original_cwd: str | None = None


class SubagentMeta(Struct, rename="camel"):
    tool_use_id: str | None = None
