"""Finds the secrets in a text, or in a stream of any size in bounded memory."""

import gzip
import hashlib
import io
import re
import tempfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, NamedTuple

import zstandard

from dsh_resume.redact import rules

PLACEHOLDER = re.compile(r"\[REDACTED-[a-z-]+-[0-9a-f]{8}\]")

OWN_KIND = "own-pattern"

_ESCAPE = re.compile(r"\\\\{0,15}(?:u([0-9a-fA-F]{4})|/)")

_AS_RUNS = bytes(byte in rules.TOKEN_BYTES for byte in range(256))

_RUN = b"\1" * rules.SHORTEST_TOKEN


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def as_text(data: bytes) -> str:
    """Any bytes, so that `as_bytes` gives them back."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def find(text: str, own: Sequence[re.Pattern[str]] = ()) -> list[Span]:
    """In order, and apart. Of the user's `own` patterns, the secret is the group `secret`, or else the whole match."""
    plain, place = _unescaped(text)
    data = plain.encode("ascii", "replace")  # a byte for each character
    spans = [*_tokens(data), *_introduced(data), *_own(plain, own)]
    return merged(Span(place(start), place(end), kind) for start, end, kind in spans)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Those that overlap become one, of the first one's kind."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if result and span.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def _unescaped(text: str) -> tuple[str, Callable[[int], int]]:
    """Without the escapes that JSON allows within a word, and the way from a position in that to one in `text`."""
    places, shifts = [], [0]

    def character(match: re.Match[str]) -> str:
        places.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)
        return chr(int(match[1], 16)) if match[1] else "/"

    return _ESCAPE.sub(character, text), lambda position: position + shifts[bisect_left(places, position)]


def _tokens(data: bytes) -> Iterator[Span]:
    """The table is slow, so it sees only runs of characters that are long enough."""
    runs, end = data.translate(_AS_RUNS) + b"\0", 0
    while (start := runs.find(_RUN, end)) >= 0:
        end = runs.find(0, start)
        for match in rules.TOKEN.finditer(data, start, end):
            if match.lastindex and rules.is_filled_in(match[0]) and not _within_ciphertext(data, start, match):
                yield Span(*match.span(), rules.TOKEN_KINDS[match.lastindex - 1])


def _within_ciphertext(data: bytes, run_start: int, match: re.Match[bytes]) -> bool:
    """Megabytes of base64 hold every short prefix by chance."""
    before = data[max(run_start, match.start() - 64) : match.start()]
    if not re.fullmatch(rb"[\w-]{64}|[A-Za-z0-9+/]{64}", before):
        return False
    return len(re.findall(rb"[A-Z]", before)) >= 12


def _introduced(data: bytes) -> Iterator[Span]:
    lower = data.lower()
    for kind, pattern, accepts in rules.RULES:
        for match in pattern.finditer(lower):
            start, end = match.span(match.lastindex or 0)
            if accepts(data[start:end]):
                yield Span(start, end, kind)


def _own(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[Span]:
    if not patterns:
        return
    text = PLACEHOLDER.sub(lambda match: "\0" * len(match[0]), text)
    # The `n` of an escaped line end would hide the start of a word or a line.
    for view in {text, text.replace("\\n", "\n\n").replace("\\t", "\t\t")}:
        for pattern in patterns:
            for match in pattern.finditer(view):
                start, end = match.span("secret" if "secret" in pattern.groupindex else 0)
                if view[start:end].strip("\0"):
                    yield Span(start, end, OWN_KIND)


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


_BLOCK = 1 << 20

_OVERLAP = 1 << 15  # more than the longest secret with what introduces it


class Hit(NamedTuple):
    line: int
    kind: str
    secret: str


class Scanner:
    """Remembers each block, so the snapshots of one session cost little more than its longest."""

    def __init__(self, own: Sequence[re.Pattern[str]] = ()) -> None:
        self.own = own
        self._known: dict[bytes, list[Hit]] = {}

    def scan(self, chunks: Iterable[bytes]) -> Iterator[Hit]:
        """A secret near the edge of a block can come twice."""
        lines = 1
        for block in _blocks(chunks):
            key = hashlib.sha256(block).digest()
            if key not in self._known:
                self._known[key] = list(self._hits(block))
            yield from (hit._replace(line=lines + hit.line) for hit in self._known[key])
            lines += block.count(b"\n", 0, _BLOCK)

    def _hits(self, block: bytes) -> Iterator[Hit]:
        text = as_text(block)
        # Without its zero bytes, UTF-16 is plain text.
        for view in (text, text.replace("\0", "")) if "\0" in text else (text,):
            line = position = 0
            for start, end, kind in find(view, self.own):
                line, position = line + view.count("\n", position, start), start
                if end < len(view) or len(block) < _BLOCK + _OVERLAP or start < len(view) // 2:  # else the next has it
                    yield Hit(line, kind, view[start:end])


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) >= _BLOCK + _OVERLAP:
            yield bytes(held[: _BLOCK + _OVERLAP])
            del held[:_BLOCK]
    yield bytes(held)
