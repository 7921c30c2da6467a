"""A snapshot's row, under one checksum: a flipped bit must not point it at another folder, title or IR."""

import zlib
from typing import Any, NamedTuple

from dsh_resume.store.database import Database
from dsh_resume.store.model import Damage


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
