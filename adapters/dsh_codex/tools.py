"""Maps Codex's tools to actions and back, and parses `apply_patch` and the text of outputs."""

import re
import shlex
from collections.abc import Iterable, Sequence
from json import dumps
from typing import Any, Literal

from msgspec import Raw, Struct, json, structs

from dsh_codex.records import ContentItem
from dsh_codex.settings import Config
from dsh_resume.ir import (
    Action,
    Content,
    Delegate,
    Delete,
    Edit,
    Move,
    Opaque,
    Patch,
    Plan,
    PlanItem,
    Read,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import Call, image_from_url, shaped
from dsh_resume.sdk.patches import format_patch, parse_patch

SCRIPT = "exec"
"""A code-mode model has only this tool, which takes JavaScript that calls the others."""

_SHELLS = ("sh", "bash", "zsh", "dash", "fish", "pwsh", "powershell")
STILL_RUNNING = "Script running"
_FAILED = "The tool call failed."

_HEADER = re.compile(
    r"(?:Command: .{0,20000}?\n(?=Chunk ID: ))?"
    r"(?:(?:Chunk ID:|Wall time:?|Original token count:|Total output lines:|Process running with) [^\n]*\n"
    r"|(?:Process exited with code|Exit code:) (?P<code>-?\d{1,10})\n"
    r"|Script (?P<script>completed|failed|terminated|running[^\n]*)\n)+"
    r"Output:(?:\n|\Z)",
    re.DOTALL,
)

_FAILURE = re.compile(
    rf"{re.escape(_FAILED)}|(?:Wall time: [^\n]*\n)?aborted(?: by user|\Z)|unsupported (?:custom tool )?call: "
    r"|(?:apply_patch verification|exec_command|write_stdin|collab spawn) failed|failed to parse function arguments"
    r"|(?:exec command|patch) rejected"
)


class _Outcome(Struct):
    exit_code: int


class _Wrapped(Struct):
    """The output of a command or a patch, as older releases wrap it."""

    output: str
    metadata: _Outcome


def action_of(name: str, arguments: dict[str, Any] | str, namespace: str | None = None) -> Action | None:
    """Return what a call means, if it is of one of Codex's own tools and its arguments have the right shape."""
    if name == "spawn_agent" and namespace in (None, "multi_agent_v1", "collaboration"):
        task = arguments.get("message") if isinstance(arguments, dict) else None
        return Delegate(task) if isinstance(task, str) else None
    if namespace not in (None, "functions"):
        return None
    match name, arguments:
        case ("apply_patch", str(patch)) | ("apply_patch", {"input": str(patch)}):
            return parse_patch(patch)
        case ("exec_command", {"cmd": str(command), **rest}) | ("shell_command", {"command": str(command), **rest}):
            return Run(
                command, shaped(rest.get("workdir"), str) or None, shell=_shell_of(shaped(rest.get("shell"), str))
            )
        case "shell" | "local_shell" | "container.exec", {"command": list(words), **rest}:
            return _argv_action(shaped(words, list[str]), shaped(rest.get("workdir"), str))
        case "view_image", {"path": str(path)}:
            return Read(path, image=True)
        case "update_plan", {"plan": list(steps)}:
            return _plan(steps)
    return None


def lacks(call: ToolCall, config: Config) -> bool:
    """Return whether the call is of a built-in tool that the configured model is not offered."""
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
    """Return the call that performs an action, wrapped in a script for a code-mode model."""
    call = _direct_call(action, config)
    if call is None or not config.code_mode:
        return call
    show = "image" if call.name == "view_image" else "text"
    return Call(SCRIPT, f"{show}(await tools.{call.name}({dumps(call.arguments, ensure_ascii=False)}));")


def run_of(argv: Sequence[str], cwd: str | None = None) -> Run:
    """Return the command that `argv` runs, without the shell that Codex wraps it in."""
    match argv:
        case [shell, *_, "-c" | "-lc" | "-Command", command] if len(argv) <= 4:
            if _name_of(shell) in _SHELLS:
                return Run(command, cwd, shell=_shell_of(shell))
    return Run(shlex.join(argv), cwd)


def _name_of(program: str) -> str:
    return program.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _shell_of(program: str | None) -> Literal["powershell"] | None:
    return "powershell" if _name_of(program or "") in ("pwsh", "powershell") else None


def _argv_action(argv: list[str] | None, cwd: str | None) -> Action | None:
    if not argv:
        return None
    if len(argv) == 2 and argv[0] == "apply_patch":
        return parse_patch(argv[1])
    return run_of(argv, cwd or None)


def _plan(steps: list[Any]) -> Plan | None:
    items = []
    for step in steps:
        match step:
            case {"step": str(text), "status": "pending" | "in_progress" | "completed"}:
                items.append(PlanItem(text, step["status"]))
            case _:
                return None
    return Plan(tuple(items))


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


def content_of(pieces: Iterable[ContentItem] | str | None) -> list[Content]:
    """Convert the content of a message or an output to IR parts."""
    if isinstance(pieces, str):
        return [Text(pieces)]
    return [_content(piece) for piece in pieces or ()]


def result_of(call_id: str, output: list[ContentItem] | str | dict[str, Any] | None) -> ToolResult:
    """Convert an output, and read from its header how the call went.

    The header is marked as injected only after a success: after a failure, another model needs it too.
    """
    if isinstance(output, dict):
        output = shaped(output.get("content"), str) or json.encode(output).decode()
    content = content_of(output or None)
    if not content or not isinstance(content[0], Text):
        return ToolResult(call_id, tuple(content))
    text = content[0].text
    if text.startswith('{"output":') and (wrapped := shaped(Raw(text.encode()), _Wrapped)):
        text = _with_exit_code(wrapped.metadata.exit_code, wrapped.output)
    header = _HEADER.match(text)
    if header is None:
        return ToolResult(call_id, tuple(content), is_error=bool(_FAILURE.match(text)))
    code = int(header["code"]) if header["code"] else None
    if code == 0 or header["script"] == "completed":
        body = text[header.end() :]
        content[:1] = [Text(header[0], injected=True), *([Text(body)] if body else [])]
    else:
        content[0] = Text(text)
    return ToolResult(call_id, tuple(content), is_error=bool(code) or header["script"] == "failed", exit_code=code)


def present(result: ToolResult) -> ToolResult:
    """Say in the text that a call failed, unless it says so already."""
    if not result.is_error:
        return result
    first, rest = "", result.content
    if rest and isinstance(rest[0], Text):
        first, rest = rest[0].text, rest[1:]
    if result_of(result.call_id, first).is_error:
        return result
    text = _with_exit_code(result.exit_code, first) if result.exit_code else f"{_FAILED}\n{first}"
    return structs.replace(result, content=(Text(text), *rest))


def display_text(result: ToolResult) -> str:
    """Return an output as the TUI shows it, without the header."""
    text = "\n".join(part.text for part in result.content if isinstance(part, Text) and not part.injected)
    header = _HEADER.match(text)
    return text[header.end() :] if header else text


def _content(piece: ContentItem) -> Content:
    if (text := piece.refusal if piece.text is None else piece.text) is not None:
        return Text(text)
    return image_from_url(piece.image_url) if piece.image_url else Opaque(piece.type)


def _with_exit_code(code: int, output: str) -> str:
    return f"Exit code: {code}\nOutput:\n{output}"
