"""File changes as the recorded edits tell them, for snapshots without a workspace."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

from dsh_resume.ir import Delete, Edit, Hunk, Move, Write
from dsh_resume.ir.actions import FileChange
from dsh_resume.ops.comparing.patches import FileDiff, Version, between, of_hunks, renamed
from dsh_resume.sdk.edits import apply_replacements, replacements_of, shown_hunks

_Texts = dict[str, str | None]
"""The files whose whole text is known. A deleted one has `None`."""


def edit_changes(
    shared: Iterable[FileChange], removed: Sequence[FileChange], added: Sequence[FileChange]
) -> list[FileDiff]:
    """A file that the conversation wrote whole gets one diff. Of any other, each edit is shown, the removed undone."""
    base = _replayed({}, shared)
    for change in chain(removed, added):
        if isinstance(change, Write) and not _edited_first(change.path, removed, added):
            base.setdefault(change.path, None)
    old, new = _replayed(base, removed), _replayed(base, added)
    found: list[FileDiff | None] = []
    for path in sorted({path for change in chain(removed, added) for path in _paths(change)}):
        if path in old and path in new:
            found.append(between(path, _version(old[path]), _version(new[path])))
        else:
            pieces = chain(_one_by_one(path, reversed(removed), undo=True), _one_by_one(path, added, undo=False))
            for _, run in groupby(pieces, lambda piece: isinstance(piece, Hunk)):
                alike = list(run)
                hunks = [piece for piece in alike if isinstance(piece, Hunk)]
                found += [of_hunks(path, hunks)] if hunks else [piece for piece in alike if isinstance(piece, FileDiff)]
    return [each for each in found if each]


def _paths(change: FileChange) -> tuple[str, ...]:
    return (change.path, change.to) if isinstance(change, Move) else (change.path,)


def _edited_first(path: str, *sides: Sequence[FileChange]) -> bool:
    """Which shows that the file was there before."""
    firsts = (next((change for change in side if change.path == path), None) for side in sides)
    return any(first and not isinstance(first, Write) for first in firsts)


def _version(text: str | None) -> Version | None:
    return None if text is None else Version(text.encode(errors="replace"))


def _replayed(start: _Texts, changes: Iterable[FileChange]) -> _Texts:
    texts = dict(start)
    for change in changes:
        text = texts.pop(change.path, None)
        match change:
            case Write():
                texts[change.path] = change.content
            case Delete():
                texts[change.path] = None
            case Move() if text is not None:
                texts |= {change.path: None, change.to: text}
            case Move():
                texts.pop(change.to, None)
            case Edit() if text is not None and (replacements := replacements_of(change)):
                if (edited := apply_replacements(text, replacements)) is not None:
                    texts[change.path] = edited
    return texts


def _one_by_one(path: str, changes: Iterable[FileChange], *, undo: bool) -> Iterator[Hunk | FileDiff | None]:
    for change in (each for each in changes if each.path == path):
        if isinstance(change, Edit):
            hunks = shown_hunks(change)
            yield from map(_undone, hunks) if undo else hunks
        elif isinstance(change, Move):
            yield renamed(change.to, path) if undo else renamed(path, change.to)
        else:
            sides = (None, _version(change.content)) if isinstance(change, Write) else (Version(b""), None)
            yield between(path, *(sides[::-1] if undo else sides))


def _undone(hunk: Hunk) -> Hunk:
    lines: list[str] = []
    waiting: list[str] = []  # Removed lines come before added ones.
    for line in hunk.lines:
        if line[:1] == "-":
            waiting.append(f"+{line[1:]}")
        elif line[:1] == "+":
            lines.append(f"-{line[1:]}")
        else:
            lines += [*waiting, line]
            waiting.clear()
    return Hunk((*lines, *waiting), hunk.start)
