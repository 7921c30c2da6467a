"""Storing bytes that a stream already has in another frame."""

import zlib
from typing import NamedTuple

from dsh_resume.store import frames
from dsh_resume.store.database import Database
from dsh_resume.store.frames import BLOCK, HISTORY
from dsh_resume.store.model import Damage
from dsh_resume.store.unpacking import EXTENT_COLUMNS, Extent, Span, Unpacker
from dsh_resume.store.values import integers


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
    frame = frames.compress_hard(data, prefix) if hard else frames.compress(data, prefix, bulk=len(data) > frames.BULK)
    if frames.decompress(frame, prefix, len(data)) != data:
        raise Damage("a new frame does not decode to its bytes")
    stream, start, length = base or (None, None, None)
    return Recoded(Extent(span.start, span.length, history, stream, start, length, None), frame)


def put(db: Database, stream: int, recoded: Recoded) -> None:
    """Replaces the extents that start within it."""
    start, end = recoded.extent.start, recoded.extent.start + recoded.extent.length
    db.run("DELETE FROM extent WHERE stream = ? AND start >= ? AND start < ?", stream, start, end)
    columns = f"stream, {EXTENT_COLUMNS}, frame"
    db.run(f"INSERT INTO extent ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", stream, *recoded.extent, recoded.frame)
