"""Writes JSON lines, and reads them as agents leave them: torn, glued together, padded with NULs, badly encoded."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from dsh_resume.ir import Report, Tally
from dsh_resume.sdk.accounting import Accounts

T = TypeVar("T")

MAX_LINE = 64 << 20
"""The most bytes in a line. `Lines` skips a longer one."""
_MAX_FRAGMENTS = 200  # After so many on one line, the search for whole records gives up.

SKIPPED = Tally(
    "record-skipped",
    "loss",
    "1 damaged record could not be read ({which}); its bytes stay in the snapshot.",
    "{n} damaged records could not be read ({which}); their bytes stay in the snapshot.",
)
TOO_LARGE = Tally(
    "record-too-large",
    "loss",
    "1 record is too long or too deeply nested to read ({which}); its bytes stay in the snapshot.",
    "{n} records are too long or too deeply nested to read ({which}); their bytes stay in the snapshot.",
)
UNFINISHED = Tally(
    "last-line-unfinished",
    "warning",
    "The last line is cut off ({which}); if the agent is still writing, the next capture has it.",
    "{n} files end in a line that is cut off ({which}).",
)
SALVAGED = Tally(
    "record-salvaged",
    "warning",
    "1 damaged line was repaired ({which}).",
    "{n} damaged lines were repaired ({which}).",
)

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_RECORD_START = re.compile(r'\{"')
_PADDING = re.compile(r"[\s\0\ufeff]*")
_SEPARATORS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]
_encode = msgspec.json.Encoder().encode


class Lines(Generic[T]):
    """Reads each line as a `kind`, usually a `msgspec.Struct` with only the fields that are needed."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode

    def read(self, file: BinaryIO, name: str = "", report: Report | None = None) -> Iterator[tuple[int, bytes, T]]:
        """Yield `(line number, the record as valid JSON, its value)`. What cannot be read is counted in `report`.

        So is each record that the reader does not account for; `name` must be the name of the stream for that.
        """
        report = report or Report()
        register = report.register if isinstance(report, Accounts) else None
        for record in self._records(file, name, report):
            if register:
                register(name, record[0], record[2])
            yield record

    def _records(self, file: BinaryIO, name: str, report: Report) -> Iterator[tuple[int, bytes, T]]:
        decode, number = self._decode, 0
        while line := file.readline(MAX_LINE):
            number += 1
            if len(line) == MAX_LINE and not line.endswith(b"\n"):
                while (rest := file.readline(1 << 20)) and not rest.endswith(b"\n"):
                    pass
                report.count(TOO_LARGE, f"{name} line {number}", line=number)
                continue
            try:
                value = decode(line)
                if not line.isascii():
                    line.decode()  # The decoder checks the UTF-8 only of the fields that `kind` has.
            except (ValueError, RecursionError, msgspec.DecodeError):
                for raw, salvaged in self._salvage(line, name, number, report):
                    yield number, raw, salvaged
            else:
                yield number, line, value

    def first(self, path: Path, size: int = 1 << 16) -> Iterator[T]:
        """Yield the records that start in the first `size` bytes of a file."""
        with path.open("rb") as file:
            for _, _, value in self.read(file):
                yield value
                if file.tell() >= size:
                    return

    def last(self, path: Path, size: int = 1 << 16) -> list[T]:
        """Return the records that lie within the last `size` bytes of a file."""
        with path.open("rb") as file:
            start = max(0, file.seek(0, os.SEEK_END) - size - 1)
            file.seek(start)
            if start > 0:
                file.readline(size + 1)  # Skip the line that begins before those bytes.
            return [value for _, _, value in self.read(file)]

    def _salvage(self, line: bytes, name: str, number: int, report: Report) -> Iterator[tuple[bytes, T]]:
        """Yield the whole records on a line that failed to decode, and count the damage in `report`."""
        where = f"{name} line {number}"
        stripped = line.removeprefix(b"\xef\xbb\xbf").strip()
        if not stripped:
            return
        try:
            records, nothing_lost = _records_in(stripped)
        except RecursionError:
            report.count(TOO_LARGE, where, line=number)
            return
        for raw in records:
            try:
                yield raw, self._decode(raw)
            except (msgspec.DecodeError, RecursionError):
                nothing_lost = False
        if not nothing_lost:
            report.count(SKIPPED if line.endswith(b"\n") else UNFINISHED, where, line=number)
        elif not _is_valid_json(stripped):
            report.count(SALVAGED, where, line=number)


def dump_line(record: object) -> bytes:
    """Encode a record as one compact line. Unicode line separators are escaped: some agents split lines at them."""
    line = _encode(record)
    if not line.isascii():
        for raw, escaped in _SEPARATORS:
            line = line.replace(raw, escaped)
    return line + b"\n"


def _is_valid_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError):
        return False
    return True


def _records_in(line: bytes) -> tuple[list[bytes], bool]:
    """Return every whole object on a damaged line, and whether nothing else was on it."""
    text = line.decode(errors="replace")
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
    records = []
    position = fragments = 0
    while (start := _skip_padding(text, position)) < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError:
            value, end = None, start
        # After a fragment, an object that is followed by a comma or a bracket is only a piece of that fragment.
        after = _skip_padding(text, end)
        if isinstance(value, dict) and (not fragments or text[after : after + 1] in ("", "{")):
            records.append(_LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False, separators=(",", ":"))))
            position = end
            continue
        fragments += 1
        following = _RECORD_START.search(text, max(end, start + 1))
        if following is None or fragments > _MAX_FRAGMENTS:
            break
        position = following.start()
    return [record.encode() for record in records], fragments == 0


def _skip_padding(text: str, position: int) -> int:
    padding = _PADDING.match(text, position)
    return padding.end() if padding else position
