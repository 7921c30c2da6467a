"""The steps that a code-mode script ran, from its text and from the display records that it caused."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct, structs

from dsh_codex.outputs import STILL_RUNNING, content_of
from dsh_codex.patches import as_action, format_patch
from dsh_codex.printed import with_printed
from dsh_codex.records import Change, Piece, Shown
from dsh_codex.scripts import Script, Written, parse_script
from dsh_codex.tools import SCRIPT, action_of, command_of
from dsh_resume.ir import Delete, Edit, FileChange, Image, Move, Nested, Read, Run, Text, ToolCall, ToolResult, Write
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import parse_unified

STEP_PREFIX = "exec-"
"""Opens the id of each display record that a script caused."""


class _Printed(Struct):
    """A command's outcome, as a script prints it when it prints all of it."""

    output: str
    exit_code: int


class Steps:
    """Records do not name their script, so they go to the scripts that are running."""

    def __init__(self) -> None:
        self._scripts: set[str] = set()
        self._steps: list[Nested] = []
        self._overlapping = False

    def new_turn(self) -> None:
        self._scripts.clear()

    def begin(self, call_id: str) -> None:
        self._overlapping = bool(self._scripts)
        if not self._scripts:
            self._steps.clear()
        self._scripts.add(call_id)

    def add(self, key: str, shown: Shown) -> None:
        if self._scripts and key.startswith(STEP_PREFIX) and (step := _step(key, shown)):
            self._steps.append(step)

    def finish(self, source: str, result: ToolResult) -> tuple[Nested, ...]:
        """All that a script ran, or nothing: a part of it would hide the output of the rest."""
        self._scripts.discard(result.call_id)
        if _is_running(result):
            return ()
        script = parse_script(source)
        steps = self._matched(script, result.call_id) or self._recorded(script, result.call_id)
        if steps:
            return with_printed(_with_images(steps, result), ToolCall(result.call_id, SCRIPT, source), result)
        match script:
            # The legacy format records no commands. A script of one call has that call's output.
            case Script([Written(name, arguments)], True) if arguments is not None:
                return (_only_step(_call(f"{result.call_id}-0", name, arguments), result),)
        return ()

    def _matched(self, script: Script, call_id: str) -> list[Nested]:
        """The record of each call that the script spells out. This also tells parallel scripts apart."""
        left, steps = list(self._steps), []
        for index, (name, arguments) in enumerate(script.calls):
            if arguments is None:
                return []
            call = _call(f"{call_id}-{index}", name, arguments)
            if name == "update_plan":
                steps.append(_plan_step(call))
            elif found := next((step for step in left if _same(step.call, call)), None):
                left.remove(found)
                steps.append(structs.replace(found, call=structs.replace(call, id=found.call.id)))
            else:
                return []
        if left and not script.straight and not self._overlapping:
            return []  # A loop may have run a call more than once.
        self._steps = left
        return steps

    def _recorded(self, script: Script, call_id: str) -> list[Nested]:
        """The records since the script began, if every call in it left one. A plan update leaves none."""
        plans = [
            _plan_step(_call(f"{call_id}-{index}", name, arguments))
            for index, (name, arguments) in enumerate(script.calls)
            if name == "update_plan" and arguments is not None
        ]
        steps = [*self._steps, *plans]
        missing = Counter(call.name for call in script.calls) - Counter(step.call.name for step in steps)
        return [] if missing or self._overlapping or not script.calls else steps


def _is_running(result: ToolResult) -> bool:
    return any(isinstance(part, Text) and part.text.startswith(STILL_RUNNING) for part in result.content[:1])


def _call(key: str, name: str, arguments: dict[str, Any] | str) -> ToolCall:
    return ToolCall(key, name, arguments, action_of(name, arguments))


def _only_step(call: ToolCall, result: ToolResult) -> Nested:
    content = tuple(part for part in result.content if not (isinstance(part, Text) and part.injected))
    match call.action, content:
        case Run(), [Text(text)] if printed := shaped(Raw(text.encode()), _Printed):
            return Nested(call, (Text(printed.output),), bool(printed.exit_code), printed.exit_code)
    return Nested(call, content, result.is_error)


def _plan_step(call: ToolCall) -> Nested:
    return Nested(call, (Text("Plan updated"),))


def _same(recorded: ToolCall, written: ToolCall) -> bool:
    if isinstance(recorded.action, Run) and isinstance(written.action, Run):
        return recorded.action.command == written.action.command
    return recorded.name == written.name


def _with_images(steps: list[Nested], result: ToolResult) -> tuple[Nested, ...]:
    """Only the script's output has the images: each goes to the step that viewed it, any others to the last step."""
    images = [part for part in result.content if isinstance(part, Image)]
    filled = []
    for step in steps:
        count = len(images) if step is steps[-1] else int(isinstance(step.call.action, Read))
        filled.append(structs.replace(step, content=(*step.content, *images[:count])))
        del images[:count]
    return tuple(filled)


def _step(key: str, shown: Shown) -> Nested | None:
    if shown.command:
        arguments = {"cmd": command_of(shown.command)} | ({"workdir": _path(shown.cwd)} if shown.cwd else {})
        call, output = _call(key, "exec_command", arguments), shown.aggregated_output
    elif shown.changes:
        changes = [each for path, change in shown.changes.items() for each in _changes(path, change)]
        call = ToolCall(key, "apply_patch", format_patch(changes) or "", as_action(changes))
        output = (shown.stdout or "") + (shown.stderr or "")
    elif shown.path:
        call, output = _call(key, "view_image", {"path": _path(shown.path)}), None
    elif shown.tool or shown.invocation:
        return _mcp_step(key, shown)
    else:
        return None
    return Nested(call, tuple(content_of(output or None)), shown.failed, shown.exit_code)


def _mcp_step(key: str, shown: Shown) -> Nested | None:
    use = shown.invocation or {"server": shown.server, "tool": shown.tool, "arguments": shown.arguments}
    call = ToolCall(key, f"mcp__{use.get('server')}__{use.get('tool')}", shaped(use.get("arguments"), dict) or {})
    match shown.result:
        case {"content": pieces} | {"Ok": {"content": pieces}}:
            return Nested(call, tuple(content_of(shaped(pieces, list[Piece]))), shown.failed)
    return None


def _changes(path: str, change: Change) -> Iterator[FileChange]:
    if change.type == "add":
        yield Write(path, change.content)
    elif change.type == "delete":
        yield Delete(path)
    elif hunks := parse_unified(change.unified_diff):
        yield Edit(path, hunks=hunks)
    if change.move_path:
        yield Move(path, change.move_path)


def _path(location: str) -> str:
    if not location.startswith("file://"):
        return location
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(location.removeprefix("file://")))
