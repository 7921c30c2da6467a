"""Reads the calls of those tools of Claude Code which other agents have too, and which no table row can describe."""

import re
import shlex
from typing import Any, Literal

from msgspec import Struct, field

from dsh_resume.ir import Action, Edit, Plan, PlanItem, Replacement, Run, Search, ToolCall, ToolResult, text_of
from dsh_resume.sdk.values import shaped

__all__ = ["Change", "Grep", "MultiEdit", "Tasks", "grep_arguments"]

_GREP_OUTPUT: dict[str, Literal["lines", "files", "count"]] = {"content": "lines", "count": "count"}
_RG_OUTPUT = {"lines": "-n", "files": "-l", "count": "-c"}
_GLOB = re.compile(r"\S*\{\S*\}\S*|[^\s,]+")  # `Grep` takes a list, but does not split a glob with braces at commas.
_Status = Literal["pending", "in_progress", "completed"]
_CREATED = re.compile(r"Task #(\d{1,9}) created")


class Change(Struct, kw_only=True):
    """One replacement, as `Edit` and `MultiEdit` take it."""

    old_string: str
    new_string: str
    replace_all: bool = False

    def replacement(self) -> Replacement:
        return Replacement(self.old_string, self.new_string, self.replace_all)


class MultiEdit(Struct):
    """The arguments of `MultiEdit`, as the `shape` of a `Tool`."""

    file_path: str
    edits: list[Change]

    def action(self) -> Action | None:
        if not self.edits or not all(change.old_string for change in self.edits):
            return None
        return Edit(self.file_path, tuple(change.replacement() for change in self.edits))


class Grep(Struct):
    """The arguments of `Grep`, as the `shape` of a `Tool`."""

    pattern: str
    path: str | None = None
    glob: str | None = None
    include: str | None = None  # Release 1.0 has this in place of `glob`.
    type: str | None = None
    output_mode: str = ""
    ignore_case: bool = field(default=False, name="-i")
    around: int | None = field(default=None, name="-C")
    after: int | None = field(default=None, name="-A")
    before: int | None = field(default=None, name="-B")
    context: int | None = None
    multiline: bool = False
    only_matching: bool = field(default=False, name="-o")

    def action(self) -> Action:
        """Return a search, or the `rg` command that the tool ran if a search cannot say the same."""
        context = max(lines or 0 for lines in (self.context, self.around, self.after, self.before))
        output = _GREP_OUTPUT.get(self.output_mode, "files")
        globs = _GLOB.findall(self.glob or self.include or "")
        if not (self.type or self.multiline or self.only_matching or len(globs) > 1):
            return Search(
                self.pattern, self.path, globs[0] if globs else None, self.ignore_case, False, context or None, output
            )
        switches = {
            "-i": self.ignore_case,
            "-o": self.only_matching,
            "-U": self.multiline,
            "--multiline-dotall": self.multiline,
        }
        values = (
            *(("-C", self.context or self.around), ("-A", self.after), ("-B", self.before), ("--type", self.type)),
            *(("-g", glob) for glob in globs),
        )
        words = ["rg", _RG_OUTPUT[output], *(switch for switch, is_on in switches.items() if is_on)]
        words += (word for option, value in values if value for word in (option, str(value)))
        return Run(shlex.join([*words, "-e", self.pattern, *([self.path] if self.path else [])]))


def grep_arguments(search: Search) -> dict[str, Any] | None:
    """Return the arguments with which `Grep` does a search, as the `write` of a `Tool`. It takes no literal text."""
    if search.literal or (search.glob and _GLOB.findall(search.glob) != [search.glob]):
        return None
    mode = {"lines": "content", "files": "files_with_matches", "count": "count"}[search.output]
    options = {"path": search.path, "glob": search.glob, "-i": search.ignore_case, "-C": search.context}
    return {"pattern": search.pattern, "output_mode": mode, **{key: value for key, value in options.items() if value}}


class _TaskCreate(Struct):
    subject: str
    description: str | None = None


class _TaskUpdate(Struct, rename="camel"):
    task_id: str | int
    subject: str | None = None
    description: str | None = None
    status: _Status | Literal["deleted"] | None = None


class Tasks:
    """Follows `TaskCreate` and `TaskUpdate` calls to know the whole plan.

    A task is known by its call's id until the result gives its number.
    """

    def __init__(self) -> None:
        self._items: dict[str, PlanItem] = {}
        self._call_by_number: dict[str, str] = {}

    def plan_after(self, call: ToolCall) -> Plan | None:
        """Return the whole plan after this call, or `None` if the call does not change it.

        A task's description is only in the plan of the call that sets it: every later plan would repeat it.
        """
        if call.name == "TaskCreate" and (create := shaped(call.arguments, _TaskCreate)):
            key, description = call.id, create.description
            self._items[key] = PlanItem(create.subject, "pending")
        elif call.name == "TaskUpdate" and (update := shaped(call.arguments, _TaskUpdate)):
            key, description = self._call_by_number.get(str(update.task_id), ""), update.description
            if key not in self._items:
                return None
            item = self._items[key]
            if update.status == "deleted":
                del self._items[key]
            else:
                self._items[key] = PlanItem(update.subject or item.text, update.status or item.status)
        else:
            return None
        items = dict(self._items)
        if key in items and description and description != items[key].text:
            items[key] = PlanItem(f"{items[key].text} ({description})", items[key].status)
        return Plan(tuple(items.values()))

    def add_result(self, result: ToolResult) -> None:
        """Learn a new task's number from its result, or drop the task if creating it failed."""
        if result.call_id not in self._items:
            return
        if result.is_error:
            del self._items[result.call_id]
        elif created := _CREATED.match(text_of(result.content)):
            # A finished list is cleared, and then its numbers are given out again.
            number = created[1]
            earlier = self._call_by_number.get(number)
            if earlier is not None and earlier != result.call_id:
                self._items.pop(earlier, None)
            self._call_by_number[number] = result.call_id
