"""Turns a file into extents. All reading and compressing happens before the write lock is taken."""

import hashlib
import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dsh_resume.store.db import Database
from dsh_resume.store.delta import MIN_FILE_SIZE, PREFIX_SIZE, STRIDE, DeltaBase, FilePrefix, base_for_file
from dsh_resume.store.extents import (
    BLOCK,
    BULK,
    CHUNK,
    EXTENT_COLUMNS,
    HISTORY,
    Extent,
    Span,
    Unpacker,
    compress,
    compress_fast,
)
from dsh_resume.store.model import Damage
from dsh_resume.store.rows import HASTY, require_integers, set_flag
from dsh_resume.system.spool import Spool

_MERGED = 128 << 10  # Small appends join the last extent up to this size. A row for each would take a fifth more space.
_WORTH_SHARING = 256  # A shorter common start saves less than it costs to depend on another stream.

_HASTY_EXTENT = BLOCK // 16  # Buffers of this size stay in the processor's cache, and are used again.


class SpooledExtent(NamedTuple):
    """An extent whose frame waits in the packer's spool, at `offset`."""

    extent: Extent
    offset: int
    frame_size: int


class Packed(NamedTuple):
    """Bytes that are ready to store. The first `shared` are those of `parent`; the extents hold at least the rest."""

    length: int
    digest: bytes
    parent: int | None
    shared: int
    extents: list[SpooledExtent]
    prefix: FilePrefix | None = None  # the source of the stream's fingerprints, if it is to get any
    hasty: bool = False


class ExtentPlan(NamedTuple):
    """How many bytes to put in one extent at most, and what to compress them against besides their history."""

    max_length: int
    base: Span | None = None
    base_bytes: bytes = b""


Planner = Callable[[int], ExtentPlan]
"""Plans the extent that starts at a position."""


class FileShrank(Exception):
    """The file ended before the size that it had when opened."""


class HashedFile(io.BufferedReader):
    """A file that nothing else can change, and of whose first `length` bytes `sha` has already been fed."""

    def __init__(self, raw: io.RawIOBase, length: int, sha: "hashlib._Hash") -> None:
        super().__init__(raw)
        self._length, self._sha = length, sha

    def hash_up_to(self, length: int) -> "hashlib._Hash | None":
        return self._sha.copy() if length == self._length else None


class InputFile:
    """Reads a file in one pass, up to the size that it had when opened.

    The bytes that it hashes are the very bytes that are compared and compressed, even if the file changes meanwhile.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self._rewind()

    def digest(self) -> bytes:
        """Return the SHA-256 of the bytes before the position."""
        return self._sha.digest()

    def history(self) -> bytes:
        """Return the bytes just before the position, as far as they lie in its block."""
        return self._recent[max(0, len(self._recent) - self.position % BLOCK) :]

    def prefix(self) -> FilePrefix | None:
        """Return the file's prefix, unless that is stored already or the file is too short to be worth a delta base."""
        length = min(PREFIX_SIZE, self.size)
        if self.size < MIN_FILE_SIZE or self.position >= length:
            return None
        self._file.seek(0)
        data = self._read(length)
        self._file.seek(self.position)
        return FilePrefix(data)

    def take(self, count: int) -> bytes:
        """Return the next `count` bytes, and move past them."""
        data = self._read(count)
        self._advance(data)
        return data

    def skip_known(self, length: int, digest: bytes) -> bool:
        """Skip the first `length` bytes if they hash to `digest`, and return whether they do.

        The file's size and modification time would not show that it was only appended to.
        """
        if length > self.size:
            return False
        if isinstance(self._file, HashedFile) and (sha := self._file.hash_up_to(length)) and sha.digest() == digest:
            self._file.seek(max(0, length - HISTORY))
            self._sha, self.position, self._recent = sha, length, self._read(min(length, HISTORY))
            return True
        while self.position < length:
            self.take(min(CHUNK, length - self.position))
        if self.digest() == digest:
            return True
        self._rewind()
        return False

    def skip_common(self, db: Database, stream: int) -> None:
        """Skip the bytes that `stream` also begins with, as far as they can be read back intact."""
        with db.reading():
            (length,) = db.one("SELECT length FROM stream WHERE id = ?", stream) or (0,)
        with suppress(Damage):
            for stored in Unpacker(db).chunks(stream, length):
                data = self._read(min(len(stored), self.size - self.position))
                common = common_length(stored, data)
                self._advance(data[:common])
                if common < len(stored) or self.position == self.size:
                    break
        self._file.seek(self.position)
        if self.position < min(_WORTH_SHARING, self.size):
            self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._sha = hashlib.sha256()
        self.position = 0
        self._recent = b""

    def _read(self, count: int) -> bytes:
        parts = []
        while count:
            part = self._file.read(count)
            if not part:
                raise FileShrank
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def _advance(self, data: bytes) -> None:
        self._sha.update(data)
        self.position += len(data)
        self._recent = data[-HISTORY:] if len(data) >= HISTORY else (self._recent + data)[-HISTORY:]


class Packer:
    """Compresses the files of one write, and holds their frames until its commit.

    The frames wait in a spool: first in memory, then in a nameless file in the store's folder.
    With `fast_appends`, even a short append is compressed for speed: most of its cost is to index the history.
    """

    def __init__(self, db: Database, *, compression: bool, fast_appends: bool = False) -> None:
        self._db = db
        self._fast_appends = fast_appends
        self._compression = compression
        self._spool = Spool(folder=self._spool_folder)

    def close(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._spool.close()

    def mergeable_tail(self, source: InputFile, parent: int | None) -> Extent | None:
        """Return the last extent of `parent`, if it ends at the position of `source` and has room for the rest."""
        if parent is None or not self._compression:
            return None
        with suppress(Damage), self._db.reading():
            row = self._db.one(
                f"SELECT {EXTENT_COLUMNS} FROM extent WHERE stream = ? ORDER BY start DESC LIMIT 1", parent
            )
            if row:
                tail = Extent(*row)
                require_integers(tail.start, tail.length, tail.base_start or 0, tail.base_length or 0)
                is_small = source.size - tail.start <= _MERGED and (tail.base_length or 0) <= HISTORY
                in_same_block = tail.length <= source.position % BLOCK
                if is_small and in_same_block and tail.end == source.position:
                    return tail
        return None

    def pack(
        self,
        source: InputFile,
        parent: int | None,
        tail: Extent | None,
        *,
        planner: Planner | None = None,
        delta_base: DeltaBase | None = None,
    ) -> Packed:
        """Compress the rest of `source`, whose bytes so far are those of the stream `parent`.

        The bytes of `tail` are compressed again, as the start of the first extent. `planner` chooses each extent's
        length and base. `delta_base` replaces that base for as long as it halves the size of each frame.
        """
        shared = source.position
        bulk = source.size - shared > BULK or (self._fast_appends and shared > 0)
        extents = []
        while source.position < source.size:
            start = source.position
            plan = planner(start) if planner else ExtentPlan(BLOCK)
            length = min(plan.max_length, BLOCK - start % BLOCK, source.size - start)
            if delta_base:
                length = min(length, STRIDE)
            history = source.history()
            data = source.take(length)
            if tail and start == shared:  # The tail's bytes are the end of the history. Move them to the data.
                split = len(history) - tail.length
                start, history, data = tail.start, history[:split], history[split:] + data
            if self._compression:
                base, frame = plan.base, compress(data, plan.base_bytes + history, bulk=bulk)
                delta = delta_base.compress(start, data, history) if delta_base else None
                if delta and len(delta.frame) * 2 <= len(frame):
                    base, frame = delta.base, delta.frame
                else:
                    delta_base = None
                base_stream, base_start, base_length = base or (None, None, None)
                extent = Extent(start, len(data), len(history), base_stream, base_start, base_length, crc=None)
            else:
                frame = data
                extent = Extent(start, len(data), 0, None, None, None, crc=zlib.crc32(data))
            extents.append(SpooledExtent(extent, self._spool_frame(frame), len(frame)))
        return Packed(source.size, source.digest(), parent if shared else None, shared, extents)

    def pack_file(self, source: InputFile, parent: int | None, *, with_base: bool) -> Packed:
        """Compress the rest of a file. With `with_base`, a stored stream that resembles it is its delta base."""
        tail = self.mergeable_tail(source, parent)
        if tail and tail.base is not None:  # Compressed again with the new bytes, it would lose its base.
            tail = None
        prefix, delta_base = None, None
        if self._compression and with_base and source.position < source.size:
            prefix = source.prefix()
            delta_base = base_for_file(self._db, prefix, parent, source.position)
        packed = self.pack(source, parent, tail, delta_base=delta_base)
        if any(spooled.extent.base is not None for spooled in packed.extents):
            return packed
        # Only a stream without a base may become a base, so only such a stream gets fingerprints.
        return packed._replace(prefix=prefix)

    def pack_in_haste(self, source: InputFile) -> Packed:
        """Compress a whole file at a fast level and against nothing else. `haste.py` makes up for that later."""
        extents = []
        while source.position < source.size:
            start = source.position
            data = source.take(min(_HASTY_EXTENT, source.size - start))
            frame = compress_fast(data)
            extent = Extent(start, len(data), 0, None, None, None, crc=None)
            extents.append(SpooledExtent(extent, self._spool_frame(frame), len(frame)))
        return Packed(source.size, source.digest(), None, 0, extents, hasty=True)

    def store(self, packed: Packed) -> int:
        """Insert the extents, and return a stream that begins with the packed bytes. The caller holds the write lock.

        The parent stream grows if it still ends where the shared bytes do. If it has other bytes after them, perhaps
        from a concurrent writer, the extents go to a new branch of it.
        """
        db, parent = self._db, packed.parent
        if parent is not None and not packed.extents:
            return parent
        start = packed.extents[0].extent.start if packed.extents else 0
        grow = "UPDATE stream SET length = ? WHERE id = ? AND length = ?"
        if parent is not None and db.run(grow, packed.length, parent, packed.shared).rowcount:
            stream = parent
            db.run("DELETE FROM extent WHERE stream = ? AND start >= ?", stream, start)  # a tail that was merged
        else:
            stream = db.insert(
                "INSERT INTO stream VALUES (NULL, ?, ?, ?)", packed.length, parent if start else None, start
            )
        self.insert_extents(stream, packed)
        return stream

    def insert_extents(self, stream: int, packed: Packed) -> None:
        """Give a stream the packed extents and fingerprints. The caller holds the write lock."""
        db = self._db
        if packed.hasty:
            set_flag(db, HASTY, stream, 1)
        if packed.prefix:
            packed.prefix.record_fingerprints(db, stream)
        for extent, offset, frame_size in packed.extents:
            frame = self._spool.read(offset, frame_size)
            db.run("INSERT INTO extent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", stream, *extent, frame)

    def _spool_frame(self, frame: bytes) -> int:
        """Append a frame to the spool, and return its offset."""
        with self._db.system_errors():
            return self._spool.append(frame)

    def _spool_folder(self) -> Path:
        self._db.make_folder()
        return self._db.folder


def common_length(a: bytes, b: bytes) -> int:
    """Return the length of the longest start that `a` and `b` share."""
    if a.startswith(b):
        return len(b)
    low, high = 0, len(b)
    while high - low > 1:
        middle = (low + high) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle
    return low
