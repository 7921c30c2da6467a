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

_BOXES = {"pending": "[ ]", "in_progress": "[~]", "completed": "[x]"}


def plan_text(plan: Plan) -> str:
    return "\n".join(["Plan ([x] done, [~] in progress):", *(f"- {_BOXES[i.status]} {i.text}" for i in plan.items)])


def arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.encode(call.arguments).decode()


def call_text(call: ToolCall) -> str:
    """The whole call."""
    if isinstance(call.action, Plan):
        return plan_text(call.action)
    return f"[Called {call.name}: {call.action.command if isinstance(call.action, Run) else arguments_text(call)}]"


def call_line(call: ToolCall, width: int = 120) -> str:
    """The tool's name and what it was aimed at, on one line."""
    return shortened(f"{call.name}: {call_subject(call)}", width)


def call_subject(call: ToolCall, spell: Callable[[str], str] = str) -> str:
    """What it was aimed at. Paths go through `spell`."""
    match call.action:
        case Run(command=subject) | Search(pattern=subject) | Fetch(url=subject) | Delegate(task=subject):
            return subject
        case Read(path=path) | Write(path=path) | Edit(path=path) | Delete(path=path) | Move(path=path):
            return spell(path)
        case Patch(changes=changes):
            return ", ".join(spell(change.path) for change in changes)
        case ListFiles(path=folder, glob=glob):
            return " ".join(filter(None, (folder and spell(folder), glob))) or "."
    return arguments_text(call)
