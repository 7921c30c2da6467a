"""Another agent's calls, as calls that the target could have made."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json, structs

from dsh_resume.ir import Action, Edit, Node, Part, Patch, Plan, Report, Tally, Text, ToolCall, ToolResult
from dsh_resume.passes.pairs import pairs_of
from dsh_resume.passes.paths import PathMap
from dsh_resume.passes.shell import shell_equivalent
from dsh_resume.passes.wording import plan_text
from dsh_resume.sdk import Adapter, Call, Target

KEPT = Tally(
    "tool-kept",
    "info",
    "1 call of a tool that the target lacks keeps its own name ({which}).",
    "{n} calls of tools that the target lacks keep their own names ({which}).",
)
AS_SHELL = Tally(
    "tool-as-shell",
    "info",
    "1 call ({which}) is written as the shell command that does the same.",
    "{n} calls ({which}) are written as the shell commands that do the same.",
)
PLAN_AS_TEXT = Tally(
    "plan-as-text",
    "info",
    "1 plan update arrives as text: the target has no plan tool.",
    "{n} plan updates arrive as text: the target has no plan tool.",
)
NOT_OFFERED = Tally(
    "tool-not-offered",
    "info",
    "1 original call ({which}) is of a tool that the configured model is not offered; it stays as it was.",
    "{n} original calls ({which}) are of tools that the configured model is not offered; they stay as they were.",
)

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64
_MAX_KEY = 256
_SEE_LAST = "This was one change of several in a patch. The result of the last one covers them all."


class Translator:
    """Tries in turn: the target's tool for the action, for its pieces, its shell, text, and the call as it was."""

    def __init__(self, adapter: Adapter, target: Target, paths: PathMap) -> None:
        self._adapter, self._target, self._paths = adapter, target, paths

    def __call__(self, step: list[Node], report: Report) -> list[Node]:
        """Takes a paired, plain step. Its response becomes one node."""
        response = [node for node in step if node.role == "assistant"]
        if not response:
            return step
        answers = (node for _, node in pairs_of(step))
        parts: list[Part] = []
        results = []
        for part in (part for node in response for part in node.parts):
            if not isinstance(part, ToolCall):
                _append(parts, part)
                continue
            answer = next(answers)
            for said, result in self._translate(part, answer.results[0], report):
                _append(parts, said)
                if isinstance(said, ToolCall):
                    results.append(answer.with_parts([self._adapter.present(said, result, self._target)]))
        first = Node("assistant", tuple(parts), response[0].time, model=response[0].model)
        return [first, *results, *(node for node in step if node.role == "context")]

    def _translate(self, call: ToolCall, result: ToolResult, report: Report) -> Iterator[tuple[Part, ToolResult]]:
        action = call.action and self._paths.action(call.action)
        if isinstance(action, Edit) and result.hunks and not action.hunks:
            action = structs.replace(action, hunks=result.hunks)
        expressed = action and self._express(action)
        if expressed:
            report.count(AS_SHELL, call.name, n=any(by_shell for _, _, by_shell in expressed))
            for number, (piece, (name, arguments), _) in enumerate(expressed, 1):
                if number == len(expressed):
                    yield ToolCall(call.id, name, arguments, piece), result
                else:
                    key = f"{call.id}_{number}"
                    yield ToolCall(key, name, arguments, piece), ToolResult(key, (Text(_SEE_LAST),), result.is_error)
        elif isinstance(action, Plan):
            report.count(PLAN_AS_TEXT)
            yield Text(plan_text(action)), result
        else:
            report.count(KEPT, call.name)
            yield ToolCall(call.id, _valid_name(call), _valid_arguments(call.arguments)), result

    def _express(self, action: Action) -> list[tuple[Action, Call, bool]]:
        """The calls that together do this, each with its action and whether the shell stands in; or none."""
        if call := self._adapter.express(action, self._target):
            return [(action, call, False)]
        if pieces := [self._express(piece) for piece in _pieces(action)]:
            return [call for calls in pieces for call in calls] if all(pieces) else []
        if (run := shell_equivalent(action)) and (call := self._adapter.express(run, self._target)):
            return [(run, call, True)]
        return []


def note_lacking(step: Sequence[Node], adapter: Adapter, target: Target, report: Report) -> None:
    """An agent's own calls are never translated: that would cost their signed thinking."""
    for call in (call for node in step for call in node.calls):
        report.count(NOT_OFFERED, call.name, n=adapter.lacks(call, target))


def _pieces(action: Action) -> list[Action]:
    if isinstance(action, Patch):
        return list(action.changes)
    if isinstance(action, Edit) and len(action.replacements) > 1:
        return [Edit(action.path, (each,)) for each in action.replacements]
    if isinstance(action, Edit) and not action.replacements and len(action.hunks) > 1:
        return [Edit(action.path, hunks=(each,)) for each in action.hunks]
    return []


def _append(parts: list[Part], part: Part) -> None:
    if isinstance(part, Text) and parts and isinstance(last := parts[-1], Text):
        parts[-1] = Text(f"{last.text}\n\n{part.text}")
    else:
        parts.append(part)


def _valid_name(call: ToolCall) -> str:
    name = f"{call.namespace.rstrip('_')}__{call.name.lstrip('_')}" if call.namespace else call.name
    return _NOT_IN_NAME.sub("_", name)[-_MAX_NAME:] or "unnamed_tool"


def _valid_arguments(arguments: dict[str, Any] | str) -> dict[str, Any]:
    """Every provider wants an object, and some limit the length of its keys."""
    if isinstance(arguments, str):
        return {"input": arguments}
    if any(len(key) > _MAX_KEY for key in arguments):
        return {"input": json.encode(arguments).decode()}
    return arguments
