"""`search`: finds words in all snapshots through the index, and gets back the files that a session wrote."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path, PurePath
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SavedWorkspace, SnapshotReader, held_by, saved_workspace
from dsh_resume.search_index.database import FileRow, Index, State, Unusable, Words, opened
from dsh_resume.search_index.passages import Kind, files_of, passages_of
from dsh_resume.store import Snapshot
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_among, project_folders
from dsh_resume.workspace.layer import LAYER

Source = Literal["workspace", "write", "write-before-edits"]

_WORKSPACES = 50


class SessionFile(Struct, frozen=True):
    """For one that no longer exists, `source` says what holds it, if anything does, and `command` prints it."""

    path: str
    exists: bool
    source: Source | None = None
    command: str | None = None


def session_files(runtime: Runtime, head: Snapshot, rows: Sequence[FileRow]) -> tuple[SessionFile, ...]:
    missing = {row.path for row in rows if not os.path.lexists(row.path)}
    sources: dict[str, tuple[Source, str]] = {
        row.path: ("write-before-edits" if row.edited else "write", row.snapshot) for row in rows if row.recorded
    }
    if unplaced := set(missing):
        with runtime.warn_on_error():
            for workspace in islice(_workspaces(runtime, head), _WORKSPACES):
                for path in unplaced.intersection(_kept_paths(workspace)):
                    sources[path] = "workspace", workspace.snapshot.id
                    unplaced.remove(path)
                if not unplaced:
                    break

    def described(path: str) -> SessionFile:
        if path not in missing or path not in sources:
            return SessionFile(path, path not in missing)
        source, key = sources[path]
        return SessionFile(path, False, source, command_line(["dsh", "search", "--recover", key[:SHORT_ID], path]))

    return tuple(described(row.path) for row in rows)


def recover(runtime: Runtime, ref: str, path: str) -> bytes:
    """The file as the snapshot's workspace holds it, or else as the session last wrote it whole."""
    snapshot = resolve(runtime, ref)
    workspace = saved_workspace(runtime, snapshot)
    if workspace and (inside := _kept_paths(workspace).get(path)):
        return workspace.content(inside) or b""
    written = files_of(SnapshotReader(runtime, snapshot).session()).get(path)
    if written is None or written.content is None:
        raise NotFound(
            f"Snapshot {snapshot.id[:SHORT_ID]} does not hold the content of {path}.",
            hint="Give the whole path, as `dsh search` lists it.",
        )
    return written.content.encode(errors="replace")


def _workspaces(runtime: Runtime, head: Snapshot) -> Iterator[SavedWorkspace]:
    """Newest first."""
    for key, shape in reversed(runtime.store.shapes(head.adapter, head.session_id).items()):
        if LAYER in shape.layers and (each := runtime.store.get(key)) and (found := saved_workspace(runtime, each)):
            yield found


def _kept_paths(workspace: SavedWorkspace) -> dict[str, str]:
    state = workspace.state
    return {str(PurePath(state.root, c.path)): c.path for c in state.changes if c.file and not c.file.reference}


class Query(Struct, frozen=True):
    """A place must hold all `words`. `since` is included, and `before` is not."""

    words: Sequence[str]
    adapter: str | None = None
    project: Path | None = None
    since: datetime | None = None
    before: datetime | None = None
    kinds: Sequence[Kind] = ()
    limit: int = 20


class Hit(Struct, frozen=True):
    """`id` is the newest snapshot that holds the place. `branch` is the number of a dead one."""

    id: str
    adapter: str
    session_id: str
    title: str
    cwd: str | None
    turn: int | None
    branch: int | None
    kind: Kind
    time: datetime | None
    excerpt: str
    files: tuple[SessionFile, ...]


def index_file(runtime: Runtime) -> Path:
    return runtime.folders.cache / "search.sqlite"


def search(runtime: Runtime, query: Query, *, refresh: bool = True, files: bool = True) -> list[Hit]:
    """Newest first. A caller that searches at each key turns off `files`, and after its first call `refresh`."""
    try:
        return _attempt(runtime, query, refresh, files)
    except Unusable:
        return _attempt(runtime, query, True, files)


def _attempt(runtime: Runtime, query: Query, refresh: bool, files: bool) -> list[Hit]:
    # Opened before the store is read: a `forget` meanwhile then deletes the very file that gets the text.
    with opened(index_file(runtime)) as index:
        heads = _sessions(runtime, query)
        if refresh or not index.names():
            update(runtime, index)
        return _hits(runtime, index, query, heads, files)


def _sessions(runtime: Runtime, query: Query) -> dict[str, Snapshot]:
    heads = runtime.store.sessions()
    if query.adapter is not None:
        adapter = runtime.adapters.canonical(query.adapter)
        heads = [head for head in heads if head.adapter == adapter]
        if not heads and runtime.adapters.installed(adapter) is None:
            runtime.adapters.get(adapter)  # Raises, with the names that there are.
    if query.project is not None:
        project = runtime.path(query.project).resolve()
        folders = {
            str(folder) for folder in (project_folders(project, runtime.home) if project.is_dir() else [project])
        }
        heads = [h for h in heads if h.cwd and (is_among(h.cwd, folders) or Path(h.cwd).is_relative_to(project))]
    return {index_name(head): head for head in heads}


def _hits(runtime: Runtime, index: Index, query: Query, heads: dict[str, Snapshot], files: bool) -> list[Hit]:
    words = Words(query.words)
    since, before = (time.timestamp() if time else None for time in (query.since, query.before))
    matches = index.find(words, heads, query.kinds, (since, before), query.limit) if words.words else []
    names = {match.session for match in matches if files}
    written = {name: session_files(runtime, heads[name], index.files(name)) for name in names}
    return [
        Hit(
            id=match.snapshot,
            adapter=heads[match.session].adapter,
            session_id=heads[match.session].session_id,
            title=heads[match.session].title,
            cwd=heads[match.session].cwd,
            turn=match.turn,
            branch=match.branch,
            kind=match.kind,
            time=None if match.time is None else datetime.fromtimestamp(match.time, UTC),
            excerpt=match.excerpt,
            files=written.get(match.session, ()),
        )
        for match in matches
    ]


_NOTHING = State(0, frozenset(), frozenset())


def index_name(snapshot: Snapshot) -> str:
    return ascii((snapshot.adapter, snapshot.session_id))


def update(runtime: Runtime, index: Index) -> None:
    """Each session is a transaction, so an interrupted build goes on where it stopped."""
    sessions: dict[str, list[Snapshot]] = {}
    indexed = index.names()
    for snapshot in runtime.store.snapshots():
        sessions.setdefault(index_name(snapshot), []).append(snapshot)
    for name in indexed - set(sessions):
        with index.writing():
            index.remove(name)
    for done, (name, snapshots) in enumerate(sessions.items()):
        adapter = SnapshotReader(runtime, snapshots[0]).adapter
        reader, state = adapter.version if adapter else 0, index.state(name)
        if state is None or (state.reader, state.known) != (reader, frozenset(each.id for each in snapshots)):
            runtime.progress("Indexing", done, len(sessions))
            with index.writing():
                _update_session(runtime, index, snapshots, reader)


def _update_session(runtime: Runtime, index: Index, snapshots: Sequence[Snapshot], reader: int) -> None:
    name, ids = index_name(snapshots[0]), frozenset(each.id for each in snapshots)
    before = index.state(name) or _NOTHING
    if before.reader != reader:
        index.remove(name)
    if before.reader != reader or not before.tips <= ids:
        before = _NOTHING
    failed: set[str] = set()

    def leave_out(snapshot: Snapshot, error: DshError) -> None:
        failed.add(snapshot.id)
        message = f"Snapshot {snapshot.id[:SHORT_ID]} was not searched. {with_hint(error)}"
        runtime.warnings.add(Note("not-searched", message.strip(), "warning"))

    pending, files = [], {}
    for snapshot in (each for each in snapshots if each.id in before.tips or each.id not in before.known):
        try:
            files[snapshot.id] = runtime.store.files(snapshot.id)
            pending.append(snapshot)
        except DshError as error:
            leave_out(snapshot, error)
    tips = []
    while pending:
        tip = pending.pop(0)
        try:
            # Two earlier tips were compared when the later of them was new.
            held = set() if tip.id in before.tips else held_by(runtime.store, tip, {s.id: files[s.id] for s in pending})
        except DshError as error:
            leave_out(tip, error)
            continue
        tips.append(tip)
        pending = [each for each in pending if each.id not in held]
    for tip in (each for each in reversed(tips) if each.id not in before.tips):
        try:
            session = SnapshotReader(runtime, tip).session()
        except DshError as error:
            leave_out(tip, error)
            if others := [each for each in snapshots if each.id not in failed]:  # They may hold most of its text.
                return _update_session(runtime, index, others, reader)
        else:
            index.add(name, tip.id, passages_of(session), files_of(session))
    return index.settle(name, State(reader, ids - failed, frozenset(each.id for each in tips) - failed))
