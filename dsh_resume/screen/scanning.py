"""Scans streams of any size, in bounded memory."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dsh_resume.screen.finding import as_text, find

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
