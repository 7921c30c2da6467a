"""What one call did to files, as lines to show."""

from typing import Literal, NamedTuple

from dsh_resume.ir import Action, Delete, Edit, FileChange, Hunk, Move, Patch, ToolResult, Write
from dsh_resume.passes.paths import relative
from dsh_resume.sdk.edits import format_unified, hunks_between, shown_hunks


class Diff(NamedTuple):
    """Each line starts with a space, `+`, `-`, or `@@` between hunks. A move's `path` is `old → new`."""

    path: str
    verb: Literal["write", "edit", "delete", "move"]
    lines: tuple[str, ...] = ()

    def signed(self, sign: str) -> int:
        """How many lines start with `+`, or with `-`."""
        return sum(line.startswith(sign) for line in self.lines)


def diffs_of(action: Action | None, result: ToolResult, cwd: str | None) -> tuple[Diff, ...]:
    """The lines that the result records win over those that were asked for: they have context and numbers."""
    if isinstance(action, Patch):
        return tuple(_diff(change, (), cwd) for change in action.changes)
    return (_diff(action, result.hunks, cwd),) if isinstance(action, FileChange) else ()


def _diff(change: FileChange, recorded: tuple[Hunk, ...], cwd: str | None) -> Diff:
    path = relative(change.path, cwd)
    match change:
        case Write():
            added = (line for hunk in hunks_between("", change.content) for line in hunk.lines)
            return Diff(path, "write", _lines(recorded, numbered=True) or tuple(added))
        case Edit():
            hunks = recorded or shown_hunks(change)
            return Diff(path, "edit", _lines(hunks, numbered=bool(recorded or change.hunks)))
        case Delete():
            return Diff(path, "delete")
        case Move():
            return Diff(f"{path} → {relative(change.to, cwd)}", "move")


def _lines(hunks: tuple[Hunk, ...], *, numbered: bool) -> tuple[str, ...]:
    """Line numbers are shown only where they are the file's."""
    if numbered and all(hunk.start is not None for hunk in hunks):
        return tuple(format_unified(hunks).split("\n")[:-1])
    lines = [line for hunk in hunks for line in (f"@@ {hunk.anchor or ''}".rstrip(), *hunk.lines)]
    return tuple(lines[1:] if lines[:1] == ["@@"] else lines)
