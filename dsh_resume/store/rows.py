"""Checksummed rows: those of snapshots, of interned values, and of the flags that the store keeps between runs."""

import zlib
from typing import Any, NamedTuple

from dsh_resume.store.db import Database
from dsh_resume.store.model import Damage

NONE = 0  # the id of no value


def to_bytes(text: str) -> bytes:
    """Paths and titles can hold lone surrogates, which SQLite's text cannot."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: object) -> str:
    try:
        if isinstance(data, bytes):
            return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        pass
    raise Damage("a stored text is garbled")


def find_value(db: Database, value: str | bytes) -> int | None:
    data = to_bytes(value) if isinstance(value, str) else value
    row = db.one("SELECT id FROM value WHERE crc = ? AND bytes = ?", zlib.crc32(data), data)
    return int(row[0]) if row else None


def intern_value(db: Database, value: str | bytes) -> int:
    data = to_bytes(value) if isinstance(value, str) else value
    return find_value(db, data) or db.insert("INSERT INTO value (crc, bytes) VALUES (?, ?)", zlib.crc32(data), data)


def load_value(db: Database, value: int) -> bytes:
    crc, data = db.one("SELECT crc, bytes FROM value WHERE id = ?", value) or (None, None)
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise Damage("a stored value fails its checksum")
    return data


def text_value(db: Database, value: int) -> str:
    return to_text(load_value(db, value))


def integers(*fields: object) -> None:
    """SQLite hands back whatever a decayed row holds, of any type."""
    if not all(isinstance(field, int) and field >= 0 for field in fields):
        raise Damage("a row is garbled")


class Row(NamedTuple):
    """The columns of `snapshot` but `crc`. Texts are ids of values."""

    seq: int
    id: bytes
    adapter: int
    session: int
    parent: int | None
    created: int
    updated: int | None
    cause: int
    title: int
    cwd: int
    observed: int
    files: int
    reader: int | None = None  # the rest means nothing while this is None
    nodes: int = 0
    nodes_length: int = 0
    nodes_check: bytes = b""
    head: int = 0
    head_delta: bytes | None = None


_COLUMNS = ", ".join(Row._fields)


def _crc(row: Row) -> int:
    """Part of the format. Empty columns do not count, so adding a column leaves old rows valid."""
    fields = [f"x{field.hex()}" if isinstance(field, bytes) else field for field in row]
    return zlib.crc32("".join(f"{n}={field};" for n, field in enumerate(fields) if field is not None).encode())


def next_seq(db: Database) -> int:
    """Never that of a deleted row, which entries may still mention."""
    (last,) = db.one("SELECT seq FROM sqlite_sequence WHERE name = 'snapshot'") or (0,)
    if not isinstance(last, int) or db.one("SELECT 1 FROM snapshot WHERE seq > ?", last):
        raise Damage("a row is garbled")
    return last + 1


def load(db: Database, seq: int) -> Row:
    found = db.one(f"SELECT crc, {_COLUMNS} FROM snapshot WHERE seq = ?", seq)
    if found is None:
        raise Damage("a snapshot's row is missing")
    row = Row(*found[1:])
    if _crc(row) != found[0]:
        raise Damage("a snapshot's row fails its checksum")
    return row


def add(db: Database, row: Row) -> None:
    db.run(f"INSERT INTO snapshot (crc, {_COLUMNS}) VALUES (?{', ?' * len(row)})", _crc(row), *row)


def change(db: Database, seq: int, **columns: Any) -> None:
    """Checks the row first, or the new checksum would vouch for old damage."""
    row = load(db, seq)._replace(**columns)
    assignments = "".join(f", {column} = ?" for column in columns)
    db.run(f"UPDATE snapshot SET crc = ?{assignments} WHERE seq = ?", _crc(row), *columns.values(), seq)


SWEEPS = "sweeps"  # how often streams were cut or removed; no subject

UNSCRUBBED = "unscrubbed"  # erasures whose bytes may still lie in free space; no subject

REPACKED = "repacked"  # how many bytes of the subject, a stream, are repacked

FULLER = "fuller"  # the subject, a snapshot's seq, held more than its successor

RECEIVED = "received"  # the subject, a snapshot's seq, came from elsewhere

OF_SNAPSHOTS = (FULLER, RECEIVED)

DAMAGED_SNAPSHOT = "damaged-snapshot"  # the subject, a snapshot's seq, failed the last check; no number

DAMAGED_CONTENT = "damaged-content"  # nothing new may use the subject, a content row; no number


def get_flag(db: Database, kind: str, subject: int = 0) -> int:
    row = db.one("SELECT n FROM mark WHERE kind = ? AND subject = ?", kind, subject)
    return row[0] if row and isinstance(row[0], int) else 0


def set_flag(db: Database, kind: str, subject: int, n: int) -> None:
    db.run("REPLACE INTO mark VALUES (?, ?, ?)", kind, subject, n)


def has_flag(db: Database, kind: str, subject: int) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind = ? AND subject = ?", kind, subject))


def drop_flag(db: Database, kind: str, subject: int) -> None:
    db.run("DELETE FROM mark WHERE kind = ? AND subject = ?", kind, subject)


def increment_flag(db: Database, kind: str) -> None:
    """Adds one to a mark without a subject."""
    set_flag(db, kind, 0, get_flag(db, kind) + 1)


def sweeps(db: Database) -> int:
    """While this stays the same, all bytes that were read from streams are still there."""
    if not db.exists():
        return 0
    with db.reading():
        return get_flag(db, SWEEPS)
