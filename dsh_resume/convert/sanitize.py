"""Removes what must not reach the target: content that providers refuse, and content that is one agent's own.

The history is sent on every turn, so one refused part blocks a session for good.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import structs

from dsh_resume.convert.paths import is_signed
from dsh_resume.ir import (
    Content,
    Image,
    Node,
    Opaque,
    Part,
    Reasoning,
    Report,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from dsh_resume.ir.node import NOTICE_PREFIX
from dsh_resume.sdk.images import media_type_of

P = TypeVar("P", bound=Part)

_Verifies = Callable[[str | None], bool]

_NO_OUTPUT = Text("The call failed without output.")

_BAD_IMAGE = Tally(
    "image-invalid",
    "loss",
    "1 image is damaged, or of a kind that models do not take; a placeholder stands for it.",
    "{n} images are damaged, or of a kind that models do not take; placeholders stand for them.",
)
_NUL_ESCAPED = Tally(
    "binary-escaped",
    "info",
    "1 text holds binary data; its zero bytes are written as \\x00.",
    "{n} texts hold binary data; their zero bytes are written as \\x00.",
)
_THINKING_STRIPPED = Tally(
    "thinking-stripped",
    "loss",
    "1 thinking block is left out, as asked.",
    "{n} thinking blocks are left out, as asked.",
)
_REASONING_DROPPED = Tally(
    "reasoning-dropped",
    "loss",
    "1 thinking block is not sent to the model: only the provider that signed it accepts it.",
    "{n} thinking blocks are not sent to the model: only the provider that signed them accepts them.",
)
_SIGNATURE_DROPPED = Tally(
    "signature-dropped",
    "info",
    "1 tool call arrives without its signature, which only its own provider accepts.",
    "{n} tool calls arrive without their signatures, which only their own provider accepts.",
)
_OPAQUE_DROPPED = Tally(
    "content-dropped",
    "loss",
    "1 item that only its own agent can send is left out ({which}).",
    "{n} items that only their own agent can send are left out ({which}).",
)
_OPAQUE_AS_TEXT = Tally(
    "content-as-text",
    "info",
    "1 item that only its own agent can send arrives as text ({which}).",
    "{n} items that only their own agent can send arrive as text ({which}).",
)
_RECEIVED_RECORDS_DROPPED = Tally(
    "received-records-dropped",
    "info",
    "The snapshot is from another store, so 1 record of settings, hooks or a system prompt is left out.",
    "The snapshot is from another store, so {n} records of settings, hooks or a system prompt are left out.",
)


def conversation_only(step: list[Node], report: Report) -> list[Node]:
    """Remove the settings, hooks and system prompts from a step of a received snapshot.

    It goes by role, and not by a list of known dangers, so that it holds for records and agents yet to come. What an
    agent added on the user's side can take any form in its record, so only its text stays.
    """
    nodes = []
    for node in step:
        if node.native is None or node.role not in ("event", "context"):
            nodes.append(node)
        elif node.role == "event" or (node.meta or {}).get("kind") == "system-prompt":
            report.count(_RECEIVED_RECORDS_DROPPED)
        else:
            nodes.append(node.with_parts(node.parts))
    return nodes


def strip_thinking(step: list[Node], report: Report) -> list[Node]:
    """Remove all thinking. Only the provider can tell that a signature is invalid, so the user must ask for this."""
    nodes = []
    for node in step:
        parts = [part for part in node.parts if not isinstance(part, Reasoning)]
        report.count(_THINKING_STRIPPED, n=len(node.parts) - len(parts))
        if len(parts) == len(node.parts):
            nodes.append(node)
        elif parts:
            nodes.append(node.with_parts(parts))
    return nodes


def sanitize(step: list[Node], verifies: _Verifies, report: Report) -> list[Node]:
    """Remove blank text, invalid images, zero bytes, and thinking whose signer the provider does not accept.

    A node that is left empty is dropped, unless it is a compaction.
    """
    nodes = []
    for node in step:
        if node.role == "event":
            nodes.append(node)
            continue
        parts = [clean for part in node.parts if (clean := _sanitize_part(part, verifies, report)) is not None]
        if not parts and node.role != "compaction":
            continue
        if parts == list(node.parts) or _only_blanks_beside_reasoning(node, parts):
            nodes.append(node)
        else:
            nodes.append(node.with_parts(parts))
    return nodes


def strip_agent_content(step: list[Node], report: Report) -> list[Node]:
    """Reduce each node without a native record to text, images, calls and results, each where providers allow it.

    Its injected text and thinking are removed, and opaque parts become text. Events without a record are dropped.
    """
    nodes, trailing = [], []
    for node in step:
        if node.native is not None:
            nodes.append(node)
        elif node.role == "tool":
            tool_node, context_nodes = _strip_tool_node(node, report)
            nodes.append(tool_node)
            trailing += context_nodes  # Nothing may come between the results of one response.
        elif node.role == "compaction":
            content = (part for part in node.parts if node.ours or not _is_notice(part))
            summary = text_of(strip_parts(content, report)) or "Earlier messages were compacted without a summary."
            nodes.append(node.with_parts([Text(summary)]))
        elif node.role == "user":
            nodes += _split_prompt(node, report)
        elif node.role != "event" and (parts := strip_parts(node.parts, report)):
            if node.role == "assistant" and (images := [part for part in parts if isinstance(part, Image)]):
                parts = _replace_model_images(parts)
                trailing.append(Node("context", (Text("[Images that the model made]"), *images), node.time))
            nodes.append(node.with_parts(parts))
    return nodes + trailing


def strip_parts(parts: Iterable[P], report: Report, separator: str = "\n\n") -> list[P | Text]:
    """Return the parts without agent-specific content.

    Neighbouring texts are joined with `separator`, since agents differ in what they put between them.
    """
    stripped: list[P | Text] = []
    for part in parts:
        if isinstance(part, Reasoning):
            report.count(_REASONING_DROPPED)
        elif not isinstance(part, Text | Opaque):
            stripped.append(part)
        elif text := _portable_text(part, report):
            previous = stripped[-1] if stripped else None
            if isinstance(previous, Text):
                gap = "" if previous.text.endswith(separator) else separator
                stripped[-1] = Text(previous.text + gap + text)
            else:
                stripped.append(Text(text))
    return stripped


def _only_blanks_beside_reasoning(node: Node, sanitized: list[Part]) -> bool:
    """Return whether a native record with thinking would lose nothing but blank text.

    Such a record stays as it is. A change would cost its signature, and its own agent does not send the blanks.
    """
    if node.native is None or not any(map(is_signed, sanitized)):
        return False
    return sanitized == [part for part in node.parts if not _is_blank(part)]


def _is_blank(part: Part) -> bool:
    return isinstance(part, Text) and (not part.text or part.text.isspace())


def _sanitize_part(part: Part, verifies: _Verifies, report: Report) -> Part | None:
    """Return the part in a form that providers accept, or `None` if it is to be removed."""
    if isinstance(part, ToolResult):
        return _sanitize_result(part, report)
    if isinstance(part, ToolCall) and part.signer and not verifies(part.signer):
        report.count(_SIGNATURE_DROPPED)
        return structs.replace(part, signer=None)
    if isinstance(part, Reasoning):
        if verifies(part.signer):
            return part
        report.count(_REASONING_DROPPED)
        return None
    return _sanitize_content(part, report) if isinstance(part, Text | Image) else part


def _sanitize_result(result: ToolResult, report: Report) -> ToolResult:
    content = [clean for part in result.content if (clean := _sanitize_content(part, report)) is not None]
    if result.is_error and not content:
        content = [_NO_OUTPUT]
    if result.nested:
        nested = tuple(
            structs.replace(call, content=_sanitize_result(ToolResult("", call.content), Report()).content)
            for call in result.nested
        )
        result = structs.replace(result, nested=nested)
    # A result with no output is often recorded as one empty string, which its own agent sends as it is.
    if content == list(result.content) or (not content and result.content == (Text(""),)):
        return result
    return structs.replace(result, content=tuple(content))


def _sanitize_content(part: Content, report: Report) -> Content | None:
    if isinstance(part, Text):
        if "\0" in part.text:
            report.count(_NUL_ESCAPED)
            return structs.replace(part, text=part.text.replace("\0", "\\x00"))
        return None if _is_blank(part) else part
    if isinstance(part, Image):
        media_type = media_type_of(part)
        if media_type is None:
            report.count(_BAD_IMAGE)
            return Text("[An image that cannot be read]")
        return part if media_type == part.media_type else Image(media_type, part.data)
    return part


def _split_prompt(node: Node, report: Report) -> list[Node]:
    """Return a prompt with only the user's own words, and context nodes for what was supplied before and after them.

    So the next agent's record also tells the two apart.
    """
    own = [
        at for at, part in enumerate(node.parts) if not (isinstance(part, Text) and (part.supplied or part.injected))
    ]
    start, end = (own[0], own[-1] + 1) if own else (0, len(node.parts))
    pieces = (
        Node("context", tuple(strip_parts(node.parts[:start], report)), node.time),
        node.with_parts(strip_parts(node.parts[start:end], report)),
        Node("context", tuple(strip_parts(node.parts[end:], report)), node.time),
    )
    return [piece for piece in pieces if piece.parts]


def _strip_tool_node(node: Node, report: Report) -> tuple[Node, list[Node]]:
    """Return a tool node with only its stripped result, and context nodes with what may not stay in it."""
    result = node.results[0]
    content: list[Content] = strip_parts(result.content, report, separator="\n")
    if result.is_error and not any(isinstance(part, Text) for part in content):
        content.insert(0, _NO_OUTPUT)
    context_nodes = []
    if others := strip_parts((part for part in node.parts if not isinstance(part, ToolResult)), report):
        context_nodes.append(Node("context", tuple(others), node.time))
    # Anthropic takes only text in an error, so its images follow it.
    if result.is_error and (images := [part for part in content if isinstance(part, Image)]):
        content = [part for part in content if isinstance(part, Text)]
        context_nodes.append(Node("context", (Text("[Images of the failed call]"), *images), node.time))
    return node.with_parts([structs.replace(result, content=tuple(content))]), context_nodes


def _is_notice(part: Part) -> bool:
    """Return whether a part is our notice, which a compaction may quote among the user's messages."""
    return isinstance(part, Text) and part.text.startswith(NOTICE_PREFIX)


def _portable_text(part: Text | Opaque, report: Report) -> str:
    """Return the text that stands for a part in any agent. It is empty if the part is to be removed."""
    if isinstance(part, Opaque):
        report.count(_OPAQUE_AS_TEXT if part.text else _OPAQUE_DROPPED, part.kind)
    elif part.injected:
        return ""
    return "" if part.text.isspace() else part.text


def _replace_model_images(parts: list[Part]) -> list[Part]:
    """Replace each image with a placeholder, because no provider takes an image from the assistant's side."""
    return [Text("[An image that the model made]") if isinstance(part, Image) else part for part in parts]
