"""Finds words in all snapshots through the search index, and recovers the files that a session wrote."""

import math
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from pathlib import Path, PurePath
from typing import Literal, get_args

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, suggestion, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.discovery import Survey
from dsh_resume.ops.refs import resolve_and_check
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_reader import SavedWorkspace, SnapshotReader, prefix_snapshots, saved_workspace
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.search_index.connection import UnusableIndex
from dsh_resume.search_index.database import NOT_INDEXED, FileRow, Index, IndexState, Match, Words, open_index
from dsh_resume.search_index.passages import PassageKind, files_of, passages_of
from dsh_resume.store import Snapshot
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.paths import LAYER

HitKind = PassageKind | Literal["title"]

FileSource = Literal["workspace", "write", "write-before-edits"]

_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

_MAX_WORKSPACES = 50
"""How many of a session's newest workspaces are searched for a missing file."""


class SearchHitFile(Struct, frozen=True):
    """A file that a hit's session wrote or edited.

    If it no longer exists but a snapshot has a copy, `source` says which kind of copy, and `command` prints it.
    """

    path: str
    exists: bool
    source: FileSource | None = None
    command: str | None = None


class SearchHit(Struct, frozen=True):
    """A passage that contains the words. `id` is the newest snapshot that has it; `branch` numbers a dead branch.

    A hit of the `kind` `title` stands for a session that has the words only in its title.
    """

    id: str
    adapter: str
    session_id: str
    title: str
    cwd: str | None
    turn: int | None
    branch: int | None
    kind: HitKind
    time: datetime | None
    excerpt: str
    files: tuple[SearchHitFile, ...]


class Query(Struct, frozen=True):
    """What to search for. A passage must contain all `words`. `since` is included, and `before` is not."""

    words: Sequence[str]
    adapter: str | None = None
    project: Path | None = None
    since: datetime | None = None
    before: datetime | None = None
    kinds: Sequence[PassageKind] = ()
    limit: int = 20


def search(
    words: str | Sequence[str],
    *,
    adapter: str | None = None,
    project: StrPath | None = None,
    since: date | None = None,
    until: date | None = None,
    kinds: PassageKind | Sequence[PassageKind] = (),
    limit: int = 20,
    files: bool = True,
    runtime: Runtime | None = None,
) -> list[SearchHit]:
    """Find words in all snapshots, deleted sessions included, and return the newest hits first.

    A hit contains all `words`, in any case. Each string is plain text, so one with spaces is a phrase.
    `since` and `until` include the whole of a `date`, in local time. A `datetime` is the exact start or end.
    Without `files`, the hits do not list the files that their sessions wrote, which is quicker.
    """
    words = checked_words(words, limit)
    kinds = [kinds] if isinstance(kinds, str) else kinds
    for kind in kinds:
        if kind not in get_args(PassageKind):
            raise DshError(f"There is no kind of text `{kind}`.", hint=suggestion(kind, get_args(PassageKind)))
    start, end = _time_bound(since), _time_bound(until, end_of_day=True)
    with using(runtime) as runtime:
        folder = None if project is None else runtime.path(project)
        query = Query(words, adapter, folder, start, end, kinds, limit)
        try:
            return _search_index(runtime, query, files=files)
        except UnusableIndex:
            return _search_index(runtime, query, files=files)


def recover_file(ref: str, path: StrPath, *, runtime: Runtime | None = None) -> bytes:
    """Return a file's content from the snapshot's workspace, or else as its session last wrote the whole file.

    `path` must be exactly as a search hit lists it, since it may be a path on another machine.
    """
    path = os.fspath(path)
    with using(runtime) as runtime:
        snapshot = resolve_and_check(runtime, ref)
        workspace = saved_workspace(runtime, snapshot)
        if workspace and (relative_path := _stored_paths(workspace).get(path)):
            return workspace.content(relative_path) or b""
        file = files_of(SnapshotReader(runtime, snapshot).session()).get(path)
        if file is None or file.content is None:
            raise NotFound(
                f"Snapshot {snapshot.id[:SHORT_ID]} does not hold the content of {path}.",
                hint="Give the whole path, as `dsh search --files` lists it.",
            )
        return file.content.encode(errors="replace")


def checked_words(words: str | Sequence[str], limit: int) -> Sequence[str]:
    """Return a caller's words as a sequence, and refuse a search that could have no hit."""
    words = [words] if isinstance(words, str) else words
    if not "".join(words).strip():
        raise DshError("There are no words to search for.", hint="Give at least one word.")
    if limit < 1:
        raise DshError(f"A search cannot be limited to {limit} hits.", hint="Give a `limit` of 1 or more.")
    return words


def index_file(runtime: Runtime) -> Path:
    return runtime.folders.cache / "search.sqlite"


def _time_bound(when: date | None, *, end_of_day: bool = False) -> datetime | None:
    """Return a `datetime` as it is, and for a day the local midnight that starts or ends it."""
    if when is None:
        return None
    if not 1970 <= when.year < 9999:
        raise DshError(f"Cannot search in the year {when.year}.", hint="Give a year from 1970 to 9998.")
    if isinstance(when, datetime):
        return when
    midnight = datetime.combine(when, datetime.min.time())
    return midnight + timedelta(days=1) if end_of_day else midnight


def _search_index(runtime: Runtime, query: Query, *, files: bool) -> list[SearchHit]:
    """Update the index and search it. Excluded projects that were captured by hand are indexed only in memory."""
    # The index is opened before the store is read, so a concurrent `forget` deletes the very file that gets the text.
    with open_index(index_file(runtime)) as index, closing(sqlite3.connect(":memory:", isolation_level=None)) as memory:
        heads = _sessions_to_search(runtime, query)
        sessions: dict[str, list[Snapshot]] = {}
        for snapshot in runtime.store.snapshots():
            sessions.setdefault(_index_name(snapshot), []).append(snapshot)
        patterns = runtime.settings.exclude
        excluded = {name: sessions.pop(name) for name in list(sessions) if is_excluded(sessions[name][0].cwd, patterns)}
        if not index.session_names().isdisjoint(excluded):
            raise sqlite3.DatabaseError("it holds an excluded session")  # Deleting its rows would leave its words.
        _update_index(runtime, index, sessions)
        hits = _hits(runtime, index, query, {name: heads[name] for name in heads if name in sessions}, files=files)
        if own := {name: heads[name] for name in heads if name in excluded}:
            _update_index(runtime, unsaved := Index(memory), {name: excluded[name] for name in own})
            hits += _hits(runtime, unsaved, query, own, files=files)
    return sorted(hits, key=lambda hit: hit.time.timestamp() if hit.time else -math.inf, reverse=True)[: query.limit]


def _sessions_to_search(runtime: Runtime, query: Query) -> dict[str, Snapshot]:
    """Return the newest snapshot of each session that passes the query's filters, by its name in the index."""
    heads = runtime.store.sessions()
    if query.adapter is not None:
        adapter = runtime.adapters.canonical(query.adapter)
        heads = [head for head in heads if head.adapter == adapter]
        if not heads and runtime.adapters.installed(adapter) is None:
            runtime.adapters.get(adapter)  # This raises the error that suggests the installed adapters.
    if query.project is not None:
        survey = Survey(runtime, folder=query.project, with_agents=False)
        members = set(survey.stored_members(str(query.project)))
        heads = [head for head in heads if (head.adapter, head.session_id) in members]
    return {_index_name(head): head for head in heads}


def _hits(runtime: Runtime, index: Index, query: Query, heads: dict[str, Snapshot], *, files: bool) -> list[SearchHit]:
    words = Words(query.words)
    if not words.words:
        return []
    since = query.since.timestamp() if query.since else None
    before = query.before.timestamp() if query.before else None
    matches = index.find(words, heads, query.kinds, since=since, before=before, limit=query.limit)
    for name, head in () if query.kinds else heads.items():
        time = (head.updated or head.created) / 1000
        excerpt = words.excerpt(head.title) if (since or 0) <= time < (before or _LAST_TIME) else None
        if excerpt and not index.find(words, [name], (), since=None, before=None, limit=1):
            matches.append(Match(name, head.id, "title", None, None, time, excerpt))
    names = {match.session for match in matches} if files else ()
    files_by_session = {name: _session_files(runtime, heads[name], index.files(name)) for name in names}
    return [
        SearchHit(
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
            files=files_by_session.get(match.session, ()),
        )
        for match in matches
    ]


def _session_files(runtime: Runtime, head: Snapshot, rows: Sequence[FileRow]) -> tuple[SearchHitFile, ...]:
    """Describe the files that a session wrote. For a missing one, a workspace's copy is preferred to a write."""
    missing = {row.path for row in rows if not os.path.lexists(row.path)}
    in_workspaces = _find_in_workspaces(runtime, head, missing)

    def describe(row: FileRow) -> SearchHitFile:
        if row.path not in missing:
            return SearchHitFile(row.path, exists=True)
        if row.path in in_workspaces:
            return _recoverable_file(row.path, "workspace", in_workspaces[row.path])
        if row.recorded:
            return _recoverable_file(row.path, "write-before-edits" if row.edited else "write", row.snapshot)
        return SearchHitFile(row.path, exists=False)

    return tuple(map(describe, rows))


def _recoverable_file(path: str, source: FileSource, snapshot_id: str) -> SearchHitFile:
    command = command_line(["dsh", "search", "--recover", snapshot_id[:SHORT_ID], path])
    return SearchHitFile(path, exists=False, source=source, command=command)


def _find_in_workspaces(runtime: Runtime, head: Snapshot, paths: set[str]) -> dict[str, str]:
    """Return, for each of the paths that a workspace of the session has, the id of the newest such snapshot."""
    if not paths:
        return {}
    snapshot_ids: dict[str, str] = {}
    with runtime.warn_on_error():
        for workspace in islice(_workspaces(runtime, head), _MAX_WORKSPACES):
            for path in paths.intersection(_stored_paths(workspace)):
                snapshot_ids.setdefault(path, workspace.snapshot.id)
            if len(snapshot_ids) == len(paths):
                break
    return snapshot_ids


def _workspaces(runtime: Runtime, head: Snapshot) -> Iterator[SavedWorkspace]:
    """Yield the session's saved workspaces, newest first."""
    for snapshot_id, shape in reversed(runtime.store.shapes(head.adapter, head.session_id).items()):
        snapshot = runtime.store.get(snapshot_id) if LAYER in shape.layers else None
        if snapshot and (workspace := saved_workspace(runtime, snapshot)):
            yield workspace


def _stored_paths(workspace: SavedWorkspace) -> dict[str, str]:
    """Map the absolute path of each file whose content the workspace has to its path within the workspace."""
    return {str(PurePath(workspace.state.root, path)): path for path in workspace.stored_paths}


def _index_name(snapshot: Snapshot) -> str:
    return ascii((snapshot.adapter, snapshot.session_id))


def _update_index(runtime: Runtime, index: Index, sessions: dict[str, list[Snapshot]]) -> None:
    """Bring the index up to date. Each session is a transaction, so an interrupted build goes on where it stopped."""
    for name in index.session_names() - set(sessions):
        with index.writing():
            index.remove(name)
    for position, (name, snapshots) in enumerate(sessions.items()):
        adapter = SnapshotReader(runtime, snapshots[0]).adapter
        reader_version = adapter.version if adapter else 0
        state = index.state(name)
        if state is None or state.reader != reader_version or state.known != {snapshot.id for snapshot in snapshots}:
            runtime.progress("Indexing", position, len(sessions))
            with index.writing():
                _update_session(runtime, index, snapshots, reader_version)


def _update_session(runtime: Runtime, index: Index, snapshots: Sequence[Snapshot], reader_version: int) -> None:
    """Index what is new in one session's snapshots, which are newest first. An unreadable one is left out."""
    name = _index_name(snapshots[0])
    ids = frozenset(snapshot.id for snapshot in snapshots)
    previous = index.state(name) or NOT_INDEXED
    if previous.reader != reader_version:
        index.remove(name)
        previous = NOT_INDEXED
    elif not previous.tips <= ids:  # A tip is gone, so the snapshots that it stood for must be read after all.
        previous = NOT_INDEXED
    failed_ids: set[str] = set()

    def leave_out(snapshot: Snapshot, error: DshError) -> None:
        failed_ids.add(snapshot.id)
        message = f"Snapshot {snapshot.id[:SHORT_ID]} was not searched. {with_hint(error)}"
        runtime.warnings.add(Note("not-searched", message.strip(), "warning"))

    tips = _find_tips(runtime, snapshots, previous, leave_out)
    for tip in reversed(tips):
        if tip.id in previous.tips:
            continue
        try:
            session = SnapshotReader(runtime, tip).session()
        except DshError as error:
            leave_out(tip, error)
            # The snapshots that this one stood for may contain most of its text.
            if others := [snapshot for snapshot in snapshots if snapshot.id not in failed_ids]:
                _update_session(runtime, index, others, reader_version)
                return
        else:
            index.add(name, tip.id, passages_of(session), files_of(session))
    tip_ids = frozenset(tip.id for tip in tips)
    index.set_state(name, IndexState(reader_version, ids - failed_ids, tip_ids - failed_ids))


def _find_tips(
    runtime: Runtime,
    snapshots: Sequence[Snapshot],
    previous: IndexState,
    leave_out: Callable[[Snapshot, DshError], None],
) -> list[Snapshot]:
    """Return the snapshots whose files no newer snapshot contains, newest first."""
    pending, files = [], {}
    for snapshot in snapshots:
        if snapshot.id in previous.tips or snapshot.id not in previous.known:
            try:
                files[snapshot.id] = runtime.store.files(snapshot.id)
                pending.append(snapshot)
            except DshError as error:
                leave_out(snapshot, error)
    tips = []
    while pending:
        tip = pending.pop(0)
        if tip.id not in previous.tips:  # Two previous tips were compared when the later of them was new.
            try:
                contained_ids = prefix_snapshots(runtime.store, tip, {older.id: files[older.id] for older in pending})
            except DshError as error:
                leave_out(tip, error)
                continue
            pending = [older for older in pending if older.id not in contained_ids]
        tips.append(tip)
    return tips
