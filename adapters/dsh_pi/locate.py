"""Finds pi's sessions and the files of each, describes them, and tells which are open."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Raw

from dsh_pi.messages import spill_stream_name
from dsh_pi.read import Reader
from dsh_pi.records import ENTRIES, Entry, Message
from dsh_resume.ir import Report
from dsh_resume.sdk import MAX_LINE, Owner, Source, Stream, Summary, modified_at, parse_time, shaped

_ROLES = ("system", "user", "assistant", "toolResult", "bashExecution")
_SPILL_KEY = b'"fullOutputPath"'
_SPILL_FIELD = re.compile(_SPILL_KEY + rb'\s*:\s*("(?:[^"\\]|\\.){1,4096}")')
PROCESS_NAMES = ("pi", "pi-rpc")


def locate(root: Path, cwd: Path | None) -> Iterator[Source]:
    """Yield the sessions directly in `root`, and those in the project's folder or, without `cwd`, in all folders.

    Links are followed, and a file that several names lead to is yielded once.
    """
    nested = root.glob("*/*.jsonl") if cwd is None else (root / folder_name(cwd)).glob("*.jsonl")
    seen = set()
    for path in sorted([*root.glob("*.jsonl"), *nested]):
        with suppress(FileNotFoundError):  # It may have been deleted meanwhile.
            if path.is_file() and (identity := _identity(path)) not in seen:
                seen.add(identity)
                yield Source.of_file(path)


def is_session(path: Path) -> bool:
    """Return whether a file holds pi's header or messages."""
    return any(_is_pi_entry(entry) for entry in ENTRIES.first(path))


def describe(path: Path) -> Summary | None:
    """Summarize a session from its lines up to the first prompt, and the lines that name it."""
    reader = Reader(path.name, (), Report())
    created, has_conversation = None, False
    with path.open("rb") as file:
        for line, raw, entry in ENTRIES.read(file):
            created = created or parse_time(entry.timestamp)
            node = next(reversed(reader.take(line, raw, entry)), None)
            has_conversation = has_conversation or (node is not None and node.role != "event")
            if node and node.role == "user" and node.text.strip():
                break
    if not has_conversation:
        return None
    # The last name wins, wherever it lies.
    for line, raw, entry in ENTRIES.read(io.BytesIO(b"".join(_lines_with(path, b'"session_info"')))):
        reader.take(line, raw, entry)
    head = reader.head()
    return Summary(head.session_id, head.title, head.environment.cwd, created, _last_activity(path))


def collect(path: Path) -> list[Stream]:
    """Return the streams of a session's file and of its spills."""
    return [Stream.of_file(path.name, path), *_spill_streams(path)]


def inputs(path: Path) -> list[Path]:
    """Return a session's file and the spills that it names, also those that are gone."""
    return [path, *(spill for _, spill in spills_named_in(_lines_with(path, _SPILL_KEY)) if spill.is_absolute())]


def spills_named_in(lines: Iterable[bytes]) -> Iterator[tuple[str, Path]]:
    """Yield the stream's name and the path of each spill that these lines of a session name."""
    for line in lines:
        for literal in _SPILL_FIELD.findall(line):
            path = shaped(Raw(literal), str) or ""
            if name := spill_stream_name(path):
                yield name, Path(path)


def turn_finished(path: Path) -> bool:
    """Return whether the last message ends its turn."""
    for entry in reversed(ENTRIES.last(path)):
        if entry.type == "message":
            message = shaped(entry.message, Message)
            return message is not None and message.stop_reason in ("stop", "length", "aborted")
    return False


def owners(sessions: Mapping[str, Source]) -> dict[str, Owner]:
    """Tell which sessions are open from where pi runs, since it leaves no other trace."""
    from dsh_resume.sdk.liveness import by_folder

    def cwd_of(path: Path) -> str | None:
        summary = describe(path)
        return summary.cwd if summary else None

    return by_folder({session_id: source.path for session_id, source in sessions.items()}, cwd_of, names=PROCESS_NAMES)


def folder_name(cwd: Path) -> str:
    """Return the name of a project's session folder. Projects can share a name, so it never gives a session's cwd."""
    return "--" + re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", str(cwd.resolve()))) + "--"


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path  # Some file systems number no files.


def _is_pi_entry(entry: Entry) -> bool:
    if entry.type == "session":
        return isinstance(entry.id, str) and isinstance(entry.timestamp, str)
    message = shaped(entry.message, Message) if entry.type == "message" else None
    return message is not None and message.role in _ROLES


def _last_activity(path: Path) -> datetime:
    times = (parse_time(entry.timestamp) for entry in reversed(ENTRIES.last(path)))
    return next(filter(None, times), None) or modified_at(path)


def _spill_streams(session: Path) -> list[Stream]:
    """Return the spills that a session names and that still exist, in the order in which it names them."""
    streams: dict[str, Stream] = {}
    for name, path in spills_named_in(_lines_with(session, _SPILL_KEY)):
        if _is_plain_file(path):
            streams.setdefault(name, Stream.of_file(name, path))
    return list(streams.values())


def _is_plain_file(path: Path) -> bool:
    try:
        return path.is_absolute() and path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    except OSError:
        return False


def _lines_with(path: Path, needle: bytes) -> Iterator[bytes]:
    """Yield the lines that contain `needle`. Searching the bytes is many times faster than decoding them."""
    with path.open("rb") as file:
        yield from (line for line in iter(partial(file.readline, MAX_LINE), b"") if needle in line)
