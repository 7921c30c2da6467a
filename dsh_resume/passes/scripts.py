"""A script that called tools (Codex's code mode) is unfolded into those calls."""

from msgspec import structs

from dsh_resume.ir import Node, Part, Report, Tally, ToolCall, ToolResult
from dsh_resume.passes.pairs import pairs_of

UNFOLDED = Tally(
    "script-unfolded",
    "info",
    "1 script arrives as the calls that it made.",
    "{n} scripts arrive as the calls that they made.",
)


def unfold_scripts(step: list[Node], report: Report) -> list[Node]:
    """Takes a paired step. The nested calls stand for all that their script did and printed."""
    if not any(result.nested for node in step if node.role == "tool" for result in node.results):
        return step
    answers = (node for _, node in pairs_of(step))
    response, results = [], []
    for node in (node for node in step if node.role == "assistant"):
        parts: list[Part] = []
        for part in node.parts:
            if not isinstance(part, ToolCall):
                parts.append(part)
                continue
            answer = next(answers)
            for call, result in _unfolded(part, answer.results[0], report):
                parts.append(call)
                results.append(answer if result is answer.results[0] else answer.with_parts([result]))
        response.append(node.with_parts(parts))
    return [*response, *results, *(node for node in step if node.role == "context")]


def _unfolded(script: ToolCall, result: ToolResult, report: Report) -> list[tuple[ToolCall, ToolResult]]:
    if not result.nested:
        return [(script, result)]
    report.count(UNFOLDED)
    pairs = []
    for number, inner in enumerate(result.nested, 1):
        key = f"{script.id}_{number}"
        outcome = ToolResult(key, inner.content, inner.is_error, inner.exit_code)
        pairs.append((structs.replace(inner.call, id=key), outcome))
    return pairs
