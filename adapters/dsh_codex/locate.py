"""Find threads, and the files that belong to each. The files are the truth: Codex's databases are not asked."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dsh_codex.read import TITLE_STREAM, Reader
from dsh_codex.records import Line, Name
from dsh_codex.rollout import FileName, chain_of, header_of, lines_of, parse_name, stream_of
from dsh_resume.ir import Report
from dsh_resume.sdk import Lines, Source, Stream, Summary, dump_line, parse_time, shaped

_LINE_TYPES = ("response_item", "event_msg", "turn_context")

_RECOGNISE_WITHIN = 10

_NAMES, _LINES = Lines(Name), Lines(Line)


class Folder(NamedTuple):
    """Where rollouts lie, and the home with their titles and archive. A loose folder is not searched below."""

    sessions: Path
    home: Path
    loose: bool = False

    def rollouts(self) -> Iterator[tuple[FileName, Path]]:
        for top in (self.sessions, self.home / "archived_sessions"):
            for folder, _, names in islice(os.walk(top), 1 if self.loose else None):
                yield from ((parsed, Path(folder, name)) for name in names if (parsed := parse_name(name)))


class Locator:
    def __init__(self, own: Folder) -> None:
        self._own = own
        self._titles: dict[Path, tuple[str, dict[str, str]]] = {}
        self._parents: dict[Path, str | None] = {}

    def threads(self) -> Iterator[Source]:
        for name, path in _current(self._own.rollouts()):
            with suppress(FileNotFoundError):  # Codex may pack or archive a file at any moment.
                yield self._source(path, name.thread)

    def recognise(self, path: Path) -> Source | None:
        if header := header_of(stream_of(path)):
            return self._source(path, header.id)
        with closing(lines_of(stream_of(path))) as lines:
            if any(line.type in _LINE_TYPES and line.payload for _, _, line in islice(lines, _RECOGNISE_WITHIN)):
                return Source.of_file(path)
        return None

    def describe(self, source: Source) -> Summary | None:
        reader = Reader(self._own_streams(source.path), Report())
        with closing(reader.nodes()) as nodes:
            if not any(node.role in ("user", "assistant", "compaction") for node in nodes):
                return None
        head, header = reader.head(), reader.header
        return Summary(
            session_id=head.session_id,
            title=head.title,
            cwd=head.environment.cwd,
            created=parse_time(header.timestamp),
            updated=_last_activity(source.path),
            subagent=header.is_subagent,
        )

    def collect(self, path: Path) -> list[Stream]:
        streams = {stream.name: stream for stream in self._own_streams(path)}
        for child in self._descendants(path):
            streams.setdefault(child.name, stream_of(child))
        return list(streams.values())

    def _source(self, path: Path, thread: str) -> Source:
        title = self._title(path, thread)
        return Source.of_file(path, f":{title}" if title else "")

    def _own_streams(self, path: Path) -> list[Stream]:
        """The file, those that hold its past, and its title."""
        chain = chain_of(stream_of(path), partial(self._find, path))
        streams = [link.stream for link in reversed(chain)]
        if (header := chain[-1].header) and (title := self._title(path, header.id)):
            streams.append(Stream(TITLE_STREAM, partial(io.BytesIO, dump_line(Name(header.id, title)))))
        return streams

    def _folder_of(self, path: Path) -> Folder:
        if path.is_relative_to(self._own.sessions):
            return self._own
        for parent in islice(path.parents, 4):
            if parent.name in ("sessions", "archived_sessions"):
                return Folder(parent.with_name("sessions"), parent.parent)
        return Folder(path.parent, path.parent, loose=True)

    def _find(self, near: Path, rollout: str) -> Stream | None:
        for folder in (self._folder_of(near), self._own):
            if found := [path for name, path in folder.rollouts() if name.rollout == rollout]:
                return stream_of(min(found))
        return None

    def _title(self, path: Path, thread: str) -> str | None:
        index = self._folder_of(path).home / "session_index.jsonl"
        try:
            marker = Source.of_file(index).marker
            if index not in self._titles or self._titles[index][0] != marker:
                with index.open("rb") as file:
                    self._titles[index] = marker, {name.id: name.thread_name for _, _, name in _NAMES.read(file)}
        except OSError:
            return None
        return self._titles[index][1].get(thread)

    def _descendants(self, path: Path) -> list[Path]:
        """Subagents name their parent, not the other way round. They began after it did, which spares most files."""
        header = header_of(stream_of(path))
        if header is None:
            return []
        own = parse_name(path.name)
        began = parse_time(own.day) if own and own.rollout == own.thread else None
        since = (max(began, datetime(2000, 1, 1, tzinfo=UTC)) - timedelta(days=1)).date().isoformat() if began else ""
        family, found = {header.id}, []
        waiting = _current(each for each in self._folder_of(path).rollouts() if each[0].day >= since)
        while children := [
            each for each in waiting if each[0].thread not in family and self._parent(each[1]) in family
        ]:
            family.update(name.thread for name, _ in children)
            found += [child for _, child in children]
        return sorted(found, key=lambda child: child.name)

    def _parent(self, path: Path) -> str | None:
        if path not in self._parents:
            with suppress(OSError):  # Another thread's trouble must not stop this one's capture.
                if header := header_of(stream_of(path)):
                    self._parents[path] = header.spawned_by
        return self._parents.get(path)


def turn_finished(path: Path) -> bool:
    """Codex packs only a thread that has long been at rest."""
    if path.suffix == ".zst":
        return True
    for line in reversed(_LINES.last(path)):
        event = shaped(line.payload, Line) if line.type == "event_msg" else None
        if event and event.type in ("task_complete", "turn_aborted"):
            return True
        if line.type == "response_item" or (event and event.type == "task_started"):
            return False
    return False


def _current(rollouts: Iterable[tuple[FileName, Path]]) -> list[tuple[FileName, Path]]:
    """Each thread's newest file. Rollout ids sort by time, and a plain file is newer than its packed twin."""

    def age(rollout: tuple[FileName, Path]) -> tuple[bool, str, bool, Path]:
        name, path = rollout
        return name.rollout != name.thread, name.rollout, path.suffix != ".zst", path

    return list({name.thread: (name, path) for name, path in sorted(rollouts, key=age)}.values())


def _last_activity(path: Path) -> datetime:
    lines = [] if path.suffix == ".zst" else _LINES.last(path)
    times = (parse_time(line.timestamp) for line in reversed(lines) if line.type == "response_item")
    return next(filter(None, times), None) or datetime.fromtimestamp(path.stat().st_mtime, UTC)


def loaded(home: Path, threads: Iterable[str]) -> dict[str, bool]:
    """Empty if it cannot be known, as with releases that keep no locks. A lock file outlives a killed holder.

    The kernel's list is read, because even trying a lock for a moment could make Codex fail to get it.
    """
    folder = home / "thread-writer-locks"
    try:
        held = _held()
        names = {file.name for file in folder.iterdir()}
    except OSError:
        return {}
    found = dict.fromkeys(threads, False)
    for thread in (thread for thread in found if f"{thread}.lock" in names):
        with suppress(FileNotFoundError):
            found[thread] = str((folder / f"{thread}.lock").stat().st_ino) in held
    return found


def holder(home: Path, thread: str) -> int | None:
    """The pid of the process that has this thread loaded."""
    with suppress(OSError):
        inode = (home / "thread-writer-locks" / f"{thread}.lock").stat().st_ino
        return _held().get(str(inode)) or None
    return None


def _held() -> dict[str, int]:
    """Pids by inode. The device is left out: on overlays and btrfs the list has another than `stat` gives."""
    locks = (line.split() for line in Path("/proc/locks").read_text("ascii").splitlines())
    return {f[5].rpartition(":")[2]: max(0, int(f[4])) for f in locks if f[1] == "FLOCK" and f[3] == "WRITE"}
