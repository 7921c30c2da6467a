"""SQLite databases that another program may be using right now."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dsh_resume.sdk import DshError

BUSY_SECONDS = 5.0
_HEADER = b"SQLite format 3\0"


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def columns(db: sqlite3.Connection, table: str) -> set[str]:
    """Empty if there is no such table."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view, with the write-ahead log: after a crash, the last turn is only there."""
    with _connected(path, "ro", "read") as db:
        db.execute("BEGIN")
        yield db


@contextmanager
def writing(path: Path, schema: Sequence[str], *, wal: bool, alone: bool = False) -> Iterator[sqlite3.Connection]:
    """One transaction, in a database that is created if need be. `alone` shuts out even an idle reader of a WAL."""
    created = False
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        created = True
    with _connected(path, "rw", "write") as db:
        if created and wal:
            db.execute("PRAGMA journal_mode=WAL")
        if alone:
            db.execute("PRAGMA locking_mode=EXCLUSIVE")
        db.execute("BEGIN IMMEDIATE")
        for statement in schema:
            db.execute(statement)
        yield db
        db.commit()


@contextmanager
def _connected(path: Path, mode: str, doing: str) -> Iterator[sqlite3.Connection]:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            db.text_factory = lambda text: text.decode(errors="replace")
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged schema.
        raise DshError(f"Cannot {doing} {path}: {error}.", hint=_hint(error)) from error


def _hint(error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return "Another program holds it. Try again when that has finished."
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return "Put a backup in its place, or rescue a copy with `sqlite3 FILE .recover`."
        case sqlite3.SQLITE_ERROR:
            return "Its tables are not the expected ones. Check that the path names the right database."
    return "Check the permissions of the file and its folder, and that the disk has room."
