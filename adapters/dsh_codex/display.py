"""The screen's copy of a conversation: Codex shows these items, never the ones that its model is sent."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dsh_codex.outputs import shown_text
from dsh_codex.scripts import Script, Written, parse_script
from dsh_codex.steps import STEP_PREFIX
from dsh_codex.tools import SCRIPT, action_of
from dsh_resume.ir import (
    Action,
    Delete,
    Edit,
    FileChange,
    Image,
    Move,
    Node,
    Patch,
    Read,
    Reasoning,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import derived_uuid
from dsh_resume.sdk.edits import format_unified, shown_hunks

Json = dict[str, Any]


def prompt_item(node: Node) -> Json:
    images = ["[image]" for part in node.parts if isinstance(part, Image)]
    return {"type": "UserMessage", "content": [{"type": "text", "text": " ".join([*images, node.text]).strip()}]}


def reply_items(node: Node) -> Iterator[Json]:
    for part in node.parts:
        if isinstance(part, Reasoning) and part.text:
            yield {"type": "Reasoning", "summary_text": [part.text]}
        elif isinstance(part, Text) and part.text:
            yield {"type": "AgentMessage", "content": [{"type": "Text", "text": part.text}]}


def call_items(call: ToolCall, result: ToolResult, cwd: Path) -> Iterator[Json]:
    """A script is shown as the steps that it ran."""
    steps = [(step.call, ToolResult("", step.content, step.is_error, step.exit_code)) for step in result.nested]
    if not steps and call.name == SCRIPT and isinstance(call.arguments, str):
        match parse_script(call.arguments):
            case Script([Written(name, arguments)], True) if arguments is not None and action_of(name, arguments):
                steps = [(ToolCall("", name, arguments), result)]
    for index, (step, outcome) in enumerate(steps):
        yield {"id": STEP_PREFIX + derived_uuid(call.id, index), **_call_item(step, outcome, cwd)}
    if not steps:
        yield {"id": call.id, **_call_item(call, result, cwd)}


def _call_item(call: ToolCall, result: ToolResult, cwd: Path) -> Json:
    action: Action | None = call.action or action_of(call.name, call.arguments, call.namespace)
    status, output = "failed" if result.is_error else "completed", shown_text(result)
    match action:
        case Run():
            return {
                "type": "CommandExecution",
                "command": ["bash", "-lc", action.command],
                "cwd": (cwd / (action.cwd or "")).as_uri(),
                "parsed_cmd": [],
                "source": "agent",
                "status": status,
                "aggregated_output": output,
                "exit_code": _exit_code(result),
            }
        case Write() | Edit() | Delete() | Move() | Patch():
            changes = _changes(action.changes if isinstance(action, Patch) else [action], result, cwd)
            return {"type": "FileChange", "status": status, "changes": changes, "stdout": output}
        case Read(image=True) if not result.is_error:
            return {"type": "ImageView", "path": (cwd / action.path).as_uri()}
    return {
        "type": "McpToolCall",
        "server": call.namespace or "tool",
        "tool": call.name,
        "arguments": call.arguments,
        "status": status,
        "result": {"content": [{"type": "text", "text": output}]},
    }


def _exit_code(result: ToolResult) -> int:
    """Codex drops an item whose code does not fit 32 bits, and needs one to show a failure."""
    return result.exit_code if result.exit_code and abs(result.exit_code) < 1 << 31 else int(result.is_error)


def _changes(changes: Sequence[FileChange], result: ToolResult, cwd: Path) -> Json:
    shown: dict[str, Json] = {}
    for change in changes:
        path = str(cwd / change.path)
        match change:
            case Write():
                shown[path] = {"type": "add", "content": change.content}
            case Delete():
                shown[path] = {"type": "delete", "content": ""}
            case Edit():
                shown[path] = {"type": "update", "unified_diff": format_unified(result.hunks or shown_hunks(change))}
            case Move():
                shown.setdefault(path, {"type": "update", "unified_diff": ""})["move_path"] = str(cwd / change.to)
    return shown
