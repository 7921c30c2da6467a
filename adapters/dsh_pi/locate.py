"""Finds pi's sessions and the files of each, describes them, and tells which are open."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from dsh_pi import read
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
    return [Stream.of_file(path.name, path), *read.streams_named_in(_lines_with(path, read.MENTION))]


def _lines_with(path: Path, needle: bytes) -> Iterator[bytes]:
    """Searching the bytes is many times faster than decoding them."""
    with path.open("rb") as file:
        yield from (line for line in iter(partial(file.readline, MAX_LINE), b"") if needle in line)


PROCESS_NAMES = ("pi", "pi-rpc")


def live(sessions: Mapping[str, Source]) -> dict[str, bool]:
    """Closed if no pi runs in its folder; open if it is the last one written there since such a pi started."""
    started = _running()
    if not started:
        return dict.fromkeys(sessions, False)
    states = {}
    for session_id, source in sessions.items():
        with suppress(OSError):
            summary = describe(source.path)
            if summary is None or summary.cwd is None:
                continue
            if summary.cwd not in started:
                states[session_id] = False
            elif _written_last(source.path, since=started[summary.cwd]):
                states[session_id] = True
    return states


def owner(session_id: str, source: Source) -> int | None:
    """The pid of the oldest pi in the folder of an open session."""
    summary = describe(source.path) if live({session_id: source}).get(session_id) else None
    return next((pid for _, pid, cwd in sorted(_processes()) if cwd == summary.cwd), None) if summary else None


def _running() -> dict[str, float]:
    """When the oldest pi in each folder started."""
    return {cwd: start for start, _, cwd in sorted(_processes(), reverse=True)}


def _processes() -> list[tuple[float, int, str]]:
    """The start, pid and folder of each pi."""
    import psutil  # Slow to import, and most commands never ask.

    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() in PROCESS_NAMES:
                found.append((process.create_time(), process.pid, process.cwd()))
    return found


def _written_last(path: Path, since: float) -> bool:
    written = path.stat().st_mtime
    return written >= since and all(other.stat().st_mtime <= written for other in path.parent.glob("*.jsonl"))
