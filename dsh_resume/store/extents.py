"""Zstandard frames, which are compressed against a delta base, and reading streams back from their extents."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from dsh_resume.store.db import Database
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import integers

BLOCK = 16 << 20  # no extent, and no extent's history, crosses a multiple of this

HISTORY = 1 << 20  # how much of a stream's past its new bytes are compressed against

BULK = 1 << 20  # more new bytes than this are compressed for speed


def _dictionary(prefix: bytes) -> zstandard.ZstdCompressionDict | None:
    if len(prefix) < 8:  # zstd's minimum
        return None
    return zstandard.ZstdCompressionDict(prefix, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _tuning(size: int, prefix: int, bulk: bool) -> tuple[int, dict[str, int]]:
    if not bulk:
        return 9, {}
    if prefix > HISTORY:
        # Long-distance matching does not see a dictionary, so the hash table itself has to span it.
        return 1, {"hash_log": min(22, prefix.bit_length() - 2), "min_match": 7}
    if size > BLOCK // 2:  # twice as fast for a tenth more room, which gc wins back
        return 1, {"enable_ldm": True, "ldm_hash_rate_log": 10, "ldm_hash_log": 15}
    return 3, {"enable_ldm": size > BULK}  # finds an image that a record holds twice


def _frame(data: bytes, prefix: bytes, level: int, options: dict[str, int]) -> bytes:
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level, source_size=len(data), dict_size=len(prefix), window_log=25, write_checksum=1, **options
    )
    return zstandard.ZstdCompressor(compression_params=parameters, dict_data=_dictionary(prefix)).compress(data)


def compress(data: bytes, prefix: bytes, *, bulk: bool) -> bytes:
    return _frame(data, prefix, *_tuning(len(data), len(prefix), bulk))


def compress_hard(data: bytes, prefix: bytes) -> bytes:
    """For repacking: a few megabytes a second."""
    return _frame(data, prefix, 19, {"enable_ldm": len(data) > BULK})


def compress_alike(data: bytes, prefix: bytes) -> bytes:
    """For a near copy of the prefix. After each changed id, a deep search has to find the way back into it."""
    options = {"min_match": 7, "search_log": 6, "hash_log": min(23, max(16, len(prefix).bit_length()))}
    return _frame(data, prefix, 9, options)


def decompress(frame: bytes, prefix: bytes, length: int) -> bytes:
    """Exactly `length` bytes that pass the frame's checksum. A garbled header cannot make it allocate more."""
    try:
        header = zstandard.get_frame_parameters(frame)
        if header.content_size != length or not header.has_checksum:
            raise Damage("a compressed piece has a garbled header")
        return zstandard.ZstdDecompressor(dict_data=_dictionary(prefix)).decompress(frame)
    except zstandard.ZstdError as error:
        raise Damage("a compressed piece fails its checksum") from error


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
            return decompress(frame, self._base(extent) + history, extent.length)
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
