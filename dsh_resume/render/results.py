"""What capture and restore tell a person."""

from collections.abc import Iterator, Sequence

from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.capture import Captured
from dsh_resume.ops.restoring.restore import Restored, has_losses
from dsh_resume.passes.wording import counted
from dsh_resume.render.lists import from_home
from dsh_resume.render.notes import note_lines
from dsh_resume.render.table import cut, fields
from dsh_resume.render.text import joined, styled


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
