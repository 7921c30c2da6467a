"""Only the conversation travels: outside its native record, a node keeps nothing that is its agent's own."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import structs

from dsh_resume.ir import Content, Image, Node, Opaque, Part, Reasoning, Report, Tally, Text, ToolResult, text_of
from dsh_resume.passes.notice import MOVED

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


def make_plain(step: list[Node], report: Report) -> list[Node]:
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
