"""Content that a provider refuses. The history is sent on every turn, so one such part blocks a session for good."""

from collections.abc import Callable

from msgspec import structs

from dsh_resume.ir import Content, Image, Node, Part, Reasoning, Report, Tally, Text, ToolResult
from dsh_resume.passes.images import media_type_of
from dsh_resume.passes.plain import NO_OUTPUT, REASONING_DROPPED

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


def drop_refused(step: list[Node], verifies: Verifies, report: Report) -> list[Node]:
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
