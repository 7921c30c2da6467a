"""Gives every tool call one result and a valid id. Providers reject a history in which either is missing."""

import hashlib
import re
from collections.abc import Callable, Iterator

from msgspec import structs

from dsh_resume.ir import Node, Reasoning, Report, Run, Tally, Text, ToolCall, ToolResult

_UNKNOWN_OUTCOME = "Outcome unknown: the session ended before this call returned. Check before repeating it."
"""The result that we give a call without one. It is recognized later, so it must not change."""

UNRECORDED = Text("The result of this call was not recorded, nor whether it succeeded.")
"""The same for a call that did return, but whose agent keeps no results."""

MOVE_SUCCEEDED = Text("The session was moved, and continues here.")
"""The result of the call with which a model moves its own session: the snapshot is taken while that call is open."""

# Only the move alone, perhaps after a `cd`: the outcome of anything else on the line is still unknown.
_MOVE_COMMAND = re.compile(
    r"""(cd [^;&|\n]+ && )?(('[^']*'|\S+)( -\w+)* -m dsh_resume|(\S*/)?dsh(-resume)?) (switch|resume)\b[^;&|\n]*(&1)?"""
)

_CALL_CLOSED = Tally(
    "call-closed",
    "warning",
    "1 tool call ({which}) has no result; the model is told that its outcome is unknown.",
    "{n} tool calls ({which}) have no result; the model is told that their outcome is unknown.",
)

_RESULT_UNRECORDED = Tally(
    "result-unrecorded",
    "loss",
    "The result of 1 tool call ({which}) was never recorded; the model is told so.",
    "The results of {n} tool calls ({which}) were never recorded; the model is told so.",
)

_ORPHAN_RESULT = Tally(
    "result-as-text",
    "warning",
    "1 tool result has no call, and arrives as text.",
    "{n} tool results have no call, and arrive as text.",
)

_Answer = tuple[Node, ToolResult]
"""A result, with the tool node that holds it."""


def pair_calls(step: list[Node], report: Report) -> list[Node]:
    """Return the step as a paired one: the response, one tool node for each call in order, and then context nodes.

    The context nodes hold the results that have no call, and whatever else the step's tool nodes held.
    """
    if step[0].role not in ("assistant", "tool"):
        return step
    response = [node for node in step if node.role == "assistant"]
    tool_nodes = step[len(response) :]
    calls = [part for node in response for part in node.parts if type(part) is ToolCall]
    answered = [part.call_id if type(part) is ToolResult else None for node in tool_nodes for part in node.parts]
    if answered == [call.id for call in calls] and [len(node.parts) for node in tool_nodes] == [1] * len(calls):
        return step  # Nearly every step is paired already.
    unclaimed: dict[str, list[_Answer]] = {}
    for node in tool_nodes:
        for result in node.results:
            unclaimed.setdefault(result.call_id, []).append((node, result))
    paired = []
    for index, call in enumerate(calls):
        answers = unclaimed.pop(call.id, [])
        if len(answers) > 1 and any(later.id == call.id for later in calls[index + 1 :]):
            answers, unclaimed[call.id] = answers[:1], answers[1:]  # Calls that share an id get a result each.
        paired.append(_merge_answers(answers) if answers else _unknown_outcome(call, step, report))
    orphans = [_orphan_as_text(answer, report) for answers in unclaimed.values() for answer in answers]
    reused = {id(node) for node in paired}  # A tool node that is used as it is still has all its parts.
    taken_apart = [node for node in tool_nodes if id(node) not in reused]
    return [*response, *paired, *orphans, *_parts_beside_results(taken_apart)]


def pairs_of(step: list[Node]) -> list[tuple[ToolCall, Node]]:
    """Return each call of a paired step, with the tool node that answers it."""
    calls = [part for node in step if node.role == "assistant" for part in node.parts if type(part) is ToolCall]
    return list(zip(calls, [node for node in step if node.role == "tool"], strict=True))


def is_move(call: ToolCall) -> bool:
    """Return whether the call does nothing but have `dsh` move its own session."""
    return isinstance(call.action, Run) and bool(_MOVE_COMMAND.fullmatch(call.action.command.strip()))


def is_unknown(result: ToolResult) -> bool:
    """Return whether we made up this result, for a call that had none."""
    only = result.content[0] if len(result.content) == 1 else None
    # An agent without an error flag has a sentence before it.
    return isinstance(only, Text) and only.text.endswith((_UNKNOWN_OUTCOME, UNRECORDED.text))


def drop_dangling_reasoning(step: list[Node]) -> list[Node]:
    """Drop the thinking that ends a response. Providers refuse a response that was cut off while thinking."""
    if step and step[-1].role == "assistant":
        while step and all(isinstance(part, Reasoning) for part in step[-1].parts):
            step = step[:-1]
    return step


class CallIds:
    """Makes the call ids of a whole history valid and unique. An id that is `tolerated` may stay in a native record."""

    def __init__(self, tolerated: Callable[[str], bool], max_length: int) -> None:
        self._tolerated = tolerated
        self._valid = re.compile(rf"[A-Za-z0-9_-]{{1,{max_length}}}")
        self._used: set[str] = set()
        self._originals: dict[str, str] = {}

    def original(self, call_id: str) -> str:
        """Return the id that a call had before `assign`."""
        return self._originals.get(call_id, call_id)

    def assign(self, step: list[Node]) -> list[Node]:
        """Return a paired step in which each call that needs a new id has one, and its result too."""
        nodes, awaited_ids = [], []
        for node in step:
            if node.role == "assistant" and (calls := node.calls):
                new_ids = [self._choose(call.id, native=node.native is not None) for call in calls]
                awaited_ids += new_ids
                if new_ids != [call.id for call in calls]:
                    node = node.with_parts(
                        structs.replace(part, id=new_ids.pop(0)) if isinstance(part, ToolCall) else part
                        for part in node.parts
                    )
            elif node.role == "tool":
                call_id = awaited_ids.pop(0)
                if call_id != node.results[0].call_id:
                    node = node.with_parts(
                        structs.replace(part, call_id=call_id) if isinstance(part, ToolResult) else part
                        for part in node.parts
                    )
            nodes.append(node)
        return nodes

    def _choose(self, call_id: str, *, native: bool) -> str:
        if call_id in self._used or not (self._valid.fullmatch(call_id) or (native and self._tolerated(call_id))):
            original, call_id = call_id, renamed_id(call_id, len(self._used))
            self._originals[call_id] = original
        self._used.add(call_id)
        return call_id


def renamed_id(call_id: str, position: int) -> str:
    """Return the new id of a call that has `position` calls before it. `show` finds the original by this formula."""
    return "call_" + hashlib.sha256(f"{position}/{call_id}".encode()).hexdigest()[:24]


def _merge_answers(answers: list[_Answer]) -> Node:
    """Return one tool node with one result, also for a call that yielded its output in several records."""
    node, result = answers[0]
    if len(answers) == 1:
        return node if len(node.results) == 1 else node.with_parts([result])
    results = [result for _, result in answers]
    content = tuple(part for result in results for part in result.content)
    nested = tuple(call for result in results for call in result.nested)
    return node.with_parts([structs.replace(results[-1], content=content, nested=nested)])


def _unknown_outcome(call: ToolCall, step: list[Node], report: Report) -> Node:
    last_node = step[-1]
    if is_move(call):
        return Node("tool", (ToolResult(call.id, (MOVE_SUCCEEDED,)),), last_node.time)
    if (step[0].meta or {}).get("results") == "unrecorded":
        report.count(_RESULT_UNRECORDED, call.name)
        return Node("tool", (ToolResult(call.id, (UNRECORDED,)),), last_node.time)
    report.count(_CALL_CLOSED, call.name)
    return Node("tool", (ToolResult(call.id, (Text(_UNKNOWN_OUTCOME),), is_error=True),), last_node.time)


def _orphan_as_text(answer: _Answer, report: Report) -> Node:
    node, result = answer
    report.count(_ORPHAN_RESULT)
    label = "[Error of a tool call that is not recorded]" if result.is_error else "[Result of an earlier tool call]"
    return Node("context", (Text(label), *result.content), node.time)


def _parts_beside_results(tool_nodes: list[Node]) -> Iterator[Node]:
    for node in tool_nodes:
        if others := [part for part in node.parts if not isinstance(part, ToolResult)]:
            yield Node("context", tuple(others), node.time)
