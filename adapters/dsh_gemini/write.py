"""Writes a new session, and puts a saved one back."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec import json

from dsh_gemini.projects import MARKER, is_hashed, project_hash
from dsh_gemini.records import RECORDS, CallRecord, Ours, Record, as_lines, guarded, side_folders, unguarded
from dsh_resume.ir import Image, Note, Report, Text, text_of
from dsh_resume.sdk import SharedFile, SideFile, Target, Transcript, derived_uuid, dump_line, format_time, parse_time
from dsh_resume.sdk.blocks import Answer, Step, steps_of, to_gemini
from dsh_resume.sdk.original import Original, Placement, chunks_of

_RENEWED = Note("age-reset", "Its last update is set to now, or Gemini CLI would soon delete it again.")


def write(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
    """Yield the session. Gemini CLI deletes one whose header has an old time, or lacks the project's hash."""
    yield from _marker(target.path.parents[1], target.cwd)
    now, ours = format_time(target.now), Ours(transcript.origin, str(target.cwd))
    yield dump_line(Record(target.session_id, project_hash(target.cwd), now, now, "main", transcript.title, dsh=ours))
    ids: list[str] = []
    for number, step in enumerate(steps_of(transcript.nodes)):
        if step.node.role == "event":
            continue
        record = _message(step, target)
        record.id = derived_uuid(target.session_id, number)
        yield dump_line(record)
        if step.node.role == "compaction" and ids:
            yield dump_line(Record(patch=Record(remove_ids=ids)))
            ids = []
        ids.append(record.id)


def _message(step: Step, target: Target) -> Record:
    node, time = step.node, format_time(step.node.time or target.now)
    blocks = [block for each in step.nodes for block in (json.decode(each.native) if each.native else ())]
    if node.role == "assistant":
        calls = [_call(answer, target) for answer in step.answers] or None
        content = blocks if all(each.native for each in step.nodes) else text_of(step.parts)
        return Record(timestamp=time, type="gemini", content=content, tool_calls=calls, model=node.model)
    blocks = blocks or to_gemini(step.parts)
    if blocks and isinstance(blocks[0], dict) and isinstance(text := blocks[0].get("text"), str):
        blocks[0] = {"text": guarded(unguarded(text) if node.native else text)}
    ours = None if node.native else Ours(role=node.role)
    return Record(timestamp=time, type="user", content=blocks, dsh=ours)


def _call(answer: Answer, target: Target) -> CallRecord:
    call, result, node = answer
    (asked,), (answered,) = to_gemini([call]), to_gemini([result], {call.id: call.name})
    blocks: list[dict[str, Any]] = [answered]
    if not str(target.options["model"]).startswith("gemini-3"):  # Any model takes an image after a result.
        blocks += answered["functionResponse"].pop("parts", ())
    status, time = "error" if result.is_error else "success", format_time(node.time or target.now)
    shown = text_of(Text("[An image]") if isinstance(part, Image) else part for part in result.content)
    return CallRecord(call.id, call.name, asked["functionCall"]["args"], status, time, blocks, shown)


def _marker(folder: Path, cwd: Path) -> list[SideFile]:
    return [] if is_hashed(folder) else [SharedFile(folder / MARKER, [os.fsencode(os.path.normcase(cwd))])]


def place(original: Original, folder: Path, max_age: timedelta | None, report: Report) -> Placement:
    """Place a session in its project's folder, with a last line for what must change."""
    key, (main, *others) = original.session_id, original.streams
    if not re.fullmatch(r"[\w-]+", key):
        raise original.refusal("Gemini CLI gives no session such an id")
    original.check_names("[^/]+", rf"{re.escape(MARKER)}|(subagents|outputs)/[^/]+")
    lines, changes, updated = as_lines(main), Record(), None
    with lines.open() as file:
        for _, _, record in RECORDS.read(file):
            header = record.changes or record
            updated = parse_time(header.last_updated) or updated
            if header.directories and original.received:  # A resume would let the model into them.
                changes.directories = []
    if original.moved:
        changes.project_hash = project_hash(original.project.resolve())
    if max_age and updated and original.now - updated > max_age / 2:
        changes.last_updated = format_time(original.now)
        report.add(_RENEWED)
    is_changed = changes != Record()
    suffix = ".json" if lines is not main and not is_changed else ".jsonl"
    stem = re.match(rf"session-[\dT-]+-{re.escape(key[:8])}(?=\.json)", main.name)
    name = stem[0] if stem else f"session-{original.updated:%Y-%m-%dT%H-%M}-{key[:8]}"
    path = folder / "chats" / f"{name}{suffix}"
    files = [SideFile(path, chunks_of(lines, dump_line(Record(changes=changes))) if is_changed else chunks_of(main))]
    folders = side_folders(path, key)
    for stream in others:
        kind, _, name = stream.name.partition("/")
        if kind in folders:
            files.append(SideFile(folders[kind] / name, chunks_of(stream)))
    return Placement(path, [*files, *_marker(folder, original.project.resolve())])
