"""Reads and writes the tables of LangGraph's `SqliteSaver`, which another program may be using right now."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_resume.sdk import DshError, shaped
from dsh_synapse.records import Checkpoint, Record, Write, stored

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


_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS checkpoints (
        thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
        parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
        PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id))""",
    """CREATE TABLE IF NOT EXISTS writes (
        thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
        task_id TEXT NOT NULL, idx INTEGER NOT NULL, channel TEXT NOT NULL, type TEXT, value BLOB,
        PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx))""",
)

IN_RANGE = "thread_id BETWEEN CAST(? AS TEXT) AND CAST(? AS TEXT)"

_CHAIN = "thread_id = ? AND checkpoint_ns = ?"

_ONE = f"{_CHAIN} AND checkpoint_id = ?"


def is_saver(db: sqlite3.Connection) -> bool:
    return {"thread_id", "checkpoint_ns", "checkpoint"} <= columns(db, "checkpoints") and bool(columns(db, "writes"))


def threads(db: sqlite3.Connection, prefix: str = "") -> list[str]:
    query = f"SELECT DISTINCT thread_id FROM checkpoints WHERE {IN_RANGE} AND checkpoint_ns = ''"
    return [str(key) for (key,) in db.execute(query, range_of(prefix))]


def range_of(prefix: str) -> tuple[bytes, bytes]:
    """The bounds of the ids that start so. Unlike LIKE, a range uses the index and has no wildcards."""
    start = prefix.encode(errors="surrogatepass")
    return start, start + b"\xff"


def subgraphs(db: sqlite3.Connection, thread: str) -> list[str]:
    query = "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ? AND checkpoint_ns > '' ORDER BY 1"
    return [str(name) for (name,) in db.execute(query, [thread])]


def marker(db: sqlite3.Connection, thread: str) -> str | None:
    """The head's id, and how many writes wait on it; `None` if there is no such thread."""
    (head,) = db.execute(f"SELECT max(checkpoint_id) FROM checkpoints WHERE {_CHAIN}", [thread, ""]).fetchone()
    (pending,) = db.execute(f"SELECT count(*) FROM writes WHERE {_ONE}", [thread, "", head]).fetchone()
    return None if head is None else f"{head}+{pending}"


def no_thread(path: Path, thread: str) -> DshError:
    return DshError(f"{path} has no thread `{thread}`.", hint="Give the file without `#…` to see its threads.")


def ends(db: sqlite3.Connection, thread: str) -> list[Checkpoint]:
    """The first checkpoint and the head, or nothing."""
    query = f"SELECT checkpoint_id FROM checkpoints WHERE {_CHAIN} ORDER BY checkpoint_id {{}} LIMIT 1"
    keys = [key for order in ("ASC", "DESC") for (key,) in db.execute(query.format(order), [thread, ""])]
    return [checkpoint for key in keys for checkpoint in _checkpoint(db, thread, "", key)]


def records(db: sqlite3.Connection, thread: str, namespace: str = "") -> Iterator[Record]:
    """In the order in which they were saved, each checkpoint before its writes, so that new rows come last."""
    task_path = "task_path" if "task_path" in columns(db, "writes") else "''"
    query = f"SELECT task_id, idx, channel, {task_path}, type, CAST(value AS BLOB) FROM writes WHERE {_ONE}"
    for key in _parents_first(db, thread, namespace):
        yield from _checkpoint(db, thread, namespace, key)
        for task, idx, channel, path, kind, blob in db.execute(f"{query} ORDER BY rowid", [thread, namespace, key]):
            content = stored(str(kind), blob or b"")
            yield Write(checkpoint_id=key, task_id=task, idx=idx, channel=channel, task_path=path or "", **content)


def _parents_first(db: sqlite3.Connection, thread: str, namespace: str) -> Iterator[str]:
    query = f"SELECT checkpoint_id, parent_checkpoint_id FROM checkpoints WHERE {_CHAIN} ORDER BY rowid"
    parents = dict(db.execute(query, [thread, namespace]))
    for key in list(parents):
        line = []
        while key in parents:
            line.append(key)
            key = parents.pop(key)
        yield from reversed(line)


def _checkpoint(db: sqlite3.Connection, thread: str, namespace: str, key: str) -> Iterator[Checkpoint]:
    fields = "parent_checkpoint_id, type, CAST(checkpoint AS BLOB), CAST(metadata AS BLOB)"
    for parent, kind, blob, text in db.execute(
        f"SELECT {fields} FROM checkpoints WHERE {_ONE}", [thread, namespace, key]
    ):
        metadata = shaped(Raw(text or b"{}"), dict[str, Any]) or {}
        content = stored(str(kind), blob or b"")
        yield Checkpoint(checkpoint_id=key, parent_checkpoint_id=parent, metadata=metadata, **content)


def saving(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Refuses another kind of database, so that a mistaken path adds no tables to it."""
    if path.is_file():
        with reading(path) as db:
            if not columns(db, "checkpoints") and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise DshError(
                    f"{path} is a database without LangGraph's tables.",
                    hint="Check the path. If it is right, let the application save a thread there first.",
                )
    return writing(path, _SCHEMA, wal=True)


def start_thread(db: sqlite3.Connection, path: Path, thread: str, first: Checkpoint) -> None:
    if db.execute("SELECT 1 FROM checkpoints WHERE thread_id = ?", [thread]).fetchone():
        raise DshError(f"{path} already has a thread {thread}.", hint="Restore again: each try takes a new id.")
    add_checkpoint(db, thread, first)


def add_checkpoint(db: sqlite3.Connection, thread: str, row: Checkpoint) -> None:
    db.execute(
        "INSERT INTO checkpoints"
        " (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata)"
        " VALUES (?, '', ?, ?, ?, ?, ?)",
        [thread, row.checkpoint_id, row.parent_checkpoint_id, row.type, row.packed(), json.encode(row.metadata)],
    )
