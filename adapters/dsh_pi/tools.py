"""Maps pi's tools to actions, and actions to calls of the tools that it offers by default."""

import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from msgspec import structs

from dsh_pi.records import Record
from dsh_resume.ir import Action, Edit, ListFiles, Read, Replacement, Run, Search, Text, ToolResult, Write, text_of
from dsh_resume.sdk import Call, in_folder, shaped
from dsh_resume.sdk.edits import replacements_of

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_EXIT_LINE = re.compile(r"Command exited with code (-?\d{1,10})\s*\Z")

# Every two replacements are compared, so beyond these limits an edit is simply not made one call.
_MAX_REPLACEMENTS = 100
_MAX_OVERLAP = 64


class _Tool(Record):
    """The arguments of a built-in tool."""

    def action(self) -> Action | None:
        raise NotImplementedError


class _Bash(_Tool):
    command: str

    def action(self) -> Action:
        return Run(self.command)


class _Read(_Tool):
    path: str
    offset: int | None = None
    limit: int | None = None

    def action(self) -> Action:
        return Read(_path(self.path), self.offset or None, self.limit, self.path.lower().endswith(_IMAGE_SUFFIXES))


class _Write(_Tool):
    path: str
    content: str

    def action(self) -> Action:
        return Write(_path(self.path), self.content)


class _Change(Record):
    old_text: str
    new_text: str


class _Edit(_Tool):
    """The arguments of `edit`. Older releases took a single change, beside the path."""

    path: str
    edits: tuple[_Change, ...] = ()
    old_text: str | None = None
    new_text: str | None = None

    def action(self) -> Action | None:
        changes = [Replacement(edit.old_text, edit.new_text) for edit in self.edits]
        if self.old_text is not None and self.new_text is not None:
            changes.append(Replacement(self.old_text, self.new_text))
        # pi finds all places in the original file, while an action's replacements apply one after another.
        for order in (changes, changes[::-1]):
            if order and not _feeds_later(order):
                return Edit(_path(self.path), tuple(order))
        return None


class _Grep(_Tool):
    pattern: str
    path: str | None = None
    glob: str | None = None
    ignore_case: bool = False
    literal: bool = False
    context: int | None = None

    def action(self) -> Action:
        return Search(self.pattern, self.path, self.glob, self.ignore_case, self.literal, self.context)


class _Find(_Tool):
    pattern: str
    path: str | None = None

    def action(self) -> Action:
        return ListFiles(self.path, self.pattern)


class _Ls(_Tool):
    path: str | None = None

    def action(self) -> Action:
        return ListFiles(self.path)


_TOOLS: dict[str, type[_Tool]] = {
    "bash": _Bash,
    "read": _Read,
    "write": _Write,
    "edit": _Edit,
    "grep": _Grep,
    "find": _Find,
    "ls": _Ls,
}


def action_of(name: str, arguments: dict[str, Any] | str) -> Action | None:
    """Return what a call means, or `None` for an extension's tool or for arguments that the tool would refuse."""
    tool = shaped(arguments, _TOOLS[name]) if name in _TOOLS else None
    return None if tool is None else tool.action()


def express(action: Action, cwd: Path) -> Call | None:
    """Return the call that performs an action, or `None`. Only `bash`, `read`, `write` and `edit` are on by default."""
    match action:
        case Run(command, folder):
            if folder and cwd / folder != cwd:
                command = in_folder(command, folder)
            return Call("bash", {"command": command})
        case Read(path, first, limit):
            extent = {"offset": first, "limit": limit}
            return Call("read", {"path": path} | {key: value for key, value in extent.items() if value is not None})
        case Write(path, content):
            return Call("write", {"path": path, "content": content})
        case Edit():
            return _express_edit(action)
    return None


def present(result: ToolResult) -> ToolResult:
    """Add the exit code to a failed command's text, as pi does, since most providers are not sent `isError`."""
    if not result.is_error or not result.exit_code:
        return result
    if re.search(rf"code:? {result.exit_code}\b", text_of(result.content), re.IGNORECASE):
        return result
    return structs.replace(result, content=(*result.content, Text(f"Command exited with code {result.exit_code}")))


def exit_code_in(text: str) -> int | None:
    """Return the exit code with which a failed `bash` result ends."""
    match = _EXIT_LINE.search(text[-64:])
    return int(match[1]) if match else None


def _path(path: str) -> str:
    """Strip the `@` of a file mention from a path. Models copy it, and pi ignores it."""
    return path.removeprefix("@")


def _feeds_later(changes: Sequence[Replacement]) -> bool:
    """Return whether one replacement writes the text that a later one looks for."""
    return any(later.old in earlier.new for earlier, later in combinations(changes, 2))


def _express_edit(edit: Edit) -> Call | None:
    changes: Sequence[Replacement] | None = edit.replacements
    if not _fit_one_call(edit.replacements):
        changes = replacements_of(Edit(edit.path, hunks=edit.hunks))
    if not changes:
        return None
    edits = [{"oldText": change.old, "newText": change.new} for change in changes]
    return Call("edit", {"path": edit.path, "edits": edits})


def _fit_one_call(changes: Sequence[Replacement]) -> bool:
    """Return whether these replacements can be one `edit` call.

    Each must match one place in the original file, so none may build on an earlier one.
    """
    if not 0 < len(changes) <= _MAX_REPLACEMENTS:
        return False
    if any(change.everywhere or not change.old for change in changes) or _feeds_later(changes):
        return False
    return not any(_may_overlap(earlier.new, later.old) for earlier, later in combinations(changes, 2))


def _may_overlap(written: str, sought: str) -> bool:
    """Return whether the text that is sought can cover some of what was written, or the gap that a removal left.

    Short overlaps are tried one by one. For a longer one, it is enough that either text holds the start of the other.
    """
    if written[:_MAX_OVERLAP] in sought or sought[:_MAX_OVERLAP] in written:
        return True
    sizes = range(1, min(len(written), len(sought), _MAX_OVERLAP))
    return any(written.endswith(sought[:n]) or sought.endswith(written[:n]) for n in sizes)
