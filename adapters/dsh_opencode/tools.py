"""Lists the tools of both generations. GPT models get a tool for patches in place of `write` and `edit`."""

from functools import cache
from typing import Any

from msgspec import Struct, field, structs

from dsh_resume.ir import (
    Action,
    Delegate,
    Delete,
    Edit,
    Fetch,
    ListFiles,
    Patch,
    Plan,
    Read,
    Run,
    Search,
    ToolCall,
    Write,
)
from dsh_resume.sdk import Target, title_from
from dsh_resume.sdk.patches import parse_patch, patch_of
from dsh_resume.sdk.tools import Tool, ToolMap


class _PatchArguments(Struct):
    text: str = field(name="patchText")

    def action(self) -> Action | None:
        return parse_patch(self.text)


class _GrepArguments(Struct, rename="camel"):
    """Version 2 and Kilo each have options of their own."""

    pattern: str
    path: str | None = None
    include: str | None = None
    literal: bool = False
    ignore_case: bool = False
    case_sensitive: bool = True
    context: int | None = None

    def action(self) -> Action:
        ignores_case = self.ignore_case or not self.case_sensitive
        return Search(self.pattern, self.path, self.include, ignores_case, self.literal, self.context)


def _patch(action: Write | Edit | Delete | Patch) -> dict[str, Any] | None:
    text = patch_of(action)
    return None if text is None else {"patchText": text}


def _todos(plan: Plan) -> dict[str, Any]:
    return {"todos": [{"content": item.text, "status": item.status, "priority": "medium"} for item in plan.items]}


@cache
def _tools(generation: str | None, patches: bool) -> ToolMap:
    is_second = generation == "2"
    path, patch = ("path", "patch") if is_second else ("filePath", "apply_patch")
    edit = {path: "path", "oldString": "old", "newString": "new", "replaceAll": "everywhere"}
    search = {"pattern": "pattern", "path": "path", "include": "glob"}
    helper = {
        "description": lambda action: title_from(action.task),
        "agent" if is_second else "subagent_type": "general",
    }
    task = {"prompt": "task", "description": "description"}
    return ToolMap(
        Tool("shell" if is_second else "bash", Run, {"command": "command", "workdir": "cwd"}),
        Tool("read", Read, {path: "path", "offset": "first", "limit": "limit"}),
        Tool("write", Write, {path: "path", "content": "content"}, offered=not patches),
        Tool("edit", Edit, edit, offered=not patches),
        *(
            Tool(patch, kind, shape=_PatchArguments, write=_patch, offered=patches)
            for kind in (Write, Edit, Delete, Patch)
        ),
        Tool("grep", Search, search | ({"literal": "literal"} if is_second else {}), shape=_GrepArguments),
        Tool("glob", ListFiles, {"pattern": "glob", "path": "path"}, required=["glob"]),
        Tool("list", ListFiles, {"path": "path"}, offered=False),
        Tool("webfetch", Fetch, {"url": "url"}),
        Tool("todowrite", Plan, {"todos": "items"}, write=_todos, offered=not is_second),
        Tool("subagent" if is_second else "task", Delegate, task, defaults=helper),
    )


def offered(target: Target) -> ToolMap:
    return _tools(target.generation, _gets_patches(target))


def lacks(call: ToolCall, target: Target) -> bool:
    return call.name in (("write", "edit") if _gets_patches(target) else ("patch", "apply_patch"))


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    """Return a call with its action. A session that version 2 has copied has the calls of both generations."""
    call = _tools("1", False).call(call_id, name, arguments)
    return call if call.action else structs.replace(call, action=_tools("2", False).action_of(name, call.arguments))


def _gets_patches(target: Target) -> bool:
    model = (target.signer or "").partition("/")[2]
    return "gpt-" in model and "gpt-4" not in model and "oss" not in model
