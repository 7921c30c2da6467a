"""Finds threads and the workspace of each, and tells which are open."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from msgspec import json

from dsh_resume.sdk import DshError, Owner, Setup, Source
from dsh_resume.sdk.sqlite import columns, is_database, reading
from dsh_synapse import collect, database, goals
from dsh_synapse.records import Checkpoint, ThreadInfo
from dsh_synapse.settings import FOLDER, Settings

SYNAPSE_METADATA = {"ls_integration": "deepagents", "lc_agent_name": "coding-agent"}


def threads_in(path: Path, thread: str | None = None, *, synapse: bool | None = None, prefix: str = "") -> list[Source]:
    """Return the thread that is named, or else all the file's threads whose ids start with `prefix`.

    If `synapse` is true, only Synapse's threads are returned; if it is false, only the others.
    """
    if not is_database(path):
        return _exported_thread(path, thread, synapse)
    with reading(path) as db:
        if not database.is_saver(db):
            return []
        sources = []
        keys = database.threads(db, prefix) if thread is None else [thread.encode(errors="replace").decode()]
        for key in keys:
            if (marker := database.marker(db, key)) is None:
                raise database.no_such_thread(path, key)
            if synapse is None or synapse == _is_synapse(db, path, key):
                sources.append(Source(path, marker, key))
        return sources


def threads_at(path: Path, prefix: str = "") -> list[Source]:
    """Return the threads at a path where a checkpoint database belongs. Any other kind of file there is an error."""
    if not path.exists() or not path.stat().st_size:
        return []
    if not is_database(path):
        raise DshError(f"{path} is not a SQLite database.", hint="Replace it with a backup, or move it away.")
    return threads_in(path, prefix=prefix)


def threads_of(settings: Settings, prefix: str) -> Iterator[Source]:
    """Yield the threads of a workspace.

    A database outside the workspace may be shared. The workspace's list of sessions then says which threads are its
    own.
    """
    path, workspace = settings.checkpoints, settings.workspace
    sources = threads_at(path, prefix)
    listed = _listed(settings.sessions, prefix) if sources else {}
    for source in sources:
        info = listed.get(source.thread or "")
        if info or path.is_relative_to(workspace):
            details = (info.title + (f" {crc32(json.encode(info.goal))}" if info.goal else "")) if info else ""
            yield Source(path, f"{source.marker} {workspace} {details}", source.thread, workspace)


def workspaces(setup: Setup, cwd: Path) -> list[Path]:
    """Return the workspaces in Synapse's catalog, and `cwd`, since Synapse adds a project only on its first turn."""
    paths, catalog = [cwd], Settings(setup, cwd).catalog
    if catalog.is_file():
        with reading(catalog) as db:
            if columns(db, "projects"):
                paths += (Path(str(path)) for (path,) in db.execute("SELECT workspace_path FROM projects"))
    return list(dict.fromkeys(paths))


def with_workspace(setup: Setup, source: Source, cwd: Path) -> Source:
    """Return the source with its workspace filled in, for a thread that the user named by its file."""
    if source.thread is None:
        return source
    path, workspace = source.path, None
    if path.parent.name == FOLDER and path.name == "checkpoints.sqlite":
        workspace = Path(os.path.realpath(path.parent.parent))
    else:
        with suppress(DshError):
            workspace = _workspace_listing(setup, cwd, path, source.thread)
    return Source(path, source.marker, source.thread, workspace)


def sessions_file(setup: Setup, source: Source) -> Path:
    """Return the database in which Synapse lists this thread."""
    return Settings(setup, source.cwd).sessions if source.cwd else source.path.with_name("sessions.sqlite")


def info_of(setup: Setup, source: Source) -> ThreadInfo:
    """Return a thread's title, model, goal and workspace, which its checkpoints do not have."""
    thread = source.thread or ""
    try:
        info = _read_list(sessions_file(setup, source), thread).get(thread) or ThreadInfo(thread)
    except DshError:
        info = ThreadInfo(thread, unreadable=True)
    info.cwd = str(source.cwd) if source.cwd else None
    return info


def owners(sessions: Mapping[str, Source]) -> dict[str, Owner]:
    """Return as closed the threads whose database no process has open."""
    from dsh_resume.sdk.liveness import by_open_file

    return by_open_file({session_id: source.path for session_id, source in sessions.items()})


def _exported_thread(path: Path, thread: str | None, synapse: bool | None) -> list[Source]:
    ends = collect.exported_ends(path)
    if not ends or synapse != _has_synapse_metadata(ends):
        return []
    if thread not in (None, collect.exported_info(path, ends).thread_id):
        raise database.no_such_thread(path, str(thread))
    return [Source.of_file(path)]


def _is_synapse(db: sqlite3.Connection, path: Path, thread: str) -> bool:
    return path.parent.name == FOLDER or _has_synapse_metadata(database.ends(db, thread))


def _has_synapse_metadata(ends: list[Checkpoint]) -> bool:
    return any(SYNAPSE_METADATA.items() <= checkpoint.metadata.items() for checkpoint in ends)


def _workspace_listing(setup: Setup, cwd: Path, checkpoints: Path, thread: str) -> Path | None:
    """Return the first workspace that uses this database and lists this thread."""
    for workspace in workspaces(setup, cwd):
        settings = Settings(setup, workspace)
        if settings.checkpoints == checkpoints and thread in _listed(settings.sessions, thread):
            return workspace
    return None


def _listed(path: Path, prefix: str) -> dict[str, ThreadInfo]:
    """Return the threads in a list of sessions whose ids start with `prefix`. A damaged list counts as empty."""
    with suppress(DshError):
        return _read_list(path, prefix)
    return {}


def _read_list(path: Path, prefix: str) -> dict[str, ThreadInfo]:
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return {}
    query = f"SELECT thread_id, title, model FROM sessions WHERE {database.IN_RANGE}"
    with reading(path) as db:
        rows = db.execute(query, database.range_of(prefix)) if columns(db, "sessions") else ()
        listed = {
            thread: ThreadInfo(thread, _title(str(title), thread), model=str(model) if model else None)
            for thread, title, model in rows
        }
        for thread, goal in goals.goals_in(db, prefix).items():
            listed.setdefault(thread, ThreadInfo(thread)).goal = goal
    return listed


def _title(title: str, thread: str) -> str:
    placeholder = title == thread or title.lower() in ("untitled", "new session", f"session {thread}")
    return "" if placeholder else title
