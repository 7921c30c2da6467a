"""Holds bytes that may not fit in memory. The temporary file has no name, so not even a kill leaves a copy behind."""

import hashlib
import io
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO, cast

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

IN_MEMORY = 16 << 20
_BUFFER = 1 << 20


def temporary_file() -> BinaryIO:
    """Return a new file that is removed when it is closed, or when the process dies."""
    import tempfile

    return cast(BinaryIO, tempfile.TemporaryFile())  # On Windows it is a wrapper around one.


class Spool:
    """Bytes that grow at the end: in memory up to `memory` of them, and beyond that in a temporary file.

    `folder` is asked where that file goes when one is needed. The file is closed with the spool or its last reader.
    """

    def __init__(
        self, chunks: Iterable[bytes] = (), *, memory: int | None = None, folder: Callable[[], Path] | None = None
    ) -> None:
        self.size = 0
        self._file: IO[bytes] = io.BytesIO()
        self._memory = IN_MEMORY if memory is None else memory
        self._folder = folder
        for chunk in chunks:
            self.append(chunk)

    def append(self, data: bytes) -> int:
        """Add bytes at the end, and return their offset."""
        offset = self.size
        if isinstance(self._file, io.BytesIO) and offset + len(data) > self._memory:
            self._move_to_disk(self._file)
        if self._file.tell() != offset:  # A needless seek would flush the buffer.
            self._file.seek(offset)
        self.size += self._file.write(data)
        return offset

    def read(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)

    def open(self, offset: int = 0, length: int | None = None) -> BinaryIO:
        """Return a seekable reader with a position of its own, for all the bytes or a range of them."""
        if isinstance(self._file, io.BytesIO):
            return io.BytesIO(self._file.getvalue()[offset : None if length is None else offset + length])
        window = FileRange(self._file, offset, self.size - offset if length is None else length, owner=self)
        return io.BufferedReader(window, _BUFFER)

    def close(self) -> None:
        self._file.close()

    def _move_to_disk(self, held: io.BytesIO) -> None:
        import tempfile  # It is slow to import, and most commands never get here.

        file = tempfile.TemporaryFile(dir=self._folder() if self._folder else None)  # noqa: SIM115 (see `finalize`)
        weakref.finalize(self, file.close)
        file.write(held.getvalue())
        self._file = file


class FileRange(io.RawIOBase):
    """Reads `size` bytes of a seekable file from `start` on, as if they were a file. It keeps `owner` alive."""

    def __init__(self, file: IO[bytes], start: int, size: int, owner: object = None) -> None:
        self.size = size
        self._file, self._start, self._owner = file, start, owner
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(len(view), self.size - self._position)))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def prefix_digests(chunks: Iterable[bytes], lengths: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Yield each length with the SHA-256 of that many leading bytes, shortest first. The whole comes last."""
    sha, position, pending = hashlib.sha256(), 0, sorted(set(lengths), reverse=True)
    for chunk in chunks:
        rest = memoryview(chunk)
        while pending and (step := pending[-1] - position) <= len(rest):
            sha.update(rest[:step])
            rest, position = rest[step:], pending.pop()
            yield position, sha.hexdigest()
        sha.update(rest)
        position += len(rest)
    yield position, sha.hexdigest()
