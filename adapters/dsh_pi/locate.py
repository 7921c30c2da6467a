"""Find session files, and say what they hold without reading them whole."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from dsh_pi import spills
from dsh_pi.read import Reader
from dsh_pi.records import ENTRIES, Entry, Message
from dsh_resume.ir import Report
from dsh_resume.sdk import MAX_LINE, Source, Stream, Summary, parse_time, shaped

_ROLES = ("system", "user", "assistant", "toolResult", "bashExecution")


def folder_name(cwd: Path) -> str:
    """Several projects can share one name, so it never tells a session's cwd."""
    return "--" + re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", str(cwd.resolve()))) + "--"


def locate(root: Path, cwd: Path | None) -> Iterator[Source]:
    """The files directly in `root`, and those in the project's folder or in all folders."""
    nested = root.glob("*/*.jsonl") if cwd is None else (root / folder_name(cwd)).glob("*.jsonl")
    for path in sorted([*root.glob("*.jsonl"), *nested]):
        with suppress(FileNotFoundError):  # Deleted meanwhile.
            if path.is_file():
                yield Source.of_file(path)


def is_session(path: Path) -> bool:
    return any(_is_pis(entry) for entry in ENTRIES.first(path))


def _is_pis(entry: Entry) -> bool:
    if entry.type == "session":
        return isinstance(entry.id, str) and isinstance(entry.timestamp, str)
    message = shaped(entry.message, Message) if entry.type == "message" else None
    return message is not None and message.role in _ROLES


def describe(path: Path) -> Summary | None:
    reader, created, talked = Reader(path.name, (), Report()), None, False
    with path.open("rb") as file:
        for line, raw, entry in ENTRIES.read(file):
            created = created or parse_time(entry.timestamp)
            node = reader.take(line, raw, entry)
            talked = talked or (node is not None and node.role != "event")
            if node and node.role == "user" and node.text.strip():
                break
    if not talked:
        return None
    # The last name wins, wherever it lies.
    for line, raw, entry in ENTRIES.read(io.BytesIO(b"".join(_lines_with(path, b'"session_info"')))):
        reader.take(line, raw, entry)
    head = reader.head()
    return Summary(head.session_id, head.title, head.environment.cwd, created, _last_activity(path))


def _last_activity(path: Path) -> datetime:
    times = (parse_time(entry.timestamp) for entry in reversed(ENTRIES.last(path)))
    return next(filter(None, times), None) or datetime.fromtimestamp(path.stat().st_mtime, UTC)


def turn_finished(path: Path) -> bool:
    for entry in reversed(ENTRIES.last(path)):
        if entry.type == "message":
            message = shaped(entry.message, Message)
            return message is not None and message.stop_reason in ("stop", "length", "aborted")
    return False


def collect(path: Path) -> list[Stream]:
    return [Stream.of_file(path.name, path), *spills.streams_named_in(_lines_with(path, spills.MENTION))]


def _lines_with(path: Path, needle: bytes) -> Iterator[bytes]:
    """Searching the bytes is many times faster than decoding them."""
    with path.open("rb") as file:
        yield from (line for line in iter(partial(file.readline, MAX_LINE), b"") if needle in line)
