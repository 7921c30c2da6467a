"""Finds a delta base: a stored stream that new bytes resemble, as a fork resembles its origin despite its new ids.

Long quoted texts survive a fork, while ids and times do not. A stream's *fingerprints* are the checksums of a few such
texts near its start; they are the rows of the table `landmark`. They are only hints: a wrong or stale one costs a trial
compression, and never any data. A base is missed if the copy does not start with texts from its first 512 KiB.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dsh_resume.store import extents
from dsh_resume.store.db import Database
from dsh_resume.store.extents import BLOCK, Span, Unpacker
from dsh_resume.store.model import Damage, SnapshotDamaged
from dsh_resume.store.rows import require_integers

MIN_FILE_SIZE = 4 << 10  # A shorter file saves less than it costs to depend on another stream.
PREFIX_SIZE = 512 << 10  # how much of a file is searched for fingerprints
STRIDE = 8 << 20  # how many new bytes are compressed against one window of the base

_DRIFT = (BLOCK - STRIDE) // 2  # how far that window reaches beyond them on each side
_MIN_TEXT_LENGTH = 40  # This is longer than a UUID.
_SPACING = 1.2  # Each fingerprint lies at least this many times as far into the file as the one before.
_MAX_CANDIDATES = 8  # A fingerprint that more streams than this have is an agent's boilerplate.
_ANCHORS = 8  # how many of the last texts of a stride are looked for in the base


class Delta(NamedTuple):
    """A frame, and the range of the delta base that it was compressed against."""

    base: Span
    frame: bytes


class FilePrefix:
    """Holds the checksums of the long texts at the start of a file, with their positions."""

    def __init__(self, data: bytes) -> None:
        self._size = len(data)
        self._checksums = [(position, zlib.crc32(text)) for position, text in _long_texts(data)]

    def record_fingerprints(self, db: Database, stream: int) -> None:
        """Store some checksums for `stream`, at growing distances, so that a fork from any point has a few of them."""
        next_position = MIN_FILE_SIZE / 4
        for position, crc in self._checksums:
            if position >= next_position:
                db.run("INSERT OR IGNORE INTO landmark VALUES (?, ?)", crc, stream)
                next_position = position * _SPACING

    def closest_stream(self, db: Database) -> int | None:
        """Return the stream whose fingerprints match best; of several that match about as well, the longest.

        Late fingerprints count most, because unrelated sessions of one agent begin alike.
        """
        scores: Counter[int] = Counter()
        query = "SELECT stream FROM landmark WHERE crc = ? ORDER BY stream DESC LIMIT ?"
        for position, crc in self._checksums:
            for (stream,) in db.run(query, crc, _MAX_CANDIDATES):
                scores[stream] += position
        best = max(scores.values(), default=0)
        ranked = scores.most_common(_MAX_CANDIDATES)
        close = [stream for stream, score in ranked if score * 8 >= self._size and score * 2 >= best]
        query = f"SELECT id FROM stream WHERE id IN ({', '.join('?' * len(close))}) ORDER BY length DESC, id DESC"
        return next((stream for (stream,) in db.run(query, *close)), None)


class DeltaBase:
    """Compresses new bytes against a stream, and stays aligned with it as they gain or lose lines on the way."""

    def __init__(self, db: Database, stream: int, length: int) -> None:
        self._unpacker = Unpacker(db)
        self._stream, self._length = stream, length
        self._shift = 0  # a text's position in the base, less its position in the new bytes

    def compress(self, start: int, data: bytes, history: bytes) -> Delta | None:
        """Compress `data` against the part of the base that it should resemble, unless that is gone or damaged."""
        low = max(0, start + self._shift - _DRIFT)
        high = min(self._length, start + self._shift + len(data) + _DRIFT)
        with suppress(Damage, SnapshotDamaged):
            if low < high:
                span = Span(self._stream, low, high - low)
                window = self._unpacker.read(span)
                if len(data) > PREFIX_SIZE:
                    self._realign(start + len(data) - PREFIX_SIZE, data[-PREFIX_SIZE:], low, window)
                return Delta(span, extents.compress_delta(data, window + history))
        return None

    def _realign(self, start: int, data: bytes, window_start: int, window: bytes) -> None:
        """Update the shift from one of the last texts in `data` that occurs exactly once in the base's `window`."""
        for position, text in list(_long_texts(data))[-_ANCHORS:]:
            offset = window.find(text)
            if offset >= 0 and window.find(text, offset + 1) < 0:
                self._shift = (window_start + offset) - (start + position)
                return


def base_for_file(db: Database, prefix: FilePrefix | None, parent: int | None, shared: int) -> DeltaBase | None:
    """Return a file's delta base: the stream `parent` that it was rewritten from, or else the closest stream.

    If that stream has a base itself, its base is used, so that files are only one level deep. An append gets no base,
    so a stream that serves as a base never gains one.
    """
    if not db.exists():
        return None
    with suppress(Damage, SnapshotDamaged), db.reading():
        if shared and db.one("SELECT 1 FROM stream WHERE id = ? AND length = ?", parent, shared):
            return None  # This is an append.
        stream = parent
        if stream is None and prefix:
            stream = prefix.closest_stream(db)
        if stream is not None and (bases := bases_of(db, stream)):
            stream = None if bases_of(db, bases[0]) else bases[0]
        if row := db.one("SELECT id, length FROM stream WHERE id = ?", stream):
            require_integers(*row)
            return DeltaBase(db, *row)
    return None


def base_for_ir(db: Database, main_stream: int, reader: int) -> DeltaBase | None:
    """Return the delta base for a fork's IR: the longest IR of the file that `main_stream` is stored against.

    That IR must be of the same adapter, and depend only on streams that have no base themselves.
    """
    query = """
        SELECT nodes, nodes_length FROM entry CROSS JOIN content ON content.id = content
        CROSS JOIN snapshot ON (snapshot.session, snapshot.adapter) = (entry.session, entry.adapter)
        WHERE layer = 0 AND follows = 0 AND stream = ? AND seq >= since AND seq < until AND reader = ?
        AND entry.adapter IN (SELECT adapter FROM entry CROSS JOIN content ON content.id = content WHERE stream = ?)
        ORDER BY 2 DESC LIMIT 1"""
    with suppress(Damage, SnapshotDamaged), db.reading():
        for file_base in bases_of(db, main_stream):
            if row := db.one(query, file_base, reader, main_stream):
                stream, length = row
                if not any(bases_of(db, base) for base in bases_of(db, stream)):
                    require_integers(stream, length)
                    return DeltaBase(db, stream, length)
    return None


def bases_of(db: Database, stream: int) -> list[int]:
    """Return the streams that a stream's bytes are compressed against, including the bytes it takes from a parent."""
    query = """
        WITH RECURSIVE line (id, until) AS (
            SELECT ?, 1 << 62 UNION SELECT parent, min(until, shared) FROM stream JOIN line USING (id))
        SELECT DISTINCT base FROM line CROSS JOIN extent ON stream = id AND start < until WHERE base IS NOT NULL"""
    return [base for (base,) in db.run(query, stream)]


def _long_texts(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each distinct long text between quotes, with the position where it first occurs."""
    position = 0
    for text in dict.fromkeys([piece for piece in data.split(b'"')[1:-1] if len(piece) >= _MIN_TEXT_LENGTH]):
        position = data.find(text, position)
        yield position, text
