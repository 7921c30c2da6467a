"""Turns sessions that are JSON files into rows: the tree that releases up to 1.1 kept, and an export."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, json

from dsh_opencode.database import spooled, without_headers
from dsh_resume.sdk import Lines, Source, Stream, shaped
from dsh_resume.sdk.sqlite import Row

_Record = dict[str, Any]

_DOCUMENT = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*("info":\s*\{\s*)?"id":\s*"ses_')
_VERSION = re.compile(rb'"version":\s*"([\w.-]*)"')
_START_BYTES = 1 << 14


class _Export(Struct):
    info: _Record
    messages: list[_Record]


def tree_sources(folder: Path, but: Container[str | None]) -> Iterator[Source]:
    """Yield the sessions in `storage/session`, except those with these ids."""
    for path in sorted(folder.glob("*/ses_*.json")):
        if path.stem not in but:
            written = 0
            with suppress(OSError), os.scandir(folder.parent / "message" / path.stem) as messages:
                written = sum(message.stat().st_mtime_ns for message in messages)
            with suppress(FileNotFoundError):
                yield Source.of_file(path, f":{written}")


def version_in(path: Path) -> str | None:
    """Return the version that a file records if it is a session: an export, one of a tree, or one of our streams."""
    start = _start(path)
    if found := _DOCUMENT.match(start):
        version = _VERSION.search(start)
        return None if not (found[1] or _is_in_tree(path)) else version[1].decode() if version else ""
    if start.startswith(b'{"type":"'):
        for row in Lines(Row).last(path, 1 << 22)[-1:]:
            if row.type in ("session", "session_v2") and "slug" in row.columns:
                return str(row.columns.get("version"))
    return None


def stream(path: Path) -> Stream:
    """Return the stream of a session that is not in a database."""
    found = _DOCUMENT.match(_start(path))
    if _is_in_tree(path) and not (found and found[1]):
        return spooled("rows.jsonl", _tree_rows(path))
    export = shaped(Raw(path.read_bytes()), _Export) if found else None
    return spooled("rows.jsonl", _export_rows(export)) if export else Stream.of_file("rows.jsonl", path)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def _is_in_tree(path: Path) -> bool:
    return path.parent.parent.name == "session" and path.match("ses_*.json")


def _tree_rows(path: Path) -> Iterator[Row]:
    storage, damaged = path.parents[2], list[Row]()

    def load(*files: Path) -> Iterator[_Record]:
        for file in files:
            data = file.read_bytes()
            if record := shaped(Raw(data), _Record):
                yield {**record, "id": file.stem}
            else:
                damaged.append(Row("damaged file", {"name": file.name}, {"content": data}))

    messages = load(*sorted((storage / "message" / path.stem).glob("*.json")))
    for message in sorted(messages, key=lambda message: _time(message, "created")):
        yield from _message_rows(path.stem, message, load(*sorted((storage / "part" / message["id"]).glob("*.json"))))
    session = next(load(path), {"id": path.stem})
    yield from damaged
    yield _session_row("session", session)


def _export_rows(export: _Export) -> Iterator[Row]:
    session_id, is_second = str(export.info.get("id")), "location" in export.info
    for seq, message in enumerate(export.messages):
        if is_second:
            yield _row("session_message", session_id, message, message, type=message.get("type"), seq=seq)
        elif isinstance(info := message.get("info"), dict) and isinstance(parts := message.get("parts"), list):
            yield from _message_rows(session_id, info, (shaped(part, _Record) or {} for part in parts))
        else:
            yield Row("damaged message", {"data": message})
    location = shaped(export.info.get("location"), _Record) or {}
    yield _session_row("session_v2" if is_second else "session", export.info | location)


def _message_rows(session_id: str, message: _Record, parts: Iterator[_Record]) -> Iterator[Row]:
    yield _row("message", session_id, message, message)
    yield from (_row("part", session_id, part, message, message_id=message.get("id")) for part in parts)


def _row(table: str, session_id: str, record: _Record, message: _Record, **more: object) -> Row:
    times = {"time_created": _time(message, "created"), "time_updated": _time(message, "completed")}
    data = Raw(json.encode(record))
    return without_headers(
        Row(table, {"id": record.get("id", ""), "session_id": session_id, **more, **times, "data": data})
    )


def _session_row(table: str, info: _Record) -> Row:
    names = {"project_id": "projectID", "parent_id": "parentID", "revert": "revert", "metadata": "metadata"}
    values = {column: info[key] for column, key in names.items() if key in info}
    texts = {key: info.get(key, "") for key in ("id", "slug", "directory", "title", "version")}
    times = {"time_created": _time(info, "created"), "time_updated": _time(info, "updated")}
    return Row(table, {**texts, "project_id": "global", **values, **times})


def _time(record: _Record, key: str) -> int:
    times = shaped(record.get("time"), dict[str, int | None]) or {}
    return times.get(key) or times.get("created") or 0
