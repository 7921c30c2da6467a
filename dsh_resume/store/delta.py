"""Finds the stream that new bytes resemble, as a fork does its origin although every line has a new id.

Long quoted texts survive a fork, where ids and times do not. A stream's *landmarks* are checksums of a few of them
near its start. They are hints: a wrong or stale one costs a trial, and never a byte.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from dsh_resume.store import extents
from dsh_resume.store.db import Database
from dsh_resume.store.extents import BLOCK, Span, Unpacker
from dsh_resume.store.model import Damage, SnapshotDamaged
from dsh_resume.store.rows import integers

SMALLEST = 4 << 10  # a shorter file saves less than depending on another costs

OPENING = 512 << 10  # how much of a file is searched for landmarks

STRIDE = 8 << 20  # new bytes that are compressed against one window of the base

_DRIFT = (BLOCK - STRIDE) // 2

_LONG = 40  # longer than a UUID

_SPACING = 1.2

_SHARERS = 8  # a landmark of more streams than this is an agent's boilerplate


def _texts(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each long text between quotes, where it first occurs."""
    position = 0
    for text in dict.fromkeys([piece for piece in data.split(b'"')[1:-1] if len(piece) >= _LONG]):
        position = data.find(text, position)
        yield position, text


class FilePrefix:
    """The long texts at the start of a file."""

    def __init__(self, data: bytes) -> None:
        self._size = len(data)
        self._texts = [(position, zlib.crc32(text)) for position, text in _texts(data)]

    def record(self, db: Database, stream: int) -> None:
        """At growing distances, so that a fork at any point of the opening has some."""
        due = SMALLEST / 4
        for position, crc in self._texts:
            if position >= due:
                db.run("INSERT OR IGNORE INTO landmark VALUES (?, ?)", crc, stream)
                due = position * _SPACING

    def closest(self, db: Database) -> int | None:
        """Late landmarks count most: unrelated sessions of one agent begin alike. Of equals, the longest."""
        scores: Counter[int] = Counter()
        for position, crc in self._texts:
            found = db.run("SELECT stream FROM landmark WHERE crc = ? ORDER BY stream DESC LIMIT ?", crc, _SHARERS)
            for (stream,) in found:
                scores[stream] += position
        ranked = scores.most_common(_SHARERS)
        near = [stream for stream, score in ranked if score * 8 >= self._size and score * 2 >= ranked[0][1]]
        query = f"SELECT id FROM stream WHERE id IN ({', '.join('?' * len(near))}) ORDER BY length DESC, id DESC"
        return next((stream for (stream,) in db.run(query, *near)), None)


class DeltaBase:
    """Follows a base along the new bytes, which may gain or lose lines on the way."""

    def __init__(self, db: Database, stream: int, length: int) -> None:
        self._unpacker = Unpacker(db)
        self._stream, self._length = stream, length
        self._shift = 0

    def compress(self, start: int, data: bytes, history: bytes) -> tuple[Span, bytes] | None:
        """The part of the base that `data` should resemble, and a frame against it. None if it is gone or damaged."""
        low = max(0, start + self._shift - _DRIFT)
        high = min(self._length, start + self._shift + len(data) + _DRIFT)
        with suppress(Damage, SnapshotDamaged):
            if low < high:
                span = Span(self._stream, low, high - low)
                base = self._unpacker.read(span)
                if len(data) > OPENING:
                    self._realign(start + len(data) - OPENING, data[-OPENING:], low, base)
                return span, extents.compress_alike(data, base + history)
        return None

    def _realign(self, start: int, data: bytes, low: int, base: bytes) -> None:
        for position, text in list(_texts(data))[-_SHARERS:]:
            if (found := base.find(text)) >= 0 and base.find(text, found + 1) < 0:
                self._shift = low + found - start - position
                return


def bases_of(db: Database, stream: int) -> list[int]:
    """The streams that its bytes are compressed against, also those that it takes from a parent."""
    query = """
        WITH RECURSIVE line (id, until) AS (
            SELECT ?, 1 << 62 UNION SELECT parent, min(until, shared) FROM stream JOIN line USING (id))
        SELECT DISTINCT base FROM line CROSS JOIN extent ON stream = id AND start < until WHERE base IS NOT NULL"""
    return [base for (base,) in db.run(query, stream)]


def for_file(db: Database, opening: FilePrefix | None, parent: int | None, shared: int) -> DeltaBase | None:
    """The stream that the file was rewritten from, or else the closest. If that has a base, it is the base.

    An append has none, so a stream that serves as a base never gains one.
    """
    if not db.exists():
        return None
    with suppress(Damage, SnapshotDamaged), db.reading():
        if shared and db.one("SELECT 1 FROM stream WHERE id = ? AND length = ?", parent, shared):
            return None
        stream = opening.closest(db) if opening and parent is None else parent
        if stream is not None and (bases := bases_of(db, stream)):
            stream = None if bases_of(db, bases[0]) else bases[0]
        if row := db.one("SELECT id, length FROM stream WHERE id = ?", stream):
            integers(*row)
            return DeltaBase(db, *row)
    return None


def for_ir(db: Database, main: int, reader: int) -> DeltaBase | None:
    """The longest IR of the file that `main` is stored against, if that IR depends on files alone."""
    query = """
        SELECT nodes, nodes_length FROM entry CROSS JOIN content ON content.id = content
        CROSS JOIN snapshot ON (snapshot.session, snapshot.adapter) = (entry.session, entry.adapter)
        WHERE layer = 0 AND follows = 0 AND stream = ? AND seq >= since AND seq < until AND reader = ?
        ORDER BY 2 DESC LIMIT 1"""
    with suppress(Damage, SnapshotDamaged), db.reading():
        for base in bases_of(db, main):
            if (row := db.one(query, base, reader)) and not any(bases_of(db, each) for each in bases_of(db, row[0])):
                integers(*row)
                return DeltaBase(db, *row)
    return None
