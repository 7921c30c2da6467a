"""JSON lines as agents really leave them: torn, glued together, padded with NULs, badly encoded."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from dsh_resume.ir import Report, Tally

T = TypeVar("T")

MAX_LINE = 64 << 20
"""In bytes. `Lines` skips a longer one."""
_SALVAGE_ATTEMPTS = 200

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
    "1 damaged line was mended ({which}).",
    "{n} damaged lines were mended ({which}).",
)

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_RECORD_START = re.compile(r'\{"')
_encode = msgspec.json.Encoder().encode


class Lines(Generic[T]):
    """Reads each line as a `kind`, usually a `msgspec.Struct` with only the fields that are needed."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode

    def read(self, file: BinaryIO, name: str = "", report: Report | None = None) -> Iterator[tuple[int, bytes, T]]:
        """Yield `(line number, the record as valid JSON, its value)`. What cannot be read is counted in `report`."""
        report = report or Report()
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
                    line.decode()  # The decoder checks only the fields that it keeps.
            except (ValueError, RecursionError, msgspec.DecodeError):
                for raw, mended in self._salvage(line, name, number, report):
                    yield number, raw, mended
            else:
                yield number, line, value

    def first(self, path: Path, size: int = 1 << 16) -> Iterator[T]:
        """The records that start in the first `size` bytes of a file."""
        with path.open("rb") as file:
            for _, _, value in self.read(file):
                yield value
                if file.tell() >= size:
                    return

    def last(self, path: Path, size: int = 1 << 16) -> list[T]:
        """The records that lie within the last `size` bytes of a file."""
        with path.open("rb") as file:
            if file.seek(max(0, file.seek(0, os.SEEK_END) - size - 1)):
                file.readline(size + 1)
            return [value for _, _, value in self.read(file)]

    def _salvage(self, line: bytes, name: str, number: int, report: Report) -> Iterator[tuple[bytes, T]]:
        where = f"{name} line {number}"
        plain = line.removeprefix(b"\xef\xbb\xbf").strip()
        if not plain:
            return
        try:
            records, whole = _records_in(plain)
        except RecursionError:
            report.count(TOO_LARGE, where, line=number)
            return
        for raw in records:
            try:
                yield raw, self._decode(raw)
            except (msgspec.DecodeError, RecursionError):
                whole = False
        if not whole:
            report.count(SKIPPED if line.endswith(b"\n") else UNFINISHED, where, line=number)
        elif not _is_valid(plain):
            report.count(SALVAGED, where, line=number)


def _is_valid(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError):
        return False
    return True


def _records_in(line: bytes) -> tuple[list[bytes], bool]:
    """Every whole object on a damaged line, and whether nothing else was on it."""
    text = line.decode(errors="replace")
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
    records, whole, position, attempts = [], True, 0, 0
    while (start := _skip_padding(text, position)) < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError:
            value, end = None, start
        # After a fragment, an object that is followed by a comma or a bracket is only a piece of that fragment.
        after = _skip_padding(text, end)
        if isinstance(value, dict) and (whole or text[after : after + 1] in ("", "{")):
            records.append(_LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False, separators=(",", ":"))))
            position = end
            continue
        whole, attempts = False, attempts + 1
        following = _RECORD_START.search(text, max(end, start + 1))
        if following is None or attempts > _SALVAGE_ATTEMPTS:
            break
        position = following.start()
    return [record.encode() for record in records], whole


_PADDING = re.compile(r"[\s\0\ufeff]*")


def _skip_padding(text: str, position: int) -> int:
    padding = _PADDING.match(text, position)
    return padding.end() if padding else position


def dump_line(record: object) -> bytes:
    """One compact line. Unicode line separators are escaped: some agents split lines at them."""
    line = _encode(record)
    if not line.isascii():
        for raw, escaped in _SEPARATORS:
            line = line.replace(raw, escaped)
    return line + b"\n"


_SEPARATORS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]
