"""The file changes between two snapshots: from their workspaces, or else from the recorded edits."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.ir import Delete, Edit, Hunk, Move, Report, Tally, Write
from dsh_resume.ir.actions import FileChange
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SavedWorkspace
from dsh_resume.sdk.edits import apply_replacements, format_unified, hunks_between, replacements_of, shown_hunks
from dsh_resume.workspace import layer, objects
from dsh_resume.workspace.objects import Entry, Trees

LARGEST = 2 << 20

PLAIN_MODE = "100644"

_NO_END = "\0"  # Stands for a missing last line end: no text file holds it.

_ESCAPED = frozenset(b'"\\\x7f' + bytes(range(32)))


class FileDiff(Struct, frozen=True):
    """`patch` is in git's format."""

    path: str
    status: Literal["added", "deleted", "modified", "renamed"]
    patch: str


class Version(NamedTuple):
    """A file on one side. `data` is `None` if it is too large to compare, or to keep."""

    data: bytes | None
    mode: str = PLAIN_MODE


def between(path: str, old: Version | None, new: Version | None) -> FileDiff | None:
    """`None` for a side means that it lacks the file. `None` as the result, that they are equal."""
    if old == new and (old is None or old.data is not None):
        return None
    lines = [_header(path, path)]
    if old and new and old.mode != new.mode:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
    lines += [f"new file mode {new.mode}"] if new and not old else []
    lines += [f"deleted file mode {old.mode}"] if old and not new else []
    names = _quoted(f"a/{path}") if old else "/dev/null", _quoted(f"b/{path}") if new else "/dev/null"
    datas = [side.data if side else b"" for side in (old, new)]
    before, after = map(_text, datas)
    if None in datas:
        lines.append(f"Large files {names[0]} and {names[1]} differ")
    elif before is None or after is None:
        lines += [f"Binary files {names[0]} and {names[1]} differ"] if datas[0] != datas[1] else []
    elif before != after:
        head, _, body = format_unified(hunks_between(before, after)).partition("\n")
        head = head.replace("-1,0 ", "-0,0 ").replace("+1,0 ", "+0,0 ")
        body = body.replace(_NO_END, "\n\\ No newline at end of file").removesuffix("\n")
        lines += [f"--- {names[0]}", f"+++ {names[1]}", head, body]
    return FileDiff(path, "modified" if old and new else "added" if new else "deleted", "\n".join(lines) + "\n")


def of_hunks(path: str, hunks: Sequence[Hunk]) -> FileDiff:
    """For a file whose whole text is not known."""
    names = f"--- {_quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"
    return FileDiff(path, "modified", f"{_header(path, path)}\n{names}{''.join(format_unified([h]) for h in hunks)}")


def renamed(path: str, to: str) -> FileDiff:
    return FileDiff(to, "renamed", f"{_header(path, to)}\nrename from {_quoted(path)}\nrename to {_quoted(to)}\n")


def _header(old: str, new: str) -> str:
    return f"diff --git {_quoted(f'a/{old}')} {_quoted(f'b/{new}')}"


def _quoted(name: str) -> str:
    """As git does, so that a name cannot pose as further lines of the patch."""
    if not any(ord(each) in _ESCAPED for each in name):
        return name
    return '"' + "".join(f"\\{ord(each):03o}" if ord(each) in _ESCAPED else each for each in name) + '"'


def _text(data: bytes | None) -> str | None:
    try:
        text = None if data is None or b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None
    return text + _NO_END + "\n" if text and not text.endswith("\n") else text


NOT_COMPARED = Tally(
    "not-compared",
    "warning",
    "{which} is not compared: a snapshot left it out.",
    "{n} paths are not compared, as a snapshot left them out: {which}.",
)

ONE_SIDED = Tally(
    "one-side-unknown",
    "warning",
    "Outside git only touched files are kept. One snapshot knows nothing of {which}, which counts as absent there.",
    "Outside git only touched files are kept. One snapshot knows nothing of {which}, which count as absent there.",
)


class _Side:
    def __init__(self, kept: SavedWorkspace, trees: Callable[[], Trees]) -> None:
        self._kept, self._trees = kept, trees
        self.changes = {change.path: change.file for change in kept.state.changes}
        self.commit = kept.state.git.commit if kept.state.git else None

    @cached_property
    def committed(self) -> dict[str, Entry]:
        return self._trees().files(self.commit) if self.commit else {}

    def identity(self, path: str) -> object:
        """Equal on two sides only if the file is."""
        return self.changes[path] if path in self.changes else self.committed.get(path)

    def version(self, path: str) -> Version | None:
        if path not in self.changes:
            entry = self.committed.get(path)
            return entry and Version(self._trees().content(entry) if entry.size <= LARGEST else None, entry.mode)
        if (blob := self.changes[path]) is None:
            return None
        mode = "120000" if blob.link else "100755" if blob.mode & 0o100 else PLAIN_MODE
        return Version(self._kept.content(path) if blob.size <= LARGEST else None, mode)


def tree_changes(runtime: Runtime, old: SavedWorkspace, new: SavedWorkspace, report: Report) -> list[FileDiff]:
    """Of the files in the folder; what was staged is not compared. Raises `GitFailed` if a commit is out of reach."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def trees() -> Trees:
            kept = [each for side in (old, new) for each in _kept_commits(runtime, side)]
            algorithm = "sha256" if len(before.commit or after.commit or "") == 64 else "sha1"
            roots = dict.fromkeys([old.state.root, new.state.root, *map(str, (runtime.cwd, *runtime.cwd.parents))])
            return Trees(Path(scratch), roots, list({each.id: each for each in kept}.values()), algorithm)

        before, after = _Side(old, trees), _Side(new, trees)
        paths = {*before.changes, *after.changes}
        if before.commit != after.commit:
            paths |= {*before.committed, *after.committed}
        skipped = {each.path for side in (old, new) for each in side.state.skipped}
        for path in sorted(skipped):
            report.count(NOT_COMPARED, path)
        found = []
        for path in sorted(paths - skipped):
            if before.identity(path) != after.identity(path):
                found.append(between(path, before.version(path), after.version(path)))
                for state, side in ((old.state, before), (new.state, after)):
                    if state.git is None and path not in side.changes and path not in state.touched:
                        report.count(ONE_SIDED, path)
        return [each for each in found if each]


def _kept_commits(runtime: Runtime, kept: SavedWorkspace) -> Iterator[objects.Object]:
    if kept.state.git and kept.state.git.commits:
        yield from objects.parse(b"".join(runtime.store.chunks(kept.snapshot.id, layer.COMMITS, layer.LAYER)))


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
