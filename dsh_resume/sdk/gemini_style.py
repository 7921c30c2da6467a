"""Reads what Gemini CLI, and the agents that descend from it, put into the parts of their messages."""

import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from dsh_resume.ir import Edit, Image, Opaque, Part, Role, Run, Text, ToolCall, ToolResult, text_of
from dsh_resume.sdk.edits import parse_unified

__all__ = ["ACKNOWLEDGEMENT", "classified", "is_plain", "results_in", "role_of", "with_outcome", "without_process_ids"]

ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"
"""The reply that the agent itself puts after a summary."""

_FILES_START, _FILES_END = "--- Content from referenced files ---", "--- End of content ---"
_SHELL_ESCAPE = "I ran the following shell command:\n```sh\n"
# It must be among the lines after the output, which may itself name an exit code.
_EXIT_CODE = re.compile(
    r"(?:\A|\n)Exit Code: (\d{1,10})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*"
    r"(?:\n</untrusted_context>)?\Z"
)
_PROCESS_IDS = re.compile(r"^(Background PIDs|Process Group PGID): .*", re.MULTILINE)


def classified(parts: Iterable[Part], injected: re.Pattern[str], supplied: re.Pattern[str]) -> Iterator[Part]:
    """Yield the parts of a user's message, with flags on the texts that the user did not type.

    Those are the files that `@` attached, the output of a `!` command, and the texts whose start a pattern matches.
    """
    in_files = False
    for part in parts:
        if not isinstance(part, Text):
            yield part
        elif part.text.strip() == (_FILES_END if in_files else _FILES_START):
            in_files = not in_files
            yield Text(part.text, injected=True)
        elif in_files or part.text.startswith(_SHELL_ESCAPE) or supplied.match(part.text):
            yield Text(part.text, supplied=True)
        else:
            yield Text(part.text, injected=True) if injected.match(part.text) else part


def role_of(parts: Iterable[Part]) -> Role:
    """Return `user` if classified parts hold anything that the user typed or pasted, and otherwise `context`."""
    is_prompt = any(not (isinstance(part, Text) and (part.injected or part.supplied)) for part in parts)
    return "user" if is_prompt else "context"


def is_plain(parts: Iterable[Part]) -> bool:
    """Return whether classified parts are only typed text and images, so that they need no native record."""
    return all(isinstance(part, Image) or part == Text(text_of([part])) for part in parts)


def results_in(parts: Iterable[Part]) -> tuple[list[ToolResult], list[Part]]:
    """Return the results among a message's parts, and the other parts.

    For a model that takes no file within a result, the file follows it. That is put back into the result.
    """
    results: list[ToolResult] = []
    others: list[Part] = []
    for part in parts:
        if isinstance(part, ToolResult):
            results.append(part)
        elif results and not others and isinstance(part, Image | Opaque):
            results[-1] = structs.replace(results[-1], content=(*results[-1].content, part))
        else:
            others.append(part)
    return results, others


def with_outcome(result: ToolResult, call: ToolCall | None, display: object = None) -> ToolResult:
    """Return a result with the exit code that its text names, or the hunks that its `resultDisplay` shows."""
    match call and call.action, display:
        case Run(), _ if code := _EXIT_CODE.search(text_of(result.content)):
            return structs.replace(result, exit_code=int(code[1]), is_error=result.is_error or int(code[1]) != 0)
        case Edit(), {"fileDiff": str(diff)}:
            return structs.replace(result, hunks=parse_unified(diff))
    return result


def without_process_ids(result: ToolResult) -> object:
    """Return a result's content without what differs each time that a command runs. It serves `Health.outcome`."""
    return [_PROCESS_IDS.sub("", part.text) if isinstance(part, Text) else part for part in result.content]
