"""Computes the file changes between two snapshots as git patches, from their workspaces or their recorded edits."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.ir import Delete, Edit, Hunk, Move, Report, Tally, Write
from dsh_resume.ir.actions import FileChange
from dsh_resume.ops.capture_workspace import paths_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SavedWorkspace
from dsh_resume.sdk.edits import apply_replacements, format_unified, hunks_between, replacements_of, shown_hunks
from dsh_resume.workspace import objects
from dsh_resume.workspace.objects import TreeEntry, TreeReader
from dsh_resume.workspace.paths import COMMITS, LAYER
from dsh_resume.workspace.rebuild import git_mode

_MAX_COMPARED_BYTES = 2 << 20


_NO_FINAL_NEWLINE = "\0"  # It stands for a missing last line end, as no text file holds a zero byte.

_ESCAPED = frozenset(b'"\\\x7f' + bytes(range(32)))

_NOT_COMPARED = Tally(
    "not-compared",
    "warning",
    "{which} is not compared: a snapshot left it out.",
    "{n} paths are not compared, as a snapshot left them out: {which}.",
)

_ONE_SIDE_UNKNOWN = Tally(
    "one-side-unknown",
    "warning",
    "Outside git only touched files are stored. One snapshot knows nothing of {which}, which counts as absent there.",
    "Outside git only touched files are stored. One snapshot knows nothing of {which}, which count as absent there.",
)

_Texts = dict[str, str | None]
"""The files whose whole text is known, by path. A deleted one has `None`."""


class FileDiff(Struct, frozen=True):
    """The change of one file. `patch` is in git's format."""

    path: str
    status: Literal["added", "deleted", "modified", "renamed"]
    patch: str


class _Version(NamedTuple):
    """A file on one side. `data` is `None` if it is too large to compare, or was too large to save."""

    data: bytes | None
    mode: str = "100644"


def diffs_from_workspaces(runtime: Runtime, old: SavedWorkspace, new: SavedWorkspace, report: Report) -> list[FileDiff]:
    """Compare the files of two workspaces, but not what was staged. Raise `GitFailed` if a commit is not available."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def trees() -> TreeReader:
            stored = {item.id: item for workspace in (old, new) for item in _stored_git_objects(runtime, workspace)}
            algorithm = "sha256" if len(before.commit or after.commit or "") == 64 else "sha1"
            roots = dict.fromkeys([old.state.root, new.state.root, *map(str, (runtime.cwd, *runtime.cwd.parents))])
            return TreeReader(Path(scratch), roots, list(stored.values()), algorithm)

        before, after = _WorkspaceFiles(old, trees), _WorkspaceFiles(new, trees)
        paths = {*before.changes, *after.changes}
        if before.commit != after.commit:
            paths |= {*before.committed, *after.committed}
        skipped = {file.path for workspace in (old, new) for file in workspace.state.skipped}
        for path in sorted(skipped):
            report.count(_NOT_COMPARED, path)
        diffs = []
        for path in sorted(paths - skipped):
            if before.identity(path) != after.identity(path):
                diffs.append(_diff_versions(path, before.version(path), after.version(path)))
                for side in (before, after):
                    if not side.knows(path):
                        report.count(_ONE_SIDE_UNKNOWN, path)
        return list(filter(None, diffs))


def diffs_from_edits(
    shared: Iterable[FileChange], removed: Sequence[FileChange], added: Sequence[FileChange]
) -> list[FileDiff]:
    """Return the diffs that undo the `removed` changes and apply the `added` ones, which both follow the `shared`.

    A file whose whole text the conversation wrote gets one diff. For any other, each edit is shown.
    """
    base = _replay({}, shared)
    for change in chain(removed, added):
        if isinstance(change, Write) and not _existed_before(change.path, removed, added):
            base.setdefault(change.path, None)
    old, new = _replay(base, removed), _replay(base, added)
    diffs: list[FileDiff | None] = []
    for path in sorted({path for change in chain(removed, added) for path in paths_of(change)}):
        if path in old and path in new:
            diffs.append(_diff_versions(path, _text_version(old[path]), _text_version(new[path])))
        else:
            diffs += _diffs_edit_by_edit(path, removed, added)
    return list(filter(None, diffs))


class _WorkspaceFiles:
    """Reads the files of a saved workspace: its changes, and under them the files of its commit."""

    def __init__(self, workspace: SavedWorkspace, trees: Callable[[], TreeReader]) -> None:
        self._workspace, self._trees = workspace, trees
        self.changes = {change.path: change.file for change in workspace.state.changes}
        self.commit = workspace.state.git.commit if workspace.state.git else None

    @cached_property
    def committed(self) -> dict[str, TreeEntry]:
        return self._trees().files(self.commit) if self.commit else {}

    def knows(self, path: str) -> bool:
        """Return whether the workspace says if this file exists. Outside git, it has only the touched files."""
        state = self._workspace.state
        return state.git is not None or path in self.changes or path in state.touched

    def identity(self, path: str) -> object:
        """Return a value that is equal in two workspaces only if the file is."""
        return self.changes[path] if path in self.changes else self.committed.get(path)

    def version(self, path: str) -> _Version | None:
        """Return the file, or `None` if it does not exist."""
        if path not in self.changes:
            entry = self.committed.get(path)
            if entry is None:
                return None
            return _Version(self._trees().content(entry) if entry.size <= _MAX_COMPARED_BYTES else None, entry.mode)
        blob = self.changes[path]
        if blob is None:
            return None
        data = self._workspace.content(path) if blob.size <= _MAX_COMPARED_BYTES else None
        return _Version(data, git_mode(blob))


def _stored_git_objects(runtime: Runtime, workspace: SavedWorkspace) -> Iterator[objects.Object]:
    """Yield the git objects of the unpushed commits that were saved with the workspace."""
    if workspace.state.git and workspace.state.git.commits:
        yield from objects.parse(b"".join(runtime.store.chunks(workspace.snapshot.id, COMMITS, LAYER)))


def _existed_before(path: str, *sides: Sequence[FileChange]) -> bool:
    """Return whether the file must have existed, because a side's first change to it is not a write."""
    first_changes = (next((change for change in side if change.path == path), None) for side in sides)
    return any(change is not None and not isinstance(change, Write) for change in first_changes)


def _text_version(text: str | None) -> _Version | None:
    return None if text is None else _Version(text.encode(errors="replace"))


def _replay(start: _Texts, changes: Iterable[FileChange]) -> _Texts:
    """Return the texts after the changes. A file is dropped once its text can no longer be known."""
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
                edited = apply_replacements(text, replacements)
                if edited is not None:
                    texts[change.path] = edited
    return texts


def _diffs_edit_by_edit(path: str, removed: Sequence[FileChange], added: Sequence[FileChange]) -> Iterator[FileDiff]:
    """Yield the diffs of a file whose whole text is not known. Consecutive edits share one diff."""
    pieces = chain(_pieces(path, reversed(removed), undo=True), _pieces(path, added, undo=False))
    for are_hunks, run in groupby(pieces, lambda piece: isinstance(piece, Hunk)):
        if are_hunks:
            yield _diff_of_hunks(path, [piece for piece in run if isinstance(piece, Hunk)])
        else:
            yield from (piece for piece in run if isinstance(piece, FileDiff))


def _pieces(path: str, changes: Iterable[FileChange], *, undo: bool) -> Iterator[Hunk | FileDiff | None]:
    """Yield the hunks of each edit to the file, and a diff for each other change to it. `undo` inverts them."""
    for change in changes:
        if change.path != path:
            continue
        if isinstance(change, Edit):
            hunks = shown_hunks(change)
            yield from map(_inverted, hunks) if undo else hunks
        elif isinstance(change, Move):
            yield _diff_of_rename(change.to, path) if undo else _diff_of_rename(path, change.to)
        else:
            old, new = (None, _text_version(change.content)) if isinstance(change, Write) else (_Version(b""), None)
            yield _diff_versions(path, new, old) if undo else _diff_versions(path, old, new)


def _inverted(hunk: Hunk) -> Hunk:
    """Return the hunk that undoes this one."""
    lines: list[str] = []
    additions: list[str] = []  # They are held back, because removed lines come before added ones.
    for line in hunk.lines:
        if line[:1] == "-":
            additions.append(f"+{line[1:]}")
        elif line[:1] == "+":
            lines.append(f"-{line[1:]}")
        else:
            lines += [*additions, line]
            additions.clear()
    return Hunk((*lines, *additions), hunk.start)


def _diff_versions(path: str, old: _Version | None, new: _Version | None) -> FileDiff | None:
    """Return the diff between two versions, or `None` if they are equal. A side that lacks the file is `None`."""
    if old == new and (old is None or old.data is not None):
        return None
    lines = [_header(path, path)]
    status: Literal["added", "deleted", "modified"] = "modified"
    if old and new and old.mode != new.mode:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
    elif new and not old:
        status = "added"
        lines.append(f"new file mode {new.mode}")
    elif old and not new:
        status = "deleted"
        lines.append(f"deleted file mode {old.mode}")
    lines += _content_lines(path, old, new)
    return FileDiff(path, status, "\n".join(lines) + "\n")


def _content_lines(path: str, old: _Version | None, new: _Version | None) -> list[str]:
    """Return the part of a patch that follows its header. It is empty if the contents are equal."""
    old_name, old_data = (_quoted(f"a/{path}"), old.data) if old else ("/dev/null", b"")
    new_name, new_data = (_quoted(f"b/{path}"), new.data) if new else ("/dev/null", b"")
    if old_data is None or new_data is None:
        return [f"Large files {old_name} and {new_name} differ"]
    if old_data == new_data:
        return []
    old_text, new_text = _as_text(old_data), _as_text(new_data)
    if old_text is None or new_text is None:
        return [f"Binary files {old_name} and {new_name} differ"]
    first_range, _, body = format_unified(hunks_between(old_text, new_text)).partition("\n")
    first_range = first_range.replace("-1,0 ", "-0,0 ").replace("+1,0 ", "+0,0 ")
    body = body.replace(_NO_FINAL_NEWLINE, "\n\\ No newline at end of file").removesuffix("\n")
    return [f"--- {old_name}", f"+++ {new_name}", first_range, body]


def _diff_of_hunks(path: str, hunks: Sequence[Hunk]) -> FileDiff:
    names = f"--- {_quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"
    body = "".join(format_unified([hunk]) for hunk in hunks)
    return FileDiff(path, "modified", f"{_header(path, path)}\n{names}{body}")


def _diff_of_rename(old: str, new: str) -> FileDiff:
    return FileDiff(new, "renamed", f"{_header(old, new)}\nrename from {_quoted(old)}\nrename to {_quoted(new)}\n")


def _header(old: str, new: str) -> str:
    return f"diff --git {_quoted(f'a/{old}')} {_quoted(f'b/{new}')}"


def _quoted(name: str) -> str:
    """Quote a file name as git does, so that it cannot pose as further lines of the patch."""
    if not any(ord(letter) in _ESCAPED for letter in name):
        return name
    return '"' + "".join(f"\\{ord(letter):03o}" if ord(letter) in _ESCAPED else letter for letter in name) + '"'


def _as_text(data: bytes) -> str | None:
    """Return the data as whole lines of text, or `None` if it is binary."""
    if b"\0" in data:
        return None
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return f"{text}{_NO_FINAL_NEWLINE}\n" if text and not text.endswith("\n") else text
