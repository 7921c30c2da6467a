"""Formats notes for a terminal, the most severe first."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from dsh_resume.term.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.ir import Note


class Label(NamedTuple):
    """The word that stands before a note of some level, and its style."""

    text: str
    style: str


LABELS = {"loss": Label("lost", "red"), "warning": Label("check", "yellow"), "info": Label("note", "dim")}
"""The label of each level, from the most severe to the least."""

_INDENT = 9


def by_severity(notes: Iterable[Note]) -> list[Note]:
    """Return the notes with the most severe first. Those of one level stay in their order."""
    return sorted(notes, key=lambda note: list(LABELS).index(note.level))


def note_lines(notes: Iterable[Note], width: int) -> Iterator[str]:
    """Yield the lines that show the notes, each behind its label and wrapped to `width`."""
    for note in by_severity(notes):
        label = LABELS[note.level]
        lines = textwrap.wrap(
            one_line(note.message), max(width - _INDENT, 20), break_long_words=False, break_on_hyphens=False
        )
        for number, line in enumerate(lines):
            margin = f"  {label.text}" if number == 0 else ""
            yield joined(styled(margin.ljust(_INDENT), label.style), line)
