"""Declares the records of a pi session file, with only the fields that we read."""

from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from dsh_resume.sdk import Lines

ORIGIN_TYPE = "dsh-resume.origin"
"""The entry that says where a written session came from has this `customType`."""


class Record(Struct, rename="camel", gc=False):
    """The base of pi's records, whose keys are in camel case."""


class Entry(Record):
    """Any line of a session.

    Its body is decoded separately, so that one of the wrong shape does not break the chain.
    """

    type: str = ""
    id: Any = None
    parent_id: str | UnsetType | None = UNSET
    timestamp: Any = None
    message: Raw = Raw()


ENTRIES = Lines(Entry)


class Header(Record):
    id: str
    cwd: str | None = None
    model_id: str | None = None  # Format 1 only.


class Block(Record):
    type: str = ""
    text: str = ""
    data: str = ""
    mime_type: str = ""
    thinking: str = ""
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
    content: Body = None
    display: bool = True

    provider: str | None = None
    model: str | None = None
    usage: Raw = Raw()
    stop_reason: str | None = None
    error_message: str | None = None

    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    details: Raw = Raw()

    command: str = ""
    output: str = ""
    exit_code: int | None = None
    cancelled: bool = False
    truncated: bool = False
    full_output_path: str | None = None
    exclude_from_context: bool = False


class Details(Record):
    """The details that a built-in tool adds to a result. An extension's tool may put anything there."""

    patch: str = ""
    full_output_path: str = ""


class Sections(Record):
    cwd: str


class SystemMessage(Record):
    sections: Sections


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


class SessionInfo(Record):
    name: str | None = None


class Custom(Record):
    custom_type: str
    data: Raw = Raw()
