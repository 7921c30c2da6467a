"""Declares the records of a rollout, with only the fields that we read."""

from typing import Any

from msgspec import Raw, Struct

from dsh_resume.ir import Origin


class LineMetadata(Struct, gc=False):
    compaction_output: Any = None


class Line(Struct, gc=False):
    """One line of a rollout.

    In the bare format of 2025 there is no `payload`: the line is the header, an item or a `record_type` marker.

    `dsh_role` is ours: the role of a message that we wrote, which Codex's format cannot tell from a prompt.
    """

    type: str = ""
    timestamp: Any = None
    ordinal: int | None = None
    payload: Raw = Raw()
    metadata: LineMetadata | None = None
    dsh_role: str | None = None
    record_type: Any = None


class GitInfo(Struct):
    commit_hash: str | None = None
    branch: str | None = None
    repository_url: str | None = None


class HistoryBase(Struct):
    """The place in another file where a fork or a revert starts. Despite its name, `thread_id` names a rollout."""

    thread_id: str
    end_ordinal_exclusive: int


class Provenance(Struct):
    """What we record in the header of a thread that we wrote."""

    title: str
    origin: Origin


class Header(Struct):
    """The first `session_meta`. The optional objects are decoded apart, so that a bad one costs only itself."""

    id: str
    timestamp: Any = None
    cwd: str | None = None
    cli_version: str | None = None
    model_provider: str | None = None
    source: Any = None
    parent_thread_id: str | None = None
    history_base: Any = None
    git: Any = None
    dsh: Any = None

    @property
    def is_subagent(self) -> bool:
        return isinstance(self.source, dict) and "subagent" in self.source

    @property
    def spawned_by(self) -> str | None:
        """Return the id of the parent thread, if this one is a subagent."""
        if not self.is_subagent:
            return None
        match self.source["subagent"]:
            case {"thread_spawn": {"parent_thread_id": str(parent)}}:
                return parent
        return self.parent_thread_id


class ContentItem(Struct, gc=False):
    """A part of a message, an output or a reasoning summary."""

    type: str = ""
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None


class Labels(Struct, gc=False):
    """What Codex says each part of a message is."""

    content_item_kinds: list[str | None] | None = None


class Item(Struct, gc=False, rename={"labels": "internal_chat_message_metadata_passthrough"}):
    """A Responses API item of any type."""

    type: str
    id: str | None = None
    role: str = ""
    author: str = ""
    content: list[ContentItem] | str | None = None
    summary: list[ContentItem] | None = None
    encrypted_content: str | None = None
    name: str | None = None
    namespace: str | None = None
    call_id: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None
    output: list[ContentItem] | str | dict[str, Any] | None = None
    action: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    revised_prompt: str | None = None
    result: Any = None
    labels: Labels | None = None


class Communication(Struct):
    """A message between agents, in the releases that give it a line of its own."""

    author: str
    content: str
    encrypted_content: str | None = None


class Compacted(Struct):
    message: str = ""
    replacement_history: list[Raw] | None = None


class Mode(Struct, gc=False):
    mode: str = ""


class Settings(Struct, gc=False):
    """A `turn_context`, or the settings of a `thread_settings_applied`."""

    service_tier: Any = None
    model: str | None = None
    model_provider_id: str | None = None
    cwd: str | None = None
    collaboration_mode: Mode | None = None


class Tokens(Struct, gc=False):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0


class TokenInfo(Struct, gc=False):
    total_token_usage: Tokens
    last_token_usage: Tokens


class Failure(Struct, gc=False):
    message: str = ""


class Change(Struct, gc=False):
    type: str = ""
    content: str = ""
    unified_diff: str = ""
    move_path: str | None = None


class DisplayRecord(Struct, gc=False):
    """The display record of a tool's run: the item of an `item_completed`, or a legacy `…_end` event."""

    type: str
    id: str = ""
    call_id: str = ""
    status: Any = None
    command: list[str] | None = None
    cwd: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    process_id: Any = None
    user_facing_hint: str | None = None
    changes: dict[str, Change] | None = None
    stdout: str | None = None
    stderr: str | None = None
    path: str | None = None
    server: str = ""
    tool: str = ""
    arguments: Any = None
    invocation: dict[str, Any] | None = None
    result: Any = None
    agent_thread_id: str | None = None
    new_thread_id: str | None = None
    receiver_thread_ids: list[str] | None = None

    @property
    def failed(self) -> bool:
        match self.result:
            case {"Err": _} | {"isError": True} | {"Ok": {"isError": True}}:
                return True
        return self.status in ("failed", "declined")


class Event(Struct, gc=False):
    """An `event_msg`. Its other fields differ in shape from type to type, so they are decoded when needed."""

    type: str
    item: Raw = Raw()
    info: Raw = Raw()
    error: Raw = Raw()
    thread_settings: Raw = Raw()
    thread_name: str | None = None
    num_turns: int = 0
    turn_id: Any = None
    collaboration_mode_kind: Any = None
    user_facing_hint: Any = None


class IndexEntry(Struct, gc=False):
    """A line of `session_index.jsonl`."""

    id: str
    thread_name: str
