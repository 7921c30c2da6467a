"""Converts between the two forms of an edit: text replacements, and hunks of whole lines."""

import re
from collections.abc import Iterable, Sequence

from dsh_resume.ir import Edit, Hunk, Replacement

__all__ = [
    "apply_replacements",
    "exact_hunks",
    "format_unified",
    "new_lines",
    "old_lines",
    "parse_unified",
    "replacements_of",
    "shown_hunks",
]

_CONTEXT_LINES = 3
_HUNK_HEADER = re.compile(r"@@ -(\d{1,12})(?:,\d+)? \+\d+(?:,\d+)? @@")


def old_lines(hunk: Hunk) -> list[str]:
    """Return the hunk's lines as they are before the change."""
    return [line[1:] for line in hunk.lines if line[:1] != "+"]


def new_lines(hunk: Hunk) -> list[str]:
    """Return the hunk's lines as they are after the change."""
    return [line[1:] for line in hunk.lines if line[:1] != "-"]


def replacements_of(edit: Edit) -> tuple[Replacement, ...] | None:
    """Return the edit as replacements, or `None` if a hunk has no old text by which to locate it."""
    if edit.replacements:
        return edit.replacements
    replacements = []
    for hunk in edit.hunks:
        old, new = old_lines(hunk), new_lines(hunk)
        if not any(old):
            return None
        end = "" if new else "\n"  # Lines that are deleted and not replaced lose their line end too.
        replacements.append(Replacement("\n".join(old) + end, "\n".join(new)))
    return tuple(replacements) or None


def apply_replacements(text: str, replacements: Iterable[Replacement]) -> str | None:
    """Return the text after the replacements, or `None` if one of them matches nothing."""
    for replacement in replacements:
        if not replacement.old or replacement.old not in text:
            return None
        text = text.replace(replacement.old, replacement.new, -1 if replacement.everywhere else 1)
    return text


def hunks_between(before: str, after: str) -> tuple[Hunk, ...]:
    """Return the hunks that turn one text into another."""
    old, new = _lines(before), _lines(after)
    # Only the part that differs is compared: the matcher is quadratic.
    shared = min(len(old), len(new))
    head = next((at for at in range(shared) if old[at] != new[at]), shared)
    tail = next((at for at in range(shared - head) if old[-1 - at] != new[-1 - at]), shared - head)
    head, tail = max(0, head - _CONTEXT_LINES), max(0, tail - _CONTEXT_LINES)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    import difflib  # Every command loads this module, and few compare files.

    hunks = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        lines: list[str] = []
        for tag, old_from, old_to, new_from, new_to in group:
            lines += ((" " if tag == "equal" else "-") + line for line in old[old_from:old_to])
            lines += ("+" + line for line in new[new_from:new_to] if tag != "equal")
        hunks.append(Hunk(tuple(lines), start=head + group[0][1] + 1))
    return tuple(hunks)


def exact_hunks(before: str, after: str) -> tuple[Hunk, ...]:
    """Return hunks that reproduce the change exactly, or none: a hunk cannot say that the last line has no line end."""
    if any(text and not text.endswith("\n") for text in (before, after)):
        return ()
    return hunks_between(before, after)


def parse_unified(diff: str) -> tuple[Hunk, ...]:
    """Return the hunks of one file's unified diff."""
    hunks: list[tuple[int, list[str]]] = []
    for line in _lines(diff):
        if header := _HUNK_HEADER.match(line):
            hunks.append((int(header[1]), []))
        elif hunks and line[:1] in ("", " ", "-", "+"):
            _, lines = hunks[-1]
            lines.append(line or " ")
    return tuple(Hunk(tuple(lines), start) for start, lines in hunks)


def format_unified(hunks: Sequence[Hunk]) -> str:
    """Format hunks as a unified diff without file names. A hunk whose position is unknown is numbered from 1."""
    lines, shift = [], 0
    for hunk in hunks:
        old, new, start = len(old_lines(hunk)), len(new_lines(hunk)), hunk.start or 1
        lines += [f"@@ -{start},{old} +{max(start + shift, 1)},{new} @@", *hunk.lines]
        shift += new - old
    return "".join(line + "\n" for line in lines)


def shown_hunks(edit: Edit) -> tuple[Hunk, ...]:
    """Return the hunks to display: the real ones where known, or else the replaced text as if it were whole lines."""
    return edit.hunks or tuple(hunk for change in edit.replacements for hunk in hunks_between(change.old, change.new))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
