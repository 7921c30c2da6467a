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
from dsh_resume.sdk import MAX_LINE, SALVAGED, Lines, Stream, shaped

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_EXPANSION = 1000
"""A compressed file may expand to this many times its size, plus one longest line. Conversations stay far below."""

_COMPRESSION_DAMAGED = Tally(
    "packing-damaged",
    "loss",
    "A compressed file is damaged ({which}); only its start could be read.",
    "{n} compressed files are damaged ({which}); only their starts could be read.",
)

_EXPANDS_TOO_FAR = Tally(
    "packing-too-large",
    "loss",
    "A compressed file expands to more than any conversation would ({which}); only its start is read.",
    "{n} compressed files expand to more than any conversation would ({which}); only their starts are read.",
)

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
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
        compressed = file.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC
        file.seek(0)
        if not compressed:
            yield from _read(file, stream.name, report)
            return
        import zstandard  # Only an old thread is compressed, and every listing loads this module.

        limit = MAX_LINE + _MAX_EXPANSION * file.seek(0, io.SEEK_END)
        file.seek(0)
        expanded = _LimitedReader(zstandard.ZstdDecompressor().stream_reader(file), limit)
        try:
            yield from _read(io.BufferedReader(expanded), stream.name, report)
        except _LimitExceeded:
            if report:
                report.count(_EXPANDS_TOO_FAR, stream.name)
        except zstandard.ZstdError:
            if report:
                report.count(_COMPRESSION_DAMAGED, stream.name)


def header_of(stream: Stream) -> Header | None:
    """Return a rollout's header, or `None` if its first lines have none."""
    with closing(lines_of(stream)) as lines:
        for number, raw, line in islice(lines, _HEADER_WITHIN):
            if line.type == "session_meta":
                return shaped(line.payload, Header)
            if number == 1 and not line.type and b'"instructions"' in raw:
                return shaped(Raw(raw), Header)
    return None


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


class _LimitExceeded(Exception):
    """A compressed file expands beyond its limit."""


class _LimitedReader(io.RawIOBase):
    """Reads from a file, and raises `_LimitExceeded` after `limit` bytes."""

    def __init__(self, file: BinaryIO, limit: int) -> None:
        self._file, self._remaining = file, limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._file.read(len(view))
        self._remaining -= len(data)
        if self._remaining < 0:
            raise _LimitExceeded
        view[: len(data)] = data
        return len(data)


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
