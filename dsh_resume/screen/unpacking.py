"""Looks into a compressed file."""

import gzip
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO

import zstandard

_GZIP, _ZSTD, _ZIP = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_MAX_EXPANSION = 1000  # about the most that gzip can do
_CHUNK = 1 << 16
# zipfile raises RuntimeError for an encrypted member, and ValueError for a garbled name or offset.
_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, zstandard.ZstdError)


def unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """As much as gzip, Zstandard or zip can decode, if anything, and then the bytes themselves."""
    rest = iter(chunks)
    first = next(rest, b"")
    if not first.startswith((_GZIP, _ZSTD, _ZIP)):
        yield from chain([first], rest)
        return
    with tempfile.TemporaryFile() as file:
        file.writelines(chain([first], rest))
        room = file.tell() * _MAX_EXPANSION
        file.seek(0)
        with suppress(*_UNREADABLE):
            for chunk in _members(file) if first.startswith(_ZIP) else _stream(file, gzipped=first.startswith(_GZIP)):
                yield chunk
                if (room := room - len(chunk)) <= 0:
                    break
        file.seek(0)
        yield from iter(lambda: file.read(io.DEFAULT_BUFFER_SIZE), b"")


def _stream(file: IO[bytes], *, gzipped: bool) -> Iterator[bytes]:
    reader: gzip.GzipFile | zstandard.ZstdDecompressionReader = (
        gzip.GzipFile(fileobj=file, mode="rb")
        if gzipped
        else zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    )
    while chunk := reader.read1(_CHUNK):
        yield chunk


def _members(file: IO[bytes]) -> Iterator[bytes]:
    """The deflated ones. A stored one is plain to see, and zipfile decodes the other methods with no bound."""
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.compress_type == zipfile.ZIP_DEFLATED:
                with suppress(*_UNREADABLE), archive.open(info) as member:
                    while chunk := member.read(_CHUNK):
                        yield chunk
                yield b"\n"
