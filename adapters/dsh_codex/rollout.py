"""One rollout file, packed or not: its name, its lines and its header; and the chain of files that make a thread."""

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

MAX_EXPANSION = 1000
"""How many times its size a packed file may grow, beyond one longest line. Conversations stay far below."""

BAD_PACKING = Tally(
    "packing-damaged",
    "loss",
    "A compressed file is damaged ({which}); only its start could be read.",
    "{n} compressed files are damaged ({which}); only their starts could be read.",
)
OVERPACKED = Tally(
    "packing-too-large",
    "loss",
    "A compressed file unpacks to more than any conversation would ({which}); only its start is read.",
    "{n} compressed files unpack to more than any conversation would ({which}); only their starts are read.",
)

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_NAME = re.compile(r"rollout-(\d{4}-\d\d-\d\d)T\d\d-\d\d-\d\d-([\w-]+?)(?:_([\w-]+))?\.jsonl(?:\.zst)?", re.ASCII)
_HEADER_WITHIN = 3
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LINES, _OBJECTS = Lines(Line), Lines(dict)


class FileName(NamedTuple):
    """`rollout` differs from `thread` in the file that continues a reverted thread. `day` is local."""

    day: str
    thread: str
    rollout: str


def parse_name(name: str) -> FileName | None:
    match = _NAME.fullmatch(name)
    return FileName(match[1], match[2], match[3] or match[2]) if match else None


def stream_of(path: Path) -> Stream:
    """Named without its folder, so that archiving a thread does not change its snapshot."""
    return Stream.of_file(path.name, path)


class _PastLimit(Exception):
    """There are more bytes than there is room for."""


class _Limited(io.RawIOBase):
    def __init__(self, file: BinaryIO, room: int) -> None:
        self._file, self._room = file, room

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._file.read(len(view))
        self._room -= len(data)
        if self._room < 0:
            raise _PastLimit
        view[: len(data)] = data
        return len(data)


def lines_of(stream: Stream, report: Report | None = None) -> Generator[tuple[int, bytes, Line], None, None]:
    with stream.open() as file:
        packed = file.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC
        file.seek(0)
        if not packed:
            yield from _read(file, stream.name, report)
            return
        import zstandard  # Only an old thread is packed, and every command loads this module.

        room = MAX_LINE + MAX_EXPANSION * file.seek(0, io.SEEK_END)
        file.seek(0)
        unpacked = _Limited(zstandard.ZstdDecompressor().stream_reader(file), room)
        try:
            yield from _read(io.BufferedReader(unpacked), stream.name, report)
        except _PastLimit:
            if report:
                report.count(OVERPACKED, stream.name)
        except zstandard.ZstdError:
            if report:
                report.count(BAD_PACKING, stream.name)


def _read(file: BinaryIO, name: str, report: Report | None) -> Iterator[tuple[int, bytes, Line]]:
    """A payload is decoded later, where a lone surrogate would cost the whole record: have those mended now."""
    for number, raw, line in _LINES.read(file, name, report):
        if b"\\u" in raw and _SURROGATE.search(raw):
            for _, mended, _ in _OBJECTS.read(io.BytesIO(raw)):
                if report and mended != raw:
                    report.count(SALVAGED, f"{name} line {number}", line=number)
                raw, line = mended, shaped(Raw(mended), Line) or line
        yield number, raw, line


def header_of(stream: Stream) -> Header | None:
    with closing(lines_of(stream)) as lines:
        for number, raw, line in islice(lines, _HEADER_WITHIN):
            if line.type == "session_meta":
                return shaped(line.payload, Header)
            if number == 1 and not line.type and b'"instructions"' in raw:
                return shaped(Raw(raw), Header)
    return None


class Link(NamedTuple):
    """A file of a thread's history, which counts up to the ordinal `end`."""

    stream: Stream
    header: Header | None
    end: int | None


def chain_of(main: Stream, find: Callable[[str], Stream | None]) -> list[Link]:
    """The files that hold a thread, oldest first. If the first has a `history_base`, that file was not found."""
    chain = [Link(main, header_of(main), None)]
    while (header := chain[0].header) and (base := shaped(header.history_base, HistoryBase)):
        stream = find(base.thread_id)
        if stream is None or any(link.stream.name == stream.name for link in chain):
            break
        chain.insert(0, Link(stream, header_of(stream), base.end_ordinal_exclusive))
    return chain
