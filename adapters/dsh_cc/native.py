"""Claude Code's own records, made fit for a new session. What is not changed stays the same bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_cc.records import ORIGIN_KEY
from dsh_resume.sdk import Lines, SideFile, Stream, Target, dump_line

_LEFT_BEHIND = (
    "permissionMode",
    "permissionDecision",
    "entrypoint",  # That of a headless run hides the session from the picker.
    "forkedFrom",
    ORIGIN_KEY,
)
_SIDE_FILE = re.compile(r"[^/]+/(subagents/agent-[\w-]+\.(?:jsonl|meta\.json)|tasks/\d+\.json)")

_decode_fields = json.Decoder(dict[str, Raw]).decode
_LINES = Lines(dict[str, Raw])


def fields_of(raw: bytes | Raw) -> dict[str, Any]:
    return _decode_fields(raw)


def adopt(raw: bytes, session_id: str) -> dict[str, Any]:
    """The record under the new id, without permissions or earlier provenance."""
    record = {key: value for key, value in fields_of(raw).items() if key not in _LEFT_BEHIND}
    record.update({key: session_id for key in ("sessionId", "session_id") if key in record})
    return record


def side_files(streams: Sequence[Stream], target: Target, tasks: Path) -> Iterator[SideFile]:
    """The subagents, so that they can be opened and continued, and the task list."""
    for stream in streams[1:]:
        if match := _SIDE_FILE.fullmatch(stream.name):
            folder, _, name = match[1].partition("/")
            place = tasks / target.session_id if folder == "tasks" else target.path.with_suffix("") / folder
            yield SideFile(place / name, _adopted(stream, target.session_id))


def _adopted(stream: Stream, session_id: str) -> Iterator[bytes]:
    with stream.open() as file:
        if not stream.name.endswith(".jsonl"):
            yield _adopted_document(file.read(), session_id)
            return
        for _, raw, _ in _LINES.read(file):
            yield dump_line(adopt(raw, session_id))


def _adopted_document(data: bytes, session_id: str) -> bytes:
    try:
        return dump_line(adopt(data.removeprefix(BOM_UTF8), session_id))
    except (ValueError, RecursionError):
        return data
