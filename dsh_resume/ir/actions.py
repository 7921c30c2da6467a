"""Defines the actions: what a tool call means, in no agent's dialect."""

from typing import Literal

from msgspec import Struct


class Tagged(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    """A member of a union, told apart in JSON by its `type`."""


class Run(Tagged, frozen=True, tag="run"):
    """Run a shell command. `cwd` is set when the call names one, and `shell` when that is not a POSIX one."""

    command: str
    cwd: str | None = None
    description: str | None = None
    shell: Literal["powershell"] | None = None


class Read(Tagged, frozen=True, tag="read"):
    """Read a file: `limit` lines from line `first` (counted from 1). `image` says that it was viewed as an image."""

    path: str
    first: int | None = None
    limit: int | None = None
    image: bool = False


class Write(Tagged, frozen=True, tag="write"):
    """Create or replace a file."""

    path: str
    content: str


class Replacement(Struct, frozen=True, omit_defaults=True, gc=False):
    """A change of text. `old` occurs once, anywhere in a line or across lines, unless `everywhere` is set."""

    old: str
    new: str
    everywhere: bool = False


class Hunk(Struct, frozen=True, omit_defaults=True, gc=False):
    """A change of whole lines, as in a unified diff: each starts with a space, `-` or `+` and has no line end.

    `start` is the first line's number in the old file, where known. `anchor` is a line that comes before the hunk.
    """

    lines: tuple[str, ...]
    start: int | None = None
    anchor: str | None = None


class Edit(Tagged, frozen=True, tag="edit"):
    """Change one file. `replacements` (in order) and `hunks` are two forms of one change; either may be missing."""

    path: str
    replacements: tuple[Replacement, ...] = ()
    hunks: tuple[Hunk, ...] = ()


class Delete(Tagged, frozen=True, tag="delete"):
    """Remove a file."""

    path: str


class Move(Tagged, frozen=True, tag="move"):
    """Rename a file."""

    path: str
    to: str


FileChange = Write | Edit | Delete | Move


class Patch(Tagged, frozen=True, tag="patch"):
    """Make several file changes in one call, in order."""

    changes: tuple[FileChange, ...]


class Search(Tagged, frozen=True, tag="search"):
    """Search file contents for a regular expression, or for `literal` text."""

    pattern: str
    path: str | None = None
    glob: str | None = None
    ignore_case: bool = False
    literal: bool = False
    context: int | None = None
    output: Literal["lines", "files", "count"] = "lines"


class ListFiles(Tagged, frozen=True, tag="list"):
    """List the entries of a folder, or with `glob` the matching files below it."""

    path: str | None = None
    glob: str | None = None


class Fetch(Tagged, frozen=True, tag="fetch"):
    """Get a web page; `question` is what was wanted from it."""

    url: str
    question: str | None = None


class PlanItem(Struct, frozen=True, gc=False):
    """One step of a plan."""

    text: str
    status: Literal["pending", "in_progress", "completed"]


class Plan(Tagged, frozen=True, tag="plan"):
    """Update the plan. `items` is the whole plan as it stands after the call."""

    items: tuple[PlanItem, ...]


class Delegate(Tagged, frozen=True, tag="delegate"):
    """Hand a task to a subagent."""

    task: str
    description: str | None = None


Action = Run | Read | Write | Edit | Delete | Move | Patch | Search | ListFiles | Fetch | Plan | Delegate
