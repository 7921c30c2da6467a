"""Tells which sessions `capture --all` may skip, from the status of all the files that went into their last capture.

A stamp is a hash of names, sizes, inodes and times, and is taken before the capture reads anything. A session has two:
that of its adapter's `inputs`, which opens no file, and that of the streams that `collect` gives, which is tried next.
"""

import hashlib
import io
import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from dsh_resume import __version__
from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops import handoff_storage
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import AdapterFailed, adapter_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import JUST_FINISHED, SOURCE_SHRANK, Captured, workspace_is_current
from dsh_resume.ops.withheld import Withheld
from dsh_resume.sdk import Source, Stream
from dsh_resume.sdk.types import file_of
from dsh_resume.store.model import MANUAL
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.workspace.environment import is_folder_here

_CACHE_VERSION = 1
_SECOND = 1_000_000_000

# A file may be written twice within one tick of its file system's clock, so a time that recent proves nothing.
_FINE_TICK = _SECOND // 20
_COARSE_TICK = 2 * _SECOND


class _Entry(Struct, array_like=True):
    """A session's stamps, and what its capture reported. `listing` stamps its summary and its handoff note."""

    listing: bytes
    inputs: list[bytes] = []
    of_inputs: bytes | None = None
    of_streams: bytes | None = None
    snapshot: str = ""
    messages: int = 0
    turns: int = 0
    workspace: bool = False
    notes: tuple[Note, ...] = ()


class _TooRecent(Exception):
    """A file was changed so recently that its status may not show the next change."""


class CaptureStamps:
    """Stamps these sessions, which are then known by their indexes. The cache may be missing or damaged at any time."""

    def __init__(self, runtime: Runtime, sessions: Sequence[DiscoveredSession], *, with_workspace: bool) -> None:
        self._runtime, self._sessions, self._with_workspace = runtime, sessions, with_workspace
        self._file = stamps_file(runtime)
        self._cached = read_checked(self._file, dict[bytes, _Entry]) or {}
        self._entries: dict[int, _Entry] = {}
        self._by_path: dict[bytes, bytes] = {}
        self._by_cwd: dict[str | None, bytes] = {}

    def unchanged(self) -> dict[int, Captured]:
        """Stamp every session. Return the result of capturing each one that need not be read."""
        with_workspace = self._with_workspaces()
        for index, session in enumerate(self._sessions):
            if index not in with_workspace:
                with suppress(DshError, OSError, ValueError, _TooRecent):  # The capture reports what is wrong.
                    self._entries[index] = self._stamped(session)
        results = {}
        with suppress(DshError):
            store = self._runtime.store
            # Another newest snapshot may have another handoff note, which the next one would inherit.
            newest = {stored.newest for stored in store.stored_sessions().values()}
            entries = {index: entry for index, entry in self._entries.items() if entry.snapshot in newest}
            snapshots = store.confirm(entry.snapshot for entry in entries.values()) if entries else []
            for (index, entry), snapshot in zip(entries.items(), snapshots, strict=True):
                if snapshot and snapshot.trigger == MANUAL and snapshot.reader is not None:
                    results[index] = Captured(
                        id=snapshot.id,
                        adapter=snapshot.adapter,
                        session_id=snapshot.session_id,
                        title=snapshot.title,
                        name=snapshot.names[-1] if snapshot.names else None,
                        messages=entry.messages,
                        turns=entry.turns,
                        unchanged=True,
                        workspace=entry.workspace,
                        notes=entry.notes,
                    )
        return results

    def remember(self, results: Mapping[int, Captured]) -> None:
        """Store the stamps with the results of the captures. Other agents' entries stay as they are."""
        adapters = tuple({_prefix(session) for session in self._sessions})
        entries = {key: entry for key, entry in self._cached.items() if not key.startswith(adapters)}
        withheld = Withheld(self._runtime)
        for index, entry in self._entries.items():
            session, captured = self._sessions[index], results.get(index)
            if captured is None or any(note.kind == AdapterFailed.kind for note in captured.notes):
                continue
            if not withheld.holds(captured.adapter, captured.session_id, session.summary.cwd):
                entries[_key(session)] = structs.replace(
                    entry,
                    snapshot=captured.id,
                    messages=captured.messages,
                    turns=captured.turns,
                    workspace=captured.workspace,
                    notes=tuple(note for note in captured.notes if note.kind != SOURCE_SHRANK),
                )
        if entries != self._cached:
            write_checked(self._file, entries)

    def _with_workspaces(self) -> set[int]:
        """Return the sessions whose capture would read the workspace, which no stamp covers."""
        runtime, sessions = self._runtime, self._sessions
        if self._with_workspace:
            return set(range(len(sessions)))
        if not runtime.settings.workspace.enabled:
            return set()
        folders = set(filter(is_folder_here, {session.summary.cwd for session in sessions}))
        here = {index: session for index, session in enumerate(sessions) if session.summary.cwd in folders}
        sources: dict[str, dict[str, Source]] = {}
        for adapter, source, summary in here.values():
            sources.setdefault(adapter.name, {})[summary.session_id] = source
        live: set[tuple[str, str]] = set()
        for name, by_id in sources.items():
            with suppress(DshError):
                live.update((name, key) for key, is_live in runtime.adapters.get(name).live(by_id).items() if is_live)
        return {
            index
            for index, session in here.items()
            if (session.adapter.name, session.summary.session_id) in live
            or workspace_is_current(runtime, session, JUST_FINISHED)
        }

    def _stamped(self, session: DiscoveredSession) -> _Entry:
        """Return the session's cached entry if its stamps still hold, and otherwise one without a snapshot."""
        adapter, source, summary = session
        versions = _CACHE_VERSION, __version__, adapter.version, adapter.tested_version
        listing = _hash((versions, source.marker, summary.title, summary.cwd, self._of_handoff(summary.cwd)))
        cached = self._cached.get(_key(session))
        if cached is None or cached.listing != listing:
            cached = _Entry(listing)
        with suppress(_TooRecent):
            if cached.of_inputs and cached.of_inputs == self._of_paths(cached.inputs):
                return cached
        inputs, of_inputs = [os.fsencode(path) for path in adapter.inputs(source)], None
        with suppress(_TooRecent):  # An input may be a folder in which another session is being written.
            of_inputs = self._of_paths(inputs) if inputs else None
        of_streams = None
        if source.thread is None:  # To collect a thread is to read it.
            with adapter_errors(adapter.name, f"capture {source.path}"):
                of_streams = _of_streams(adapter.collect(source))
        entry = cached if of_streams and of_streams == cached.of_streams else _Entry(listing)
        return structs.replace(entry, inputs=inputs, of_inputs=of_inputs, of_streams=of_streams)

    def _of_handoff(self, cwd: str | None) -> bytes:
        if cwd not in self._by_cwd:
            stamp = b""
            if cwd and is_folder_here(cwd):
                file = handoff_storage.handoff_root(self._runtime, cwd=Path(cwd)) / handoff_storage.FILE
                stamp = self._of_paths([os.fsencode(file)])
            self._by_cwd[cwd] = stamp
        return self._by_cwd[cwd]

    def _of_paths(self, paths: Iterable[bytes]) -> bytes:
        """Return the stamp of some files and of all that is below some folders. Each path is looked at once."""
        stamps = []
        for path in paths:
            if path not in self._by_path:
                self._by_path[path] = b""
                self._by_path[path] = _hash(_tree(path, set()))
            if not self._by_path[path]:
                raise _TooRecent
            stamps.append(self._by_path[path])
        return _hash(stamps)


def stamps_file(runtime: Runtime) -> Path:
    return runtime.folders.cache / "capture-stamps"


def _prefix(session: DiscoveredSession) -> bytes:
    return f"{session.adapter.name}/".encode()


def _key(session: DiscoveredSession) -> bytes:
    return _prefix(session) + _hash((session.selector, session.summary.session_id))


def _of_streams(streams: Iterable[Stream]) -> bytes | None:
    """Return the stamp of the streams, or `None` if one is neither a file nor in memory, or has just been written."""
    stamps: list[object] = []
    for stream in streams:
        if path := file_of(stream):
            try:
                stamps.append((stream.name, _status(path.stat())))
            except _TooRecent:
                return None
            continue
        with stream.open() as file:
            if not isinstance(file, io.BytesIO):
                return None
            stamps.append((stream.name, hashlib.sha256(file.getvalue()).digest()))
    return _hash(stamps)


def _tree(path: bytes, seen: set[tuple[int, int]]) -> object:
    """Return the status of a file, or of all below a folder. Links are followed, but no folder is entered twice."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a path for each name would cost more than the call)
        if not stat.S_ISDIR(status.st_mode):
            return path, _status(status)
        if (status.st_dev, status.st_ino) in seen:
            return path
        seen.add((status.st_dev, status.st_ino))
        with os.scandir(path) as listing:
            entries = sorted((entry.path, entry.is_symlink()) for entry in listing)
    except OSError as error:
        return path, error.errno
    return path, status.st_ino, [(_tree(child, seen), is_link) for child, is_link in entries]


def _status(status: os.stat_result) -> tuple[int, ...]:
    """Return what changes with a file's content. `ctime` does even if a program sets `mtime` back."""
    now = time.time_ns()
    for moment in (status.st_mtime_ns, status.st_ctime_ns):
        if abs(now - moment) <= (_FINE_TICK if moment % _SECOND else _COARSE_TICK):
            raise _TooRecent
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _hash(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()[:16]
