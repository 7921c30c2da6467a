"""Claude Code's own records, made fit for a new session. What is not changed stays the same bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_cc.records import ORIGIN_KEY
from dsh_resume.sdk import Lines, SideFile, Stream, Target, Transcript, dump_line, shaped

_LEFT_BEHIND = (
    "permissionMode",
    "permissionDecision",
    "entrypoint",  # That of a headless run hides the session from the picker.
    "forkedFrom",
    ORIGIN_KEY,
)
_SUBAGENT_LABEL = ("agentType", "description", "toolUseId", "spawnDepth", "isBuiltIn", "finished")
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


def side_files(transcript: Transcript, target: Target, tasks: Path) -> Iterator[SideFile]:
    """The subagents, so that they can be opened and continued, and the task list."""
    for stream in transcript.streams[1:]:
        if match := _SIDE_FILE.fullmatch(stream.name):
            folder, _, name = match[1].partition("/")
            place = tasks / target.session_id if folder == "tasks" else target.path.with_suffix("") / folder
            yield SideFile(place / name, _adopted(stream, target.session_id, transcript.received))


def _adopted(stream: Stream, session_id: str, received: bool) -> Iterator[bytes]:
    with stream.open() as file:
        if not stream.name.endswith(".jsonl"):
            yield _adopted_document(file.read(), session_id, received and stream.name.endswith(".meta.json"))
            return
        records = (adopt(raw, session_id) for _, raw, _ in _LINES.read(file))
        yield from map(dump_line, _conversation(records) if received else records)


def _conversation(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Messages and compactions, with the chain closed over all else, such as the system prompt and hooks."""
    bridged: dict[str | None, str | None] = {}
    for record in records:
        kind, subtype, key, parent = (
            shaped(record[name], str) if name in record else None for name in ("type", "subtype", "uuid", "parentUuid")
        )
        parent = bridged.get(parent, parent)
        if kind in ("user", "assistant") or (kind, subtype) == ("system", "compact_boundary"):
            yield record | {"parentUuid": parent}
        elif key:
            bridged[key] = parent


def _adopted_document(data: bytes, session_id: str, label_only: bool) -> bytes:
    try:
        fields = adopt(data.removeprefix(BOM_UTF8), session_id)
    except (ValueError, RecursionError):
        return b"{}" if label_only else data
    return dump_line({key: value for key, value in fields.items() if not label_only or key in _SUBAGENT_LABEL})
