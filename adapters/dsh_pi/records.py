"""Declares the records of a pi session file, with only the fields that we read."""

from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from dsh_resume.sdk import Lines

ORIGIN_TYPE = "dsh-resume.origin"
"""The entry that says where a written session came from has this `customType`."""

PLAN_MODE_TYPE = "plan-mode"
"""The `customType` under which the plan mode extension among pi's examples stores its state."""


class Record(Struct, rename="camel", gc=False):
    """The base of pi's records, whose keys are in camel case."""


class Entry(Record):
    """Any line of a session.

    Its body is decoded separately, so that one of the wrong shape does not break the chain. `dsh_prompt` marks a prompt
    that a restore copied from pi, and that is to be taken apart as it was there.
    """

    type: str = ""
    id: Any = None
    parent_id: str | UnsetType | None = UNSET
    timestamp: Any = None
    message: Raw = Raw()
    dsh_prompt: Any = None


ENTRIES = Lines(Entry)


class Header(Record):
    id: str
    cwd: str | None = None
    model_id: str | None = None  # Format 1 only.


class Block(Record):
    type: str = ""
    text: str | None = None
    data: str = ""
    mime_type: str = ""
    thinking: str = ""
    thinking_signature: Any = None
    id: str = ""
    name: str = ""
    arguments: Any = None
    namespace: str | None = None


Body = list[Block] | str | None


class Tokens(Record):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Message(Record):
    """A message of any role, or a `custom_message` entry."""

    role: str = ""
    content: Body | UnsetType = UNSET
    custom_type: str | None = None
    display: bool = True
    sections: dict[str, str | None] | None = None
    summary: str | None = None

    api: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: Raw = Raw()
    stop_reason: str | None = None
    error_message: str | None = None

    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    details: Raw = Raw()
    nested_calls: Raw = Raw()

    command: str = ""
    output: str = ""
    exit_code: int | None = None
    cancelled: bool = False
    truncated: bool = False
    full_output_path: str | None = None
    full_output_error: str | None = None
    exclude_from_context: bool = False


class Details(Record):
    """The details that a built-in tool adds to a result. An extension's tool may put anything there."""

    patch: str = ""
    full_output_path: str = ""


class NestedCall(Record):
    name: str = ""


class NestedCalls(Record):
    """The calls that a `codemode` script made. Their results are not recorded."""

    calls: tuple[NestedCall, ...] = ()


class SummaryEntry(Record):
    """A `compaction` or a `branch_summary`."""

    summary: str
    first_kept_entry_id: str | None = None
    first_kept_entry_index: int | None = None  # Format 1 only.
    usage: Raw = Raw()


class NewContent(Record):
    content: Body = None


class ContextEdit(Record):
    target_id: str
    replacement: NewContent | None


class ModelChange(Record):
    model_id: str
    provider: str | None = None


class PlanModeState(Record):
    enabled: bool


class SessionInfo(Record):
    name: str | None = None


class Custom(Record):
    custom_type: str
    data: Raw = Raw()
