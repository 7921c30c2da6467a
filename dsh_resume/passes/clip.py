"""Shortens a step to its cut. A text keeps its start and its end, where commands and their errors are."""

from typing import Any

from msgspec import structs

from dsh_resume.ir import Content, Image, Node, Part, Report, Tally, Text, ToolCall, ToolResult
from dsh_resume.passes.fit import Cut
from dsh_resume.passes.plain import make_plain
from dsh_resume.passes.sizes import tokens_in

OUTPUT_CLIPPED = Tally(
    "result-clipped",
    "loss",
    "1 long tool result is clipped in the middle, to fit the model's window.",
    "{n} long tool results are clipped in the middle, to fit the model's window.",
)
TEXT_CLIPPED = Tally(
    "text-clipped",
    "loss",
    "1 very long message or argument is clipped in the middle, to fit the model's window.",
    "{n} very long messages or arguments are clipped in the middle, to fit the model's window.",
)
IMAGE_LEFT_OUT = Tally(
    "image-over-limit",
    "loss",
    "1 image is over the limits on the number and size of a request's images; a placeholder stands for it.",
    "{n} images are over the limits on the number and size of a request's images; placeholders stand for them.",
)

_MARK_TOKENS = 12


def clipped(text: str, tokens: int) -> str:
    """In at most about this many tokens."""
    short, kept = text, len(text)
    while kept and (size := tokens_in(short)) > tokens:  # Its ends may be denser than the whole.
        kept = min(kept * max(tokens - _MARK_TOKENS, 0) // size, kept - 1)
        end = kept // 3
        short = f"{text[: kept - end]}\n[… {len(text) - kept:,} characters clipped …]\n{text[len(text) - end :]}"
    return short


def clip(step: list[Node], cut: Cut, report: Report) -> list[Node]:
    """Takes a finished step, and gives one."""
    clipper = _Clipper(cut, report)
    nodes = []
    for node in step:
        parts = node.parts if node.role == "event" else tuple(map(clipper.part, node.parts))
        nodes.append(node if parts == node.parts else node.with_parts(parts))
    if any(new is not old for new, old in zip(nodes, step, strict=True) if new.role == "assistant"):
        # Thinking is accepted only beside the very calls that it led to.
        nodes = [node.with_parts(node.parts) if node.role == "assistant" else node for node in nodes]
    return make_plain(nodes, report)


class _Clipper:
    def __init__(self, cut: Cut, report: Report) -> None:
        self._cut, self._report = cut, report
        self._stays = iter(cut.images)

    def part(self, part: Part) -> Part:
        if isinstance(part, ToolCall):
            return structs.replace(part, arguments=self._argument(part.arguments))
        if isinstance(part, ToolResult):
            content = tuple(self._content(each, self._cut.output, OUTPUT_CLIPPED) for each in part.content)
            return structs.replace(part, content=content)
        return self._content(part, self._cut.text, TEXT_CLIPPED) if isinstance(part, Text | Image) else part

    def _content(self, part: Content, tokens: int, tally: Tally) -> Content:
        if isinstance(part, Text):
            return Text(self._text(part.text, tokens, tally), part.injected)
        if isinstance(part, Image) and not next(self._stays):
            self._report.count(IMAGE_LEFT_OUT)
            return Text("[An image that is left out, to keep the request within its limits]")
        return part

    def _argument(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._argument(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._argument(each) for each in value]
        return self._text(value, self._cut.text, TEXT_CLIPPED) if isinstance(value, str) else value

    def _text(self, text: str, tokens: int, tally: Tally) -> str:
        short = clipped(text, tokens)
        self._report.count(tally, n=short is not text)
        return short
