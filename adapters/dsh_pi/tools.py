"""Maps pi's tools to actions, and actions to calls of the tools that it offers by default."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from msgspec import structs

from dsh_pi.records import Record
from dsh_resume.ir import Action, Edit, ListFiles, Read, Replacement, Run, Search, ToolResult, Write
from dsh_resume.sdk.edits import replacements_of
from dsh_resume.sdk.tools import Tool, ToolMap, with_failure_text

_EXIT_LINE = re.compile(r"Command exited with code (-?\d{1,10})\s*\Z")

# Every two replacements are compared, so beyond these limits an edit is simply not made one call.
_MAX_REPLACEMENTS = 100
_MAX_OVERLAP = 64


class _Change(Record):
    old_text: str
    new_text: str


class _Edit(Record):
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
                return Edit(self.path, tuple(order))
        return None


def action_of(name: str, arguments: dict[str, Any] | str) -> Action | None:
    """Return what a call means. Models copy the `@` of a file mention into a path, and pi ignores it."""
    action = TOOLS.action_of(name, arguments)
    if isinstance(action, Read | Write | Edit) and action.path.startswith("@"):
        return structs.replace(action, path=action.path[1:])
    return action


def present(result: ToolResult) -> ToolResult:
    """Add the exit code to a failed command's text, as pi does, since most providers are not sent `isError`."""
    return with_failure_text(result, "Command exited with code {code}")


def exit_code_in(text: str) -> int | None:
    """Return the exit code with which a failed `bash` result ends."""
    match = _EXIT_LINE.search(text[-64:])
    return int(match[1]) if match else None


def _feeds_later(changes: Sequence[Replacement]) -> bool:
    """Return whether one replacement writes the text that a later one looks for."""
    return any(later.old in earlier.new for earlier, later in combinations(changes, 2))


def _edit_arguments(edit: Edit) -> dict[str, Any] | None:
    changes: Sequence[Replacement] | None = edit.replacements
    if not _fit_one_call(edit.replacements):
        changes = replacements_of(Edit(edit.path, hunks=edit.hunks))
    if not changes:
        return None
    edits = [{"oldText": change.old, "newText": change.new} for change in changes]
    return {"path": edit.path, "edits": edits}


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


_GREP = {name: name for name in ("pattern", "path", "glob", "literal", "context")} | {"ignoreCase": "ignore_case"}

TOOLS = ToolMap(
    Tool("bash", Run, {"command": "command"}),
    Tool("powershell", Run, {"command": "command"}, fixed={"shell": "powershell"}, offered=False),
    Tool("read", Read, {"path": "path", "offset": "first", "limit": "limit"}),
    Tool("write", Write, {"path": "path", "content": "content"}),
    Tool("edit", Edit, shape=_Edit, write=_edit_arguments),
    Tool("grep", Search, _GREP, offered=False),
    Tool("find", ListFiles, {"pattern": "glob", "path": "path"}, required=["glob"], offered=False),
    Tool("ls", ListFiles, {"path": "path"}, offered=False),
)
