"""Where the secrets in a text are."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh_resume.screen import rules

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
