"""Removes what must not reach the target: content that providers refuse, and content that is one agent's own.

The history is sent on every turn, so one refused part blocks a session for good.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import structs

from dsh_resume.convert.images import media_type_of
from dsh_resume.convert.notice import MOVED
from dsh_resume.ir import Content, Image, Node, Opaque, Part, Reasoning, Report, Tally, Text, ToolResult, text_of

Verifies = Callable[[str | None], bool]

BAD_IMAGE = Tally(
    "image-invalid",
    "loss",
    "1 image is damaged, or of a kind that models do not take; a placeholder stands for it.",
    "{n} images are damaged, or of a kind that models do not take; placeholders stand for them.",
)

NUL_ESCAPED = Tally(
    "binary-escaped",
    "info",
    "1 text holds binary data; its zero bytes are written as \\x00.",
    "{n} texts hold binary data; their zero bytes are written as \\x00.",
)

THINKING_STRIPPED = Tally(
    "thinking-stripped",
    "loss",
    "1 thinking block is left out, as asked.",
    "{n} thinking blocks are left out, as asked.",
)


def strip_thinking(step: list[Node], report: Report) -> list[Node]:
    """Only the provider can tell that a signature no longer fits, so this is the user's choice."""
    kept = []
    for node in step:
        parts = [part for part in node.parts if not isinstance(part, Reasoning)]
        report.count(THINKING_STRIPPED, n=len(node.parts) - len(parts))
        if len(parts) == len(node.parts):
            kept.append(node)
        elif parts:
            kept.append(node.with_parts(parts))
    return kept


def sanitize(step: list[Node], verifies: Verifies, report: Report) -> list[Node]:
    """Without blank text, invalid images, zero bytes, and reasoning that the provider cannot verify."""
    kept = []
    for node in step:
        if node.role == "event":
            kept.append(node)
            continue
        parts = [mended for part in node.parts if (mended := _mended(part, verifies, report)) is not None]
        if _same(parts, node.parts) or _only_blanks_beside_reasoning(node, parts):
            if parts or node.role == "compaction":
                kept.append(node)
        elif parts or node.role == "compaction":
            kept.append(node.with_parts(parts))
    return kept


def _same(parts: list[Part] | list[Content], before: tuple[Part, ...]) -> bool:
    return len(parts) == len(before) and all(new is old for new, old in zip(parts, before, strict=True))


def _only_blanks_beside_reasoning(node: Node, parts: list[Part]) -> bool:
    """Changing such a record would cost its signature, and its own agent leaves the blanks out of a request."""
    if node.native is None or not any(isinstance(part, Reasoning) for part in parts):
        return False
    return _same(parts, tuple(part for part in node.parts if not _is_blank(part)))


def _is_blank(part: Part) -> bool:
    return isinstance(part, Text) and (not part.text or part.text.isspace())


def _mended(part: Part, verifies: Verifies, report: Report) -> Part | None:
    if isinstance(part, ToolResult):
        return _mended_result(part, report)
    if isinstance(part, Reasoning):
        if verifies(part.signer):
            return part
        report.count(REASONING_DROPPED)
        return None
    return _mended_content(part, report) if isinstance(part, Text | Image) else part


def _mended_result(result: ToolResult, report: Report) -> ToolResult:
    content = [mended for part in result.content if (mended := _mended_content(part, report)) is not None]
    if result.is_error and not content:
        content = [NO_OUTPUT]
    if result.nested:
        nested = tuple(
            structs.replace(inner, content=_mended_result(ToolResult("", inner.content), Report()).content)
            for inner in result.nested
        )
        result = result if nested == result.nested else structs.replace(result, nested=nested)
    # A result with no output is often recorded as one empty string, which its own agent sends as it is.
    if _same(content, result.content) or (not content and result.content == (Text(""),)):
        return result
    return structs.replace(result, content=tuple(content))


def _mended_content(part: Content, report: Report) -> Content | None:
    if isinstance(part, Text):
        if "\0" in part.text:
            report.count(NUL_ESCAPED)
            return Text(part.text.replace("\0", "\\x00"), part.injected)
        return None if _is_blank(part) else part
    if isinstance(part, Image):
        media_type = media_type_of(part)
        if media_type is None:
            report.count(BAD_IMAGE)
            return Text("[An image that cannot be read]")
        return part if media_type == part.media_type else Image(media_type, part.data)
    return part


P = TypeVar("P", bound=Part)

NO_OUTPUT = Text("The call failed without output.")

REASONING_DROPPED = Tally(
    "reasoning-dropped",
    "loss",
    "1 thinking block is not sent to the model: only the provider that signed it accepts it.",
    "{n} thinking blocks are not sent to the model: only the provider that signed them accepts them.",
)

OPAQUE_DROPPED = Tally(
    "content-dropped",
    "loss",
    "1 item that only its own agent can send is left out ({which}).",
    "{n} items that only their own agent can send are left out ({which}).",
)

OPAQUE_AS_TEXT = Tally(
    "content-as-text",
    "info",
    "1 item that only its own agent can send arrives as text ({which}).",
    "{n} items that only their own agent can send arrive as text ({which}).",
)


def strip_agent_content(step: list[Node], report: Report) -> list[Node]:
    """Nodes without a native record hold only text, images, calls and results afterwards, each where it is allowed."""
    kept, after = [], []
    for node in step:
        if node.native is not None:
            kept.append(node)
        elif node.role == "tool":
            result = plain_result(node.results[0], report)
            kept.append(node.with_parts([result]))
            if len(node.parts) > 1 and (rest := plain_parts((p for p in node.parts if p not in node.results), report)):
                after.append(Node("context", tuple(rest), node.time))
            if result.is_error and any(isinstance(part, Image) for part in result.content):
                kept[-1], images = _without_images(node, result)
                after.append(images)
        elif node.role == "compaction":
            said = (part for part in node.parts if node.ours or not _is_notice(part))
            summary = text_of(plain_parts(said, report)) or "Earlier messages were compacted without a summary."
            kept.append(node.with_parts([Text(summary)]))
        elif node.role != "event" and (parts := plain_parts(node.parts, report)):
            kept.append(node.with_parts(_shown(parts) if node.role == "assistant" else parts))
    return kept + after


def _is_notice(part: Part) -> bool:
    """A compaction may quote our message to the model among the user's."""
    return isinstance(part, Text) and part.text.startswith(MOVED)


def plain_result(result: ToolResult, report: Report) -> ToolResult:
    content: list[Content] = plain_parts(result.content, report, between="\n")
    if result.is_error and not any(isinstance(part, Text) for part in content):
        content.insert(0, NO_OUTPUT)
    return structs.replace(result, content=tuple(content))


def plain_parts(parts: Iterable[P], report: Report, between: str = "\n\n") -> list[P | Text]:
    """Neighbouring texts become one, since agents differ in what they put between them."""
    plain: list[P | Text] = []
    for part in parts:
        if isinstance(part, Reasoning):
            report.count(REASONING_DROPPED)
        elif isinstance(part, Text | Opaque):
            if text := _text(part, report):
                if plain and isinstance(last := plain[-1], Text):
                    plain[-1] = Text(last.text + ("" if last.text.endswith(between) else between) + text)
                else:
                    plain.append(Text(text))
        else:
            plain.append(part)
    return plain


def _text(part: Text | Opaque, report: Report) -> str:
    if isinstance(part, Opaque):
        report.count(OPAQUE_AS_TEXT if part.text else OPAQUE_DROPPED, part.kind)
    elif part.injected:
        return ""
    return "" if part.text.isspace() else part.text


def _shown(parts: list[Part]) -> list[Part]:
    """No provider takes an image from the assistant's side."""
    return [Text("[An image that the model made]") if isinstance(part, Image) else part for part in parts]


def _without_images(node: Node, result: ToolResult) -> tuple[Node, Node]:
    """Anthropic takes only text in an error, so its images follow it."""
    texts = tuple(part for part in result.content if isinstance(part, Text))
    images = tuple(part for part in result.content if isinstance(part, Image))
    label = Text("[Images of the failed call]")
    return node.with_parts([structs.replace(result, content=texts)]), Node("context", (label, *images), node.time)


_LEFT_OUT = Tally(
    "received-records-dropped",
    "info",
    "The snapshot is from elsewhere, so 1 record of settings, hooks or a system prompt is left out.",
    "The snapshot is from elsewhere, so {n} records of settings, hooks or a system prompt are left out.",
)


def conversation_only(step: list[Node], report: Report) -> list[Node]:
    """By role, and not by a list of known dangers, so that it holds for records and agents yet to come.

    What an agent added on the user's side can take any form in its record, so just its text stays.
    """
    kept = []
    for node in step:
        if node.native is None or node.role not in ("event", "context"):
            kept.append(node)
        elif node.role == "event" or (node.meta or {}).get("kind") == "system-prompt":
            report.count(_LEFT_OUT)
        else:
            kept.append(node.with_parts(Text(part.text) if isinstance(part, Text) else part for part in node.parts))
    return kept
