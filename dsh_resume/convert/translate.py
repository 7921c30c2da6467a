"""Rewrites another agent's tool calls as calls that the target could have made, or as text if it has no tools."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from shlex import join, quote
from typing import Any, NamedTuple

from msgspec import json, structs

from dsh_resume.convert.call_text import call_text, plan_text
from dsh_resume.convert.pairing import pairs_of
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.sanitize import strip_parts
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
from dsh_resume.sdk.values import in_folder

_NAME_KEPT = Tally(
    "tool-kept",
    "info",
    "1 call of a tool that the target lacks keeps its own name ({which}).",
    "{n} calls of tools that the target lacks keep their own names ({which}).",
)
_AS_SHELL = Tally(
    "tool-as-shell",
    "info",
    "1 call ({which}) is written as the shell command that does the same.",
    "{n} calls ({which}) are written as the shell commands that do the same.",
)
_PLAN_AS_TEXT = Tally(
    "plan-as-text",
    "info",
    "1 plan update arrives as text: the target has no plan tool.",
    "{n} plan updates arrive as text: the target has no plan tool.",
)
_NOT_OFFERED = Tally(
    "tool-not-offered",
    "info",
    "1 original call ({which}) is of a tool that the configured model is not offered; it stays as it was.",
    "{n} original calls ({which}) are of tools that the configured model is not offered; they stay as they were.",
)
_UNFOLDED = Tally(
    "script-unfolded",
    "info",
    "1 script arrives as the calls that it made.",
    "{n} scripts arrive as the calls that they made.",
)
_CALLS_AS_TEXT = Tally(
    "calls-as-text",
    "loss",
    "1 tool call and its result arrive as plain text.",
    "{n} tool calls and their results arrive as plain text.",
)
_IMAGES_DROPPED = Tally(
    "images-dropped",
    "loss",
    "1 image is left out: only text is written.",
    "{n} images are left out: only text is written.",
)

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64
_MAX_KEY_LENGTH = 256
_SEE_LAST = "This was one change of several in a patch. The result of the last one covers them all."


class _Expressed(NamedTuple):
    """A call of one of the target's tools, the action that it performs, and whether the shell stands in for a tool."""

    call: Call
    action: Action
    by_shell: bool = False


class Translator:
    """Rewrites each call in the first form that the target has.

    It tries the target's tool for the action, its tools for the pieces of the action, and its shell. Failing those, a
    plan becomes text, and any other call stays as it was, with a valid name and valid arguments.
    """

    def __init__(self, adapter: Adapter, target: Target, paths: PathMap) -> None:
        self._adapter, self._target, self._paths = adapter, target, paths

    def translate(self, step: list[Node], report: Report) -> list[Node]:
        """Translate a step that is paired and stripped of agent-specific content. Its response becomes one node."""
        response = [node for node in step if node.role == "assistant"]
        if not response:
            return step
        answers = (node for _, node in pairs_of(step))
        parts: list[Part] = []
        tool_nodes = []
        for part in (part for node in response for part in node.parts):
            if not isinstance(part, ToolCall):
                _append_part(parts, part)
                continue
            answer = next(answers)
            for translated, result in self._translate_call(part, answer.results[0], report):
                _append_part(parts, translated)
                if isinstance(translated, ToolCall):
                    tool_nodes.append(answer.with_parts([self._adapter.present(translated, result, self._target)]))
        merged = Node("assistant", tuple(parts), response[0].time, model=response[0].model)
        return [merged, *tool_nodes, *(node for node in step if node.role == "context")]

    def _translate_call(self, call: ToolCall, result: ToolResult, report: Report) -> Iterator[tuple[Part, ToolResult]]:
        """Yield the calls, or the text, that stand for one call, each with its result."""
        action = self._paths.remap_action(call.action) if call.action else None
        if isinstance(action, Edit) and result.hunks and not action.hunks:
            action = structs.replace(action, hunks=result.hunks)
        pieces = self._express(action) if action else []
        if pieces:
            if any(piece.by_shell for piece in pieces):
                report.count(_AS_SHELL, call.name)
            *earlier, last = pieces  # The last one gets the call's own id and its result.
            for number, piece in enumerate(earlier, 1):
                call_id = f"{call.id}_{number}"
                stand_in = ToolResult(call_id, (Text(_SEE_LAST),), result.is_error)
                yield ToolCall(call_id, *piece.call, piece.action), stand_in
            yield ToolCall(call.id, *last.call, last.action), result
        elif isinstance(action, Plan):
            report.count(_PLAN_AS_TEXT)
            yield Text(plan_text(action)), result
        else:
            report.count(_NAME_KEPT, call.name)
            yield ToolCall(call.id, _valid_name(call), _valid_arguments(call.arguments)), result

    def _express(self, action: Action) -> list[_Expressed]:
        """Return the target's calls that together perform an action, or none if some of it cannot be expressed."""
        if isinstance(action, Run) and action.shell:  # The target's shell is another, so the command names its own.
            action = Run(join([action.shell, "-Command", action.command]), action.cwd, action.description)
        if call := self._adapter.express(action, self._target):
            return [_Expressed(call, action)]
        if pieces := [self._express(piece) for piece in _split_action(action)]:
            return [expressed for piece in pieces for expressed in piece] if all(pieces) else []
        command = _shell_command(action)
        if command is None:
            return []
        call = self._adapter.express(Run(command), self._target)
        return [_Expressed(call, Run(command), by_shell=True)] if call else []


def unfold_scripts(step: list[Node], report: Report) -> list[Node]:
    """Replace each script in a paired step with the calls that it made, which stand for all that it did and printed."""
    if not any(result.nested for node in step if node.role == "tool" for result in node.results):
        return step
    answers = (node for _, node in pairs_of(step))
    response, tool_nodes = [], []
    for node in (node for node in step if node.role == "assistant"):
        parts: list[Part] = []
        for part in node.parts:
            if not isinstance(part, ToolCall):
                parts.append(part)
                continue
            answer = next(answers)
            if not answer.results[0].nested:
                parts.append(part)
                tool_nodes.append(answer)
                continue
            report.count(_UNFOLDED)
            for number, nested in enumerate(answer.results[0].nested, 1):
                call_id = f"{part.id}_{number}"
                parts.append(structs.replace(nested.call, id=call_id))
                result = ToolResult(call_id, nested.content, nested.is_error, nested.exit_code)
                tool_nodes.append(answer.with_parts([result]))
        response.append(node.with_parts(parts))
    return [*response, *tool_nodes, *(node for node in step if node.role == "context")]


def calls_as_text(step: list[Node], report: Report) -> list[Node]:
    """Write the calls of a paired, stripped step as text, for a target that has no tools.

    The response describes its calls, and one message after it gives their results.
    """
    response = [node for node in step if node.role == "assistant"]
    if not response:
        return step
    parts = (Text(call_text(part)) if isinstance(part, ToolCall) else part for node in response for part in node.parts)
    nodes = [response[0].with_parts(strip_parts(parts, report))]
    if pairs := pairs_of(step):
        report.count(_CALLS_AS_TEXT, n=len(pairs))
        outcomes = (part for call, node in pairs for part in _result_as_text(call, node.results[0]))
        nodes.append(Node("context", tuple(strip_parts(outcomes, report, "\n")), pairs[-1][1].time))
    return [*nodes, *(node for node in step if node.role == "context")]


def drop_images(step: list[Node], report: Report) -> list[Node]:
    """Replace each image with a placeholder, in a step that is stripped of agent-specific content."""
    return [node.with_parts(_without_images(node.parts, report)) for node in step]


def note_missing_tools(step: Sequence[Node], adapter: Adapter, target: Target, report: Report) -> None:
    """Note an agent's own calls of tools that it no longer offers. Translating them would cost signed thinking."""
    for call in (call for node in step for call in node.calls):
        if adapter.lacks(call, target):
            report.count(_NOT_OFFERED, call.name)


def _split_action(action: Action) -> list[Action]:
    """Return the smaller actions that make up this one, or none if it cannot be split."""
    if isinstance(action, Patch):
        return list(action.changes)
    if isinstance(action, Edit) and len(action.replacements) > 1:
        return [Edit(action.path, (replacement,)) for replacement in action.replacements]
    if isinstance(action, Edit) and not action.replacements and len(action.hunks) > 1:
        return [Edit(action.path, hunks=(hunk,)) for hunk in action.hunks]
    return []


def _append_part(parts: list[Part], part: Part) -> None:
    """Append a part, and join it to the one before if both are text."""
    if isinstance(part, Text) and parts and isinstance(last := parts[-1], Text):
        parts[-1] = Text(f"{last.text}\n\n{part.text}")
    else:
        parts.append(part)


def _valid_name(call: ToolCall) -> str:
    name = f"{call.namespace.rstrip('_')}__{call.name.lstrip('_')}" if call.namespace else call.name
    return _NOT_IN_NAME.sub("_", name)[-_MAX_NAME_LENGTH:] or "unnamed_tool"


def _valid_arguments(arguments: dict[str, Any] | str) -> dict[str, Any]:
    """Return the arguments as an object, which every provider wants, with no key longer than some of them allow."""
    if isinstance(arguments, str):
        return {"input": arguments}
    if any(len(key) > _MAX_KEY_LENGTH for key in arguments):
        return {"input": json.encode(arguments).decode()}
    return arguments


def _shell_command(action: Action) -> str | None:
    """Return the shell command that performs an action, or `None` if there is none."""
    match action:
        case Run(command=command, cwd=str(cwd)):
            return in_folder(command, cwd)
        case Read(image=False):
            return _read_command(action)
        case Write(path=path, content=content):
            return f"mkdir -p {quote(posixpath.dirname(path) or '.')} && {_write_command(content, '>', path)}"
        case Edit():
            return _edit_command(action)
        case Delete(path=path):
            return join(["rm", path])
        case Move(path=path, to=to):
            return f"mkdir -p {quote(posixpath.dirname(to) or '.')} && {join(['mv', path, to])}"
        case Search():
            return _search_command(action)
        case ListFiles(path=path, glob=glob):
            words = ["rg", "--files", "-g", glob] if glob else ["ls", "-A"]
            return join([*words, path] if path else words)
    return None


def _read_command(read: Read) -> str:
    if not read.first and not read.limit:
        return join(["cat", read.path])
    first = read.first or 1
    last = first + read.limit - 1 if read.limit else "$"
    return join(["sed", "-n", f"{first},{last}p", read.path])


def _search_command(search: Search) -> str:
    words = ["rg", {"lines": "-n", "files": "-l", "count": "-c"}[search.output]]
    if search.ignore_case:
        words.append("-i")
    if search.literal:
        words.append("-F")
    if search.context:
        words += ["-C", str(search.context)]
    if search.glob:
        words += ["-g", search.glob]
    if search.pattern.startswith("-"):
        words.append("-e")
    words.append(search.pattern)
    if search.path:
        words.append(search.path)
    return join(words)


def _edit_command(edit: Edit) -> str | None:
    if replacements := replacements_of(edit):
        lines = ["from pathlib import Path", f"path = Path({edit.path!r})", "text = path.read_bytes().decode()"]
        for replacement in replacements:
            count = "" if replacement.everywhere else ", 1"
            lines.append(f"text = text.replace({replacement.old!r}, {replacement.new!r}{count})")
        return "python3 - " + _here_document("\n".join([*lines, "path.write_bytes(text.encode())\n"]))
    # Hunks without old lines and without a position add to the end of the file.
    if edit.hunks and not any(old_lines(hunk) or hunk.start for hunk in edit.hunks):
        return _write_command("".join(f"{line}\n" for hunk in edit.hunks for line in new_lines(hunk)), ">>", edit.path)
    return None


def _write_command(content: str, redirection: str, path: str) -> str:
    if content.endswith("\n"):
        return f"cat {redirection} {quote(path)} {_here_document(content)}"
    return f"printf %s {quote(content)} {redirection} {quote(path)}"


def _here_document(text: str) -> str:
    lines, delimiter = set(text.split("\n")), "EOF"
    while delimiter in lines:
        delimiter += "_"
    return f"<<'{delimiter}'\n{text}{delimiter}"


def _result_as_text(call: ToolCall, result: ToolResult) -> Iterator[Part]:
    yield Text(f"[{'Error' if result.is_error else 'Result'} of {call.name}]")
    yield from result.content


def _without_images(parts: Iterable[Part], report: Report) -> list[Part]:
    replaced: list[Part] = []
    for part in parts:
        if isinstance(part, Image):
            report.count(_IMAGES_DROPPED)
            part = Text("[An image was here]")
        elif isinstance(part, ToolResult):
            part = structs.replace(part, content=tuple(_without_images(part.content, report)))
        replaced.append(part)
    return strip_parts(replaced, report)
