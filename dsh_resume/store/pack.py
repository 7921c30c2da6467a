"""Turning a file into extents. All reading and compressing happens before the write lock is taken."""

import hashlib
import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dsh_resume.store.db import Database
from dsh_resume.store.delta import OPENING, SMALLEST, STRIDE, DeltaBase, FilePrefix
from dsh_resume.store.extents import BLOCK, BULK, CHUNK, EXTENT_COLUMNS, HISTORY, Extent, Span, Unpacker, compress
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import integers
from dsh_resume.system.spool import Spool

_MERGED = 128 << 10  # small appends join the last extent up to this size: a row each would cost a fifth more room

_WORTH_SHARING = 256  # a shorter common start saves less than depending on another stream costs


class Shrank(Exception):
    """The file ended before the size that it had when opened."""


class Source:
    """One pass over a file up to its size at opening. What is hashed is what is compared and compressed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self.rewind()

    def rewind(self) -> None:
        self._file.seek(0)
        self._sha = hashlib.sha256()
        self.position = 0
        self._recent = b""

    def digest(self) -> bytes:
        return self._sha.digest()

    def history(self) -> bytes:
        """The bytes just before the position, within its block."""
        return self._recent[max(0, len(self._recent) - self.position % BLOCK) :]

    def opening(self) -> FilePrefix | None:
        """None if the file is too short to be worth a base, or its opening is stored already."""
        if self.size < SMALLEST or self.position >= min(OPENING, self.size):
            return None
        self._file.seek(0)
        data = self._read(min(OPENING, self.size))
        self._file.seek(self.position)
        return FilePrefix(data)

    def take(self, count: int) -> bytes:
        data = self._read(count)
        self._accept(data)
        return data

    def skip_known(self, length: int, digest: bytes) -> bool:
        """Passes the first `length` bytes if they hash to `digest`. Size and mtime would not prove an append."""
        if length > self.size:
            return False
        while self.position < length:
            self.take(min(CHUNK, length - self.position))
        if self.digest() == digest:
            return True
        self.rewind()
        return False

    def skip_common(self, db: Database, stream: int) -> None:
        """Passes the bytes with which `stream` begins too, as far as they can be read back intact."""
        with db.reading():
            (length,) = db.one("SELECT length FROM stream WHERE id = ?", stream) or (0,)
        with suppress(Damage):
            for stored in Unpacker(db).chunks(stream, length):
                data = self._read(min(len(stored), self.size - self.position))
                common = common_length(stored, data)
                self._accept(data[:common])
                if common < len(stored) or self.position == self.size:
                    break
        self._file.seek(self.position)
        if self.position < min(_WORTH_SHARING, self.size):
            self.rewind()

    def _read(self, count: int) -> bytes:
        parts = []
        while count:
            part = self._file.read(count)
            if not part:
                raise Shrank
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def _accept(self, data: bytes) -> None:
        self._sha.update(data)
        self.position += len(data)
        self._recent = data[-HISTORY:] if len(data) >= HISTORY else (self._recent + data)[-HISTORY:]


def common_length(a: bytes, b: bytes) -> int:
    """How many first bytes they share."""
    if a.startswith(b):
        return len(b)
    low, high = 0, len(b)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle)
    return low


class Packed(NamedTuple):
    """Bytes ready to store: the first `shared` are those of `parent`, and the extents hold at least the rest."""

    length: int
    digest: bytes
    parent: int | None
    shared: int
    extents: list[tuple[Extent, int, int]]  # each with its frame's offset and size in the spool
    opening: FilePrefix | None = None


# Given a position, how many bytes to put in one extent, and what else to compress them against.
Guide = Callable[[int], tuple[int, Span | None, bytes]]


def _unguided(_position: int) -> tuple[int, None, bytes]:
    return BLOCK, None, b""


class Packer:
    """Holds the frames of one write until its commit: in memory, then in a nameless file in the store's folder."""

    def __init__(self, db: Database, *, compression: bool) -> None:
        self._db = db
        self._compression = compression
        self._spool = Spool(folder=self._spool_folder)

    def close(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self._spool.close()

    def tail(self, source: Source, parent: int | None) -> Extent | None:
        """The last extent of `parent`, if it ends where `source` is and has room for the rest of it."""
        if parent is None or not self._compression:
            return None
        with suppress(Damage), self._db.reading():
            row = self._db.one(
                f"SELECT {EXTENT_COLUMNS} FROM extent WHERE stream = ? ORDER BY start DESC LIMIT 1", parent
            )
            if row:
                tail = Extent(*row)
                integers(tail.start, tail.length, tail.base_start or 0, tail.base_length or 0)
                fits = source.size - tail.start <= _MERGED and (tail.base_length or 0) <= HISTORY
                if fits and tail.start + tail.length == source.position and tail.length <= source.position % BLOCK:
                    return tail
        return None

    def pack(
        self,
        source: Source,
        parent: int | None,
        tail: Extent | None,
        guide: Guide = _unguided,
        like: DeltaBase | None = None,
    ) -> Packed:
        """Packs the rest of `source`, whose bytes so far are those of the stream `parent`, and `tail`'s anew."""
        shared = source.position
        bulk = source.size - shared > BULK
        extents = []
        while (start := source.position) < source.size:
            count, span, base = guide(start)
            count = min(count, STRIDE) if like else count
            history = source.history()
            data = source.take(min(count, BLOCK - start % BLOCK, source.size - start))
            if tail and start == shared:
                cut = len(history) - tail.length
                start, history, data = tail.start, history[:cut], history[cut:] + data
            if self._compression:
                frame = compress(data, base + history, bulk=bulk)
                similar = like.compress(start, data, history) if like else None
                if similar and len(similar[1]) * 2 <= len(frame):
                    span, frame = similar
                else:
                    like = None
                base_stream, base_start, base_length = span or (None, None, None)
                extent = Extent(start, len(data), len(history), base_stream, base_start, base_length, None)
            else:
                frame = data
                extent = Extent(start, len(data), 0, None, None, None, zlib.crc32(data))
            extents.append((extent, self._hold(frame), len(frame)))
        return Packed(source.size, source.digest(), parent if shared else None, shared, extents)

    def store(self, packed: Packed) -> int:
        """Under the write lock: inserts the extents and returns a stream that begins with the packed bytes.

        If the parent has other bytes after the shared ones, perhaps from a concurrent writer, this makes a branch.
        """
        db, stream = self._db, packed.parent
        if stream is not None and not packed.extents:
            return stream
        grow = "UPDATE stream SET length = ? WHERE id = ? AND length = ?"
        start = packed.extents[0][0].start if packed.extents else 0
        if stream is not None and db.run(grow, packed.length, stream, packed.shared).rowcount:
            db.run("DELETE FROM extent WHERE stream = ? AND start >= ?", stream, start)  # a tail that was packed anew
        else:
            stream = db.insert(
                "INSERT INTO stream VALUES (NULL, ?, ?, ?)", packed.length, stream if start else None, start
            )
        if packed.opening:
            packed.opening.record(db, stream)
        for extent, offset, size in packed.extents:
            frame = self._spool.read(offset, size)
            db.run("INSERT INTO extent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", stream, *extent, frame)
        return stream

    def _hold(self, frame: bytes) -> int:
        with self._db.explained():
            return self._spool.append(frame)

    def _spool_folder(self) -> Path:
        self._db.make_folder()
        return self._db.folder
