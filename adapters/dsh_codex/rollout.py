"""Reads one rollout file, compressed or not, and finds the chain of files that make up a thread."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec import Raw

from dsh_codex.records import Header, HistoryBase, Line
from dsh_resume.ir import Report
from dsh_resume.sdk import SALVAGED, Lines, Stream, shaped
from dsh_resume.sdk.zstd import ZstdLines, decompressed

_NAME = re.compile(r"rollout-(\d{4}-\d\d-\d\d)T\d\d-\d\d-\d\d-([\w-]+?)(?:_([\w-]+))?\.jsonl(?:\.zst)?", re.ASCII)
_HEADER_WITHIN = 3
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LINES = ZstdLines(Line)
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
        yield from _read(file, stream.name, report)


def raw_lines(stream: Stream) -> Iterator[bytes]:
    """Yield every line as it is, also a damaged one, but decompressed and with a line end."""
    with stream.open() as file:
        for line in decompressed(file, stream.name):
            yield line if line.endswith(b"\n") else line + b"\n"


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
