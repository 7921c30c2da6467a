"""Gives every tool call one result and a valid id. Providers reject a history in which either is missing."""

import hashlib
import re
from collections.abc import Callable, Iterator

from msgspec import structs

from dsh_resume.ir import Node, Reasoning, Report, Tally, Text, ToolCall, ToolResult

UNKNOWN_OUTCOME = "Outcome unknown: the session ended before this call returned. Check before repeating it."

CALL_CLOSED = Tally(
    "call-closed",
    "warning",
    "1 tool call ({which}) has no result; the model is told that its outcome is unknown.",
    "{n} tool calls ({which}) have no result; the model is told that their outcome is unknown.",
)

ORPHAN = Tally(
    "result-as-text",
    "warning",
    "1 tool result has no call, and arrives as text.",
    "{n} tool results have no call, and arrive as text.",
)

_Answer = tuple[Node, ToolResult]


def pair_calls(step: list[Node], report: Report) -> list[Node]:
    """The response, one tool node for each call, and then whatever else its tool nodes held."""
    if step[0].role not in ("assistant", "tool"):
        return step
    response = [node for node in step if node.role == "assistant"]
    answers: dict[str, list[_Answer]] = {}
    for node in step[len(response) :]:
        for result in node.results:
            answers.setdefault(result.call_id, []).append((node, result))
    calls = [call for node in response for call in node.calls]
    paired = []
    for at, call in enumerate(calls):
        found = answers.pop(call.id, [])
        if len(found) > 1 and any(later.id == call.id for later in calls[at + 1 :]):
            found, answers[call.id] = found[:1], found[1:]
        paired.append(_joined(found) if found else _unknown(call, step[-1], report))
    rest = [_as_text(answer, report) for found in answers.values() for answer in found]
    whole = {id(node) for node in paired}
    return [*response, *paired, *rest, *_beside_results(step[len(response) :], whole)]


def is_unknown(result: ToolResult) -> bool:
    return result.content == (Text(UNKNOWN_OUTCOME),)


def pairs_of(step: list[Node]) -> list[tuple[ToolCall, Node]]:
    """Each call of a paired step, with the tool node that answers it."""
    calls = (call for node in step if node.role == "assistant" for call in node.calls)
    return list(zip(calls, (node for node in step if node.role == "tool"), strict=True))


def drop_dangling_reasoning(step: list[Node]) -> list[Node]:
    """A response that was cut off while thinking is refused."""
    if step and step[-1].role == "assistant":
        while step and all(isinstance(part, Reasoning) for part in step[-1].parts):
            step = step[:-1]
    return step


def _joined(found: list[_Answer]) -> Node:
    """A call that yields its output in several records has one result here."""
    node, result = found[0]
    if len(found) == 1 and len(node.results) == 1:
        return node
    if len(found) > 1:
        content = tuple(part for _, each in found for part in each.content)
        nested = tuple(inner for _, each in found for inner in each.nested)
        result = structs.replace(found[-1][1], content=content, nested=nested)
    return node.with_parts([result])


def _unknown(call: ToolCall, last: Node, report: Report) -> Node:
    report.count(CALL_CLOSED, call.name)
    return Node("tool", (ToolResult(call.id, (Text(UNKNOWN_OUTCOME),), is_error=True),), last.time)


def _as_text(answer: _Answer, report: Report) -> Node:
    node, result = answer
    report.count(ORPHAN)
    label = "[Error of a tool call that is not recorded]" if result.is_error else "[Result of an earlier tool call]"
    return Node("context", (Text(label), *result.content), node.time)


def _beside_results(nodes: list[Node], whole: set[int]) -> Iterator[Node]:
    for node in nodes:
        if id(node) not in whole and (others := [part for part in node.parts if not isinstance(part, ToolResult)]):
            yield Node("context", tuple(others), node.time)


_VALID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class CallIds:
    """Renames both ends of a call where its id needs it. `tolerated` ids may stay in a native record."""

    def __init__(self, tolerated: Callable[[str], bool]) -> None:
        self._tolerated = tolerated
        self._used: set[str] = set()

    def __call__(self, step: list[Node]) -> list[Node]:
        """Takes a paired step."""
        renamed, chosen = [], []
        for node in step:
            if node.role == "assistant" and (calls := node.calls):
                keys = [self._choose(call.id, native=node.native is not None) for call in calls]
                chosen += keys
                if keys != [call.id for call in calls]:
                    node = node.with_parts(
                        structs.replace(part, id=keys.pop(0)) if isinstance(part, ToolCall) else part
                        for part in node.parts
                    )
            elif node.role == "tool" and (key := chosen.pop(0)) != node.results[0].call_id:
                node = node.with_parts(
                    structs.replace(part, call_id=key) if isinstance(part, ToolResult) else part for part in node.parts
                )
            renamed.append(node)
        return renamed

    def _choose(self, key: str, *, native: bool) -> str:
        if key in self._used or not (_VALID.fullmatch(key) or (native and self._tolerated(key))):
            key = "call_" + hashlib.sha256(f"{len(self._used)}/{key}".encode()).hexdigest()[:24]
        self._used.add(key)
        return key
