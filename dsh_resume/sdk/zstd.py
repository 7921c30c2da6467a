"""Reads and writes JSON lines in a file that is a series of zstd frames."""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from dsh_resume.errors import DshError
from dsh_resume.ir import Report, Tally
from dsh_resume.sdk.jsonl import MAX_LINE, Lines

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

__all__ = ["ZstdLines", "decompressed", "frame"]

T = TypeVar("T")

_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # A frame, or one that is to be skipped.
_COMPRESSED_CHUNK = 512  # It expands to at most 16 MiB.
_MAX_EXPANSION = 1000
"""A file may expand to this many times its size, plus one longest line. Conversations stay far below."""

_DAMAGED = Tally(
    "packing-damaged",
    "loss",
    "A compressed file is damaged or cut off ({which}); only its start could be read.",
    "{n} compressed files are damaged or cut off ({which}); only their starts could be read.",
)
_EXPANDS_TOO_FAR = Tally(
    "packing-too-large",
    "loss",
    "A compressed file expands to more than any conversation would ({which}); only its start is read.",
    "{n} compressed files expand to more than any conversation would ({which}); only their starts are read.",
)


class _Unreadable(DshError):
    """A file cannot be decompressed to its end. `tally` is the note for a reader that goes on without the rest."""

    def __init__(self, name: str, tally: Tally) -> None:
        hint = "Without --original, `dsh restore` writes what can be read as a new session."
        super().__init__(f"{name or 'The file'} cannot be decompressed to its end.", hint=hint)
        self.tally = tally


class ZstdLines(Lines[T]):
    """Reads lines as `Lines` does, from a file that may be compressed. Damage to a frame costs all after it."""

    def read(self, file: BinaryIO, name: str = "", report: Report | None = None) -> Iterator[tuple[int, bytes, T]]:
        try:
            yield from super().read(decompressed(file, name), name, report)
        except _Unreadable as error:
            if report:
                report.count(error.tally, name)

    def last(self, path: Path, size: int = 1 << 16) -> list[T]:
        """Return the records within the last `size` bytes of the content, all of which has to be decompressed."""
        lines: deque[bytes] = deque()
        with path.open("rb") as file, suppress(_Unreadable):
            for line in iter(partial(decompressed(file).readline, MAX_LINE), b""):
                lines.append(line)
                size -= len(line)
                while size < 0:
                    size += len(lines.popleft())
        return [value for _, _, value in super().read(io.BytesIO(b"".join(lines)))]


def decompressed(file: BinaryIO, name: str = "") -> BinaryIO:
    """Return a reader of a file's content, or the file if it is not compressed. At damage, it raises `DshError`."""
    is_compressed = _MAGIC.match(file.read(4))
    file.seek(0)
    return io.BufferedReader(_Chunks(_decompress(file, name))) if is_compressed else file


def frame(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the bytes of one frame, with a checksum, that holds all the chunks."""
    import zstandard

    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(view), len(self._pending))
        view[:size], self._pending = self._pending[:size], self._pending[size:]
        return size


def _decompress(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield a file's content in pieces, none of them empty. Raise unless its last frame ends."""
    import zstandard  # Few sessions are compressed.

    remaining = MAX_LINE + _MAX_EXPANSION * file.seek(0, io.SEEK_END)
    file.seek(0)
    decompressor = zstandard.ZstdDecompressor()
    current = decompressor.decompressobj()
    while compressed := (current.eof and current.unused_data) or file.read(_COMPRESSED_CHUNK):
        if current.eof:
            current = decompressor.decompressobj()
        try:
            chunk = current.decompress(compressed)
        except zstandard.ZstdError as error:
            raise _Unreadable(name, _DAMAGED) from error
        remaining -= len(chunk)
        if remaining < 0:
            raise _Unreadable(name, _EXPANDS_TOO_FAR)
        if chunk:
            yield chunk
    if not current.eof:
        raise _Unreadable(name, _DAMAGED)
