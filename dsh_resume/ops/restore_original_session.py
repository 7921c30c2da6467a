"""Puts one saved session back: checks that its agent lacks it, creates its files, and gives them their old order."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import structs

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ops.conversations import Conversation, Conversations
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.guard import adapter_errors, read_streams
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.restore import Restored, missing_agent_notes, own_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.ops.traces import START, trace_of
from dsh_resume.sdk import Adapter, SideFile, Source, Stream, Target
from dsh_resume.sdk.original import Original, Placement
from dsh_resume.store import Snapshot
from dsh_resume.system.files import NewFiles
from dsh_resume.term.wording import SHORT_ID, local_time
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.paths import is_safe

_SHORTEST_STAY = timedelta(days=2).total_seconds()

_RECEIVED = Note(
    "received-original",
    "These exact records came from another store. They can carry permissions, hooks and a system prompt, which the "
    "agent may obey. Open the session only if you trust its source. Without --original, they are left out.",
    "warning",
)

_SIDE_FILE_KEPT = Tally(
    "side-file-kept",
    "warning",
    "1 file of the session is there already with other content, and stays as it is: {which}.",
    "{n} files of the session are there already with other content, and stay as they are: {which}.",
)


class LeftAlone(DshError):
    """A session is not put back, although nothing has gone wrong. Among many, that is only a warning."""

    kind = "not-put-back"


class Originals:
    """Puts sessions back, for the length of one command. `restored` has all that it did, or would do in a dry run."""

    def __init__(self, runtime: Runtime, *, dry_run: bool = False) -> None:
        self._runtime, self._dry_run = runtime, dry_run
        self._agents: dict[str, _AgentSessions] = {}
        self._begun: set[SessionKey] = set()
        self.restored: list[Restored] = []

    def put_back(
        self, snapshot: Snapshot, cwd: Path | None, notes: Sequence[Note] = (), longer: Sequence[Stream] = ()
    ) -> Restored:
        """Put a snapshot back, for the folder `cwd` or else its own. `notes` are the caller's.

        `longer` are a fork's copies of this session's files. One that has more than the snapshot's is taken instead.
        """
        reader = SnapshotReader(self._runtime, snapshot)
        adapter = self._adapter_for(reader)
        if adapter.name not in self._agents:
            self._agents[adapter.name] = _AgentSessions(self._runtime, adapter)
        sessions, report = self._agents[adapter.name], Report(notes)
        self._begun.add(SessionKey(adapter.name, snapshot.session_id))
        if session := sessions.find(snapshot.session_id):
            return self._if_it_has_all(session, reader, notes)
        original = self._original(reader, cwd, longer, report)
        if session := sessions.find(snapshot.session_id, original.cwd):
            return self._if_it_has_all(session, reader, notes)
        placement = self._placement(adapter, original, report)
        if any(file.path == placement.path for file in placement.files) and os.path.lexists(placement.path):
            return self._if_it_has_all(sessions.at(placement.path, snapshot.session_id), reader, notes)
        report.add(*_warnings(adapter, reader, original))
        with adapter_errors(adapter.name, f"write {placement.path}"):
            new_files = list(_new_files(placement, report))
            if self._dry_run:
                for file in new_files:
                    _digest(file.chunks)  # Reading verifies the snapshot.
            else:
                _create(original, placement, new_files, sessions, report)
        target = self._target(snapshot.session_id, placement.path, original.cwd)
        self.restored.append(_result(adapter, target, snapshot.id, snapshot.title, report, written=not self._dry_run))
        return self.restored[-1]

    def has_restored(self, key: SessionKey) -> bool:
        """Return whether a session is among `restored`, perhaps as the base of a fork."""
        return key in self._begun and any((each.adapter, each.session_id) == key for each in self.restored)

    def already_there(self, session: DiscoveredSession, snapshot_id: str, notes: Sequence[Note] = ()) -> Restored:
        """Return the result for a session that needs no putting back."""
        adapter, source, summary = session
        if not adapter.opens(source):
            message = f"{adapter.title} has this session in {source.path}, in a form that its release does not open."
            raise LeftAlone(message, hint="`dsh resume` writes it as a new session.")
        report = Report([*notes, Note("session-exists", f"{adapter.title} has this session already.")])
        target = self._target(summary.session_id, source.path, Path(summary.cwd) if summary.cwd else None)
        return _result(adapter, target, snapshot_id, summary.title, report, written=False)

    def _target(self, session_id: str, path: Path, cwd: Path | None) -> Target:
        return Target(session_id=session_id, path=path, cwd=cwd or self._runtime.cwd, now=self._runtime.now())

    def _adapter_for(self, reader: SnapshotReader) -> Adapter:
        snapshot, adapters = reader.snapshot, self._runtime.adapters
        as_new = f"`dsh resume {snapshot.id[:SHORT_ID]}` continues it as a new session."
        if not reader.streams:
            message = f"Snapshot {snapshot.id[:SHORT_ID]} has no original files: it is redacted, or an IR document."
            raise LeftAlone(message, hint=as_new)
        try:
            adapter = adapters.get(snapshot.adapter)
        except DshError as error:
            hint = "Install it, or use `dsh resume --in`." if isinstance(error, NotFound) else error.hint
            raise LeftAlone(error.message, hint=hint) from error
        if "original" not in adapter.capabilities:
            hint = f"{as_new} `dsh export --format native` gives its files."
            raise LeftAlone(f"The {adapter.name} adapter cannot put a session back as it was.", hint=hint)
        adapters.check_session_dir(adapter)
        return adapter

    def _if_it_has_all(self, session: DiscoveredSession, reader: SnapshotReader, notes: Sequence[Note]) -> Restored:
        """Return the result for a session that has all of the snapshot, and raise for one that does not."""
        adapter, source, _ = session
        saved, held = trace_of(reader.session()), trace_of(read_streams(adapter, adapter.collect(source), source.path))
        has_gone_on = held.tip != saved.tip and saved.tip in (START, *held.graph().parents)
        if has_gone_on or (held.tip == saved.tip and held.depth >= saved.depth):
            return self.already_there(session, reader.snapshot.id, notes)
        short_id = reader.snapshot.id[:SHORT_ID]
        raise LeftAlone(
            f"{adapter.title} has a session with this id in {source.path}, which lacks some of snapshot {short_id}.",
            hint=f"No session is ever replaced. `dsh restore {short_id}` writes the snapshot as a new one.",
        )

    def _original(self, reader: SnapshotReader, cwd: Path | None, longer: Sequence[Stream], report: Report) -> Original:
        snapshot, recorded = reader.snapshot, reader.snapshot.cwd
        if cwd is None and recorded:
            project = Projects(self._runtime).find(snapshot)
            report.add(*project.notes(recorded))
            cwd = Path(project.folder)
        if cwd is not None and not is_folder_here(str(cwd)):
            raise DshError(f"{cwd} is not a folder.", hint="Create it, and try again.")
        cwd = cwd and cwd.resolve()
        is_same = recorded is not None and is_folder_here(recorded) and Path(recorded).resolve() == cwd
        copies = {stream.name: stream for stream in longer}
        original = Original(
            session_id=snapshot.session_id,
            title=snapshot.title,
            streams=[max(own, copies[own.name], key=_size) if own.name in copies else own for own in reader.streams],
            cwd=cwd,
            moved=cwd is not None and not is_same,
            updated=min(_last_activity(snapshot), self._runtime.now()),
            now=self._runtime.now(),
            received=reader.received,
        )
        self._check_names(original)
        return original

    def _check_names(self, original: Original) -> None:
        """Refuse an id or a name that could lead out of a folder, pass for an option, or give an agent instructions."""
        if not _is_plain(original.session_id) or original.session_id.startswith("-"):
            raise original.refusal("its id is not a plain name")
        for stream in original.streams:
            path = PurePosixPath(stream.name.casefold())
            if not _is_plain(stream.name) or any(map(path.match, self._memory_files)):
                raise original.refusal(f"no session may have a file named {stream.name!r}")

    @cached_property
    def _memory_files(self) -> set[str]:
        return {glob.casefold() for agent in self._runtime.adapters.select(None) for glob in agent.memory_files}

    def _placement(self, adapter: Adapter, original: Original, report: Report) -> Placement:
        """Return where the session goes, after putting back the sessions that hold its past."""
        placement = adapter.place_original(original, report)
        keys = [SessionKey(adapter.name, base) for base in placement.bases]
        bases = [base for key in keys if key not in self._begun and (base := self._put_base_back(key, original))]
        for base in bases:
            report.add(Note("base-restored", f'It is a fork of "{base.title}", which comes back too.'))
        return adapter.place_original(original, report) if bases else placement

    def _put_base_back(self, key: SessionKey, fork: Original) -> Restored | None:
        """Put back a fork's base at its newest state, and return it. Failing that, the fork has a copy of its files."""
        with suppress(DshError):
            states = Conversations(self._runtime, with_agents=False).states(key)
            head = Conversation(states).head(self._runtime) if states else None
            if head and (fork.received or not head.received):
                cwd = fork.cwd if fork.moved else None
                base = self.put_back(fullest_snapshot(self._runtime, head), cwd, (), fork.streams)
                return base if self.has_restored(key) else None
        return None


class _AgentSessions:
    """What one agent has, in all its folders: its sessions, and the files in which none can be read."""

    def __init__(self, runtime: Runtime, adapter: Adapter) -> None:
        self.adapter = adapter
        sessions = find_sessions(runtime, adapter.name, everywhere=True).sessions
        self._by_id = {session.summary.session_id: session for session in sessions}
        self._seen = {(session.source.path, session.source.thread) for session in sessions}
        self._unreadable: list[Source] = []
        self._searched: set[Path | None] = set()

    def find(self, session_id: str, cwd: Path | None = None) -> DiscoveredSession | None:
        """Return the session with this id. An agent may know some only from within their project, `cwd`."""
        if cwd not in self._searched:
            for source in self.adapter.locate(cwd):
                if (source.path, source.thread) not in self._seen:
                    self._add(source)
            self._searched.add(cwd)
        if session_id not in self._by_id:
            for source in self._unreadable:
                if source.thread == session_id or (source.thread is None and session_id in source.path.name):
                    raise _in_the_way(source.path)
        return self._by_id.get(session_id)

    def at(self, path: Path, session_id: str) -> DiscoveredSession:
        """Return the session in a file that the listing did not have, which must be the one with this id."""
        source = self.adapter.recognise(path, None)
        summary = self.adapter.describe(source) if source else None
        if source is None or summary is None or summary.session_id != session_id:
            raise _in_the_way(path)
        return DiscoveredSession(self.adapter, source, summary)

    def add(self, session: DiscoveredSession) -> None:
        self._by_id.setdefault(session.summary.session_id, session)

    def beside(self, path: Path) -> Iterator[tuple[datetime, float]]:
        """Yield the last activity and the modification time of each session in a file's folder."""
        prefix = os.path.join(path.parent, "")  # noqa: PTH118 (comparing paths costs more, for each of many sessions)
        for session in self._by_id.values():
            if str(session.source.path).startswith(prefix):
                with suppress(OSError):
                    yield session.updated, session.source.path.stat().st_mtime

    def _add(self, source: Source) -> None:
        self._seen.add((source.path, source.thread))
        with suppress(DshError):
            if summary := self.adapter.describe(source):
                self.add(DiscoveredSession(self.adapter, source, summary))
                return
        self._unreadable.append(source)


def fullest_snapshot(runtime: Runtime, state: State) -> Snapshot:
    """Return the last snapshot that was saved of a state: a title or a side file can change after the main file."""
    store = runtime.store
    for snapshot in store.snapshots(adapter=state.key.adapter, session_id=state.key.session_id):
        if state.equals(snapshot.id) and store.is_received(snapshot.id) == state.received:
            return snapshot
    raise NotFound(f"Snapshot {state.snapshot} has just been removed.", hint="Try again.")


def _create(
    original: Original, placement: Placement, new_files: Sequence[SideFile], sessions: _AgentSessions, report: Report
) -> None:
    """Create the files and commit the adapter's transaction, all or none."""
    session = None
    with NewFiles.all_or_none() as files, placement.transaction(report):
        for file in new_files:
            with os_errors(f"write {file.path}"):
                files.write(*file)
        if new_files and new_files[-1].path == placement.path:
            try:
                session = sessions.at(placement.path, original.session_id)
            except LeftAlone:
                raise original.refusal("its file holds no conversation with that id") from None
            modified = _modification_time(original, session, sessions, report)
            for file in new_files:  # A side file may be a session too, and must not pass for the newer one.
                time = modified if file.path == placement.path else modified - 1
                with suppress(OSError):  # Some network shares keep times of their own.
                    os.utime(file.path, (time, time))
    if session:
        summary = structs.replace(session.summary, updated=original.updated)
        sessions.add(session._replace(summary=summary))


def _modification_time(
    original: Original, session: DiscoveredSession, sessions: _AgentSessions, report: Report
) -> float:
    """Return the time for a file that was just written. Agents order their sessions by it, and some delete by it.

    That is its last activity, unless the agent deletes old files. Then it is as late as it can be while the file stays
    behind the sessions that were active after it, other than those that are about to be deleted themselves.
    """
    adapter, source, _ = session
    health, now = adapter.health(), source.path.stat().st_mtime
    expires = health.expires(source) if health.expires_by_file_time else None
    if expires is None:
        return original.updated.timestamp()
    life = expires.timestamp() - now
    earliest = now - life + min(_SHORTEST_STAY, life / 2)
    others = list(sessions.beside(source.path))
    later = [modified for updated, modified in others if updated > original.updated and modified > earliest]
    if not later:
        return now
    ceiling = min(later)
    floor = max((modified for _, modified in others if modified < ceiling), default=0)
    time = min(now, max(ceiling - 1, (floor + ceiling) / 2))
    if time < now - life / 2:
        when = local_time(datetime.fromtimestamp(time + life, UTC))
        message = f"Unless you continue it, {adapter.title} deletes it again after {when}. Its snapshot stays."
        report.add(Note("expires-again", message, "warning"))
    return time


def _new_files(placement: Placement, report: Report) -> Iterator[SideFile]:
    """Yield the files that are not there, the main one last. Count those that are there with other content."""
    for file in sorted(placement.files, key=lambda file: file.path == placement.path):
        if file.path == placement.path or not os.path.lexists(file.path):
            yield file
        elif not _has_content(file.path, file.chunks):
            report.count(_SIDE_FILE_KEPT, str(file.path))


def _has_content(path: Path, chunks: Iterable[bytes]) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest() == _digest(chunks)
    return False


def _digest(chunks: Iterable[bytes]) -> bytes:
    sha = hashlib.sha256()
    for chunk in chunks:
        sha.update(chunk)
    return sha.digest()


def _warnings(adapter: Adapter, reader: SnapshotReader, original: Original) -> Iterator[Note]:
    snapshot, head = reader.snapshot, reader.head
    if original.received:
        yield _RECEIVED
    if original.moved and snapshot.cwd:
        message = f"The session is moved to {original.cwd}. Paths in its messages still lead to {snapshot.cwd}."
        yield Note("paths-not-moved", message, "warning")
    notes = (*head.notes, *(head.overview.notes if head.overview else ()))
    faults = [note.kind for note in notes if note.level != "info"]
    if faults := [kind for kind in faults if kind not in ("record-unknown", "last-line-unfinished")]:
        message = (
            f"The session was damaged when it was saved, so {adapter.title} may leave some of it out. "
            f"`dsh restore {snapshot.id[:SHORT_ID]}` writes a repaired copy."
        )
        yield Note("session-damaged", message, "warning", data={"which": faults})


def _result(
    adapter: Adapter, target: Target, snapshot_id: str, title: str, report: Report, *, written: bool
) -> Restored:
    report.add(*missing_agent_notes(adapter, adapter.resume_command(target)))
    restored = own_session(adapter, target, snapshot_id, title, report.notes, written=written)
    return structs.replace(restored, hint=adapter.restart_hint)


def _in_the_way(path: Path) -> LeftAlone:
    return LeftAlone(
        f"The session's place in {path} is taken by something in which it cannot be read.",
        hint="Nothing is ever replaced. Move that away, or leave out --original to write a new session.",
    )


def _is_plain(name: str) -> bool:
    return is_safe(name) and name.isprintable() and "\\" not in name


def _last_activity(snapshot: Snapshot) -> datetime:
    return datetime.fromtimestamp(max(snapshot.updated or snapshot.created, 0) / 1000, UTC)


def _size(stream: Stream) -> int:
    with stream.open() as file:
        return file.seek(0, os.SEEK_END)
