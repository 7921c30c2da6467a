"""Finds the states of one session that no other of its files contains: the agent's own file, and stored snapshots.

Most snapshots are a prefix of a longer one, or of the agent's file, and need no reading. The result is cached in a file
for each session, which may be missing, damaged or unwritable at any time.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from dsh_resume import __version__
from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ir import Session
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import adapter_errors, read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.traces import Trace, TraceBuilder, trace_of
from dsh_resume.ops.withheld import Withheld, is_excluded
from dsh_resume.sdk import Stream
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.system.spool import prefix_digests

_CACHE_VERSION = 4
_SMALL_FILE = 4096
_NEVER = datetime.fromtimestamp(0, UTC)

_Content = str
"""Names a main file by its length and SHA-256. A snapshot without files is named by its id."""


class SessionKey(NamedTuple):
    adapter: str
    session_id: str


class _Entry(Struct, array_like=True):
    """A state in the cache. `snapshots` have exactly its main file, the best last, and `prefixes` a part of it."""

    content: _Content
    is_live: bool
    snapshots: list[str]
    prefixes: list[str]
    title: str = ""
    cwd: str | None = None
    received: bool = False
    revision: tuple[str, int] | None = None
    has_new_side_files: bool = False


class _View(Struct, array_like=True):
    """The entries of a session, which hold while `stamp` does."""

    stamp: bytes
    entries: list[_Entry]


class _Record(Struct, array_like=True):
    """A session in the cache, which holds while `version` does. `views` are those with and without the agent's file."""

    version: str
    views: dict[bool, _View] = {}
    traces: dict[_Content, Trace] = {}


class State:
    """One state of a session. It is in the agent's file if `session` is set, and in the store if `snapshot` is."""

    def __init__(self, owner: "SessionStates", entry: _Entry) -> None:
        self.key = owner.key
        self.session = owner.session if entry.is_live else None
        self.snapshot = entry.snapshots[-1] if entry.snapshots else None
        self.is_saved = bool(entry.snapshots) and not entry.has_new_side_files
        """Whether a snapshot has all of it. A subagent's file or a title can change while the main file does not."""
        self.snapshots = (*entry.prefixes, *entry.snapshots)
        """All the snapshots that it contains."""
        self.twins = entry.snapshots
        """The snapshots that have exactly its main file."""
        self.has_files = entry.content not in entry.snapshots
        self.received = entry.received
        self.revision = entry.revision
        """For an agent that rewrites its files: the name of its file here, and a number that grew with each change."""
        self.is_rewritable = owner.is_rewritable
        self.title, self.cwd = entry.title, entry.cwd
        self._owner, self._entry = owner, entry

    @cached_property
    def trace(self) -> Trace:
        """Reads the session, unless the cache has its trace."""
        return self._owner.trace(self._entry)

    @property
    def updated(self) -> datetime:
        return self.trace.updated or (self.session.updated if self.session else _NEVER)

    @property
    def started(self) -> datetime:
        return self.trace.started or self.updated

    @property
    def is_export(self) -> bool:
        """Whether this is a redacted copy that was made here, to leave the machine."""
        return self.trace.is_redacted and not self.received

    def trace_at(self, snapshot_id: str) -> Trace:
        """Return the trace of a snapshot that this state contains."""
        return (
            self.trace if self.equals(snapshot_id) else self._owner.trace(_Entry(snapshot_id, False, [snapshot_id], []))
        )

    def equals(self, snapshot_id: str) -> bool:
        return snapshot_id in self._entry.snapshots

    def contains(self, snapshot_id: str) -> bool:
        """Return whether this state's bytes begin with the snapshot's."""
        return snapshot_id in self.snapshots

    def load(self) -> Session:
        """Read the whole state, without saving anything."""
        if self.session is None:
            return self._owner.load(self._entry.snapshots[-1])
        adapter, source, summary = self.session
        head, log = read_streams(adapter, adapter.collect(source), source.path)
        return Session(structs.replace(head, title=summary.title or head.title), log)


class SessionStates:
    """The states of one session. `stamp` stands for its snapshots, and is empty if it has none."""

    def __init__(self, runtime: Runtime, key: SessionKey, session: DiscoveredSession | None, stamp: str) -> None:
        self._runtime, self.key, self.session = runtime, key, session
        name = hashlib.sha256(ascii((str(runtime.store_path), *key)).encode()).hexdigest()[:24]
        self._file = cache_folder(runtime) / name
        adapter = None
        with suppress(DshError):
            adapter = runtime.adapters.installed(key.adapter)
        self.is_rewritable = adapter is not None and not adapter.append_only
        version = f"{_CACHE_VERSION}/{__version__}/{adapter.version if adapter else 0}"
        cached = read_checked(self._file, _Record)
        self._record = cached if cached and cached.version == version else _Record(version)
        where = (session.selector, session.source.marker) if session else None
        current = hashlib.sha256(ascii((stamp, where)).encode()).digest()
        views, traces = self._record.views, self._record.traces
        view = views.get(session is not None)
        if view is None or view.stamp != current:
            views[session is not None] = view = _View(current, list(self._entries(has_snapshots=bool(stamp))))
            entries = [entry for other in views.values() for entry in other.entries]
            wanted = {name for entry in entries for name in (entry.content, *entry.prefixes)}
            self._record.traces = {name: trace for name, trace in traces.items() if name in wanted}
            self._save()
        if any(is_excluded(entry.cwd, runtime.settings.exclude) for entry in view.entries):
            with suppress(OSError):  # It may have been cached before its project was excluded.
                self._file.unlink()
        self.states = [State(self, entry) for entry in view.entries]

    def trace(self, entry: _Entry) -> Trace:
        if entry.content not in self._record.traces:
            self._runtime.progress("Reading the conversation", 0, 0)
            if entry.is_live and self.session:
                trace, length = self._live_trace(self.session, entry)
                if not entry.content.startswith(f"{length}:"):  # The file has grown since it was hashed.
                    return trace
            else:
                trace = trace_of(self.load(entry.snapshots[-1]))
            self._record.traces[entry.content] = trace
            self._save()
        return self._record.traces[entry.content]

    def _live_trace(self, session: DiscoveredSession, entry: _Entry) -> tuple[Trace, int]:
        """Return the trace of the agent's file, and the file's length afterwards. A restore shares this parse."""
        adapter, source, _ = session
        holder, builder = self._runtime.holder, TraceBuilder(call_ids=not adapter.renumbers_calls)
        with adapter_errors(adapter.name, f"read {source.path}"):
            saved = next(filter(None, map(holder.saved_as, entry.snapshots)), None) if holder else None
            if saved and saved.is_parsed:
                return trace_of(saved.parsed()), int(entry.content.partition(":")[0])
            held, streams = holder.hold(session) if holder and holder.wants(session) else (None, None)
            if held and held.files:
                return trace_of(held.parsed()), len(held.files[0][1])
            streams = streams or adapter.collect(source)
            trace = builder.finish(read_nodes(adapter, streams, builder.add))
            with streams[0].open() as file:
                return trace, file.seek(0, 2)

    def load(self, snapshot_id: str) -> Session:
        from dsh_resume.ops.snapshot_reader import SnapshotReader  # With a warm cache, no snapshot is read.

        snapshot = self._runtime.store.get(snapshot_id)
        if snapshot is None:
            raise NotFound(f"Snapshot {snapshot_id} has just been removed.", hint="Try again.")
        return SnapshotReader(self._runtime, snapshot).session()

    def _entries(self, *, has_snapshots: bool) -> Iterator[_Entry]:
        """Yield the agent's file, and then each snapshot that nothing before it contains, the longest first."""
        store = self._runtime.store
        snapshots = store.snapshots(adapter=self.key.adapter, session_id=self.key.session_id) if has_snapshots else []
        shapes = store.shapes(*self.key) if snapshots else {}
        by_content: dict[_Content, list[str]] = {}
        lengths: dict[_Content, int] = {}
        for snapshot in reversed(snapshots):
            shape = shapes.get(snapshot.id)
            content = f"{shape.length}:{shape.digest.hex()}" if shape else snapshot.id
            by_content.setdefault(content, []).append(snapshot.id)
            lengths[content] = shape.length if shape else 0
        with_workspace = {snapshot_id for snapshot_id, shape in shapes.items() if "workspace" in shape.layers}

        order = {snapshot.id: number for number, snapshot in enumerate(reversed(snapshots))}

        def entry(content: _Content, prefixes: Iterable[_Content], *, is_live: bool) -> _Entry:
            twins = self._best_last(by_content.pop(content, []), with_workspace)
            contained = [snapshot_id for prefix in prefixes for snapshot_id in by_content.pop(prefix, ())]
            received = bool(twins) and store.is_received(twins[-1])
            revision = self._revision(twins, order) if self.is_rewritable and lengths.get(content) else None
            return _Entry(content, is_live, twins, contained, received=received, revision=revision)

        if self.session:
            adapter, source, summary = self.session
            holder, (main, *side_files) = self._runtime.holder, adapter.collect(source)
            held = next(filter(None, map(holder.saved_as, shapes)), None) if holder else None
            if held and held.session is self.session and len(by_content) == 1:  # It has just been hashed and saved.
                *prefixes, whole = by_content
            else:
                with os_errors(f"read {source.path}"), main.open() as file:
                    *prefixes, whole = _prefix_contents(iter(partial(file.read, 1 << 20), b""), lengths.values())
            live = entry(whole, prefixes, is_live=True)
            revision = (main.name, len(order)) if self.is_rewritable and not live.received else live.revision
            is_new = bool(live.snapshots and side_files) and not self._has_saved(side_files, live.snapshots)
            yield structs.replace(
                live, title=summary.title, cwd=summary.cwd, revision=revision, has_new_side_files=is_new
            )
        by_id = {snapshot.id: snapshot for snapshot in snapshots}
        while by_content:
            content = max(by_content, key=lengths.__getitem__)
            prefixes = []
            if len(by_content) > 1 and lengths[content] and not self.is_rewritable:  # A prefix may be an undo.
                with suppress(DshError):  # A damaged snapshot contains no other, and is reported when it is read.
                    longest = by_content[content][-1]
                    chunks = store.chunks(longest, store.files(longest)[0][0])
                    prefixes = _prefix_contents(chunks, (lengths[other] for other in by_content))
            stored = entry(content, prefixes, is_live=False)
            snapshot = by_id[stored.snapshots[-1]]
            yield structs.replace(stored, title=snapshot.title, cwd=snapshot.cwd)

    def _has_saved(self, side_files: Iterable[Stream], twins: Iterable[str]) -> bool:
        """Return whether one of these snapshots has all the side files. Of a large one, the length must tell."""
        found = set()
        for stream in side_files:
            with suppress(OSError), stream.open() as file:  # A capture reports what cannot be read.
                start = file.read(_SMALL_FILE)
                found.add(
                    (stream.name, hashlib.sha256(start).hexdigest() if len(start) < _SMALL_FILE else file.seek(0, 2))
                )
        for twin in twins:
            with suppress(DshError):
                files = self._runtime.store.files(twin)
                if found <= {(name, digest if length < _SMALL_FILE else length) for name, length, digest in files}:
                    return True
        return False

    def _revision(self, twins: list[str], order: dict[str, int]) -> tuple[str, int] | None:
        """Return the file that these snapshots were taken of on this machine, and the place of the last among all."""
        store = self._runtime.store
        own = [twin for twin in twins if not store.is_received(twin)]
        with suppress(DshError):
            return (store.files(own[0])[0][0], max(order[twin] for twin in own)) if own else None
        return None

    def _best_last(self, twins: list[str], with_workspace: set[str]) -> list[str]:
        """Order snapshots of one main file, so that the last is from the machine where its last turn ran.

        That machine saved a workspace first. Another that was given the session has other files in its folder.
        """
        first = next((snapshot_id for snapshot_id in twins if snapshot_id in with_workspace), None)
        if first is None or len(twins) == 1:
            return twins
        is_received = self._runtime.store.is_received
        ran_elsewhere = is_received(first)
        return sorted(twins, key=lambda twin: (is_received(twin) == ran_elsewhere, twin in with_workspace))

    def _save(self) -> None:
        withheld = Withheld(self._runtime)
        entries = [entry for view in self._record.views.values() for entry in view.entries]
        if not any(withheld.holds(*self.key, entry.cwd) for entry in entries):  # An entry has the title.
            write_checked(self._file, self._record)


def cache_folder(runtime: Runtime) -> Path:
    return runtime.folders.cache / "conversations"


def _prefix_contents(chunks: Iterable[bytes], lengths: Iterable[int]) -> list[_Content]:
    """Return the name of each prefix that has one of these lengths, and last that of all the bytes."""
    return [f"{length}:{digest}" for length, digest in prefix_digests(chunks, lengths)]
