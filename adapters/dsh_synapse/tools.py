"""Maps Synapse's tools to actions and back. Most of them are the tools of deepagents."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from dsh_resume.ir import (
    Action,
    Delegate,
    Edit,
    ListFiles,
    Plan,
    PlanItem,
    Read,
    Replacement,
    Run,
    Search,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import Call, in_folder, shaped, title_from
from dsh_resume.sdk.edits import format_unified, parse_unified, replacements_of
from dsh_resume.sdk.tools import with_failure_text

Paths = Callable[[str], str]
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_EXIT_LINE = re.compile(r"\[Command (?:succeeded|failed) with exit code (-?\d{1,10})\]")

_OUTPUTS: dict[str, Literal["lines", "files", "count"]] = {
    "content": "lines",
    "files_with_matches": "files",
    "count": "count",
}


class _Todo(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class _Arguments(Struct):
    """The arguments of all tools together, which works because no name has two meanings."""

    intent: str | None = None
    command: str | None = None
    file_path: str | None = None
    path: str | None = None
    offset: int = 0
    limit: int | None = None
    content: str | None = None
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    patch: str = ""
    pattern: str | None = None
    glob: str | None = None
    case_insensitive: bool = False
    context_lines: int = 0
    output_mode: Literal["content", "files_with_matches", "count"] = "files_with_matches"
    todos: list[_Todo] | None = None
    description: str | None = None


def action_of(name: str, arguments: dict[str, Any] | str, paths: Paths) -> Action | None:
    """Return what a call means, or `None` for an unknown tool or for arguments that the tool would refuse."""
    args = shaped(arguments, _Arguments)
    if args is None:
        return None
    if args.file_path is not None:
        return _file_action(name, args, paths(args.file_path))
    folder = paths(args.path) if args.path else None
    match name:
        case "execute" if args.command is not None:
            return Run(args.command, description=args.intent)
        case "ls":
            return ListFiles(folder)
        case "find_files" | "glob" if args.pattern is not None:
            return ListFiles(folder, args.pattern.lstrip("/"))
        case "search_files" | "grep" if args.pattern is not None:
            return Search(
                args.pattern,
                folder,
                args.glob,
                ignore_case=args.case_insensitive,
                literal=name == "grep",
                context=args.context_lines or None,
                output=_OUTPUTS[args.output_mode],
            )
        case "write_todos" if args.todos is not None:
            return Plan(tuple(PlanItem(todo.content, todo.status) for todo in args.todos))
        case "task" if args.description is not None:
            return Delegate(args.description, args.intent)
    return None


def express(action: Action, cwd: Path) -> Call | None:
    """Return the call that performs an action, or `None` if no tool does."""
    match action:
        case Run(command, folder, description):
            intent = description or title_from(command) or "Run a command"
            if folder and cwd / folder != cwd:
                command = in_folder(command, folder)
            return _call("execute", intent, command=command)
        case Plan():
            return _call("write_todos", "Update the plan", todos=todos_of(action))
        case Delegate(task, description):
            intent = description or title_from(task) or "Delegate a task"
            return _call("task", intent, description=task, subagent_type="general-purpose")
        case Read() | Write() | Edit() | Search() | ListFiles() if path := _virtual(action.path or ".", cwd):
            return _express_at(action, path)
    return None


def present(call: ToolCall, result: ToolResult) -> ToolResult:
    """Add the exit code to a failed command's text, as Synapse does, since most providers are not sent `status`."""
    return with_failure_text(result, "\n[Command failed with exit code {code}]") if call.name == "execute" else result


def exit_code_in(text: str) -> int | None:
    """Return the exit code at the end of a command's output. Its `status` is `success` whatever happened."""
    codes = _EXIT_LINE.findall(text[-200:])
    return int(codes[-1]) if codes else None


def from_virtual(path: str) -> str:
    """Return a tool's path relative to the workspace, which Synapse's file tools call `/`."""
    return path if re.match(r"[A-Za-z]:[\\/]", path) else posixpath.normpath(path.lstrip("/"))


def todos_of(plan: Plan) -> list[dict[str, str]]:
    """Return a plan as the `write_todos` tool takes it."""
    return [{"content": item.text, "status": item.status} for item in plan.items]


def _file_action(name: str, args: _Arguments, path: str) -> Action | None:
    match name:
        case "read_file":
            first = args.offset + 1 if args.offset > 0 else None
            return Read(path, first, args.limit, path.lower().endswith(_IMAGE_SUFFIXES))
        case "write_file" if args.content is not None:
            return Write(path, args.content)
        case "edit_file" if args.old_string is not None and args.new_string is not None:
            return Edit(path, (Replacement(args.old_string, args.new_string, args.replace_all),))
        case "patch" if hunks := parse_unified(args.patch):
            return Edit(path, hunks=hunks)
    return None


def _virtual(path: str, cwd: Path) -> str | None:
    """Return a path as the file tools see it, or `None` outside the workspace, which only the shell can reach."""
    absolute = Path(posixpath.normpath((cwd / path).as_posix()))
    has_other_root = not Path(path).is_absolute() and re.match(r"~|[A-Za-z]:|\\\\", path)
    if has_other_root or not absolute.is_relative_to(cwd):
        return None
    return "/" + "/".join(absolute.relative_to(cwd).parts)


def _express_at(action: Read | Write | Edit | Search | ListFiles, path: str) -> Call | None:
    match action:
        case Read(_, first, limit):
            offset = first - 1 if first and first > 1 else None
            return _call("read_file", f"Read {path}", file_path=path, offset=offset, limit=limit)
        case Write(_, content):
            return _call("write_file", f"Write {path}", file_path=path, content=content)
        case Edit():
            return _express_edit(action, path)
        case ListFiles(_, glob):
            return _call(
                "find_files",
                f"List {path}" if glob in (None, "*") else f"Find {glob} in {path}",
                pattern=glob or "*",
                path=path,
            )
        case Search():
            pattern = re.escape(action.pattern) if action.literal else action.pattern
            return _call(
                "search_files",
                title_from(f"Search for {pattern}"),
                pattern=pattern,
                path=path,
                glob=action.glob,
                output_mode=next(mode for mode, output in _OUTPUTS.items() if output == action.output),
                case_insensitive=action.ignore_case or None,
                context_lines=action.context or None,
            )


def _express_edit(edit: Edit, path: str) -> Call | None:
    if len(edit.replacements) != 1 and edit.hunks and all(hunk.start for hunk in edit.hunks):
        return _call("patch", f"Edit {path}", file_path=path, patch=format_unified(edit.hunks))
    match replacements_of(edit):
        case [Replacement(old, new, everywhere)] if old:
            change = {"old_string": old, "new_string": new, "replace_all": everywhere or None}
            return _call("edit_file", f"Edit {path}", file_path=path, **change)
    return None


def _call(name: str, intent: str, **arguments: object) -> Call:
    """Return a call with its intent, which is all that the TUI shows of it."""
    return Call(name, {"intent": intent} | {key: value for key, value in arguments.items() if value is not None})
