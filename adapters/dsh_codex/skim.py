"""Leaves a rollout's tool calls, outputs and reasoning out, so that its prompts and replies are read quickly."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from msgspec import DecodeError, Struct, field, json

from dsh_codex import record_types as types
from dsh_resume.sdk import MAX_LINE, Stream

_ITEMS = frozenset({"reasoning", *types.OUTPUT_TYPES, *types.OUTPUT_TYPES.values()})
_EVENTS = types.DISPLAY_EVENTS | {"token_count", "user_message", "agent_message", "agent_reasoning"}

_GOAL = re.compile(rb'goal(?:_objective|_context|\\?"|(?<=thread goal)|(?<=user\.goal))')


class _Item(Struct, gc=False):
    type: str = ""


class _Payload(Struct, gc=False):
    type: str = ""
    role: str | None = None
    item: _Item | None = None


class _Line(Struct, gc=False):
    type: str = ""
    payload: _Payload = field(default_factory=_Payload)


_decode = json.Decoder(_Line).decode


def skim(stream: Stream) -> Stream:
    """Return the stream with fewer lines, or as it is if it is compressed."""
    with stream.open() as file:
        if file.read(1) != b"{":
            return stream
        file.seek(0)
        return Stream(stream.name, partial(io.BytesIO, b"".join(_kept_lines(file))))


def tail(first_line: bytes, rest: bytes) -> bytes | None:
    """Return the header and the rest, unless that states a goal: whether that is a prompt depends on those before."""
    return first_line + rest if first_line.startswith(b"{") and not _GOAL.search(rest) else None


def _kept_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield all up to the first call, and from there on the rest.

    Of the items that are left out, the last before anything but a reply stays, since it may be the last activity.
    """
    last, has_call, left_out = b"", False, 0
    while line := file.readline(MAX_LINE):
        try:
            record = _decode(line)
        except (DecodeError, ValueError, RecursionError):
            record = _Line()  # The reader knows what to do with it.
        is_item = record.type == "response_item"
        if has_call and _is_tool_use(record, line):
            last, left_out = line if is_item else last, left_out + 1
            continue
        if last and record.payload.role != "assistant":
            yield last
            left_out -= 1
        if record.type == "compacted":  # Its line's number is its id, by which a fork is known.
            yield b"\n" * left_out
            left_out = 0
        last, has_call = b"", has_call or (is_item and record.payload.type in types.OUTPUT_TYPES)
        yield line
    yield last


def _is_tool_use(record: _Line, line: bytes) -> bool:
    """Return whether a line can be left out. Setting a goal and starting a review decide what the next prompt is."""
    payload = record.payload
    if record.type == "event_msg":
        return payload.type in _EVENTS and not (payload.item and payload.item.type == "EnteredReviewMode")
    sets_goal = payload.type in types.OUTPUT_TYPES and b"create_goal" in line
    return record.type == "response_item" and payload.type in _ITEMS and not sets_goal
