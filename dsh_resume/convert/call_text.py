"""Describes tool calls and plans in words, for a model or a person."""

from collections.abc import Callable

from msgspec import json

from dsh_resume.ir import (
    Delegate,
    Delete,
    Edit,
    Fetch,
    ListFiles,
    Move,
    Patch,
    Plan,
    Read,
    Run,
    Search,
    ToolCall,
    Write,
)
from dsh_resume.term.wording import shortened

_LINE_LENGTH = 120
_CHECKBOXES = {"pending": "[ ]", "in_progress": "[~]", "completed": "[x]"}


def plan_text(plan: Plan) -> str:
    """Return a plan as a checklist under a heading."""
    lines = (f"- {_CHECKBOXES[item.status]} {item.text}" for item in plan.items)
    return "\n".join(["Plan ([x] done, [~] in progress):", *lines])


def arguments_text(call: ToolCall) -> str:
    """Return a call's arguments as JSON, or as they are if they are free text."""
    return call.arguments if isinstance(call.arguments, str) else json.encode(call.arguments).decode()


def call_text(call: ToolCall) -> str:
    """Return the whole call as text, for a target that has no tools."""
    if isinstance(call.action, Plan):
        return plan_text(call.action)
    details = call.action.command if isinstance(call.action, Run) else arguments_text(call)
    return f"[Called {call.name}: {details}]"


def call_line(call: ToolCall) -> str:
    """Return the tool's name and the call's subject, on one line."""
    return shortened(f"{call.name}: {call_subject(call)}", _LINE_LENGTH)


def call_subject(call: ToolCall, format_path: Callable[[str], str] = str) -> str:
    """Return what a call acts on, such as its command, pattern or file. Paths are formatted by `format_path`."""
    match call.action:
        case Run(command=subject) | Search(pattern=subject) | Fetch(url=subject) | Delegate(task=subject):
            return subject
        case Read(path=path) | Write(path=path) | Edit(path=path) | Delete(path=path) | Move(path=path):
            return format_path(path)
        case Patch(changes=changes):
            return ", ".join(format_path(change.path) for change in changes)
        case ListFiles(path=folder, glob=glob):
            return " ".join(filter(None, (format_path(folder) if folder else "", glob))) or "."
    return arguments_text(call)
