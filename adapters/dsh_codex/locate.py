"""Finds threads and the files of each, describes them, and tells which are open.

Only the files are read, never Codex's databases.
"""

import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw

from dsh_codex.read import TITLE_STREAM, Reader
from dsh_codex.records import Event, IndexEntry, Line, Settings
from dsh_codex.rollout import FileName, chain_of, header_of, lines_of, parse_name, stream_of
from dsh_resume.ir import Report
from dsh_resume.sdk import Lines, Owner, Source, Stream, Summary, dump_line, modified_at, parse_time, shaped

_LINE_TYPES = ("response_item", "event_msg", "turn_context")
_RECOGNISE_WITHIN = 10
_SETTINGS_TYPE = re.compile(rb'"(?:turn_context|thread_settings_applied)"')
_SEARCH_STEP = 1 << 17
_LONGEST_TURN = 16 << 20  # In bytes. Of a longer last turn, a listing shows the folder in which the thread began.
_CLOCK_TICK_NS = 2_000_000_000  # A folder that was modified this recently may change again and keep its time.
_INDEX_ENTRIES = Lines(IndexEntry)
_LINES = Lines(Line)


class _Rollout(NamedTuple):
    name: FileName
    path: Path


class _Titles(NamedTuple):
    """The titles in a `session_index.jsonl`, and the file's marker when they were read."""

    marker: str
    by_thread: dict[str, str]


class _Listing(NamedTuple):
    """The threads below some folders, and when each of those was last modified."""

    modified: dict[str, int]
    threads: list[_Rollout]


class Folder(NamedTuple):
    """A folder of rollouts, and the home that has their titles and archive. A `loose` one is not searched below."""

    sessions: Path
    home: Path
    loose: bool = False

    def rollouts(self) -> Iterator[_Rollout]:
        """Yield every rollout file, archived ones too."""
        for top in (self.sessions, self.home / "archived_sessions"):
            for folder, names in islice(_walk(top), 1 if self.loose else None):
                yield from (_Rollout(parsed, Path(folder, name)) for name in names if (parsed := parse_name(name)))

    def linked_folders(self) -> list[Path]:
        """Return the real paths of the folders that `sessions` reaches through a link."""
        return [Path(folder).resolve() for folder, _ in _walk(self.sessions) if Path(folder).is_symlink()]


class Locator:
    """Finds threads in a Codex home, or beside a file that the user named, and caches their titles and parents."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._titles: dict[Path, _Titles] = {}
        self._parents: dict[Path, str | None] = {}
        self._listings: dict[Folder, _Listing] = {}

    def threads(self) -> Iterator[Source]:
        for name, path in _newest_per_thread(self._folder.rollouts()):
            with suppress(FileNotFoundError):  # Codex may compress or archive a file at any moment.
                yield self._source(path, name.thread)

    def recognise(self, path: Path) -> Source | None:
        if header := header_of(stream_of(path)):
            return self._source(path, header.id)
        with closing(lines_of(stream_of(path))) as lines:
            if any(line.type in _LINE_TYPES and line.payload for _, _, line in islice(lines, _RECOGNISE_WITHIN)):
                return Source.of_file(path)
        return None

    def describe(self, source: Source) -> Summary | None:
        reader = Reader(self.own_streams(source.path), Report())
        with closing(reader.nodes()) as nodes:
            if not any(node.role in ("user", "assistant", "compaction") for node in nodes):
                return None
        head, header = reader.head(), reader.header
        cwd = _last_cwd(source.path) or head.environment.cwd
        return Summary(
            session_id=head.session_id,
            title=head.title,
            cwd=cwd,
            created=parse_time(header.timestamp),
            updated=_last_activity(source.path),
            subagent=header.is_subagent,
            git=head.environment.git if cwd == header.cwd else None,
        )

    def collect(self, path: Path) -> list[Stream]:
        """Return the streams of a thread, followed by those of its subagents."""
        streams = {stream.name: stream for stream in self.own_streams(path)}
        for child in self._descendants(path):
            streams.setdefault(child.name, stream_of(child))
        return list(streams.values())

    def inputs(self, path: Path) -> list[Path]:
        """Return the places of all rollouts and titles, since any new rollout may be a subagent of this thread."""
        folders = dict.fromkeys((self._folder_of(path), self._folder))
        names = ("archived_sessions", "session_index.jsonl")
        return [place for folder in folders for place in (folder.sessions, *(folder.home / name for name in names))]

    def home_of(self, path: Path) -> Path:
        """Return the Codex home that has a rollout. For a file that lies in none, that is this one."""
        folder = self._folder_of(path)
        return self._folder.home if folder.loose else folder.home

    def _source(self, path: Path, thread: str) -> Source:
        title = self._title(path, thread)
        return Source.of_file(path, f":{title}" if title else "")

    def own_streams(self, path: Path) -> list[Stream]:
        """Return the streams of a thread's file, of the files that hold its past, and of its title."""
        chain = chain_of(stream_of(path), partial(self._find, path))
        streams = [file.stream for file in reversed(chain)]
        header = chain[-1].header
        if header and (title := self._title(path, header.id)):
            streams.append(Stream(TITLE_STREAM, partial(io.BytesIO, dump_line(IndexEntry(header.id, title)))))
        return streams

    def _folder_of(self, path: Path) -> Folder:
        """Return the folder of rollouts that a file belongs to."""
        if path.is_relative_to(self._folder.sessions):
            return self._folder
        for parent in islice(path.parents, 4):
            if parent.name in ("sessions", "archived_sessions"):
                return Folder(parent.with_name("sessions"), parent.parent)
        if any(map(path.is_relative_to, self._folder.linked_folders())):
            return self._folder
        return Folder(path.parent, path.parent, loose=True)

    def _find(self, near: Path, rollout: str) -> Stream | None:
        for folder in (self._folder_of(near), self._folder):
            if paths := [path for name, path in folder.rollouts() if name.rollout == rollout]:
                return stream_of(min(paths))
        return None

    def _title(self, path: Path, thread: str) -> str | None:
        index = self._folder_of(path).home / "session_index.jsonl"
        try:
            marker = Source.of_file(index).marker
            if index not in self._titles or self._titles[index].marker != marker:
                with index.open("rb") as file:
                    titles = {entry.id: entry.thread_name for _, _, entry in _INDEX_ENTRIES.read(file)}
                self._titles[index] = _Titles(marker, titles)
        except OSError:
            return None
        return self._titles[index].by_thread.get(thread)

    def _descendants(self, path: Path) -> list[Path]:
        """Return the files of a thread's subagents, and of theirs.

        A subagent names its parent, not the other way round. It began after its parent, which rules out most files.
        """
        header = header_of(stream_of(path))
        if header is None:
            return []
        since = _earliest_child_day(path)
        candidates = [rollout for rollout in self._threads_in(self._folder_of(path)) if rollout.name.day >= since]
        family = {header.id}
        descendants: list[Path] = []
        while children := [
            rollout
            for rollout in candidates
            if rollout.name.thread not in family and self._parent(rollout.path) in family
        ]:
            family.update(child.name.thread for child in children)
            descendants += [child.path for child in children]
        return sorted(descendants, key=lambda descendant: descendant.name)

    def _threads_in(self, folder: Folder) -> list[_Rollout]:
        """Return each thread's newest file. Capturing all threads asks once for each, so the answer is cached."""
        listing = self._listings.get(folder)
        if listing is None or any(_modified(name) != moment for name, moment in listing.modified.items()):
            tops, settled = (folder.sessions, folder.home / "archived_sessions"), time.time_ns() - _CLOCK_TICK_NS
            walked = (name for top in tops for name, _ in islice(_walk(top), 1 if folder.loose else None))
            modified = {name: _modified(name) for name in (*map(str, tops), *walked)}
            listing = _Listing(modified, _newest_per_thread(folder.rollouts()))
            if max(modified.values()) < settled:
                self._listings[folder] = listing
        return listing.threads

    def _parent(self, path: Path) -> str | None:
        if path not in self._parents:
            with suppress(OSError):  # Another thread's trouble must not stop this one's capture.
                if header := header_of(stream_of(path)):
                    self._parents[path] = header.spawned_by
        return self._parents.get(path)


def turn_finished(path: Path) -> bool:
    """Return whether the last turn has ended. Codex compresses only a thread that has long been idle."""
    if path.suffix == ".zst":
        return True
    for line in reversed(_LINES.last(path)):
        event = shaped(line.payload, Line) if line.type == "event_msg" else None
        if event and event.type in ("task_complete", "turn_aborted"):
            return True
        if line.type == "response_item" or (event and event.type == "task_started"):
            return False
    return False


def owners(home: Path, threads: Iterable[str]) -> dict[str, Owner]:
    """Return the process that holds each thread's lock. Nothing is known of a release that keeps no locks."""
    from dsh_resume.sdk.liveness import by_lock

    folder = home / "thread-writer-locks"
    return by_lock({thread: folder / f"{thread}.lock" for thread in threads}) if os.path.isdir(folder) else {}  # noqa: PTH112 (never raises)


def _walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder once, with the names of its files. Links are followed as Codex does, but none that leads up."""
    seen = {None, *map(_identity, Path(os.path.realpath(top)).parents)}
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if (identity := _identity(folder)) in seen:
            subfolders.clear()
        else:
            seen.add(identity)
            subfolders.sort()
            yield folder, names


def _modified(folder: str) -> int:
    try:
        status = os.stat(folder)  # noqa: PTH116 (a path would cost more than the call)
    except OSError:
        return 0
    return max(status.st_mtime_ns, status.st_ctime_ns)


def _identity(folder: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(folder).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _earliest_child_day(path: Path) -> str:
    """Return the earliest day in the file name of a subagent of this thread, or "" if any day is possible."""
    name = parse_name(path.name)
    began = parse_time(name.day) if name and name.rollout == name.thread else None
    if began is None:
        return ""
    return (max(began, datetime(2000, 1, 1, tzinfo=UTC)) - timedelta(days=1)).date().isoformat()


def _newest_per_thread(rollouts: Iterable[_Rollout]) -> list[_Rollout]:
    """Return each thread's newest file. Rollout ids sort by time, and a plain file is newer than a compressed one."""

    def recency(rollout: _Rollout) -> tuple[bool, str, bool, Path]:
        name, path = rollout
        return name.rollout != name.thread, name.rollout, path.suffix != ".zst", path

    return list({rollout.name.thread: rollout for rollout in sorted(rollouts, key=recency)}.values())


def _last_activity(path: Path) -> datetime:
    lines = [] if path.suffix == ".zst" else _LINES.last(path)
    times = (parse_time(line.timestamp) for line in reversed(lines) if line.type == "response_item")
    return next(filter(None, times), None) or modified_at(path)


def _last_cwd(path: Path) -> str | None:
    """Return the folder in a rollout's last settings, which every turn records. A plain file is read from its end."""
    if path.suffix == ".zst":
        return _cwd_among(line for _, _, line in lines_of(stream_of(path)))
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        for start in reversed(range(max(0, end - _LONGEST_TURN), end, _SEARCH_STEP)):
            file.seek(start)
            data = file.read(_SEARCH_STEP) + file.readline(_SEARCH_STEP)
            settings = (line for line in data.split(b"\n") if _SETTINGS_TYPE.search(line, 0, 200))
            if cwd := _cwd_among(filter(None, (shaped(Raw(line), Line) for line in settings))):
                return cwd
    return None


def _cwd_among(lines: Iterable[Line]) -> str | None:
    cwd = None
    for line in lines:
        event = shaped(line.payload, Event) if line.type == "event_msg" else None
        if event or line.type == "turn_context":
            settings = shaped(event.thread_settings if event else line.payload, Settings)
            cwd = (settings.cwd if settings else None) or cwd
    return cwd
