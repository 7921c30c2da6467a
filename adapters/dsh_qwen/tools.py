"""Lists Qwen Code's tools, and tells what a call began or ended."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from dsh_resume.ir import (
    Action,
    ContextItem,
    Delegate,
    Edit,
    Fetch,
    ListFiles,
    Plan,
    Read,
    Run,
    Search,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk import title_from
from dsh_resume.sdk.tools import Tool, ToolMap

_JOB = re.compile(r"Background shell started\.\nid: (\S+)")


class _Bridged(Struct):
    """A call of one of the tools that the model must first look up."""

    name: str
    arguments: dict[str, Any]

    def action(self) -> Action | None:
        return None if self.name == "tool_call" else TOOLS.action_of(self.name, self.arguments)


TOOLS: ToolMap = ToolMap(
    Tool("run_shell_command", Run, {"command": "command", "directory": "cwd", "description": "description"}),
    Tool("read_file", Read, {"file_path": "path", "offset": "skip", "limit": "limit"}),
    Tool("write_file", Write, {"file_path": "path", "content": "content"}),
    Tool("edit", Edit, {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
    Tool("glob", ListFiles, {"pattern": "glob", "path": "path"}, required=["glob"]),
    Tool("grep_search", Search, {"pattern": "pattern", "path": "path", "glob": "glob"}, fixed={"ignore_case": True}),
    Tool(
        "agent",
        Delegate,
        {"prompt": "task", "description": "description"},
        defaults={"description": lambda delegate: title_from(delegate.task)},
    ),
    Tool("task", Delegate, {"prompt": "task", "description": "description"}, offered=False),
    Tool("list_directory", ListFiles, {"path": "path"}, offered=False),
    Tool("web_fetch", Fetch, {"url": "url", "prompt": "question"}, offered=False),
    Tool("todo_write", Plan, {"todos": "items"}, offered=False),
    Tool("tool_call", Run, shape=_Bridged, offered=False),
)


def context_of(call: ToolCall, result: ToolResult) -> Iterator[ContextItem]:
    """Yield the skill, MCP server, plan mode or background job that a call brought in."""
    if result.is_error:
        return
    text = text_of(result.content)
    match call:
        case ToolCall(name="tool_call", arguments={"name": str(name), "arguments": dict(inner)}) if name != call.name:
            yield from context_of(ToolCall(call.id, name, inner), result)
        case ToolCall(name="skill", arguments={"skill": str(name)}):
            yield ContextItem("skill", name)
        case ToolCall(name="enter_plan_mode"):
            yield ContextItem("plan-mode")
        case ToolCall(name="exit_plan_mode") if text.startswith("User approved"):
            yield ContextItem("plan-mode", active=False)
        case ToolCall(name="task_stop", arguments={"task_id": str(job)}):
            yield ContextItem("job", job, active=False)
        case ToolCall(action=Run(command)) if started := _JOB.match(text):
            yield ContextItem("job", started[1], about=command)
        case ToolCall(name=name) if name.startswith("mcp__"):
            yield ContextItem("mcp", name.split("__")[1])
