"""Codex's tools as actions, and actions as calls of Codex's tools."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from dsh_codex.patches import format_patch, parse_patch
from dsh_codex.settings import Config
from dsh_resume.ir import Action, Delegate, Delete, Edit, Move, Patch, Plan, PlanItem, Read, Run, ToolCall, Write
from dsh_resume.sdk import Call, shaped

SCRIPT = "exec"
"""The one tool of a code-mode model: JavaScript that calls the others."""

_SHELLS = ("sh", "bash", "zsh", "dash", "fish", "pwsh", "powershell")


def action_of(name: str, arguments: dict[str, Any] | str, namespace: str | None = None) -> Action | None:
    """What a call means, if it is one of Codex's own tools and its arguments have the right shape."""
    if name == "spawn_agent" and namespace in (None, "multi_agent_v1", "collaboration"):
        task = arguments.get("message") if isinstance(arguments, dict) else None
        return Delegate(task) if isinstance(task, str) else None
    if namespace not in (None, "functions"):
        return None
    match name, arguments:
        case ("apply_patch", str(patch)) | ("apply_patch", {"input": str(patch)}):
            return parse_patch(patch)
        case ("exec_command", {"cmd": str(command), **rest}) | ("shell_command", {"command": str(command), **rest}):
            return Run(command, shaped(rest.get("workdir"), str) or None)
        case "shell" | "local_shell" | "container.exec", {"command": list(words), **rest}:
            return _argv_action(shaped(words, list[str]), shaped(rest.get("workdir"), str))
        case "view_image", {"path": str(path)}:
            return Read(path, image=True)
        case "update_plan", {"plan": list(steps)}:
            return _plan(steps)
    return None


def _argv_action(argv: list[str] | None, cwd: str | None) -> Action | None:
    if not argv:
        return None
    if len(argv) == 2 and argv[0] == "apply_patch":
        return parse_patch(argv[1])
    return Run(command_of(argv), cwd or None)


def command_of(argv: Sequence[str]) -> str:
    """The command line that `argv` runs, without the shell that Codex wraps it in."""
    match argv:
        case [shell, *_, "-c" | "-lc" | "-Command", command] if len(argv) <= 4:
            if shell.replace("\\", "/").rpartition("/")[2].removesuffix(".exe") in _SHELLS:
                return command
    return shlex.join(argv)


def _plan(steps: list[Any]) -> Plan | None:
    items = []
    for step in steps:
        match step:
            case {"step": str(text), "status": "pending" | "in_progress" | "completed"}:
                items.append(PlanItem(text, step["status"]))
            case _:
                return None
    return Plan(tuple(items))


def lacks(call: ToolCall, config: Config) -> bool:
    """Whether the call is of a built-in tool that the configured model is not offered."""
    if call.namespace not in (None, "functions"):
        return False
    offered = {
        SCRIPT: config.code_mode,
        "apply_patch": config.patch_tool and not config.code_mode,
        "update_plan": config.plan_tool and not config.code_mode,
        **dict.fromkeys(("exec_command", "write_stdin", "view_image"), not config.code_mode),
    }
    return not offered.get(call.name, True)


def express(action: Action, config: Config) -> Call | None:
    call = _direct_call(action, config)
    if call is None or not config.code_mode:
        return call
    show = "image" if call.name == "view_image" else "text"
    return Call(SCRIPT, f"{show}(await tools.{call.name}({json.dumps(call.arguments, ensure_ascii=False)}));")


def _direct_call(action: Action, config: Config) -> Call | None:
    match action:
        case Run(command, cwd):
            return Call("exec_command", {"cmd": command, "workdir": cwd} if cwd else {"cmd": command})
        case Read(path, image=True):
            return Call("view_image", {"path": path})
        case Plan(items) if config.plan_tool:
            return Call("update_plan", {"plan": [{"step": item.text, "status": item.status} for item in items]})
        case Write() | Edit() | Delete() | Move() | Patch() if config.patch_tool:
            patch = format_patch(action.changes if isinstance(action, Patch) else [action])
            return None if patch is None else Call("apply_patch", patch)
    return None
