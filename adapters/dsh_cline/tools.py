"""Lists Cline's tools, and reads their results. Most take a list, and give an outcome for each item of it."""

import re
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, json

from dsh_resume.ir import (
    Action,
    Content,
    Delegate,
    Edit,
    Fetch,
    Image,
    Nested,
    Patch,
    Read,
    Replacement,
    Run,
    Search,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import Call, shaped
from dsh_resume.sdk.patches import parse_patch, patch_of
from dsh_resume.sdk.tools import Tool, ToolMap

_LISTS = {
    "run_commands": "commands",
    "read_files": "files",
    "search_codebase": "queries",
    "fetch_web_content": "requests",
}
_TEXT = "text"  # The table's name for an item that is only a text.
_EXIT = re.compile(r"Command exited with code (\d{1,9})")


class _Editor(Struct):
    path: str
    new_text: str
    old_text: str | None = None
    insert_line: None = None

    def action(self) -> Action:
        change = Replacement(self.old_text or "", self.new_text)
        return Edit(self.path, (change,)) if self.old_text else Write(self.path, self.new_text)


class _Patch(Struct):
    input: str

    def action(self) -> Action | None:
        return parse_patch(self.input)


# A tool that takes a list is in the table with one item of it.
_TOOLS = ToolMap(
    Tool("run_commands", Run, {_TEXT: "command"}),
    Tool("read_files", Read, {"path": "path", "start_line": "first", "end_line": "last"}),
    Tool("search_codebase", Search, {_TEXT: "pattern"}, fixed={"ignore_case": True}),
    Tool("fetch_web_content", Fetch, {"url": "url", "prompt": "question"}, defaults={"prompt": "Read the page."}),
    Tool("editor", Write, {"path": "path", "new_text": "content"}, shape=_Editor),
    Tool("editor", Edit, {"path": "path", "old_text": "old", "new_text": "new"}),
    Tool("apply_patch", Patch, shape=_Patch, offered=False),
    Tool("spawn_agent", Delegate, {"task": "task"}, defaults={"systemPrompt": "Do the task, and report."}),
)


def express(action: Action, cwd: Path, *, patches: bool) -> Call | None:
    """Return the call for an action. A model that `patches` has `apply_patch` in place of `editor`."""
    if patches and (patch := patch_of(action)):
        return Call("apply_patch", {"input": patch})
    call = _TOOLS.express(action, cwd)
    if call is None or isinstance(call.arguments, str) or (patches and call.name == "editor"):
        return None
    key = _LISTS.get(call.name)
    return Call(call.name, {key: [call.arguments.get(_TEXT, call.arguments)]}) if key else call


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    """Return a call. One with several items has no action: its result has a nested call for each."""
    call = _TOOLS.call(call_id, name, arguments)
    match _items(call):
        case [item]:
            action = _TOOLS.action_of(name, {_TEXT: item} if isinstance(item, str) else item)
            return ToolCall(call_id, name, call.arguments, action)
    return call


def _items(call: ToolCall | None) -> list[Any]:
    items = call.arguments.get(_LISTS.get(call.name, "")) if call and isinstance(call.arguments, dict) else None
    return items if isinstance(items, list) else []


class _Outcome(Struct, forbid_unknown_fields=True):
    query: str
    result: Any
    success: bool
    error: str | None = None
    duration: float | None = None

    def content(self) -> tuple[Content, ...]:
        is_repeated = isinstance(self.result, str) and (self.error or "") in self.result
        return _content(self.result) + _content(None if is_repeated else self.error)

    @property
    def exit_code(self) -> int | None:
        return int(code[1]) if (code := _EXIT.match(self.error or "")) else None


def read_result(block: dict[str, Any], call: ToolCall | None) -> ToolResult:
    """Return a result with the text of its outcomes, which Cline stores and sends as JSON."""
    call_id, content, is_error = block["tool_use_id"], block.get("content"), block.get("is_error") is True
    if isinstance(content, str) and block.get("name") in ("editor", "apply_patch"):
        outcomes = shaped(Raw(f"[{content}]".encode()), list[_Outcome])
    else:
        outcomes = shaped(content, list[_Outcome]) if isinstance(content, list) else None
    if not outcomes:
        return ToolResult(call_id, _content(content), is_error)
    is_error = is_error or not all(outcome.success for outcome in outcomes)
    if len(outcomes) == 1:
        return ToolResult(call_id, outcomes[0].content(), is_error, outcomes[0].exit_code)
    nested = []
    if call and len(items := _items(call)) == len(outcomes):
        for item, outcome in zip(items, outcomes, strict=True):
            single = read_call(call_id, call.name, {_LISTS[call.name]: [item]})
            nested.append(Nested(single, outcome.content(), not outcome.success, outcome.exit_code))
    parts = tuple(part for outcome in outcomes for part in (Text(f"{outcome.query}:"), *outcome.content()))
    return ToolResult(call_id, parts, is_error, nested=tuple(nested))


def _content(value: Any) -> tuple[Content, ...]:
    """Return text and images as such, and any other value as the JSON that the model is sent."""
    match value:
        case None | "":
            return ()
        case str(text) | {"type": "text", "text": str(text)}:
            return (Text(text),)
        case {"type": "image", "data": str(data)} as image if kind := image.get("mediaType") or image.get("mimeType"):
            return (Image(str(kind), data),)
        case list():
            return tuple(part for item in value for part in _content(item))
    return (Text(json.encode(value).decode()),)
