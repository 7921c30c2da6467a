"""Reads and writes the store's basic rows: snapshots and interned values, which have checksums, and flags.

A flag is a number that the store remembers about a subject between runs. Flags are the rows of the table `mark`.
"""

import zlib
from typing import Any, NamedTuple

from dsh_resume.store.db import Database
from dsh_resume.store.model import Damage

NONE = 0  # the id that stands for no value

# The kinds of flags. The strings are part of the format.
SWEEPS = "sweeps"  # how often streams were cut or removed, or a snapshot was renumbered; it has no subject
UNSCRUBBED = "unscrubbed"  # how many erasures may have left bytes in free space; it has no subject
REPACKED = "repacked"  # how many bytes of the subject, a stream, are repacked
HASTY = "hasty"  # The subject, a stream, was saved without looking for a delta base. It has no number.
PRE_TRUNCATION = "fuller"  # The session shrank after the subject, a snapshot's seq.
RECEIVED = "received"  # The subject, a snapshot's seq, came from another store.
CAPTURED = "captured"  # A user captured the subject, a snapshot's seq. See `catalog.pin` for the number.
SYNCED = "synced"  # The subject is a remote in the sync state, which has the same random number.
DAMAGED_SNAPSHOT = "damaged-snapshot"  # The subject, a snapshot's seq, failed the last verification. It has no number.
DAMAGED_CONTENT = "damaged-content"  # Nothing new may use the subject, a content row. It has no number.

RECOVERY = "recovery"  # a random number that each write changes, and the recovery file repeats; it has no subject
COPIED = "copied"  # how many bytes of the subject, a stream, the recovery file has a copy of
REPAIRING = "repairing"  # A repair is unfinished. It has no subject, and its number is a `Gaps`.

SNAPSHOT_FLAGS = (PRE_TRUNCATION, RECEIVED, CAPTURED)  # the kinds that are renumbered and deleted with their snapshot


class SnapshotRow(NamedTuple):
    """The columns of the table `snapshot`, except `crc`. A text is given as the id of its value."""

    seq: int
    id: bytes
    adapter: int
    session: int
    parent: int | None
    created: int
    updated: int | None
    cause: int  # the trigger
    title: int
    cwd: int
    observed: int
    files: int  # how many there are; 0 in a snapshot that holds only an IR
    reader: int | None = None  # While this is None, there is no IR and the columns below mean nothing.
    nodes: int = 0
    nodes_length: int = 0
    nodes_check: bytes = b""
    head: int = 0
    head_delta: bytes | None = None


NO_IR: dict[str, Any] = SnapshotRow._field_defaults  # the IR's columns, in a snapshot that has none

_COLUMNS = ", ".join(SnapshotRow._fields)


def load(db: Database, seq: int) -> SnapshotRow:
    """Return a snapshot's row, verified against its checksum."""
    columns = db.one(f"SELECT crc, {_COLUMNS} FROM snapshot WHERE seq = ?", seq)
    if columns is None:
        raise Damage("a snapshot's row is missing")
    crc, row = columns[0], SnapshotRow(*columns[1:])
    if checksum(row) != crc:
        raise Damage("a snapshot's row fails its checksum")
    return row


def add(db: Database, row: SnapshotRow) -> None:
    """Insert a snapshot's row with its checksum."""
    db.run(f"INSERT INTO snapshot (crc, {_COLUMNS}) VALUES (?{', ?' * len(row)})", checksum(row), *row)


def update(db: Database, seq: int, **columns: Any) -> None:
    """Change columns of a snapshot's row. The row is verified first, or the new checksum would hide old damage."""
    row = load(db, seq)._replace(**columns)
    assignments = "".join(f", {column} = ?" for column in columns)
    db.run(f"UPDATE snapshot SET crc = ?{assignments} WHERE seq = ?", checksum(row), *columns.values(), seq)


def next_seq(db: Database) -> int:
    """Return the seq for a new snapshot. That of a deleted row is never reused, since entries may still mention it."""
    (last,) = db.one("SELECT seq FROM sqlite_sequence WHERE name = 'snapshot'") or (0,)
    if not isinstance(last, int) or db.one("SELECT 1 FROM snapshot WHERE seq > ?", last):
        raise Damage("a row is garbled")
    return last + 1


def require_integers(*fields: object) -> None:
    """Raise `Damage` unless all are integers of 0 or more. SQLite returns whatever a damaged row holds, of any type."""
    if not all(isinstance(field, int) and field >= 0 for field in fields):
        raise Damage("a row is garbled")


def to_bytes(text: str) -> bytes:
    """Encode a text for a blob column. Paths and titles can hold lone surrogates, which SQLite's text type cannot."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: object) -> str:
    """Decode what `to_bytes` encoded. Anything else is `Damage`."""
    try:
        if isinstance(data, bytes):
            return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        pass
    raise Damage("a stored text is garbled")


def find_value(db: Database, value: str | bytes) -> int | None:
    """Return the id of a value, or None if it is not stored."""
    data = to_bytes(value) if isinstance(value, str) else value
    row = db.one("SELECT id FROM value WHERE crc = ? AND bytes = ?", zlib.crc32(data), data)
    return int(row[0]) if row else None


def intern_value(db: Database, value: str | bytes) -> int:
    """Return the id of a value, and store the value if it is new."""
    data = to_bytes(value) if isinstance(value, str) else value
    return find_value(db, data) or db.insert("INSERT INTO value (crc, bytes) VALUES (?, ?)", zlib.crc32(data), data)


def load_value(db: Database, value_id: int) -> bytes:
    """Return a value's bytes, verified against their checksum."""
    crc, data = db.one("SELECT crc, bytes FROM value WHERE id = ?", value_id) or (None, None)
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise Damage("a stored value fails its checksum")
    return data


def load_text(db: Database, value_id: int) -> str:
    """Return a value as text, verified against its checksum."""
    return to_text(load_value(db, value_id))


def get_flag(db: Database, kind: str, subject: int = 0) -> int:
    """Return a flag's number, or 0 if it is not set."""
    row = db.one("SELECT n FROM mark WHERE kind = ? AND subject = ?", kind, subject)
    return row[0] if row and isinstance(row[0], int) else 0


def set_flag(db: Database, kind: str, subject: int, number: int) -> None:
    db.run("REPLACE INTO mark VALUES (?, ?, ?)", kind, subject, number)


def has_flag(db: Database, kind: str, subject: int) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind = ? AND subject = ?", kind, subject))


def drop_flag(db: Database, kind: str, subject: int) -> None:
    db.run("DELETE FROM mark WHERE kind = ? AND subject = ?", kind, subject)


def increment_flag(db: Database, kind: str) -> None:
    """Add one to a flag that has no subject."""
    set_flag(db, kind, 0, get_flag(db, kind) + 1)


def sweep_count(db: Database) -> int:
    """Return a number that changes with the flag `SWEEPS`, and when the store is replaced.

    While it stays the same, all bytes that were read from streams are still there.
    """
    if not db.exists():
        return 0
    with db.reading():
        return get_flag(db, SWEEPS) + (db.replacements << 32)


def checksum(row: SnapshotRow) -> int:
    """Return a row's checksum, as the format defines it. NULLs do not count, so a new column leaves old rows valid."""
    fields = [f"x{field.hex()}" if isinstance(field, bytes) else field for field in row]
    return zlib.crc32("".join(f"{n}={field};" for n, field in enumerate(fields) if field is not None).encode())
