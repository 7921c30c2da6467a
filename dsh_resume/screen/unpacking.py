"""Looks into a file that is compressed as a whole."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import zstandard

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_MAX_EXPANSION = 1000  # about the most that gzip can do


def unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes themselves, or as far as gzip or Zstandard can decode them, and then the bytes themselves."""
    rest = iter(chunks)
    first = next(rest, b"")
    if not first.startswith((_GZIP, _ZSTD)):
        yield from chain([first], rest)
        return
    with tempfile.TemporaryFile() as file:
        file.writelines(chain([first], rest))
        room = file.tell() * _MAX_EXPANSION
        file.seek(0)
        reader: gzip.GzipFile | zstandard.ZstdDecompressionReader = (
            gzip.GzipFile(fileobj=file, mode="rb")
            if first.startswith(_GZIP)
            else zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
        )
        with suppress(gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError):
            while room > 0 and (chunk := reader.read1(1 << 16)):
                room -= len(chunk)
                yield chunk
        file.seek(0)
        yield from iter(lambda: file.read(io.DEFAULT_BUFFER_SIZE), b"")
