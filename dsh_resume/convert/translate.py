"""Rewrites another agent's tool calls as calls that the target could have made, or as text if it has no tools."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from shlex import join, quote
from typing import Any

from msgspec import json, structs

from dsh_resume.convert.call_text import call_text, plan_text
from dsh_resume.convert.pairing import pairs_of
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.sanitize import plain_parts
from dsh_resume.ir import (
    Action,
    Delete,
    Edit,
    Image,
    ListFiles,
    Move,
    Node,
    Part,
    Patch,
    Plan,
    Read,
    Report,
    Run,
    Search,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import Adapter, Call, Target
from dsh_resume.sdk.edits import new_lines, old_lines, replacements_of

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


def shell_equivalent(action: Action) -> Run | None:
    """`None` if no command says it."""
    command = _command(action)
    return None if command is None else Run(command)


def _command(action: Action) -> str | None:
    match action:
        case Run(command=command, cwd=str(cwd)):
            return f"cd {quote(cwd)} && {command}"
        case Read(image=False):
            return _read(action)
        case Write(path=path, content=content):
            return f"mkdir -p {quote(posixpath.dirname(path) or '.')} && {_put(content, '>', path)}"
        case Edit():
            return _edit(action)
        case Delete(path=path):
            return join(["rm", path])
        case Move(path=path, to=to):
            return f"mkdir -p {quote(posixpath.dirname(to) or '.')} && {join(['mv', path, to])}"
        case Search():
            return _search(action)
        case ListFiles(path=path, glob=glob):
            return join([*(["rg", "--files", "-g", glob] if glob else ["ls", "-A"]), *([path] if path else [])])
    return None


def _read(read: Read) -> str:
    if not read.first and not read.limit:
        return join(["cat", read.path])
    first = read.first or 1
    return join(["sed", "-n", f"{first},{first + read.limit - 1 if read.limit else '$'}p", read.path])


def _search(search: Search) -> str:
    words = ["rg", {"lines": "-n", "files": "-l", "count": "-c"}[search.output]]
    words += ["-i"] * search.ignore_case + ["-F"] * search.literal
    words += ["-C", str(search.context)] if search.context else []
    words += ["-g", search.glob] if search.glob else []
    words += ["-e"] * search.pattern.startswith("-")
    return join([*words, search.pattern, *([search.path] if search.path else [])])


def _edit(edit: Edit) -> str | None:
    if replacements := replacements_of(edit):
        lines = ["from pathlib import Path", f"path = Path({edit.path!r})", "text = path.read_bytes().decode()"]
        lines += (f"text = text.replace({r.old!r}, {r.new!r}{'' if r.everywhere else ', 1'})" for r in replacements)
        return "python3 - " + _here_document("\n".join([*lines, "path.write_bytes(text.encode())\n"]))
    if edit.hunks and not any(old_lines(hunk) or hunk.start for hunk in edit.hunks):
        return _put("".join(f"{line}\n" for hunk in edit.hunks for line in new_lines(hunk)), ">>", edit.path)
    return None


def _put(content: str, redirection: str, path: str) -> str:
    if content.endswith("\n"):
        return f"cat {redirection} {quote(path)} {_here_document(content)}"
    return f"printf %s {quote(content)} {redirection} {quote(path)}"


def _here_document(text: str) -> str:
    lines, end = set(text.split("\n")), "EOF"
    while end in lines:
        end += "_"
    return f"<<'{end}'\n{text}{end}"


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
