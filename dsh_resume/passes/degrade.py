"""What a target cannot hold arrives as text."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from dsh_resume.ir import Image, Node, Part, Report, Tally, Text, ToolCall, ToolResult
from dsh_resume.passes.pairs import pairs_of
from dsh_resume.passes.plain import plain_parts
from dsh_resume.passes.wording import call_text

CALLS_AS_TEXT = Tally(
    "calls-as-text",
    "loss",
    "1 tool call and its result arrive as plain text.",
    "{n} tool calls and their results arrive as plain text.",
)
IMAGES_DROPPED = Tally(
    "images-dropped",
    "loss",
    "1 image is left out: only text is written.",
    "{n} images are left out: only text is written.",
)
COMPACTED_LEFT_OUT = Tally(
    "compacted-left-out",
    "info",
    "1 message that a summary replaced stays in the snapshot only.",
    "{n} messages that a summary replaced stay in the snapshot only.",
)


def calls_as_text(step: list[Node], report: Report) -> list[Node]:
    """Takes a paired, plain step. The response names its calls, and one message after it gives their results."""
    response = [node for node in step if node.role == "assistant"]
    if not response:
        return step
    said = (Text(call_text(part)) if isinstance(part, ToolCall) else part for node in response for part in node.parts)
    nodes = [response[0].with_parts(plain_parts(said, report))]
    if pairs := pairs_of(step):
        report.count(CALLS_AS_TEXT, n=len(pairs))
        outcomes = (part for call, node in pairs for part in _outcome(call, node.results[0]))
        nodes.append(Node("context", tuple(plain_parts(outcomes, report, "\n")), pairs[-1][1].time))
    return [*nodes, *(node for node in step if node.role == "context")]


def _outcome(call: ToolCall, result: ToolResult) -> Iterator[Part]:
    yield Text(f"[{'Error' if result.is_error else 'Result'} of {call.name}]")
    yield from result.content


def drop_images(step: list[Node], report: Report) -> list[Node]:
    """Takes a plain step."""
    return [node.with_parts(_without_images(node.parts, report)) for node in step]


def _without_images(parts: Iterable[Part], report: Report) -> list[Part]:
    kept: list[Part] = []
    for part in parts:
        if isinstance(part, Image):
            report.count(IMAGES_DROPPED)
            part = Text("[An image was here]")
        elif isinstance(part, ToolResult):
            part = structs.replace(part, content=tuple(_without_images(part.content, report)))
        kept.append(part)
    return plain_parts(kept, report)
