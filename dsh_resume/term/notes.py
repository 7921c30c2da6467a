"""Notes in plain words, the gravest first."""

import textwrap
from collections.abc import Iterable, Iterator

from dsh_resume.ir import Note
from dsh_resume.term.text import joined, one_line, styled

LABELS = {"loss": ("lost", "red"), "warning": ("check", "yellow"), "info": ("note", "dim")}

_INDENT = 9


def gravest_first(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: list(LABELS).index(note.level))


def note_lines(notes: Iterable[Note], width: int) -> Iterator[str]:
    for note in gravest_first(notes):
        label, style = LABELS[note.level]
        lines = textwrap.wrap(
            one_line(note.message), max(width - _INDENT, 20), break_long_words=False, break_on_hyphens=False
        )
        for number, line in enumerate(lines):
            yield joined(styled(f"  {'' if number else label}".ljust(_INDENT), style), line)
