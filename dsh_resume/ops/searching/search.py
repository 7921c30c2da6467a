"""`search`: the places in all snapshots that hold some words."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from dsh_resume.index.database import Index, Unusable, opened
from dsh_resume.index.places import Kind
from dsh_resume.index.words import Words
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.searching.indexing import index_name, update
from dsh_resume.ops.searching.recovery import SessionFile, session_files
from dsh_resume.store import Snapshot
from dsh_resume.workspace.environment import is_among, project_folders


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
        adapter = runtime.agents.canonical(query.adapter)
        heads = [head for head in heads if head.adapter == adapter]
        if not heads and runtime.agents.installed(adapter) is None:
            runtime.agents.get(adapter)  # Raises, with the names that there are.
    if query.project is not None:
        project = query.project.resolve()
        folders = {str(folder) for folder in (project_folders(project) if project.is_dir() else [project])}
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
