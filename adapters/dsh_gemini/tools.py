"""Lists Gemini CLI's tools, and tells what a call began or ended."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from dsh_resume.ir import (
    ContextItem,
    Delegate,
    Edit,
    Fetch,
    ListFiles,
    Plan,
    PlanItem,
    Read,
    Run,
    Search,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk.tools import Tool, ToolMap

_URL = re.compile(r"https?://\S+")
_JOB = re.compile(r"Command (?:is running in background\. |moved to background \()PID: (\d+)")


class _Grep(Struct):
    pattern: str
    dir_path: str | None = None
    include_pattern: str | None = None
    exclude_pattern: str | None = None
    names_only: bool = False
    case_sensitive: bool = False
    fixed_strings: bool = False
    context: int | None = None

    def action(self) -> Search | None:
        if self.exclude_pattern:
            return None
        output: Literal["files", "lines"] = "files" if self.names_only else "lines"
        where = self.dir_path, self.include_pattern
        return Search(self.pattern, *where, not self.case_sensitive, self.fixed_strings, self.context, output)


def _grep(search: Search) -> dict[str, object] | None:
    """Return the arguments that the tool takes with or without ripgrep. With those alone, it ignores case."""
    if not search.ignore_case or search.literal or search.context or search.output == "count":
        return None
    optional = {"dir_path": search.path, "include_pattern": search.glob, "names_only": search.output == "files"}
    return {"pattern": search.pattern} | {name: value for name, value in optional.items() if value}


class _Fetch(Struct):
    prompt: str

    def action(self) -> Fetch | None:
        urls = _URL.findall(self.prompt)
        return Fetch(urls[0], self.prompt.removeprefix(urls[0]).strip() or None) if len(urls) == 1 else None


def _fetch(fetch: Fetch) -> dict[str, object]:
    question = fetch.question or ""
    return {"prompt": question if fetch.url in question else f"{fetch.url} {question}".strip()}


class _Todo(Struct):
    description: str
    status: Literal["pending", "in_progress", "completed", "cancelled", "blocked"]


class _Todos(Struct):
    todos: list[_Todo]

    def action(self) -> Plan:
        items = []
        for todo in self.todos:
            if todo.status == "cancelled" or todo.status == "blocked":
                status: Literal["pending", "completed"] = "pending" if todo.status == "blocked" else "completed"
                items.append(PlanItem(f"{todo.description} ({todo.status})", status))
            else:
                items.append(PlanItem(todo.description, todo.status))
        return Plan(tuple(items))


TOOLS = ToolMap(
    Tool("run_shell_command", Run, {"command": "command", "dir_path": "cwd", "description": "description"}),
    Tool("read_file", Read, {"file_path": "path", "start_line": "first", "end_line": "last"}),
    Tool("write_file", Write, {"file_path": "path", "content": "content"}),
    Tool(
        "replace",
        Edit,
        {"file_path": "path", "old_string": "old", "new_string": "new", "allow_multiple": "everywhere"},
        defaults={"instruction": "Replace the old text with the new."},
    ),
    Tool("list_directory", ListFiles, {"dir_path": "path"}, defaults={"dir_path": "."}),
    Tool("glob", ListFiles, {"pattern": "glob", "dir_path": "path"}),
    Tool("grep_search", Search, shape=_Grep, write=_grep),
    Tool("search_file_content", Search, shape=_Grep, offered=False),
    Tool("web_fetch", Fetch, shape=_Fetch, write=_fetch),
    Tool("invoke_agent", Delegate, {"prompt": "task"}, defaults={"agent_name": "generalist"}),
    Tool("write_todos", Plan, shape=_Todos, offered=False),  # Only some models get it.
)


def context_of(call: ToolCall, result: ToolResult) -> Iterator[ContextItem]:
    """Yield the skill, MCP server, plan mode or background job that a call brought in."""
    if result.is_error:
        return
    text = text_of(result.content)
    match call:
        case ToolCall(name="activate_skill", arguments={"name": str(name)}):
            yield ContextItem("skill", name)
        case ToolCall(name="enter_plan_mode"):
            yield ContextItem("plan-mode")
        case ToolCall(name="exit_plan_mode") if text.startswith("Plan approved"):
            yield ContextItem("plan-mode", active=False)
        case ToolCall(action=Run(command)) if job := _JOB.search(text[:100]):
            yield ContextItem("job", job[1], about=command)
        case ToolCall(name=name) if name.startswith("mcp_"):
            yield ContextItem("mcp", name.split("_")[1])
