"""Defines the lines of a session, and answers what the ends of a file can tell.

A line is the header, a message, or one of `$set`, `$patch` and `$rewindTo`, which change what came before. An older
release wrote one JSON document: the header with its `messages`.
"""

import re
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Raw, Struct, field, json

from dsh_resume.ir import Origin, Role
from dsh_resume.sdk import Lines, Stream, parse_time

SIGNER = "gemini"
CANCELLED = "Request cancelled."
API_ERROR = "[API Error"

_GUARD = "\u200b"
_DROPPED = re.compile(r"[\s\ufeff]*(/|\?|<session_context>|<hook_context>)")
_HEADER_FIELD = re.compile(rb'"(sessionId|projectHash|lastUpdated)"\s*:\s*"([^"\\]+)"')
_HEADER_BYTES = 4096
_PREAMBLE_ID = "d04923d38bb0f6017037e74183378ef4"
_PREAMBLE_BYTES = 1 << 16


class Base(Struct, rename="camel", omit_defaults=True):
    """Spells its fields as Gemini CLI does."""


class Tokens(Base):
    input: int = 0
    output: int = 0
    cached: int = 0
    thoughts: int = 0
    tool: int = 0


class Thought(Base):
    subject: str = ""
    description: str = ""


class CallRecord(Base):
    id: str = ""
    name: str = ""
    args: Any = None
    status: str = ""
    timestamp: str | None = None
    result: Any = None
    result_display: Any = None
    agent_id: str | None = None


class Ours(Base):
    """What we add to a header, or to a message. Gemini CLI leaves it alone."""

    origin: Origin | None = None
    cwd: str | None = None
    role: Role | None = None


class Record(Base):
    """Any line, and also the objects within one. `summary` is the title."""

    session_id: str = ""
    project_hash: str = ""
    start_time: str | None = None
    last_updated: str | None = None
    kind: str = ""
    summary: str | None = None
    directories: list[str] | None = None
    messages: list[Raw] | None = None

    id: str = ""
    timestamp: str | None = None
    type: str = ""
    content: Any = None
    thoughts: list[Thought] | None = None
    tool_calls: list[CallRecord] | None = None
    tokens: Any = None  # An odd count must not cost the message.
    model: str | None = None
    dsh: Any = None  # It is `Ours`, unless something has changed it.

    changes: "Record | None" = field(default=None, name="$set")
    patch: "Record | None" = field(default=None, name="$patch")
    rewind_to: str | None = field(default=None, name="$rewindTo")
    updates: "list[Record] | None" = None
    remove_ids: list[str] | None = None
    order_ids: list[str] | None = None


RECORDS = Lines(Record)


def is_dropped(text: str) -> bool:
    """Return whether a resume takes a user's message that starts so for a command, and drops it."""
    return _DROPPED.match(text) is not None


def guarded(text: str) -> str:
    """Return the text with an invisible character before it, if it would be dropped. A space would not help."""
    return _GUARD + text if is_dropped(text.lstrip(_GUARD)) else text


def unguarded(text: str) -> str:
    return text.removeprefix(_GUARD) if is_dropped(text.lstrip(_GUARD)) else text


def as_lines(stream: Stream) -> Stream:
    """Return the stream, or a copy on one line if it is an older release's document."""
    with stream.open() as file:
        if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip() != b"{":
            return stream
        try:
            line = json.format(b"{" + file.read(), indent=-1) + b"\n"
        except (DecodeError, UnicodeError, RecursionError):
            return stream
    return Stream(stream.name, lambda: BytesIO(line))


def header_of(path: Path) -> Record | None:
    """Return the id and the first `lastUpdated` of a file, or `None` if it does not start as a session does."""
    with path.open("rb") as file:
        found = reversed(_HEADER_FIELD.findall(file.read(_HEADER_BYTES)))
    fields = {key.decode(): value.decode(errors="replace") for key, value in found}
    if "sessionId" not in fields or "projectHash" not in fields:
        return None
    return Record(fields["sessionId"], last_updated=fields.get("lastUpdated"))


def is_resumable(path: Path) -> bool:
    """Return whether a file has a header and more than the preamble. Gemini CLI deletes any other."""
    if header_of(path) is None or path.suffix == ".json" or path.stat().st_size > _PREAMBLE_BYTES:
        return header_of(path) is not None
    records = (record.changes or record for record in RECORDS.first(path))
    return any(len(each.messages or ()) > 1 or (each.type and each.id != _PREAMBLE_ID) for each in records)


def last_updated(path: Path) -> datetime | None:
    """Return the time by which Gemini CLI judges the session's age, or an earlier one if the last line is very long."""
    size, header = 1 << 13, header_of(path) or Record()
    while True:
        times = [record.changes.last_updated for record in RECORDS.last(path, size) if record.changes]
        if any(times) or size > min(path.stat().st_size, 1 << 24) or path.suffix == ".json":
            return parse_time(next(filter(None, reversed(times)), header.last_updated))
        size <<= 4


def turn_finished(path: Path) -> bool:
    """Return whether the last message is an answer, a cancel or the provider's error."""
    for record in reversed(RECORDS.last(path)):
        if record.type in ("user", "gemini"):
            return record.type == "gemini" and bool(record.content) and not record.tool_calls
        if record.rewind_to or str(record.content).startswith((CANCELLED, API_ERROR)):
            return True
    return False


def side_folders(path: Path, session_id: str) -> dict[str, Path]:
    """Return the folders that belong to the session in `path` alone, by the first part of their streams' names."""
    if path.parent.name != "chats" or not re.fullmatch(r"[\w-]+", session_id):
        return {}
    outputs = path.parent.with_name("tool-outputs") / f"session-{session_id}"
    folders = {"subagents": path.with_name(session_id), "outputs": outputs}
    return {name: folder for name, folder in folders.items() if not folder.is_symlink()}
