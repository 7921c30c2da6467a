"""Stores a stream's bytes in fewer and better compressed frames. No lock is held while compressing."""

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
    compress_best,
    decompress,
)
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import require_integers

_WORTH_REDOING = 8  # Unless the gc is thorough, a repacked block is redone only once an eighth of it is new.

# Indexing a dictionary takes as long as compressing it, so frames this many times smaller than theirs are left alone.
_WORTH_INDEXING = 256


class StoredExtent(NamedTuple):
    """An extent in the store, and the size of its frame."""

    extent: Extent
    frame_size: int


class Recoded(NamedTuple):
    """A new extent and its frame, not stored yet."""

    extent: Extent
    frame: bytes


class _Run(NamedTuple):
    """Neighbouring extents that one frame can replace: their bytes, their joint base, and their frames' total size."""

    span: Span
    base: Span | None
    frame_size: int


def pending(db: Database, stream: int, *, thorough: bool) -> list[Span]:
    """Return the blocks of a stream that are due for repacking, without the bytes that it takes from its parent."""
    shared, length = db.one("SELECT shared, length FROM stream WHERE id = ?", stream) or (0, 0)
    require_integers(shared, length)
    repacked = rows.get_flag(db, rows.REPACKED, stream)
    spans = []
    for block_start in range(max(shared, repacked) // BLOCK * BLOCK, length, BLOCK):
        start, end = max(block_start, shared), min(block_start + BLOCK, length)
        growth = end - max(start, repacked)
        is_full = end == block_start + BLOCK
        if growth > 0 and (thorough or is_full or growth * _WORTH_REDOING >= end - start):
            spans.append(Span(stream, start, end - start))
    return spans


def repack(db: Database, block: Span) -> None:
    """Repack one block of those that `pending` returned, which must be taken in their order.

    If another process changes the block or sweeps meanwhile, the block just stays pending.
    """
    sweeps = rows.sweep_count(db)
    stream = block.stream
    try:
        with db.reading():
            old = overlapping_extents(db, stream, block.start, block.end)
        if not old or old[-1].extent.end != block.end:
            return
        new = list(_smaller_frames(Unpacker(db), stream, old))
    except Damage:
        if rows.sweep_count(db) == sweeps:
            raise
        return
    with db.writing():
        if rows.sweep_count(db) != sweeps or overlapping_extents(db, stream, block.start, block.end) != old:
            return
        for recoded in new:
            replace_extents(db, stream, recoded)
        # The flag covers everything before its position, so it cannot move past an earlier block that is pending.
        repacked = max(rows.get_flag(db, rows.REPACKED, stream), _shared_length(db, stream))
        if block.start // BLOCK * BLOCK <= repacked:
            rows.set_flag(db, rows.REPACKED, stream, block.end)


def overlapping_extents(db: Database, stream: int, start: int, end: int) -> list[StoredExtent]:
    """Return the extents of a stream that begin before `end` and reach beyond `start`, in order."""
    query = (
        f"SELECT {EXTENT_COLUMNS}, length(frame) FROM extent"
        " WHERE stream = ?1 AND start >= ?2 AND start < ?3 AND start + length > ?4 ORDER BY start"
    )
    records = db.run(query, stream, start - start % BLOCK, end, start)
    stored = [StoredExtent(Extent(*columns), frame_size) for *columns, frame_size in records]
    for extent, frame_size in stored:
        require_integers(extent.start, extent.length, frame_size, *(base_of(extent) or ()))
    return stored


def base_of(extent: Extent) -> Span | None:
    """Return the range of its delta base that an extent is compressed against, if any."""
    if extent.base is None or extent.base_start is None or not extent.base_length:
        return None
    return Span(extent.base, extent.base_start, extent.base_length)


def recode(unpacker: Unpacker, span: Span, base: Span | None, *, best: bool = False, raw: bool = False) -> Recoded:
    """Encode `span`, which must lie in one block, as one extent. A new frame is decoded and compared before use."""
    history = 0 if raw else min(HISTORY, span.start % BLOCK)
    with_history = unpacker.read(Span(span.stream, span.start - history, history + span.length))
    data = with_history[history:]
    if raw:
        return Recoded(Extent(span.start, span.length, 0, None, None, None, crc=zlib.crc32(data)), data)
    dictionary = (unpacker.read(base) if base else b"") + with_history[:history]
    frame = compress_best(data, dictionary) if best else compress(data, dictionary, bulk=len(data) > BULK)
    if decompress(frame, dictionary, len(data)) != data:
        raise Damage("a new frame does not decode to its bytes")
    base_stream, base_start, base_length = base or (None, None, None)
    return Recoded(Extent(span.start, span.length, history, base_stream, base_start, base_length, crc=None), frame)


def replace_extents(db: Database, stream: int, recoded: Recoded) -> None:
    """Store a recoded extent instead of the extents that start within it."""
    extent, frame = recoded
    db.run("DELETE FROM extent WHERE stream = ? AND start >= ? AND start < ?", stream, extent.start, extent.end)
    columns = f"stream, {EXTENT_COLUMNS}, frame"
    db.run(f"INSERT INTO extent ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", stream, *extent, frame)


def _shared_length(db: Database, stream: int) -> int:
    return int(db.one("SELECT shared FROM stream WHERE id = ?", stream)[0])


def _smaller_frames(unpacker: Unpacker, stream: int, old: list[StoredExtent]) -> Iterator[Recoded]:
    """Yield a new extent for each run of the `old` ones that it makes smaller."""
    for span, base, frame_size in _runs(stream, old):
        dictionary_size = min(span.start % BLOCK, HISTORY) + (base.length if base else 0)
        if frame_size * _WORTH_INDEXING >= dictionary_size:
            recoded = recode(unpacker, span, base, best=True)
            if len(recoded.frame) < frame_size:
                yield recoded


def _runs(stream: int, old: list[StoredExtent]) -> list[_Run]:
    """Group extents into runs that one frame can replace.

    Decoding a byte of a run needs no block that it did not need before, so no chain of bases gets longer.
    """
    runs: list[_Run] = []
    for extent, frame_size in old:
        base = base_of(extent)
        if runs:
            last = runs[-1]
            joint_base = _union(last.base, base) if last.base and base else last.base
            overlaps = extent.start < last.span.end  # A capture raced with the last repacking.
            if joint_base or not base or overlaps:
                span = last.span._replace(length=extent.end - last.span.start)
                runs[-1] = _Run(span, joint_base, last.frame_size + frame_size)
                continue
        runs.append(_Run(Span(stream, extent.start, extent.length), base, frame_size))
    return runs


def _union(a: Span, b: Span) -> Span | None:
    """Return one span that covers both, if it is no longer than a block and no whole block lies between them."""
    first, second = sorted((a, b))
    length = max(first.end, second.end) - first.start
    adjacent = second.start // BLOCK <= first.end // BLOCK
    if first.stream == second.stream and adjacent and length <= BLOCK:
        return first._replace(length=length)
    return None
