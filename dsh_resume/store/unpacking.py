"""Reading streams back from their extents, a block at a time."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from dsh_resume.store import frames
from dsh_resume.store.database import Database
from dsh_resume.store.frames import BLOCK
from dsh_resume.store.model import Damage
from dsh_resume.store.values import integers

CHUNK = 1 << 20
_CACHED_BLOCKS = 2  # a base may straddle a boundary
_MAX_DEPTH = 3  # an IR, on a fork, on its base, is 2


class Span(NamedTuple):
    """A range of a stream's bytes."""

    stream: int
    start: int
    length: int


class Extent(NamedTuple):
    """How one piece of a stream is stored: raw with a `crc`, or compressed against `base` and then `history`."""

    start: int
    length: int
    history: int
    base: int | None
    base_start: int | None
    base_length: int | None
    crc: int | None


EXTENT_COLUMNS = ", ".join(Extent._fields)


class Unpacker:
    """Decodes streams and remembers the last blocks. Make one per job: it never notices a later change."""

    def __init__(self, db: Database, depth: int = 0) -> None:
        self._db = db
        self._depth = depth
        self._blocks: dict[tuple[int, int], bytes | bytearray] = {}
        self._bases: Unpacker | None = None

    def chunks(self, stream: int, length: int, skip: int = 0) -> Iterator[bytes]:
        """Bytes `skip` to `length`. No transaction stays open between chunks, so the caller may write meanwhile."""
        integers(stream, length)
        for first in range(skip - skip % BLOCK, length, BLOCK):
            if (stream, first) not in self._blocks:
                self._blocks.clear()
            needed = min(BLOCK, length - first)
            block = self._block(stream, first, needed)
            for start in range(max(0, skip - first), needed, CHUNK):
                yield bytes(memoryview(block)[start : min(start + CHUNK, needed)])

    def read(self, span: Span) -> bytes:
        end = span.start + span.length
        parts = []
        for first in range(span.start - span.start % BLOCK, end, BLOCK):
            needed = min(BLOCK, end - first)
            parts.append(memoryview(self._block(span.stream, first, needed))[max(0, span.start - first) : needed])
        return b"".join(parts)

    def _block(self, stream: int, first: int, needed: int) -> bytes | bytearray:
        """At least `needed` bytes of a block. Later extents stay undecoded, so their damage costs nothing here."""
        block = self._blocks.pop((stream, first), b"")
        while len(self._blocks) >= _CACHED_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        if len(block) < needed:
            with self._db.reading():
                for owned in self._lineage(stream, first + len(block)):
                    block = self._extend(block, owned, first, needed)
        if len(block) < needed:
            raise Damage("stored bytes are missing")
        self._blocks[stream, first] = block
        return block

    def _lineage(self, stream: int, position: int) -> list[Span]:
        """Which stream holds each range from `position` on, in order: a branch begins with its parent's bytes."""
        spans: list[Span] = []
        seen = set()
        end = 1 << 62
        while end > position:
            row = self._db.one("SELECT parent, shared FROM stream WHERE id = ?", stream)
            if row is None or stream in seen:
                raise Damage("a stream is missing")
            seen.add(stream)
            parent, shared = row
            integers(shared)
            if shared < end:
                spans.append(Span(stream, shared, end - shared))
            stream, end = parent, min(end, shared)
        return spans[::-1]

    def _extend(self, block: bytes | bytearray, owned: Span, first: int, needed: int) -> bytes | bytearray:
        end = owned.start + owned.length
        while len(block) < needed and first + len(block) < end:
            position = first + len(block)
            row = self._db.one(
                f"SELECT {EXTENT_COLUMNS}, frame FROM extent"
                " WHERE stream = ? AND start <= ? ORDER BY start DESC LIMIT 1",
                owned.stream,
                position,
            )
            if row is None:
                raise Damage("stored bytes are missing")
            extent = Extent(*row[:-1])
            integers(extent.start, extent.length, extent.history)
            offset = extent.start - first
            if not extent.history <= offset <= len(block) < offset + extent.length <= BLOCK:
                raise Damage("stored bytes are missing")
            history = bytes(memoryview(block)[offset - extent.history : offset])
            data = self._decode(extent, row[-1], history)[len(block) - offset : end - extent.start]
            if not block:
                block = data  # most blocks are one extent, and need no copy
            else:
                block = block if isinstance(block, bytearray) else bytearray(block)
                block += data
        return block

    def _decode(self, extent: Extent, frame: object, history: bytes) -> bytes:
        if not isinstance(frame, bytes):
            raise Damage("a row is garbled")
        if extent.crc is None:
            return frames.decompress(frame, self._base(extent) + history, extent.length)
        if len(frame) != extent.length or zlib.crc32(frame) != extent.crc:
            raise Damage("a stored piece fails its checksum")
        return frame

    def _base(self, extent: Extent) -> bytes:
        if extent.base is None or extent.base_start is None or extent.base_length is None:
            return b""
        integers(extent.base, extent.base_start, extent.base_length)
        if extent.base_length > BLOCK or self._depth >= _MAX_DEPTH:
            raise Damage("a row is garbled")
        self._bases = self._bases or Unpacker(self._db, self._depth + 1)
        return self._bases.read(Span(extent.base, extent.base_start, extent.base_length))
