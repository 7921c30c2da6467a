"""Stores a stream's bytes in other frames: fewer, and of the highest level. No lock is held while compressing."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from dsh_resume.store import rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import (
    BLOCK,
    BULK,
    EXTENT_COLUMNS,
    HISTORY,
    Extent,
    Span,
    Unpacker,
    compress,
    compress_hard,
    decompress,
)
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import integers


class Recoded(NamedTuple):
    extent: Extent
    frame: bytes


def extents(db: Database, stream: int, start: int, end: int) -> list[tuple[Extent, int]]:
    """Those that hold any of these bytes, in order, each with its frame's size."""
    query = (
        f"SELECT {EXTENT_COLUMNS}, length(frame) FROM extent"
        " WHERE stream = ?1 AND start >= ?2 AND start < ?3 AND start + length > ?4 ORDER BY start"
    )
    found = [(Extent(*row[:-1]), row[-1]) for row in db.run(query, stream, start - start % BLOCK, end, start)]
    for extent, size in found:
        integers(extent.start, extent.length, size, *(base_of(extent) or ()))
    return found


def base_of(extent: Extent) -> Span | None:
    if extent.base is None or extent.base_start is None or not extent.base_length:
        return None
    return Span(extent.base, extent.base_start, extent.base_length)


def recode(unpacker: Unpacker, span: Span, base: Span | None, *, hard: bool = False, raw: bool = False) -> Recoded:
    """One extent for `span`, which lies in one block. Its frame has been decoded and compared."""
    history = 0 if raw else min(HISTORY, span.start % BLOCK)
    whole = unpacker.read(Span(span.stream, span.start - history, history + span.length))
    data = whole[history:]
    if raw:
        return Recoded(Extent(span.start, span.length, 0, None, None, None, zlib.crc32(data)), data)
    prefix = (unpacker.read(base) if base else b"") + whole[:history]
    frame = compress_hard(data, prefix) if hard else compress(data, prefix, bulk=len(data) > BULK)
    if decompress(frame, prefix, len(data)) != data:
        raise Damage("a new frame does not decode to its bytes")
    stream, start, length = base or (None, None, None)
    return Recoded(Extent(span.start, span.length, history, stream, start, length, None), frame)


def put(db: Database, stream: int, recoded: Recoded) -> None:
    """Replaces the extents that start within it."""
    start, end = recoded.extent.start, recoded.extent.start + recoded.extent.length
    db.run("DELETE FROM extent WHERE stream = ? AND start >= ? AND start < ?", stream, start, end)
    columns = f"stream, {EXTENT_COLUMNS}, frame"
    db.run(f"INSERT INTO extent ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", stream, *recoded.extent, recoded.frame)


_WORTH_REDOING = 8  # unless thorough, a repacked block is redone once it has grown by this part of itself

_WORTH_PREFIX = 256  # indexing a prefix takes as long as compressing it, so a frame this much smaller is left alone


def pending(db: Database, stream: int, *, thorough: bool) -> list[Span]:
    """The stream's own part of each block that is not repacked yet."""
    shared, length = db.one("SELECT shared, length FROM stream WHERE id = ?", stream) or (0, 0)
    integers(shared, length)
    done = rows.get_flag(db, rows.REPACKED, stream)
    spans = []
    for first in range(max(shared, done) // BLOCK * BLOCK, length, BLOCK):
        start, end = max(first, shared), min(first + BLOCK, length)
        grown = end - max(start, done)
        if grown > 0 and (thorough or end == first + BLOCK or grown * _WORTH_REDOING >= end - start):
            spans.append(Span(stream, start, end - start))
    return spans


def repack(db: Database, block: Span) -> None:
    """One of `pending`, in their order. If another process gets in the way, it just stays pending."""
    sweeps = rows.sweeps(db)
    stream, end = block.stream, block.start + block.length
    try:
        with db.reading():
            old = extents(db, stream, block.start, end)
        if not old or _end(old[-1][0]) != end:
            return
        new = list(_better(Unpacker(db), stream, old))
    except Damage:
        if rows.sweeps(db) == sweeps:
            raise
        return
    with db.writing():
        if rows.get_flag(db, rows.SWEEPS) == sweeps and extents(db, stream, block.start, end) == old:
            for recoded in new:
                put(db, stream, recoded)
            if block.start // BLOCK * BLOCK <= max(rows.get_flag(db, rows.REPACKED, stream), _shared(db, stream)):
                rows.set_flag(db, rows.REPACKED, stream, end)


def _shared(db: Database, stream: int) -> int:
    return int(db.one("SELECT shared FROM stream WHERE id = ?", stream)[0])


def _end(extent: Extent) -> int:
    return extent.start + extent.length


def _better(unpacker: Unpacker, stream: int, old: list[tuple[Extent, int]]) -> Iterator[Recoded]:
    for span, base, size in _runs(stream, old):
        prefix = min(span.start % BLOCK, HISTORY) + (base.length if base else 0)
        if size * _WORTH_PREFIX >= prefix:
            recoded = recode(unpacker, span, base, hard=True)
            if len(recoded.frame) < size:
                yield recoded


def _runs(stream: int, old: list[tuple[Extent, int]]) -> list[tuple[Span, Span | None, int]]:
    """Extents that one frame can replace: their bytes, their joint base, and their frames' size.

    Decoding a byte of a run needs no block that it did not need before, so no chain of bases gets longer.
    """
    runs: list[tuple[Span, Span | None, int]] = []
    for extent, size in old:
        span, base = Span(stream, extent.start, extent.length), base_of(extent)
        if runs:
            before, earlier, total = runs[-1]
            joint = _joint(earlier, base) if earlier and base else earlier
            overlap = extent.start < before.start + before.length  # a capture raced the last repacking
            if joint or not base or overlap:
                runs[-1] = before._replace(length=_end(extent) - before.start), joint, total + size
                continue
        runs.append((span, base, size))
    return runs


def _joint(a: Span, b: Span) -> Span | None:
    a, b = sorted((a, b))
    length = max(a.start + a.length, b.start + b.length) - a.start
    adjacent = b.start // BLOCK <= (a.start + a.length) // BLOCK
    return a._replace(length=length) if a.stream == b.stream and adjacent and length <= BLOCK else None
