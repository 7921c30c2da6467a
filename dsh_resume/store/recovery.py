"""Keeps the recovery file: a second copy of the catalog, and of the few frames whose loss would cost many sessions.

The catalog is every row but the extents and fingerprints. It is small, but one page of it describes dozens of
snapshots. Each write appends the rows that it changed, and the file is rewritten once that has doubled it. Only a
repair reads it, so a failure to write it never fails a save.

The file is a sequence of records: `_HEADER`, a Zstandard frame, and `_TRAILER`. The frame holds MessagePack, a list of
`[table, columns of the changed rows, keys of the deleted rows]`. A reader skips damage by looking for the next magic.
"""

import os
import sqlite3
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, BinaryIO, NamedTuple

import zstandard

from dsh_resume.errors import DshError
from dsh_resume.store import rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Span, Unpacker
from dsh_resume.store.model import Damage
from dsh_resume.system.files import rename_over, sync_folder

Row = Sequence[Any]

_MAGIC = b"DSR1"
_HEADER = struct.Struct(">4sII")  # the magic, and the length and the CRC-32 of the rest of the record
_TRAILER = struct.Struct(">IQ")  # the stamp, and the size that the file had when it was last rewritten
_NO_STAMP = 0  # It marks a file that does not hold all changes up to this record.

_MIN_GROWTH = 16 << 10  # The file is rewritten when it has doubled, and has grown by this much.
_ROWS_IN_A_RECORD = 4096
_SMALL_FRAME = 1200  # So many frames of this size fit in one disk block that its loss would cost a dozen sessions.
_MANY_DEPENDENTS = 3  # A delta base of this many files is copied. That takes less space than they save by it.

_MAIN_STREAMS = "SELECT stream FROM entry CROSS JOIN content ON id = content WHERE layer = 0 AND follows = 0"
_FAILURES = (OSError, sqlite3.DatabaseError, Damage, DshError, UnicodeDecodeError)


class Table(NamedTuple):
    """A table's columns with their declared types, and the positions of those that identify a row."""

    columns: dict[str, str]
    key: tuple[int, ...]

    def key_of(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[position] for position in self.key)


class Copy(NamedTuple):
    """What a recovery file holds: rows by table and key. It is `whole` if no change up to its end is missing."""

    tables: dict[str, dict[tuple[Any, ...], Row]]
    whole: bool


class _Changes(NamedTuple):
    """The rows of one table that were added or changed, and the keys of those that were deleted."""

    table: str
    rows: list[Row]
    deleted: Sequence[Row] = ()


def tables_of(db: Database) -> dict[str, Table]:
    """Return the store's tables, as its schema describes them."""
    tables = {}
    query = "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name != 'sqlite_sequence'"
    for (name,) in db.run(query).fetchall():
        columns = db.run("SELECT cid, name, type, pk FROM pragma_table_info(?)", name).fetchall()
        key = tuple(position for position, *_, order in sorted(columns, key=lambda column: column[3]) if order)
        # Only `extent` has no primary key. Its stream and its start identify a row.
        tables[name] = Table({column: kind for _, column, kind, _ in columns}, key or (0, 1))
    return tables


class CopiedDatabase(Database):
    """A database whose writes also go to its recovery file. Temporary triggers tell it which rows they change."""

    _watched: sqlite3.Connection | None = None
    _tables: dict[str, Table]
    _changed: defaultdict[str, set[tuple[Any, ...]]]

    def _open(self, *, create: bool) -> None:
        """Connect, and give a store of an earlier release its recovery file, unless that would mean waiting."""
        super()._open(create=create)
        if self._connection and not create and not self.recovery_file.exists() and os.access(self.folder, os.W_OK):
            self.run("PRAGMA busy_timeout = 0")
            compact(self)
            self.run(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    def _before_writing(self) -> None:
        assert self._connection is not None
        if self._watched is self._connection:
            return
        self._tables, self._changed = tables_of(self), defaultdict(set)
        self._tables.pop("landmark", None)
        changed = self._changed
        self._connection.create_function("changed", -1, lambda table, *key: changed[table].add(key))
        for name, table in self._tables.items():
            columns = list(table.columns)
            old, new = (
                f"changed('{name}', {', '.join(f'{row}.{columns[position]}' for position in table.key)})"
                for row in ("OLD", "NEW")
            )
            for event, calls in (("INSERT", new), ("UPDATE", f"{old}, {new}"), ("DELETE", old)):
                trigger = f"{name}_{event} AFTER {event} ON {name} BEGIN SELECT {calls}; END"
                self.run(f"CREATE TEMP TRIGGER IF NOT EXISTS {trigger}")
        self._watched = self._connection

    @contextmanager
    def _around_write(self) -> Iterator[None]:
        """Copy the write's changes just before its commit, while the write lock keeps the records in order.

        If the commit fails, the file's stamp does not match the store's, and the next write rewrites the file.
        """
        assert self._connection is not None
        stamp_before = None
        with suppress(*_FAILURES):
            stamp_before = _stamp(self)
        self._changed.clear()
        yield
        if not self._changed:
            return
        rows.set_flag(self, rows.RECOVERY, 0, int.from_bytes(os.urandom(4)) + 1)
        if (rows.UNSCRUBBED, 0) in self._changed["mark"]:
            self._erase()
        else:
            self._copy_changes(stamp_before)
        if not self._connection.in_transaction:  # After some errors, SQLite rolls back by itself.
            raise sqlite3.OperationalError("a write was rolled back")

    def _erase(self) -> None:
        """Leave nothing in the file of what this write erases. No file is better than one that still has it."""
        try:
            _rewrite(self, skip_damage=True)
        except _FAILURES:
            self.recovery_file.unlink(missing_ok=True)

    def _copy_changes(self, stamp_before: int | None) -> None:
        size, stamp, rewritten_size = _end_of(self)
        follows = stamp == stamp_before
        is_due = size - rewritten_size > max(rewritten_size, _MIN_GROWTH)
        if not follows or is_due or (rows.RECOVERY, 1) in self._changed["mark"]:
            with suppress(*_FAILURES):  # A damaged store must not replace its intact copy.
                _rewrite(self, skip_damage=not size)
                return
        with suppress(*_FAILURES):
            frames = list(self._new_frames())  # This sets flags, so it comes first.
            changes = [self._changes(name) for name, keys in self._changed.items() if keys and name != "extent"]
            with open(self.recovery_file, "ab", opener=_private) as file:
                for frame in frames:
                    file.write(_record(list(_frames(self, frame, skip_damage=True)), _NO_STAMP, rewritten_size))
                file.write(_record(changes, _stamp(self) if follows else _NO_STAMP, rewritten_size))

    def _changes(self, name: str) -> _Changes:
        table = self._tables[name]
        columns = list(table.columns)
        query = f"SELECT * FROM {name} WHERE {' AND '.join(f'{columns[position]} = ?' for position in table.key)}"
        found = {key: self.one(query, *key) for key in self._changed[name]}
        present = _to_copy(name, [row for row in found.values() if row], skip_damage=True)
        return _Changes(name, present, [key for key, row in found.items() if not row])

    def _new_frames(self) -> Iterator[tuple[int, int]]:
        """Yield the keys of the extents that this write makes worth copying."""
        query = f"{_MAIN_STREAMS} AND (session, adapter, layer, until, name) = (?, ?, ?, ?, ?)"
        main_keys = [key for key in self._changed["entry"] if key[2] == 0]
        main_streams = {stream for key in main_keys for (stream,) in self.run(query, *key)}
        for stream, start in sorted(key for key in self._changed["extent"] if key[0] in main_streams):
            query = "SELECT length(frame), base, base_start + base_length FROM extent WHERE stream = ? AND start = ?"
            size, base, base_end = self.one(query, stream, start) or (None, None, 0)
            if size is not None and size <= _SMALL_FRAME:
                yield stream, start
            if base is None or (copied := rows.get_flag(self, rows.COPIED, base)) >= base_end:
                continue
            if copied or _has_many_dependents(self, base, stream, start):
                yield from _base_extents(self, Span(base, copied, base_end - copied))


def compact(db: Database) -> None:
    """Rewrite the recovery file from the store, if the store can be written and its catalog is intact."""
    with suppress(DshError), db.writing():
        rows.set_flag(db, rows.RECOVERY, 1, 0)  # Touching this flag asks for a rewrite.
        rows.drop_flag(db, rows.RECOVERY, 1)


def is_intact(db: Database) -> bool:
    """Return whether the recovery file passes its checksums, and has all of the store's changes."""
    with suppress(*_FAILURES), db.reading():
        return _end_of(db)[1] == _stamp(db) and all(_read_records(db))
    return False


def load(db: Database, tables: dict[str, Table]) -> Copy:
    """Return what the recovery file holds, without its damaged records."""
    from msgspec import msgpack

    copied: dict[str, dict[tuple[Any, ...], Row]] = {name: {} for name in tables}
    whole = _end_of(db)[1] != _NO_STAMP
    for payload in _read_records(db):
        whole = whole and payload is not None
        for name, columns, deleted in msgpack.decode(zstandard.decompress(payload)) if payload else ():
            for key in deleted:
                copied[name].pop(tuple(key), None)
            copied[name].update((tables[name].key_of(row), row) for row in zip(*columns, strict=True))
    return Copy(copied, whole)


def without_ir(row: rows.SnapshotRow) -> rows.SnapshotRow:
    """Return a snapshot's row without its IR, unless that is all that the snapshot has."""
    return row._replace(**rows.NO_IR) if row.files else row


def _stamp(db: Database) -> int:
    """Return a number for the store's state. Release 0.1.0 does not change the flag, but changes one of the others."""
    flags = rows.get_flag(db, rows.RECOVERY), rows.get_flag(db, rows.SWEEPS)
    return zlib.crc32(repr((flags, rows.next_seq(db), db.one("SELECT count(*) FROM event"))).encode()) or 1


def _end_of(db: Database) -> tuple[int, int, int]:
    """Return the file's size and its last trailer, or zeros if it has none."""
    with suppress(OSError), db.recovery_file.open("rb") as file:
        size = file.seek(-_TRAILER.size, os.SEEK_END) + _TRAILER.size
        stamp, rewritten_size = _TRAILER.unpack(file.read(_TRAILER.size))
        return size, stamp, rewritten_size
    return 0, _NO_STAMP, 0


def _rewrite(db: Database, *, skip_damage: bool) -> None:
    """Replace the file. The caller holds the write lock, so one temporary name serves."""
    temporary = db.recovery_file.with_name(f"{db.recovery_file.name}.partial")
    try:
        with open(temporary, "wb", opener=_private) as file:
            _write_all(db, file, skip_damage=skip_damage)
            file.flush()
            os.fsync(file.fileno())
        rename_over(temporary, db.recovery_file)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(db.folder)


def _write_all(db: Database, file: BinaryIO, *, skip_damage: bool) -> None:
    db.run("DELETE FROM mark WHERE kind = ?", rows.COPIED)
    query = f"SELECT stream, start FROM extent WHERE length(frame) <= ? AND stream IN ({_MAIN_STREAMS})"
    keys = set(db.run(query, _SMALL_FRAME))
    query = f"""SELECT base, max(base_start + base_length) FROM extent WHERE base NOT NULL
        AND stream IN ({_MAIN_STREAMS}) GROUP BY base HAVING count(DISTINCT stream) >= ?"""
    for base, end in db.run(query, _MANY_DEPENDENTS).fetchall():
        rows.require_integers(base, end)
        keys.update(_base_extents(db, Span(base, 0, end)))
    for changes in _frames(db, *sorted(keys), skip_damage=skip_damage):
        file.write(_record([changes], _NO_STAMP, 0))
    is_whole = True
    for name in sorted(tables_of(db).keys() - {"extent", "landmark"}):
        if db.one(f"PRAGMA quick_check({name})") != ("ok",):
            raise Damage("a table is garbled")
        cursor = db.run(f"SELECT * FROM {name}")
        while batch := cursor.fetchmany(_ROWS_IN_A_RECORD):
            intact = _to_copy(name, batch, skip_damage=skip_damage)
            is_whole = is_whole and len(intact) == len(batch)
            file.write(_record([_Changes(name, intact)], _NO_STAMP, 0))
    file.write(_record([], _stamp(db) if is_whole else _NO_STAMP, file.tell()))


def _to_copy(table: str, found: list[Row], *, skip_damage: bool) -> list[Row]:
    """Return rows as the file holds them, and verify those that have a checksum.

    A snapshot's row goes without its own checksum, and without its IR, which can be made again.
    """
    if table == "snapshot":
        snapshots = [(rows.SnapshotRow(*columns), crc) for *columns, crc in found]
        intact: list[Row] = [without_ir(row) for row, crc in snapshots if rows.checksum(row) == crc]
    elif table == "value":
        intact = [row for row in found if isinstance(row[2], bytes) and zlib.crc32(row[2]) == row[1]]
    else:
        intact = found
    if len(intact) < len(found) and not skip_damage:
        raise Damage("a row fails its checksum")
    return intact


def _has_many_dependents(db: Database, base: int, stream: int, start: int) -> bool:
    """Return whether a stream's first extent on `base` has made that the base of many. Only then is all searched."""
    if db.one("SELECT 1 FROM extent WHERE stream = ? AND start < ? AND base = ?", stream, start, base):
        return False
    query = f"SELECT count(DISTINCT stream) FROM extent WHERE base = ? AND stream IN ({_MAIN_STREAMS})"
    return bool(db.one(query, base)[0] >= _MANY_DEPENDENTS)


def _base_extents(db: Database, span: Span) -> list[tuple[int, int]]:
    """Return the keys of the extents that hold a range of a delta base, and flag it as copied up to there."""
    rows.set_flag(db, rows.COPIED, span.stream, span.end)
    query = """
        WITH RECURSIVE line (id, until) AS (
            SELECT ?, ? UNION SELECT parent, min(until, shared) FROM stream JOIN line USING (id))
        SELECT stream, start FROM line CROSS JOIN extent ON stream = id AND start < until WHERE start + length > ?"""
    return db.run(query, span.stream, span.end, span.start).fetchall()


def _frames(db: Database, *keys: tuple[int, int], skip_damage: bool) -> Iterator[_Changes]:
    """Yield the rows of extents in batches of about a megabyte, once they have been decoded to verify them."""
    unpacker, size = Unpacker(db), 0
    batch: list[Row] = []
    for stream, start in keys:
        row = db.one("SELECT * FROM extent WHERE stream = ? AND start = ?", stream, start)
        with suppress(Damage) if skip_damage else nullcontext():
            rows.require_integers(start, row and row[2])
            unpacker.read(Span(stream, start, row[2]))
            batch.append(row)
            size += len(row[-1])
        if size >= 1 << 20:
            yield _Changes("extent", batch)
            batch, size = [], 0
    if batch:
        yield _Changes("extent", batch)


def _record(changes: Iterable[_Changes], stamp: int, rewritten_size: int) -> bytes:
    """Encode changes as one record. Rows are stored by column, which compresses better."""
    from msgspec import msgpack

    encoded = msgpack.encode([(name, list(zip(*found, strict=True)), deleted) for name, found, deleted in changes])
    rest = zstandard.compress(encoded, 3) + _TRAILER.pack(stamp, rewritten_size)
    return _HEADER.pack(_MAGIC, len(rest), zlib.crc32(rest)) + rest


def _read_records(db: Database) -> Iterator[bytes | None]:
    """Yield each record's compressed changes, and None in the place of damage."""
    try:
        data = db.recovery_file.read_bytes()
    except OSError:
        data = b"unreadable"
    position = 0
    while 0 <= position < len(data):
        start = position + _HEADER.size
        magic, length, crc = _HEADER.unpack(data[position:start].ljust(_HEADER.size, b"\0"))
        rest = memoryview(data)[start : start + length]
        if magic == _MAGIC and len(rest) == length > _TRAILER.size and zlib.crc32(rest) == crc:
            yield bytes(rest[: -_TRAILER.size])
            position = start + length
        else:
            yield None
            position = data.find(_MAGIC, position + 1)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
