"""Defines the lines of a session, and answers what the ends of a file can tell.

Each line names its parent. A `user`, `assistant` or `tool_result` has a message in the form of Gemini's API, and a
`system` record has a `subtype` with a payload.
"""

from pathlib import Path
from typing import Any

from msgspec import Struct

from dsh_resume.ir import Origin
from dsh_resume.sdk import Lines, Source


class Base(Struct, rename="camel", omit_defaults=True):
    """Spells its fields as Qwen Code does."""


class Message(Base):
    role: str = ""
    parts: list[Any] | None = None


class Tokens(Base):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    cached_content_token_count: int | None = None
    total_token_count: int | None = None


class Outcome(Base):
    call_id: str = ""
    status: str = ""
    result_display: Any = None


class Ours(Base):
    """What we add to a record. Qwen Code leaves it alone."""

    origin: Origin | None = None
    role: str | None = None


class Record(Base):
    uuid: str
    parent_uuid: str | None  # Qwen Code skips a record without this key.
    session_id: str = ""
    timestamp: str | None = None
    type: str = ""
    subtype: str | None = None
    cwd: str | None = None
    version: str | None = None
    git_branch: str | None = None
    is_sidechain: bool = False
    model: str | None = None
    message: Message | None = None
    usage_metadata: Any = None  # An odd count must not cost the message.
    tool_call_result: Outcome | None = None
    system_payload: Any = None
    dsh: Any = None  # It is `Ours`, unless something has changed it.


RECORDS = Lines(Record)


def is_session(path: Path) -> bool:
    """Return whether a message has `parts`. The rest of a record is as Claude Code's."""
    return any(record.message and record.message.parts is not None for record in RECORDS.first(path))


def is_answer(record: Record) -> bool:
    """Return whether a record is a response that calls no tool."""
    parts = (record.message and record.message.parts) or ()
    return record.type == "assistant" and not any(isinstance(part, dict) and "functionCall" in part for part in parts)


def turn_finished(source: Source) -> bool:
    last = next((record for record in reversed(RECORDS.last(source.path)) if record.message), None)
    return last is not None and is_answer(last)
