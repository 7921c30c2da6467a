"""Compresses and decompresses Zstandard frames, and reads streams back from their extents.

A stream is stored as extents, each of which holds one frame. A frame's dictionary is a range of another stream (its
delta base), if it has one, followed by the bytes of its own stream that precede it (its history).
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import zstandard

from dsh_resume.store.db import Database
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import require_integers

BLOCK = 16 << 20  # No extent, and no extent's history, crosses a multiple of this.
HISTORY = 1 << 20  # how much of a stream's past its new bytes are compressed against
BULK = 1 << 20  # More new bytes than this are compressed for speed rather than size.
CHUNK = 1 << 20  # how many bytes are read or yielded at a time

_CACHED_BLOCKS = 2  # A delta base may straddle the boundary between two blocks.
_MAX_DEPTH = 3  # The longest valid chain of bases has depth 2: an IR, on a fork, on the fork's base.


class Span(NamedTuple):
    """A range of a stream's bytes."""

    stream: int
    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


class Extent(NamedTuple):
    """How one piece of a stream is stored: raw with a `crc`, or compressed against `base` and then `history`."""

    start: int
    length: int
    history: int
    base: int | None
    base_start: int | None
    base_length: int | None
    crc: int | None

    @property
    def end(self) -> int:
        return self.start + self.length


EXTENT_COLUMNS = ", ".join(Extent._fields)


class Unpacker:
    """Decodes streams and caches the last blocks. Make one for each job, since it never notices a later change."""

    def __init__(self, db: Database, depth: int = 0) -> None:
        self._db = db
        self._depth = depth
        self._blocks: dict[tuple[int, int], bytes | bytearray] = {}  # by stream and start, least recently used first
        self._base_unpacker: Unpacker | None = None

    def chunks(self, stream: int, length: int, skip: int = 0) -> Iterator[bytes]:
        """Yield the bytes from `skip` to `length`. No transaction is open between chunks, so the caller may write."""
        require_integers(stream, length)
        for block_start in range(skip - skip % BLOCK, length, BLOCK):
            if (stream, block_start) not in self._blocks:
                self._blocks.clear()
            needed = min(BLOCK, length - block_start)
            block = self._block(stream, block_start, needed)
            for start in range(max(0, skip - block_start), needed, CHUNK):
                yield bytes(memoryview(block)[start : min(start + CHUNK, needed)])

    def read(self, span: Span) -> bytes:
        """Return the bytes of a span."""
        parts = []
        for block_start in range(span.start - span.start % BLOCK, span.end, BLOCK):
            needed = min(BLOCK, span.end - block_start)
            skip = max(0, span.start - block_start)
            parts.append(memoryview(self._block(span.stream, block_start, needed))[skip:needed])
        return b"".join(parts)

    def _block(self, stream: int, block_start: int, needed: int) -> bytes | bytearray:
        """Return at least `needed` bytes of a block. Later extents are not decoded, so their damage does not matter."""
        block = self._blocks.pop((stream, block_start), b"")
        while len(self._blocks) >= _CACHED_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        if len(block) < needed:
            with self._db.reading():
                for span in self._lineage(stream, block_start + len(block)):
                    block = self._extend(block, span, block_start, needed)
        if len(block) < needed:
            raise Damage("stored bytes are missing")
        self._blocks[stream, block_start] = block
        return block

    def _lineage(self, stream: int, position: int) -> list[Span]:
        """Return which stream holds each range from `position` on, in order. A branch's start is in its parent."""
        spans: list[Span] = []
        visited = set()
        end = 1 << 62
        while end > position:
            row = self._db.one("SELECT parent, shared FROM stream WHERE id = ?", stream)
            if row is None or stream in visited:
                raise Damage("a stream is missing")
            visited.add(stream)
            parent, shared = row
            require_integers(shared)
            if shared < end:
                spans.append(Span(stream, shared, end - shared))
            stream, end = parent, min(end, shared)
        return spans[::-1]

    def _extend(self, block: bytes | bytearray, span: Span, block_start: int, needed: int) -> bytes | bytearray:
        """Append decoded extents of `span` to `block` until it has `needed` bytes or the span ends, and return it."""
        end = span.end
        while len(block) < needed and block_start + len(block) < end:
            position = block_start + len(block)
            row = self._db.one(
                f"SELECT {EXTENT_COLUMNS}, frame FROM extent"
                " WHERE stream = ? AND start <= ? ORDER BY start DESC LIMIT 1",
                span.stream,
                position,
            )
            if row is None:
                raise Damage("stored bytes are missing")
            extent, frame = Extent(*row[:-1]), row[-1]
            require_integers(extent.start, extent.length, extent.history)
            offset = extent.start - block_start
            # The extent must hold the next byte, and it and its history must lie within the block.
            if not extent.history <= offset <= len(block) < offset + extent.length <= BLOCK:
                raise Damage("stored bytes are missing")
            history = bytes(memoryview(block)[offset - extent.history : offset])
            data = self._decode(extent, frame, history)[len(block) - offset : end - extent.start]
            if not block:
                block = data  # Most blocks are one extent, and need no copy.
            else:
                block = block if isinstance(block, bytearray) else bytearray(block)
                block += data
        return block

    def _decode(self, extent: Extent, frame: object, history: bytes) -> bytes:
        if not isinstance(frame, bytes):
            raise Damage("a row is garbled")
        if extent.crc is None:
            return decompress(frame, self._base_bytes(extent) + history, extent.length)
        if len(frame) != extent.length or zlib.crc32(frame) != extent.crc:
            raise Damage("a stored piece fails its checksum")
        return frame

    def _base_bytes(self, extent: Extent) -> bytes:
        if extent.base is None or extent.base_start is None or extent.base_length is None:
            return b""
        require_integers(extent.base, extent.base_start, extent.base_length)
        if extent.base_length > BLOCK or self._depth >= _MAX_DEPTH:
            raise Damage("a row is garbled")
        self._base_unpacker = self._base_unpacker or Unpacker(self._db, self._depth + 1)
        return self._base_unpacker.read(Span(extent.base, extent.base_start, extent.base_length))


def compress(data: bytes, dictionary: bytes, *, bulk: bool) -> bytes:
    """Compress new bytes into a frame. With `bulk`, speed matters more than size."""
    if not bulk:
        return _frame(data, dictionary, level=9)
    if len(dictionary) > HISTORY:
        # Long-distance matching does not see a dictionary, so the hash table itself has to span it.
        return _frame(data, dictionary, level=1, hash_log=min(22, len(dictionary).bit_length() - 2), min_match=7)
    if len(data) > BLOCK // 2:  # This is twice as fast and takes a tenth more space, which gc wins back.
        return _frame(data, dictionary, level=1, enable_ldm=True, ldm_hash_rate_log=10, ldm_hash_log=15)
    # Long-distance matching finds an image that a record holds twice.
    return _frame(data, dictionary, level=3, enable_ldm=len(data) > BULK)


def compress_fast(data: bytes) -> bytes:
    """Compress at the cost of a few passes of hashing, for bytes that are saved in haste."""
    return _frame(data, b"", level=1)


def compress_best(data: bytes, dictionary: bytes) -> bytes:
    """Compress at a high level, for repacking. This manages only a few megabytes a second."""
    return _frame(data, dictionary, level=19, enable_ldm=len(data) > BULK)


def compress_delta(data: bytes, dictionary: bytes) -> bytes:
    """Compress a near copy of the dictionary. It takes a deep search to find the match again after each changed id."""
    hash_log = min(23, max(16, len(dictionary).bit_length()))
    return _frame(data, dictionary, level=9, min_match=7, search_log=6, hash_log=hash_log)


def decompress(frame: bytes, dictionary: bytes, length: int) -> bytes:
    """Return exactly `length` bytes that pass the frame's checksum. A garbled header cannot make it allocate more."""
    try:
        header = zstandard.get_frame_parameters(frame)
        if header.content_size != length or not header.has_checksum:
            raise Damage("a compressed piece has a garbled header")
        return zstandard.ZstdDecompressor(dict_data=_raw_dictionary(dictionary)).decompress(frame)
    except zstandard.ZstdError as error:
        raise Damage("a compressed piece fails its checksum") from error


def decompress_start(frame: bytes, dictionary: bytes, length: int) -> bytes:
    """Return what a damaged frame gives before decoding fails, up to about `length` bytes. It may be wrong."""
    decompressor = zstandard.ZstdDecompressor(dict_data=_raw_dictionary(dictionary)).decompressobj()
    data, step = bytearray(), 256
    with suppress(zstandard.ZstdError):
        for start in range(0, len(frame), step):
            data += decompressor.decompress(frame[start : start + step])
            if len(data) >= length:
                break
    return bytes(data)


def _frame(data: bytes, dictionary: bytes, level: int, **options: int) -> bytes:
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level, source_size=len(data), dict_size=len(dictionary), window_log=25, write_checksum=1, **options
    )
    return zstandard.ZstdCompressor(compression_params=parameters, dict_data=_raw_dictionary(dictionary)).compress(data)


def _raw_dictionary(dictionary: bytes) -> zstandard.ZstdCompressionDict | None:
    if len(dictionary) < 8:  # This is Zstandard's minimum.
        return None
    return zstandard.ZstdCompressionDict(dictionary, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
