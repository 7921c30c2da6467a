"""What `inspect` tells a person: the facts of a snapshot, and its transcript."""

from collections.abc import Iterable, Iterator

from dsh_resume.ir import Git, Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.inspection import Inspection
from dsh_resume.ops.times import local_time
from dsh_resume.passes.wording import call_line, counted
from dsh_resume.render.notes import note_lines
from dsh_resume.render.outline import outline_lines
from dsh_resume.render.table import fields
from dsh_resume.render.text import joined, one_line, size, styled

_RESULT_LINES = 12
_SPEAKERS = {"assistant": "Assistant", "context": "Context", "compaction": "Summary of all above"}


def inspection_lines(found: Inspection, width: int, *, whole: bool) -> Iterator[str]:
    env, git, origin = found.environment, found.environment.git or Git(), found.origin
    read = "not read"
    if kept := found.workspace:
        read = f"read {local_time(kept.read_at)}, with {counted(kept.changes, 'changed file')}"
    yield from fields(
        [
            ("snapshot", found.id),
            ("name", found.name),
            ("title", found.title),
            ("session", f"{found.adapter} {found.session_id}"),
            ("kept", local_time(found.created)),
            ("trigger", found.trigger),
            ("parent", found.parent and found.parent[:SHORT_ID]),
            ("restored from", f"{origin.snapshot[:SHORT_ID]} ({origin.adapter})" if origin else None),
            ("holds", f"{counted(found.messages, 'message')} in {counted(found.turns, 'turn')}"),
            ("files", f"{len(found.files)}, {size(sum(file.size for file in found.files))}"),
            ("folder", env.cwd),
            ("git", " ".join(filter(None, (git.branch, git.commit and git.commit[:SHORT_ID], git.remote)))),
            ("workspace", read),
            ("platform", env.platform),
            ("agent version", env.agent_version),
            ("model", env.model),
        ]
    )
    yield from note_lines(found.notes, width)
    if found.outline:
        yield from outline_lines(found.outline, width, whole=whole)
    else:
        yield "The session is huge, so its turns are listed only with --all."


def transcript_lines(nodes: Iterable[tuple[int | None, Node]], width: int) -> Iterator[str]:
    """Without what the agent injected. Long results are cut; the IR has them whole."""
    speaker = ""
    for turn, node in nodes:
        if node.error:
            yield styled(f"  Error: {one_line(node.error)}", "red")
        lines = [] if node.role == "event" else [line for part in node.parts for line in _part_lines(part, width)]
        if lines and node.role == "user":
            yield ""
            title = f"User, turn {turn}" if turn else "User"
            yield joined(styled(title, "green"), styled(f"  {local_time(node.time)}", "dim"))
        elif lines and node.role not in ("tool", speaker):
            yield ""
            yield styled(_SPEAKERS[node.role], "cyan")
        speaker = node.role if lines and node.role != "tool" else speaker
        yield from lines


def _part_lines(part: Part, width: int) -> Iterator[str]:
    match part:
        case Text(injected=False):
            yield from (f"  {line}" for line in part.text.strip("\n").split("\n") if part.text)
        case Reasoning(text=text) if text:
            yield from (styled(f"  {line}", "dim") for line in f"(thinking) {text}".split("\n"))
        case Image(media_type=kind) | Opaque(kind=kind):
            yield styled(f"  [{kind}]", "dim")
        case ToolCall():
            yield styled(f"  > {call_line(part, max(width - 4, 20))}", "bold")
        case ToolResult():
            yield from _result_lines(part, width)


def _result_lines(result: ToolResult, width: int) -> Iterator[str]:
    lines = [line for part in result.content for line in _part_lines(part, width)]
    if result.is_error:
        yield styled("    failed:", "red")
    yield from (joined("  ", line) for line in lines[:_RESULT_LINES])
    if len(lines) > _RESULT_LINES:
        yield styled(f"    … {counted(len(lines) - _RESULT_LINES, 'more line')}", "dim")
