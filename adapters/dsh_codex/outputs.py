"""Tool outputs. The format has no error flag: how a call went is told in the text, both ways."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct, json, structs

from dsh_codex.records import Piece
from dsh_resume.ir import Content, Opaque, Text, ToolResult
from dsh_resume.sdk import image_from_url, shaped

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
    """How older releases wrap the output of a command or a patch."""

    output: str
    metadata: _Outcome


def content_of(pieces: Iterable[Piece] | str | None) -> list[Content]:
    if isinstance(pieces, str):
        return [Text(pieces)]
    return [_content(piece) for piece in pieces or ()]


def _content(piece: Piece) -> Content:
    if piece.text is not None:
        return Text(piece.text)
    return image_from_url(piece.image_url) if piece.image_url else Opaque(piece.type)


def result_of(call_id: str, output: list[Piece] | str | dict[str, Any] | None) -> ToolResult:
    """The header of an output is injected only after success: otherwise another model needs it too."""
    if isinstance(output, dict):
        output = shaped(output.get("content"), str) or json.encode(output).decode()
    content = content_of(output or None)
    if not content or not isinstance(first := content[0], Text):
        return ToolResult(call_id, tuple(content))
    text = first.text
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
    return ToolResult(call_id, tuple(content), bool(code) or header["script"] == "failed", code)


def _with_exit_code(code: int, output: str) -> str:
    return f"Exit code: {code}\nOutput:\n{output}"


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


def shown_text(result: ToolResult) -> str:
    """The output as a screen shows it, without the header."""
    text = "\n".join(part.text for part in result.content if isinstance(part, Text) and not part.injected)
    header = _HEADER.match(text)
    return text[header.end() :] if header else text
