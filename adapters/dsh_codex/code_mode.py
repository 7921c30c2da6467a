"""Finds the calls that a code-mode script made, from its text and its display records. Nothing is run."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from json import dumps
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec import Raw, Struct, json, structs

from dsh_codex.records import Change, ContentItem, DisplayRecord
from dsh_codex.tools import (
    SCRIPT,
    STILL_RUNNING,
    action_of,
    content_of,
    display_text,
    run_of,
)
from dsh_resume.ir import (
    Delete,
    Edit,
    FileChange,
    Image,
    Move,
    Nested,
    Read,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import parse_unified
from dsh_resume.sdk.patches import as_action, format_patch

_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`"""
_TOKEN = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|[\w$]+|=>|\S", re.DOTALL)
_ESCAPE = re.compile(r"""\\(?:x([0-9a-fA-F]{2})|(.))|(")""", re.DOTALL)
_BRANCHING = frozenset({"for", "while", "do", "if", "switch", "function", "=>", "?"})

STEP_PREFIX = "exec-"
"""The id of each display record that a script caused starts with this."""

_PRINTED_LABEL = "[The script that made this call also printed]"
_TRUNCATION_NOTICE = re.compile(r"\AWarning: truncated output|\ATotal output lines: |…\d+ (?:tokens|chars) truncated…")
_ENVELOPE_KEYS = frozenset({"chunk_id", "wall_time_seconds", "exit_code", "original_token_count", "isError", "type"})
_MAX_DEPTH = 8


class ScriptCall(NamedTuple):
    """A call in the script's text. `arguments` is `None` if the script computes them."""

    name: str
    arguments: dict[str, Any] | str | None


class Script(NamedTuple):
    """The calls in a script's text. In a `straight` script, each call runs once, in order.

    That holds if nothing branches before the last call. What follows it only prints.
    """

    calls: list[ScriptCall]
    straight: bool


class _Printed(Struct):
    """A command's outcome, as a script prints it when it prints all of it."""

    output: str
    exit_code: int


@lru_cache(maxsize=8)  # A call and its result both need it.
def parse_script(source: str) -> Script:
    """Return the `tools.NAME(...)` calls in a script, with their arguments where those are literal."""
    tokens = [token for token in _TOKEN.findall(source) if not token.startswith(("//", "/*"))]
    constants: dict[str, str] = {}
    calls, last_call = [], 0
    for index, token in enumerate(tokens):
        if token == "const":
            match tokens[index + 1 : index + 5]:
                case [name, "=", value, ";"] if _is_string(value):
                    constants[name] = value
        elif token == "tools":
            last_call = index
            match tokens[index + 1 : index + 4]:
                case [".", name, "("]:
                    calls.append(ScriptCall(name, _literal(tokens, index + 4, constants)))
                case _:
                    calls.append(ScriptCall("", None))
    return Script(calls, _BRANCHING.isdisjoint(tokens[:last_call]))


class ScriptSteps:
    """Works out which steps each script ran.

    A display record does not name its script, so it goes to the scripts that are running.
    """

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

    def add(self, call_id: str, display: DisplayRecord) -> None:
        if self._scripts and call_id.startswith(STEP_PREFIX) and (step := _step(call_id, display)):
            self._steps.append(step)

    def finish(self, source: str, result: ToolResult) -> tuple[Nested, ...]:
        """Return all the steps that a script ran, or none: some of them would hide the output of the rest."""
        self._scripts.discard(result.call_id)
        if _is_running(result):
            return ()
        script = parse_script(source)
        steps = self._matched_steps(script, result.call_id) or self._recorded_steps(script, result.call_id)
        if steps:
            return _with_printed(_with_images(steps, result), ToolCall(result.call_id, SCRIPT, source), result)
        match script:
            # The legacy format records no commands. A script of one call has that call's output.
            case Script([ScriptCall(name, arguments)], straight=True) if arguments is not None:
                return (_only_step(_call(f"{result.call_id}-0", name, arguments), result),)
        return ()

    def _matched_steps(self, script: Script, call_id: str) -> list[Nested]:
        """Return the recorded step for each call in the script's text. This also tells parallel scripts apart."""
        unmatched, steps = list(self._steps), []
        for index, (name, arguments) in enumerate(script.calls):
            if arguments is None:
                return []
            call = _call(f"{call_id}-{index}", name, arguments)
            if name == "update_plan":
                steps.append(_plan_step(call))
            elif recorded := next((step for step in unmatched if _is_same_call(step.call, call)), None):
                unmatched.remove(recorded)
                steps.append(structs.replace(recorded, call=structs.replace(call, id=recorded.call.id)))
            else:
                return []
        if unmatched and not script.straight and not self._overlapping:
            return []  # A loop may have run a call more than once.
        self._steps = unmatched
        return steps

    def _recorded_steps(self, script: Script, call_id: str) -> list[Nested]:
        """Return the steps recorded since the script began, if each of its calls left one. Plan updates do not."""
        plans = [
            _plan_step(_call(f"{call_id}-{index}", name, arguments))
            for index, (name, arguments) in enumerate(script.calls)
            if name == "update_plan" and arguments is not None
        ]
        steps = [*self._steps, *plans]
        missing = Counter(call.name for call in script.calls) - Counter(step.call.name for step in steps)
        return [] if missing or self._overlapping or not script.calls else steps


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'`"


def _literal(tokens: list[str], start: int, constants: dict[str, str]) -> dict[str, Any] | str | None:
    """Return the argument that begins at `start`, or `None` if it is computed.

    The tokens are rewritten as JSON, so whatever is not a literal fails to decode.
    """
    pieces: list[str] = []
    for index in range(start, len(tokens) - 1):
        token, following = tokens[index], tokens[index + 1]
        if token in "()":
            break
        if following == ":" and not _is_string(token):
            pieces.append(dumps(token))
            continue
        if token in constants and pieces[-1:] in (["{"], [","]) and following in ",}" and "[" not in pieces:
            pieces.append(f"{dumps(token)}:")  # `{cmd}` is short for `{cmd: cmd}`.
        if _is_string(token := constants.get(token, token)):
            if token[0] == "`" and "${" in token:
                return None
            pieces.append(_json_string(token))
        elif token != "," or following not in "}])":
            pieces.append(token)
    value = shaped(Raw("".join(pieces).encode()), object)
    return value if isinstance(value, dict | str) else None


def _json_string(token: str) -> str:
    """Rewrite a JavaScript string literal as a JSON one."""

    def convert(match: re.Match[str]) -> str:
        code, escaped, quote = match.groups()
        if code:
            return f"\\u00{code}"
        if quote:
            return '\\"'
        return escaped if escaped in "'`$" else match[0]

    return '"' + _ESCAPE.sub(convert, token[1:-1]).replace("\n", "\\n").replace("\t", "\\t") + '"'


def _is_running(result: ToolResult) -> bool:
    return any(isinstance(part, Text) and part.text.startswith(STILL_RUNNING) for part in result.content[:1])


def _call(call_id: str, name: str, arguments: dict[str, Any] | str) -> ToolCall:
    return ToolCall(call_id, name, arguments, action_of(name, arguments))


def _only_step(call: ToolCall, result: ToolResult) -> Nested:
    """Return the single step of a script, with the script's output as its own."""
    content = tuple(part for part in result.content if not (isinstance(part, Text) and part.injected))
    match call.action, content:
        case Run(), [Text(text)] if printed := shaped(Raw(text.encode()), _Printed):
            return Nested(call, (Text(printed.output),), is_error=printed.exit_code != 0, exit_code=printed.exit_code)
    return Nested(call, content, result.is_error)


def _plan_step(call: ToolCall) -> Nested:
    return Nested(call, (Text("Plan updated"),))


def _is_same_call(recorded: ToolCall, written: ToolCall) -> bool:
    if isinstance(recorded.action, Run) and isinstance(written.action, Run):
        return recorded.action.command == written.action.command
    return recorded.name == written.name


def _with_images(steps: list[Nested], result: ToolResult) -> tuple[Nested, ...]:
    """Give each image in a script's output to the step that viewed it, and any others to the last step.

    The display records hold no images.
    """
    images = [part for part in result.content if isinstance(part, Image)]
    filled = []
    for number, step in enumerate(steps, 1):
        count = 1 if isinstance(step.call.action, Read) else 0
        if number == len(steps):
            count = len(images)
        filled.append(structs.replace(step, content=(*step.content, *images[:count])))
        del images[:count]
    return tuple(filled)


def _step(call_id: str, display: DisplayRecord) -> Nested | None:
    """Convert a display record to a step. Return `None` for a kind that is not known."""
    if display.command:
        run = run_of(display.command)
        arguments = {"cmd": run.command} | ({"workdir": _path(display.cwd)} if display.cwd else {})
        arguments |= {"shell": run.shell} if run.shell else {}
        call, output = _call(call_id, "exec_command", arguments), display.aggregated_output
    elif display.changes:
        changes = [action for path, change in display.changes.items() for action in _changes(path, change)]
        call = ToolCall(call_id, "apply_patch", format_patch(changes) or "", as_action(changes))
        output = (display.stdout or "") + (display.stderr or "")
    elif display.path:
        call, output = _call(call_id, "view_image", {"path": _path(display.path)}), None
    elif display.tool or display.invocation:
        return _mcp_step(call_id, display)
    else:
        return None
    return Nested(call, tuple(content_of(output or None)), display.failed, display.exit_code)


def _mcp_step(call_id: str, display: DisplayRecord) -> Nested | None:
    invocation = display.invocation or {"server": display.server, "tool": display.tool, "arguments": display.arguments}
    call = ToolCall(
        call_id,
        f"mcp__{invocation.get('server')}__{invocation.get('tool')}",
        shaped(invocation.get("arguments"), dict) or {},
    )
    match display.result:
        case {"content": pieces} | {"Ok": {"content": pieces}}:
            return Nested(call, tuple(content_of(shaped(pieces, list[ContentItem]))), display.failed)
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
    """Return a path or a `file://` URL as a path."""
    if not location.startswith("file://"):
        return location
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(location.removeprefix("file://")))


def _with_printed(steps: Sequence[Nested], script: ToolCall, result: ToolResult) -> tuple[Nested, ...]:
    """Append whatever else the script printed to the last step's output.

    A script that failed although no step did becomes a last step itself.
    """
    known = {line.strip() for step in steps for line in text_of(step.content).split("\n")} | {""}
    extra = "\n".join(filter(None, (_new_in_line(line, known) for line in display_text(result).split("\n"))))
    if result.is_error and not any(step.is_error for step in steps):
        return (*steps, Nested(script, (Text(extra),), is_error=True))
    if not extra:
        return tuple(steps)
    return (*steps[:-1], structs.replace(steps[-1], content=(*steps[-1].content, Text(f"{_PRINTED_LABEL}\n{extra}"))))


def _new_in_line(line: str, known: set[str]) -> str:
    """Return what a printed line adds to the `known` lines of the steps' outputs."""
    if line.strip() in known or _TRUNCATION_NOTICE.search(line):
        return ""
    value = shaped(Raw(line.encode()), object) if line.startswith(("{", "[", '"')) else None
    if value is None:
        return line
    remainder = _new_in_value(value, known, _MAX_DEPTH)
    if remainder is None:
        return ""
    return line if remainder == value else json.encode(remainder).decode()


def _new_in_value(value: object, known: set[str], depth: int) -> object:
    """Strip the `known` output from a JSON value. Return `None` if it holds nothing else.

    A script often prints all that a call returned, as JSON.
    """
    match value:
        case str() if all(line.strip() in known or _TRUNCATION_NOTICE.search(line) for line in value.split("\n")):
            return None
        case list() if depth:
            remainders = (_new_in_value(element, known, depth - 1) for element in value)
            return [remainder for remainder in remainders if remainder is not None] or None
        case dict() if depth:
            fields = {key: _new_in_value(field, known, depth - 1) for key, field in value.items()}
            new_fields = {key: field for key, field in fields.items() if field is not None}
            held_output = len(new_fields) < len(fields)
            if held_output:
                new_fields = {key: field for key, field in new_fields.items() if key not in _ENVELOPE_KEYS}
            return new_fields or None
    return value
