"""Makes an empty database with the columns that the adapter uses, for tests. The program creates the real one."""

import sqlite3
from contextlib import closing
from pathlib import Path

_TIMES = "time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL"
_SESSION = f"""id TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES project, parent_id TEXT, slug TEXT NOT NULL,
    directory TEXT NOT NULL, path TEXT, title TEXT, version TEXT NOT NULL, metadata TEXT, revert TEXT, agent TEXT,
    model TEXT, {_TIMES}"""
_ROW = f"id TEXT PRIMARY KEY, session_id TEXT NOT NULL, {_TIMES}, data TEXT NOT NULL"
_TABLES = {
    "1": (f"session ({_SESSION})", f"message ({_ROW})", f"part ({_ROW}, message_id TEXT NOT NULL REFERENCES message)"),
    "2": (
        f"session_v2 ({_SESSION}, time_suspended INTEGER)",
        f"session_message ({_ROW}, type TEXT NOT NULL, seq INTEGER NOT NULL)",
        "session_inbox (id, session_id, type, payload, enqueued_seq, time_created)",
    ),
}
_COMMON = (
    f"project (id TEXT PRIMARY KEY, worktree TEXT NOT NULL, sandboxes TEXT NOT NULL, {_TIMES}, vcs TEXT)",
    "event_sequence (aggregate_id TEXT PRIMARY KEY, seq INTEGER NOT NULL)",
)


def create(path: Path, generation: str = "1") -> None:
    """Add a generation's tables to the database, which need not exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("".join(f"CREATE TABLE IF NOT EXISTS {table};" for table in (*_COMMON, *_TABLES[generation])))
