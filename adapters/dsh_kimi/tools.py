"""Lists the tools of Kimi Code. They have the names of Claude Code's, and other arguments."""

from typing import Any, Literal

from msgspec import Struct, field

from dsh_resume.ir import Delegate, Edit, Fetch, ListFiles, Plan, PlanItem, Read, Run, Search, Write
from dsh_resume.sdk import title_from
from dsh_resume.sdk.tools import Tool, ToolMap

_OUTPUTS: dict[str, Literal["lines", "files", "count"]] = {
    "content": "lines",
    "files_with_matches": "files",
    "count_matches": "count",
}


class _Read(Struct):
    path: str
    line_offset: int | None = None
    n_lines: int | None = None

    def action(self) -> Read | None:
        """A negative offset counts from the file's end, which an action cannot say."""
        return None if (self.line_offset or 0) < 0 else Read(self.path, self.line_offset, self.n_lines)


class _Write(Struct):
    path: str
    content: str
    mode: str = "overwrite"

    def action(self) -> Write | None:
        return Write(self.path, self.content) if self.mode == "overwrite" else None


class _Grep(Struct):
    pattern: str
    path: str | None = None
    glob: str | None = None
    output_mode: Literal["content", "files_with_matches", "count_matches"] = "files_with_matches"
    ignore_case: bool = field(default=False, name="-i")
    context: int | None = field(default=None, name="-C")

    def action(self) -> Search:
        output = _OUTPUTS[self.output_mode]
        return Search(self.pattern, self.path, self.glob, self.ignore_case, context=self.context, output=output)


class _Todo(Struct):
    title: str
    status: Literal["pending", "in_progress", "done"]


class _TodoList(Struct):
    todos: list[_Todo]

    def action(self) -> Plan:
        return Plan(tuple(PlanItem(t.title, "completed" if t.status == "done" else t.status) for t in self.todos))


def _grep(search: Search) -> dict[str, Any] | None:
    mode = next(name for name, output in _OUTPUTS.items() if output == search.output)
    optional = {"path": search.path, "glob": search.glob, "-i": search.ignore_case, "-C": search.context}
    given = {name: value for name, value in optional.items() if value}
    return None if search.literal else {"pattern": search.pattern, **given, "output_mode": mode}


def _glob(listing: ListFiles) -> dict[str, Any] | None:
    return {"pattern": listing.glob, **({"path": listing.path} if listing.path else {})} if listing.glob else None


def _todos(plan: Plan) -> dict[str, Any]:
    return {"todos": [{"title": item.text, "status": item.status.replace("completed", "done")} for item in plan.items]}


TOOLS = ToolMap(
    Tool("Bash", Run, {"command": "command", "cwd": "cwd", "description": "description"}),
    Tool("ReadMediaFile", Read, {"path": "path"}, fixed={"image": True}),
    Tool("Read", Read, {"path": "path", "line_offset": "first", "n_lines": "limit"}, shape=_Read),
    Tool("Write", Write, {"path": "path", "content": "content"}, shape=_Write),
    Tool("Edit", Edit, {"path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
    Tool("Grep", Search, shape=_Grep, write=_grep),
    Tool("Glob", ListFiles, {"pattern": "glob", "path": "path"}, write=_glob),
    Tool("FetchURL", Fetch, {"url": "url"}),
    Tool("TodoList", Plan, shape=_TodoList, write=_todos),
    Tool(
        "Agent",
        Delegate,
        {"prompt": "task", "description": "description"},
        defaults={"description": lambda delegate: title_from(delegate.task) or "Do a task"},
    ),
)
