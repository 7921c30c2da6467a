"""Finds the secrets in a text, or in a stream of any size in bounded memory, by the tables in `rules`."""

import gzip
import hashlib
import io
import re
import tempfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import IO, NamedTuple

import zstandard

from dsh_resume.redact.names import find_named
from dsh_resume.redact.rules import CONTEXT_RULES, PREFIX_RULES
from dsh_resume.redact.values import is_filled_in

PLACEHOLDER = re.compile(r"\[REDACTED-[a-z-]+-[0-9a-f]{8}\]")
"""Matches what redaction puts in the place of a secret."""

_USER_PATTERN_KIND = "own-pattern"

# A token, which is a secret with a prefix, starts a word or follows a JSON escape, a URL escape or a colour code.
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=%[0-9A-F]{2})|(?<=[\[;\d]\dm)|(?<=\[m))"
# All prefix rules are one pattern, in which group n matches the kind `_TOKEN_KINDS[n - 1]`.
_TOKEN_GROUPS = "|".join(f"({pattern})" for pattern in PREFIX_RULES.values())
_TOKEN = re.compile(f"{_TOKEN_START}(?:{_TOKEN_GROUPS})".encode())
_TOKEN_KINDS = tuple(PREFIX_RULES)
# This table translates each byte that a token can hold to 1, and any other to 0.
_TOKEN_BYTE_FLAGS = bytes(1 if re.fullmatch(rb"[\w.+/=-]", bytes([byte])) else 0 for byte in range(256))
_SHORTEST_TOKEN_FLAGS = b"\1" * 20

_COMPILED_CONTEXT_RULES = [(re.compile(rule.pattern.encode()), rule) for rule in CONTEXT_RULES]

_JSON_ESCAPE = re.compile(r"\\\\{0,15}(?:u([0-9a-fA-F]{4})|/)")

_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 1 << 15  # This is more than the longest secret together with the text that introduces it.
_BEFORE = 120

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZIP_MAGIC = b"PK\x03\x04"
_MAX_EXPANSION = 1000  # This is about the most that gzip can do.
_CHUNK_BYTES = 1 << 16
# zipfile raises RuntimeError for an encrypted member, and ValueError for a garbled name or offset.
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, zstandard.ZstdError)


class Span(NamedTuple):
    """The position of a secret in a text."""

    start: int
    end: int
    kind: str


class SecretMatch(NamedTuple):
    """A secret in a stream, with the number of its line. `before` is the text that leads up to it, after any other."""

    line: int
    kind: str
    secret: str
    before: str = ""


class Scanner:
    """Scans streams for secrets.

    It caches the result of each block, so all the snapshots of one session cost little more than the longest.
    """

    def __init__(self, user_patterns: Sequence[re.Pattern[str]] = ()) -> None:
        self.user_patterns = user_patterns
        self._cache: dict[bytes, list[SecretMatch]] = {}

    def scan(self, chunks: Iterable[bytes]) -> Iterator[SecretMatch]:
        """Yield the secrets in a stream. One that is near the edge of a block can come twice."""
        first_line = 1
        for block in _overlapping_blocks(chunks):
            digest = hashlib.sha256(block).digest()
            if digest not in self._cache:
                self._cache[digest] = list(self._scan_block(block))
            yield from (match._replace(line=first_line + match.line) for match in self._cache[digest])
            first_line += block.count(b"\n", 0, _BLOCK_BYTES)

    def _scan_block(self, block: bytes) -> Iterator[SecretMatch]:
        """Yield the secrets in a block, with its lines counted from 0."""
        is_last_block = len(block) < _BLOCK_BYTES + _OVERLAP_BYTES
        text = as_text(block)
        views = [text]
        if "\0" in text:  # Without its zero bytes, UTF-16 is plain text.
            views.append(text.replace("\0", ""))
        for view in views:
            line = position = previous_end = 0
            for start, end, kind in find_secrets(view, self.user_patterns):
                line += view.count("\n", position, start)
                position = start
                continues_in_next_block = end >= len(view) and not is_last_block and start >= len(view) // 2
                if not continues_in_next_block:
                    yield SecretMatch(line, kind, view[start:end], view[max(previous_end, start - _BEFORE) : start])
                previous_end = end


def find_secrets(text: str, user_patterns: Sequence[re.Pattern[str]] = ()) -> list[Span]:
    """Return the spans of the secrets in a text, in order and without overlaps.

    In a user's pattern, the secret is the group named `secret`, or else the whole match.
    """
    unescaped, original_position = _unescape(text)
    data = unescaped.encode("ascii", "replace")  # With one byte for each character, the positions stay the same.
    spans = [*_find_by_prefix(data), *_find_by_context(data), *_find_by_user_patterns(unescaped, user_patterns)]
    return merge_spans(Span(original_position(start), original_position(end), kind) for start, end, kind in spans)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort spans, and join those that overlap into one that has the kind of the first."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def with_decompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield as much of a stream as gzip, Zstandard or zip can decompress, if anything, and then the stream itself."""
    rest = iter(chunks)
    first = next(rest, b"")
    if not first.startswith((_GZIP_MAGIC, _ZSTD_MAGIC, _ZIP_MAGIC)):
        yield from chain([first], rest)
        return
    with tempfile.TemporaryFile() as file:
        file.writelines(chain([first], rest))
        budget = file.tell() * _MAX_EXPANSION
        file.seek(0)
        if first.startswith(_ZIP_MAGIC):
            decompressed = _decompress_zip(file)
        else:
            decompressed = _decompress_stream(file, is_gzip=first.startswith(_GZIP_MAGIC))
        with suppress(*_ARCHIVE_ERRORS), closing(decompressed):
            for chunk in decompressed:
                yield chunk
                budget -= len(chunk)
                if budget <= 0:
                    break
        file.seek(0)
        yield from iter(lambda: file.read(io.DEFAULT_BUFFER_SIZE), b"")


def as_text(data: bytes) -> str:
    """Decode any bytes in such a way that `as_bytes` gives them back."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    """Undo `as_text`."""
    return text.encode(errors="surrogateescape")


def _overlapping_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a stream in blocks, each of which ends with the start of the next."""
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= _BLOCK_BYTES + _OVERLAP_BYTES:
            yield bytes(buffer[: _BLOCK_BYTES + _OVERLAP_BYTES])
            del buffer[:_BLOCK_BYTES]
    yield bytes(buffer)


def _unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """Return the text without the escapes that JSON allows within a word, and a map of its positions back to `text`."""
    positions: list[int] = []  # where each escaped character is in the result
    shifts = [0]  # how much shorter the text has become after each

    def character(match: re.Match[str]) -> str:
        positions.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)
        return chr(int(match[1], 16)) if match[1] else "/"

    def original_position(position: int) -> int:
        return position + shifts[bisect_left(positions, position)]

    return _JSON_ESCAPE.sub(character, text), original_position


def _find_by_prefix(data: bytes) -> Iterator[Span]:
    """Apply the prefix rules. Their pattern is slow, so it sees only the runs of bytes that could hold a token."""
    flags = data.translate(_TOKEN_BYTE_FLAGS) + b"\0"
    run_end = 0
    while (run_start := flags.find(_SHORTEST_TOKEN_FLAGS, run_end)) >= 0:
        run_end = flags.find(0, run_start)
        for match in _TOKEN.finditer(data, run_start, run_end):
            if match.lastindex and is_filled_in(match[0]) and not _is_within_ciphertext(data, run_start, match):
                yield Span(*match.span(), _TOKEN_KINDS[match.lastindex - 1])


def _is_within_ciphertext(data: bytes, run_start: int, match: re.Match[bytes]) -> bool:
    """Return whether a match follows random base64, megabytes of which hold every short prefix by chance."""
    before = data[max(run_start, match.start() - 64) : match.start()]
    if not re.fullmatch(rb"[\w-]{64}|[A-Za-z0-9+/]{64}", before):
        return False
    return len(re.findall(rb"[A-Z]", before)) >= 12


def _find_by_context(data: bytes) -> Iterator[Span]:
    lower_case = data.lower()
    for pattern, rule in _COMPILED_CONTEXT_RULES:
        for match in pattern.finditer(lower_case):
            start, end = match.span(match.lastindex or 0)
            if rule.accepts(data[start:end]):
                yield Span(start, end, rule.kind)
    yield from map(Span._make, find_named(data, lower_case))


def _find_by_user_patterns(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[Span]:
    if not patterns:
        return
    text = PLACEHOLDER.sub(lambda match: "\0" * len(match[0]), text)  # A placeholder is never a secret.
    # The `n` of an escaped line end would hide the start of a word or a line.
    for view in {text, text.replace("\\n", "\n\n").replace("\\t", "\t\t")}:
        for pattern in patterns:
            for match in pattern.finditer(view):
                start, end = match.span("secret" if "secret" in pattern.groupindex else 0)
                if view[start:end].strip("\0"):
                    yield Span(start, end, _USER_PATTERN_KIND)


def _decompress_stream(file: IO[bytes], *, is_gzip: bool) -> Generator[bytes, None, None]:
    reader: gzip.GzipFile | zstandard.ZstdDecompressionReader
    if is_gzip:
        reader = gzip.GzipFile(fileobj=file, mode="rb")
    else:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    while chunk := reader.read1(_CHUNK_BYTES):
        yield chunk


def _decompress_zip(file: IO[bytes]) -> Generator[bytes, None, None]:
    """Yield the content of a zip file's deflated members.

    A stored member can be read as it is, and zipfile decompresses the other methods without a bound on memory.
    """
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.compress_type == zipfile.ZIP_DEFLATED:
                with suppress(*_ARCHIVE_ERRORS), archive.open(info) as member:
                    while chunk := member.read(_CHUNK_BYTES):
                        yield chunk
                yield b"\n"
