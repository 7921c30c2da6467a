"""Finds threads and the workspace of each, and tells which are open."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dsh_resume.sdk import DshError, Setup, Source
from dsh_synapse import collect, database
from dsh_synapse.database import columns, is_database, reading
from dsh_synapse.records import Checkpoint, Facts
from dsh_synapse.settings import FOLDER, Settings

SYNAPSE_METADATA = {"ls_integration": "deepagents", "lc_agent_name": "coding-agent"}


def threads_in(path: Path, thread: str | None = None, *, synapse: bool | None = None, prefix: str = "") -> list[Source]:
    """All with the prefix, or the one named. `synapse` keeps only the threads of Synapse, or only the others."""
    if not is_database(path):
        return _exported(path, thread, synapse)
    with reading(path) as db:
        if not database.is_saver(db):
            return []
        sources = []
        for key in database.threads(db, prefix) if thread is None else [thread.encode(errors="replace").decode()]:
            if (marker := database.marker(db, key)) is None:
                raise database.no_thread(path, key)
            if synapse is None or synapse == _is_synapse(db, path, key):
                sources.append(Source(path, marker, key))
        return sources


def _exported(path: Path, thread: str | None, synapse: bool | None) -> list[Source]:
    ends = collect.exported_ends(path)
    if not ends or synapse != _says_synapse(ends):
        return []
    if thread not in (None, collect.exported_facts(path, ends).thread_id):
        raise database.no_thread(path, str(thread))
    return [Source.of_file(path)]


def threads_at(path: Path, prefix: str = "") -> list[Source]:
    """For a place where a checkpoint database belongs: anything else there is an error."""
    if not path.exists() or not path.stat().st_size:
        return []
    if not is_database(path):
        raise DshError(f"{path} is not a SQLite database.", hint="Put a backup in its place, or move it away.")
    return threads_in(path, prefix=prefix)


def _is_synapse(db: sqlite3.Connection, path: Path, thread: str) -> bool:
    return path.parent.name == FOLDER or _says_synapse(database.ends(db, thread))


def _says_synapse(ends: list[Checkpoint]) -> bool:
    return any(SYNAPSE_METADATA.items() <= checkpoint.metadata.items() for checkpoint in ends)


def workspaces(setup: Setup, cwd: Path) -> list[Path]:
    """Synapse adds a project to its catalog only on a turn, so `cwd` counts too."""
    found, catalog = [cwd], Settings(setup, cwd).catalog
    if catalog.is_file():
        with reading(catalog) as db:
            if columns(db, "projects"):
                found += (Path(str(path)) for (path,) in db.execute("SELECT workspace_path FROM projects"))
    return list(dict.fromkeys(found))


def threads_of(settings: Settings, prefix: str) -> Iterator[Source]:
    """A database outside the workspace may be shared, and then its list of sessions tells which threads are its."""
    path, workspace = settings.checkpoints, settings.workspace
    sources = threads_at(path, prefix)
    listed = _listed(settings.sessions, prefix) if sources else {}
    for source in sources:
        facts = listed.get(source.thread or "")
        if facts or path.is_relative_to(workspace):
            yield Source(path, f"{source.marker} {workspace} {facts.title if facts else ''}", source.thread, workspace)


def with_workspace(setup: Setup, source: Source, cwd: Path) -> Source:
    """For a thread that was named by its file."""
    if source.thread is None:
        return source
    path, workspace = source.path, None
    if path.parent.name == FOLDER and path.name == "checkpoints.sqlite":
        workspace = Path(os.path.realpath(path.parent.parent))
    else:
        with suppress(DshError):
            users = (each for place in workspaces(setup, cwd) if (each := Settings(setup, place)).checkpoints == path)
            workspace = next(
                (each.workspace for each in users if source.thread in _listed(each.sessions, source.thread)), None
            )
    return Source(path, source.marker, source.thread, workspace)


def sessions_file(setup: Setup, source: Source) -> Path:
    """The database in which Synapse lists this thread."""
    return Settings(setup, source.cwd).sessions if source.cwd else source.path.with_name("sessions.sqlite")


def facts_of(setup: Setup, source: Source) -> Facts:
    thread = source.thread or ""
    facts = _listed(sessions_file(setup, source), thread).get(thread) or Facts(thread)
    facts.cwd = str(source.cwd) if source.cwd else None
    return facts


def _listed(path: Path, prefix: str) -> dict[str, Facts]:
    """A damaged list costs only the titles."""
    query = f"SELECT thread_id, title, model FROM sessions WHERE {database.IN_RANGE}"
    with suppress(DshError), reading(path) as db:
        return {
            key: Facts(key, _title(str(title), key), model=model and str(model))
            for key, title, model in db.execute(query, database.range_of(prefix))
        }
    return {}


def _title(title: str, thread: str) -> str:
    placeholder = title == thread or title.lower() in ("untitled", "new session", f"session {thread}")
    return "" if placeholder else title


_PROCESSES = Path("/proc")


def live(sessions: Mapping[str, Source]) -> dict[str, bool]:
    """Closed if no process has the database open. Only Linux can tell."""
    if not (_PROCESSES / "self/fd").is_dir():
        return {}
    held = _open_files()
    closed = {path for path in {source.path for source in sessions.values()} if os.path.realpath(path) not in held}
    return {key: False for key, source in sessions.items() if source.path in closed}


def holder(database: Path) -> int | None:
    """The pid of a process that has it open."""
    return _open_files().get(os.path.realpath(database)) if _PROCESSES.is_dir() else None


def _open_files() -> dict[str, int]:
    """Each with the pid of a process that has it open."""
    held = {}
    for process in _PROCESSES.iterdir():
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir() if process.name.isdigit() else ():
                with suppress(OSError):
                    held[str(descriptor.readlink())] = int(process.name)
    return held
