"""What capture, inspect and restore tell a person."""

from collections.abc import Iterable, Iterator, Sequence

from dsh_resume.ir import Git, Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.capture import Captured
from dsh_resume.ops.inspection import Inspection
from dsh_resume.ops.restoring.restore import Restored, has_losses
from dsh_resume.ops.times import local_time
from dsh_resume.passes.wording import call_line, counted
from dsh_resume.render.lists import from_home
from dsh_resume.render.notes import note_lines
from dsh_resume.render.outline import outline_lines
from dsh_resume.render.table import cut, fields
from dsh_resume.render.text import joined, one_line, size, styled

_RESULT_LINES = 12
_SPEAKERS = {"assistant": "Assistant", "context": "Context", "compaction": "Summary of all above"}


def captured_lines(captured: Captured, width: int) -> Iterator[str]:
    name = f" ({captured.name})" if captured.name else ""
    opening = "Unchanged since snapshot " if captured.unchanged else "Saved snapshot "
    counts = f"{counted(captured.messages, 'message')} in {counted(captured.turns, 'turn')}"
    yield joined(opening, styled(captured.id[:SHORT_ID], "bold"), f"{name}: {counts}")
    title = cut(captured.title, width - len("  session  "))
    yield from fields([("  title", title), ("  session", f"{captured.adapter} {captured.session_id}")])
    if captured.workspace:
        yield "  with the workspace"
    yield from note_lines(captured.notes, width)


def all_captured_lines(captured: Sequence[Captured]) -> Iterator[str]:
    new = [each for each in captured if not each.unchanged]
    unchanged = f"; {counted(len(captured) - len(new), 'session')} unchanged" if len(new) < len(captured) else ""
    if new:
        yield f"Saved {counted(len(new), 'snapshot')}{unchanged}."
    else:
        yield f"Nothing new{unchanged}." if captured else "No sessions. `dsh adapters` shows where they are looked for."
    if doubtful := [each.id[:SHORT_ID] for each in new if any(note.level != "info" for note in each.notes)]:
        yield f"`dsh inspect` has warnings for: {' '.join(doubtful)}"


def restored_lines(restored: Restored, width: int) -> Iterator[str]:
    opening = "Restored snapshot " if restored.written else "Nothing was written. This would restore snapshot "
    yield joined(opening, styled(restored.snapshot[:SHORT_ID], "bold"), f" as a new {restored.adapter} session")
    places = [("  file", restored.path), ("  workspace", restored.workspace)] if restored.written else []
    shown = [(label, from_home(path)) for label, path in places if path]
    title = cut(restored.title, width - max(len(label) for label, _ in [("  title", ""), *shown]) - 2)
    yield from fields([("  title", title), *shown])
    yield from note_lines(restored.notes, width)
    if not has_losses(restored.notes):
        yield "Nothing of the conversation is lost."
    if restored.written:
        yield from resume_lines(restored, restored.hint)


def resume_lines(restored: Restored, hint: str) -> Iterator[str]:
    yield ""
    if hint:
        yield hint
    yield "Continue with:" if restored.argv else "The session's id:"
    yield styled(f"  {restored.resume_command or restored.session_id}", "cyan")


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
