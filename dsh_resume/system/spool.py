"""Bytes in a temporary file without a name, so that not even a kill leaves a copy of a conversation behind."""

import io
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Spool:
    """Each `open` gives a reader with a position of its own."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self.file.close)
        self.file.writelines(chunks)
        self.size = self.file.tell()

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self), 1 << 20)


class _Reader(io.RawIOBase):
    def __init__(self, scratch: Spool) -> None:
        self._scratch, self._position = scratch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._scratch.size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._scratch.file.seek(self._position)
        data = self._scratch.file.read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
