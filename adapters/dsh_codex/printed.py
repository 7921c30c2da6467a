"""What a code-mode script printed by itself, beyond the outputs of its calls."""

import re
from collections.abc import Sequence

from msgspec import Raw, json, structs

from dsh_codex.outputs import shown_text
from dsh_resume.ir import Nested, Text, ToolCall, ToolResult, text_of
from dsh_resume.sdk import shaped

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
