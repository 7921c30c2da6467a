"""Finds the calls that a code-mode script made, from its text and its display records. Nothing is run."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from json import dumps
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec import Raw, Struct, json, structs

from dsh_codex.records import Change, Piece, Shown
from dsh_codex.tools import (
    SCRIPT,
    STILL_RUNNING,
    action_of,
    as_action,
    command_of,
    content_of,
    format_patch,
    shown_text,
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

_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`"""

_TOKEN = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|[\w$]+|=>|\S", re.DOTALL)

_ESCAPE = re.compile(r"""\\(?:x([0-9a-fA-F]{2})|(.))|(")""", re.DOTALL)

_BRANCHING = frozenset({"for", "while", "if", "switch", "function", "=>", "?"})


class Written(NamedTuple):
    """A call in the script's text. `arguments` is `None` if the script computes them."""

    name: str
    arguments: dict[str, Any] | str | None


class Script(NamedTuple):
    """In a `straight` script each call runs once, in order."""

    calls: list[Written]
    straight: bool


def parse_script(source: str) -> Script:
    tokens = [token for token in _TOKEN.findall(source) if not token.startswith(("//", "/*"))]
    constants: dict[str, str] = {}
    calls = []
    for at, token in enumerate(tokens):
        if token == "const":
            match tokens[at + 1 : at + 5]:
                case [name, "=", value, ";"] if _is_string(value):
                    constants[name] = value
        elif token == "tools":
            match tokens[at + 1 : at + 4]:
                case [".", name, "("]:
                    calls.append(Written(name, _literal(tokens, at + 4, constants)))
                case _:
                    calls.append(Written("", None))
    return Script(calls, _BRANCHING.isdisjoint(tokens))


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'`"


def _literal(tokens: list[str], start: int, constants: dict[str, str]) -> dict[str, Any] | str | None:
    """The argument that begins at `start`, by way of JSON: whatever is no literal fails to decode."""
    pieces: list[str] = []
    for at in range(start, len(tokens) - 1):
        token, following = tokens[at], tokens[at + 1]
        if token in "()":
            break
        if following == ":" and not _is_string(token):
            pieces.append(dumps(token))
        elif _is_string(token := constants.get(token, token)):
            if token[0] == "`" and "${" in token:
                return None
            pieces.append(_json_string(token))
        elif token != "," or following not in "}])":
            pieces.append(token)
    value = shaped(Raw("".join(pieces).encode()), object)
    return value if isinstance(value, dict | str) else None


def _json_string(token: str) -> str:
    def convert(match: re.Match[str]) -> str:
        code, escaped, quote = match.groups()
        if code:
            return f"\\u00{code}"
        if quote:
            return '\\"'
        return escaped if escaped in "'`$" else match[0]

    return '"' + _ESCAPE.sub(convert, token[1:-1]).replace("\n", "\\n").replace("\t", "\\t") + '"'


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


_LABEL = "[The script that made this call also printed]"

_CUT = re.compile(r"\AWarning: truncated output|\ATotal output lines: |…\d+ (?:tokens|chars) truncated…")

_ENVELOPE = frozenset({"chunk_id", "wall_time_seconds", "exit_code", "original_token_count", "isError", "type"})

_DEEPEST = 8


def with_printed(steps: Sequence[Nested], script: ToolCall, result: ToolResult) -> tuple[Nested, ...]:
    """It follows the last step's output. A script that failed although no step did is a last step itself."""
    known = {line.strip() for step in steps for line in text_of(step.content).split("\n")} | {""}
    own = "\n".join(filter(None, (_own_line(line, known) for line in shown_text(result).split("\n"))))
    if result.is_error and not any(step.is_error for step in steps):
        return (*steps, Nested(script, (Text(own),), is_error=True))
    if not own:
        return tuple(steps)
    return (*steps[:-1], structs.replace(steps[-1], content=(*steps[-1].content, Text(f"{_LABEL}\n{own}"))))


def _own_line(line: str, known: set[str]) -> str:
    if line.strip() in known or _CUT.search(line):
        return ""
    value = shaped(Raw(line.encode()), object) if line.startswith(("{", "[", '"')) else None
    if value is None:
        return line
    rest = _own_value(value, known, _DEEPEST)
    return "" if rest is None else line if rest == value else json.encode(rest).decode()


def _own_value(value: object, known: set[str], depth: int) -> object:
    """A script often prints all that a call returned, as JSON. `None` if the value holds nothing else."""
    match value:
        case str() if all(line.strip() in known or _CUT.search(line) for line in value.split("\n")):
            return None
        case list() if depth:
            return [rest for each in value if (rest := _own_value(each, known, depth - 1)) is not None] or None
        case dict() if depth:
            fields = {key: _own_value(each, known, depth - 1) for key, each in value.items()}
            kept = {key: each for key, each in fields.items() if each is not None}
            held_output = len(kept) < len(fields)
            return {key: each for key, each in kept.items() if not (held_output and key in _ENVELOPE)} or None
    return value
