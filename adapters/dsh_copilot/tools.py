"""Lists Copilot CLI's tools, and tells what a call began or ended."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from dsh_resume.ir import (
    ContextItem,
    Delegate,
    Edit,
    Fetch,
    ListFiles,
    Read,
    Run,
    Search,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk.patches import parse_patch
from dsh_resume.sdk.tools import Tool, ToolMap

_OUTPUTS: dict[str, Literal["lines", "files", "count"]] = {
    "content": "lines",
    "files_with_matches": "files",
    "count": "count",
}
_STARTED = re.compile(r"<command (?:started in (?:detached )?background with|with) shellId: ([\w-]+)")
_ENDED = re.compile(r"<shellId: ([\w-]+) completed")


class _View(Struct):
    path: str
    view_range: tuple[int, int] | None = None

    def action(self) -> Read:
        first, last = self.view_range or (0, 0)
        is_image = self.path.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))
        return Read(self.path, first if first > 0 else None, last - first + 1 if 0 < first <= last else None, is_image)


def _view(read: Read) -> dict[str, object]:
    first = read.first or 1
    lines = {"view_range": [first, first + read.limit - 1 if read.limit else -1]}
    return {"path": read.path, **(lines if read.first or read.limit else {})}


class _Grep(Struct):
    pattern: str
    paths: str | tuple[str] | None = None
    path: str | None = None
    glob: str | None = None
    type: None = None
    output_mode: Literal["content", "files_with_matches", "count"] = "files_with_matches"
    ignore_case: bool = field(default=False, name="-i")
    context: int | None = field(default=None, name="-C")

    def action(self) -> Search:
        path = (self.paths[0] if isinstance(self.paths, tuple) else self.paths) or self.path
        return Search(self.pattern, path, self.glob, self.ignore_case, False, self.context, _OUTPUTS[self.output_mode])


def _grep(search: Search) -> dict[str, object] | None:
    mode = next(name for name, output in _OUTPUTS.items() if output == search.output)
    optional = {"paths": search.path, "glob": search.glob, "-i": search.ignore_case, "-C": search.context}
    given = {name: value for name, value in optional.items() if value}
    return None if search.literal else {"pattern": search.pattern, "output_mode": mode, **given}


def _tools(*, patches: bool) -> ToolMap:
    """Return the tools of a model that edits with `apply_patch`, or of any other."""
    shell = {"command": "command", "description": "description"}
    return ToolMap(
        Tool("bash", Run, shell, defaults={"description": "Run a command"}),
        Tool("powershell", Run, shell, offered=False),
        Tool("view", Read, shape=_View, write=_view),
        Tool("create", Write, {"path": "path", "file_text": "content"}, offered=not patches),
        Tool("edit", Edit, {"path": "path", "old_str": "old", "new_str": "new"}, offered=not patches),
        Tool("grep", Search, shape=_Grep, write=_grep, offered=not patches),
        Tool("rg", Search, shape=_Grep, write=_grep, offered=patches),
        Tool("glob", ListFiles, {"pattern": "glob", "paths": "path"}, required=["glob"]),
        Tool("web_fetch", Fetch, {"url": "url"}, offered=False),  # It is missing offline.
        Tool(
            "task",
            Delegate,
            {"prompt": "task", "description": "description"},
            defaults={"description": "A task", "name": "task", "agent_type": "general-purpose"},
        ),
    )


TOOLS, PATCHING_TOOLS = _tools(patches=False), _tools(patches=True)


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    if name == "apply_patch" and isinstance(arguments, str):
        return ToolCall(call_id, name, arguments, parse_patch(arguments))
    return TOOLS.call(call_id, name, arguments)


def jobs_of(call: ToolCall | None, result: ToolResult) -> Iterator[ContextItem]:
    """Yield the command that a call left running, or that it saw end or stopped."""
    text = text_of(result.content)
    match call:
        case ToolCall(action=Run(command)) if started := _STARTED.search(text):
            yield ContextItem("job", started[1], about=command)
        case ToolCall(name="read_bash") if ended := _ENDED.search(text):
            yield ContextItem("job", ended[1], active=False)
        case ToolCall(name="stop_bash", arguments={"shellId": shell}) if not result.is_error:
            yield ContextItem("job", str(shell), active=False)
