"""Reads one rollout file, compressed or not, and finds the chain of files that make up a thread."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from msgspec import Raw

from dsh_codex.records import Header, HistoryBase, Line
from dsh_resume.ir import Report, Tally
from dsh_resume.sdk import MAX_LINE, SALVAGED, DshError, Lines, Stream, shaped

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_EXPANSION = 1000
"""A compressed file may expand to this many times its size, plus one longest line. Conversations stay far below."""

_COMPRESSION_DAMAGED = Tally(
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

_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # A frame, or one that is to be skipped.
_COMPRESSED_CHUNK = 512  # It expands to at most 16 MiB.
_NAME = re.compile(r"rollout-(\d{4}-\d\d-\d\d)T\d\d-\d\d-\d\d-([\w-]+?)(?:_([\w-]+))?\.jsonl(?:\.zst)?", re.ASCII)
_HEADER_WITHIN = 3
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LINES = Lines(Line)
_OBJECTS = Lines(dict)


class FileName(NamedTuple):
    """The parts of a rollout's file name.

    `rollout` differs from `thread` in the file that continues a reverted thread. `day` is local.
    """

    day: str
    thread: str
    rollout: str


class ChainFile(NamedTuple):
    """One file of a thread's history. Only its records before the ordinal `end` belong to that history."""

    stream: Stream
    header: Header | None
    end: int | None


def parse_name(name: str) -> FileName | None:
    """Split a rollout's file name. Return `None` for any other name."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    day, thread, rollout = match.groups()
    return FileName(day, thread, rollout or thread)


def stream_of(path: Path) -> Stream:
    """Return a file's stream, named without its folder so that archiving a thread does not change its snapshot."""
    return Stream.of_file(path.name, path)


def lines_of(stream: Stream, report: Report | None = None) -> Generator[tuple[int, bytes, Line], None, None]:
    """Yield the number, bytes and value of each line, decompressing the file if need be."""
    with stream.open() as file:
        compressed = _ZSTD_MAGIC.match(file.read(4))
        file.seek(0)
        if not compressed:
            yield from _read(file, stream.name, report)
            return
        try:
            yield from _read(io.BufferedReader(_Decompressed(file)), stream.name, report)
        except _Unreadable as error:
            if report:
                report.count(error.tally, stream.name)


def raw_lines(stream: Stream) -> Iterator[bytes]:
    """Yield every line as it is, also a damaged one, but decompressed and with a line end."""
    with stream.open() as file:
        compressed = _ZSTD_MAGIC.match(file.read(4))
        file.seek(0)
        try:
            for line in io.BufferedReader(_Decompressed(file)) if compressed else file:
                yield line if line.endswith(b"\n") else line + b"\n"
        except _Unreadable:
            hint = "Without --original, `dsh restore` writes what can be read as a new session."
            raise DshError(f"{stream.name} cannot be decompressed to its end.", hint=hint) from None


def header_of(stream: Stream) -> Header | None:
    """Return a rollout's header, or `None` if its first lines have none."""
    with closing(lines_of(stream)) as lines:
        for number, raw, line in islice(lines, _HEADER_WITHIN):
            if line.type == "session_meta":
                return shaped(line.payload, Header)
            if number == 1 and is_bare_header(line, raw):
                return shaped(Raw(raw), Header)
    return None


def is_bare_header(line: Line, raw: bytes) -> bool:
    """Return whether a line is the header of the format of 2025."""
    return not line.type and not line.payload and b'"instructions"' in raw


def base_of(header: Header | None) -> HistoryBase | None:
    """Return where the past of a fork or a revert is, or `None` if the file holds its own."""
    return shaped(header.history_base, HistoryBase) if header else None


def chain_of(main: Stream, find: Callable[[str], Stream | None]) -> list[ChainFile]:
    """Return the files that hold a thread, oldest first. If the first has a `history_base`, that was not found."""
    chain = [ChainFile(main, header_of(main), None)]
    while base := base_of(chain[0].header):
        stream = find(base.thread_id)
        if stream is None or any(file.stream.name == stream.name for file in chain):
            break
        chain.insert(0, ChainFile(stream, header_of(stream), base.end_ordinal_exclusive))
    return chain


class _Unreadable(Exception):
    """The rest of a compressed file cannot be read. `tally` says why."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally


class _Decompressed(io.RawIOBase):
    """Decompresses a file of any number of frames. The library's own reader ends quietly inside a frame."""

    def __init__(self, file: BinaryIO) -> None:
        self._chunks = _decompress(file)
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(view), len(self._pending))
        view[:size], self._pending = self._pending[:size], self._pending[size:]
        return size


def _decompress(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's content in pieces, none of them empty. Raise `_Unreadable` unless its last frame ends."""
    import zstandard  # Only an old thread is compressed, and every listing loads this module.

    remaining = MAX_LINE + _MAX_EXPANSION * file.seek(0, io.SEEK_END)
    file.seek(0)
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    while compressed := (frame.eof and frame.unused_data) or file.read(_COMPRESSED_CHUNK):
        if frame.eof:
            frame = decompressor.decompressobj()
        try:
            chunk = frame.decompress(compressed)
        except zstandard.ZstdError as error:
            raise _Unreadable(_COMPRESSION_DAMAGED) from error
        remaining -= len(chunk)
        if remaining < 0:
            raise _Unreadable(_EXPANDS_TOO_FAR)
        if chunk:
            yield chunk
    if not frame.eof:
        raise _Unreadable(_COMPRESSION_DAMAGED)


def _read(file: BinaryIO, name: str, report: Report | None) -> Iterator[tuple[int, bytes, Line]]:
    """Yield the lines of a file, with lone surrogates repaired.

    A payload is decoded later, when a lone surrogate would cost the whole record.
    """
    for number, raw, line in _LINES.read(file, name, report):
        if b"\\u" in raw and _SURROGATE.search(raw):
            for _, repaired, _ in _OBJECTS.read(io.BytesIO(raw)):
                if report and repaired != raw:
                    report.count(SALVAGED, f"{name} line {number}", line=number)
                raw, line = repaired, shaped(Raw(repaired), Line) or line
        yield number, raw, line
