"""Reads and writes the tables of LangGraph's `SqliteSaver`, which another program may be using right now."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_resume.sdk import DshError, shaped
from dsh_resume.sdk.sqlite import columns, connected, reading
from dsh_synapse.records import Checkpoint, Record, Write, row_fields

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
_IN_GRAPH = "thread_id = ? AND checkpoint_ns = ?"
_IS_CHECKPOINT = f"{_IN_GRAPH} AND checkpoint_id = ?"


@contextmanager
def writing(path: Path, schema: Sequence[str], *, wal: bool, exclusive: bool = False) -> Iterator[sqlite3.Connection]:
    """Open one transaction, creating the database if need be. `exclusive` shuts out even an idle reader of a WAL."""
    created = False
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        created = True
    with connected(path, write=True) as db:
        if created and wal:
            db.execute("PRAGMA journal_mode=WAL")
        if exclusive:
            db.execute("PRAGMA locking_mode=EXCLUSIVE")
        db.execute("BEGIN IMMEDIATE")
        for statement in schema:
            db.execute(statement)
        yield db
        db.commit()


def saving(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Open a transaction for saving threads.

    Another kind of database is refused, so that a mistaken path adds no tables to it.
    """
    if path.is_file():
        with reading(path) as db:
            if not columns(db, "checkpoints") and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise DshError(
                    f"{path} is a database without LangGraph's tables.",
                    hint="Check the path. If it is right, let the application save a thread there first.",
                )
    return writing(path, _SCHEMA, wal=True)


def is_saver(db: sqlite3.Connection) -> bool:
    """Return whether a database has the tables of a `SqliteSaver`."""
    return {"thread_id", "checkpoint_ns", "checkpoint"} <= columns(db, "checkpoints") and bool(columns(db, "writes"))


def threads(db: sqlite3.Connection, prefix: str = "") -> list[str]:
    """Return the ids of the threads that start with `prefix`."""
    query = f"SELECT DISTINCT thread_id FROM checkpoints WHERE {IN_RANGE} AND checkpoint_ns = ''"
    return [str(thread) for (thread,) in db.execute(query, range_of(prefix))]


def range_of(prefix: str) -> tuple[bytes, bytes]:
    """Return the bounds of the ids that start with `prefix`.

    Unlike LIKE, a range uses the index and has no wildcards.
    """
    start = prefix.encode(errors="surrogatepass")
    return start, start + b"\xff"


def subgraphs(db: sqlite3.Connection, thread: str) -> list[str]:
    """Return the namespaces of a thread's subgraphs."""
    query = "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ? AND checkpoint_ns > '' ORDER BY 1"
    return [str(name) for (name,) in db.execute(query, [thread])]


def marker(db: sqlite3.Connection, thread: str) -> str | None:
    """Return the head's id with the number of writes that wait on it, or `None` if there is no such thread."""
    (head,) = db.execute(f"SELECT max(checkpoint_id) FROM checkpoints WHERE {_IN_GRAPH}", [thread, ""]).fetchone()
    (pending,) = db.execute(f"SELECT count(*) FROM writes WHERE {_IS_CHECKPOINT}", [thread, "", head]).fetchone()
    return None if head is None else f"{head}+{pending}"


def ends(db: sqlite3.Connection, thread: str) -> list[Checkpoint]:
    """Return the first checkpoint and the head, or nothing if there is no such thread."""
    query = f"SELECT checkpoint_id FROM checkpoints WHERE {_IN_GRAPH} ORDER BY checkpoint_id {{}} LIMIT 1"
    keys = [key for order in ("ASC", "DESC") for (key,) in db.execute(query.format(order), [thread, ""])]
    return [checkpoint for key in keys for checkpoint in _checkpoint(db, thread, "", key)]


def records(db: sqlite3.Connection, thread: str, namespace: str = "") -> Iterator[Record]:
    """Yield a thread's rows in the order saved, each checkpoint before its writes, so that new rows come last."""
    task_path = "task_path" if "task_path" in columns(db, "writes") else "''"
    query = f"SELECT task_id, idx, channel, {task_path}, type, CAST(value AS BLOB) FROM writes WHERE {_IS_CHECKPOINT}"
    for key in _parents_first(db, thread, namespace):
        yield from _checkpoint(db, thread, namespace, key)
        for task, idx, channel, path, kind, blob in db.execute(f"{query} ORDER BY rowid", [thread, namespace, key]):
            content = row_fields(str(kind), blob or b"")
            yield Write(checkpoint_id=key, task_id=task, idx=idx, channel=channel, task_path=path or "", **content)


def no_such_thread(path: Path, thread: str) -> DshError:
    """Return the error for a thread that a file does not have."""
    return DshError(f"{path} has no thread `{thread}`.", hint="Give the file without `#…` to see its threads.")


def start_thread(db: sqlite3.Connection, path: Path, thread: str, first: Checkpoint) -> None:
    """Add the first checkpoint of a new thread. Refuse an id that is taken."""
    if has_thread(db, thread):
        raise DshError(f"{path} already has a thread {thread}.", hint="Restore again: each try takes a new id.")
    add_checkpoint(db, thread, first)


def add_checkpoint(db: sqlite3.Connection, thread: str, row: Checkpoint, namespace: str = "") -> None:
    """Insert a checkpoint, by default of the thread's main graph."""
    metadata = json.encode(row.metadata)
    db.execute(
        "INSERT INTO checkpoints"
        " (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        [thread, namespace, row.checkpoint_id, row.parent_checkpoint_id, row.type, row.packed(), metadata],
    )


def add_records(db: sqlite3.Connection, thread: str, namespace: str, rows: Iterable[Record]) -> None:
    """Insert the rows that `records` gave, in that order."""
    for row in rows:
        if isinstance(row, Checkpoint):
            add_checkpoint(db, thread, row, namespace)
            continue
        values: dict[str, object] = {"thread_id": thread, "checkpoint_ns": namespace, "value": row.packed()}
        values |= {name: getattr(row, name) for name in ("checkpoint_id", "task_id", "idx", "channel", "type")}
        if row.task_path:  # It orders the writes of a step. Newer savers add the column, and older ones ignore it.
            if "task_path" not in columns(db, "writes"):
                db.execute("ALTER TABLE writes ADD COLUMN task_path TEXT NOT NULL DEFAULT ''")
            values["task_path"] = row.task_path
        marks = ", ".join("?" * len(values))
        db.execute(f"INSERT OR IGNORE INTO writes ({', '.join(values)}) VALUES ({marks})", [*values.values()])


def has_thread(db: sqlite3.Connection, thread: str) -> bool:
    """Return whether any graph of a thread has a checkpoint."""
    return db.execute("SELECT 1 FROM checkpoints WHERE thread_id = ?", [thread]).fetchone() is not None


def remove_thread(path: Path, thread: str) -> None:
    """Delete a thread's checkpoints and writes."""
    delete_rows(path, thread, "checkpoints", "writes")


def delete_rows(path: Path, thread: str, *tables: str) -> None:
    """Delete a thread's rows from those of the tables that exist."""
    if path.is_file():
        with writing(path, (), wal=False) as db:
            for table in tables:
                if columns(db, table):
                    db.execute(f"DELETE FROM {table} WHERE thread_id = ?", [thread])


def _parents_first(db: sqlite3.Connection, thread: str, namespace: str) -> Iterator[str]:
    query = f"SELECT checkpoint_id, parent_checkpoint_id FROM checkpoints WHERE {_IN_GRAPH} ORDER BY rowid"
    parents = dict(db.execute(query, [thread, namespace]))
    for key in list(parents):
        ancestors = []
        while key in parents:
            ancestors.append(key)
            key = parents.pop(key)
        yield from reversed(ancestors)


def _checkpoint(db: sqlite3.Connection, thread: str, namespace: str, key: str) -> Iterator[Checkpoint]:
    fields = "parent_checkpoint_id, type, CAST(checkpoint AS BLOB), CAST(metadata AS BLOB)"
    for parent, kind, blob, text in db.execute(
        f"SELECT {fields} FROM checkpoints WHERE {_IS_CHECKPOINT}", [thread, namespace, key]
    ):
        metadata = shaped(Raw(text or b"{}"), dict[str, Any]) or {}
        content = row_fields(str(kind), blob or b"")
        yield Checkpoint(checkpoint_id=key, parent_checkpoint_id=parent, metadata=metadata, **content)
