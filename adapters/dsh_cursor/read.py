"""Reads a transcript. It has prompts, replies and calls, but no results, no ids, and a time only within a prompt."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct, structs

from dsh_cursor.projects import PROJECT
from dsh_cursor.tools import TOOLS
from dsh_resume.ir import Head, Node, Part, Reasoning, Report, Subagent, Text
from dsh_resume.sdk import Lines, Stream
from dsh_resume.sdk.blocks import from_anthropic
from dsh_resume.sdk.builder import SessionBuilder
from dsh_resume.sdk.patches import parse_patch

_QUERY = re.compile(r"(.*?)<user_query>\n?(.*?)\n?</user_query>\s*", re.DOTALL)
_TIMESTAMP = re.compile(r"<timestamp>([^<]*)</timestamp>")
_TIME = re.compile(r"\w+, (\w{3}) (\d+), (\d+), (\d+):(\d+)\s([AP])M \(UTC(?:([+-])(\d+)(?::(\d+))?)?\)")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_REDACTED = "[REDACTED]"  # It stands where the model thought.
_CANCELLED = "User aborted request"


class Record(Struct):
    type: str = ""
    role: str = ""
    message: Any = None
    status: str = ""
    error: Any = None

    @property
    def is_message(self) -> bool:
        return not self.type and self.role in ("user", "assistant") and "content" in _as_dict(self.message)


RECORDS = Lines(Record)


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    session = SessionBuilder(streams, report)
    session.session_id = PurePosixPath(streams[0].name).stem
    position = 0
    for record in session.records(RECORDS):
        position += record.is_message
        if record.is_message and record.role == "user":
            session.add(_prompt(from_anthropic(record.message["content"], TOOLS)))
        elif record.is_message:
            parts = tuple(_response(record.message["content"], position))
            session.add(Node("assistant", parts, meta={"results": "unrecorded"}))
        elif record.type == "turn_ended" and record.status == "error" and record.error != _CANCELLED:
            session.add(Node("event", error=str(record.error or "The turn failed.")))
    for stream in streams[1:]:
        if stream.name == PROJECT:
            with stream.open() as file:
                session.cwd = file.read().decode(errors="replace") or None
        else:
            session.subagents.append(Subagent(PurePosixPath(stream.name).stem, stream.name))
    return (yield from session.finish())


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _prompt(parts: Iterable[Part]) -> Node:
    """Return a prompt. What precedes the query, such as attached files, is context."""
    time = None
    content: list[Part] = []
    for part in parts:
        if isinstance(part, Text) and (query := _QUERY.fullmatch(part.text)):
            if stamp := _TIMESTAMP.search(query[1]):
                time = _parse_time(stamp[1])
            supplied = _TIMESTAMP.sub("", query[1], count=1).strip()
            content += [Text(supplied, supplied=True), Text(query[2])] if supplied else [Text(query[2])]
        else:
            content.append(part)
    return Node("user", tuple(content), time)


def _parse_time(text: str) -> datetime | None:
    """Read a time such as `Monday, Aug 24, 2026, 3:01 PM (UTC-5)`."""
    if match := _TIME.fullmatch(text):
        month, day, year, hour, minute, half, sign, hours, minutes = match.groups("0")
        with suppress(ValueError, OverflowError):
            clock = int(hour) % 12 + (12 if half == "P" else 0), int(minute)
            local = datetime(int(year), _MONTHS.index(month) + 1, int(day), *clock, tzinfo=UTC)
            return local - (-1 if sign == "-" else 1) * timedelta(hours=int(hours), minutes=int(minutes))
    return None


def _response(content: object, position: int) -> Iterator[Part]:
    for number, block in enumerate(content if isinstance(content, list) else [content]):
        match block:
            case {"type": "tool_use", "name": str(name), **rest}:
                call = TOOLS.call(f"call_{position}_{number}", name, rest.get("input"))
                is_patch = name == "ApplyPatch" and isinstance(call.arguments, str)
                yield structs.replace(call, action=parse_patch(str(call.arguments))) if is_patch else call
            case str(text) | {"type": "text", "text": str(text)} if text.rpartition("\n")[2] == _REDACTED:
                if shown := text.removesuffix(_REDACTED).rstrip():
                    yield Text(shown)
                yield Reasoning()
            case _:
                yield from from_anthropic([block], TOOLS)
