"""Handoff notes, and what was installed for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsh_resume.handoff.wording import freshness, goal_verdict
from dsh_resume.handoff.writing import sections
from dsh_resume.ops import SHORT_ID
from dsh_resume.render.notes import note_lines
from dsh_resume.render.text import one_line, styled

if TYPE_CHECKING:
    from dsh_resume.auto.handoff_setup import Placed
    from dsh_resume.ops.handoff.showing import Shown


def shown_lines(shown: Shown, width: int) -> Iterator[str]:
    """The note's own text is behind a margin, so that none of it can pass for our verdict."""
    note = shown.note
    yield styled(f"Handoff note, {freshness(note, shown.now)}", "bold")
    facts = {
        "file": shown.path,
        "session": note.session_id and f"{note.adapter or ''} {note.session_id}",
        "snapshot": note.snapshot and note.snapshot[:SHORT_ID],
    }
    yield from (f"  {label:8}  {one_line(value)}" for label, value in facts.items() if value)
    yield from note_lines(shown.notes, width)
    goal = [f"## codex_goal ({note.goal_resume_policy})\n\n{note.goal_objective}"] if note.goal_objective else []
    if body := "\n\n".join([*goal, *sections(note)]):
        yield ""
        yield from (f"> {line}" if line else ">" for line in body.split("\n"))
    yield ""
    yield styled("Since the note:" if shown.drift else "No drift was found since the note.", "bold")
    yield from note_lines(shown.drift, width)
    yield styled(goal_verdict(note, shown.now), "bold")


def placed_lines(placed: Sequence[Placed]) -> Iterator[str]:
    room = max((len(each.adapter or "command") for each in placed), default=0)
    names = max((len(each.name) for each in placed), default=0)
    for each in placed:
        yield f"{each.adapter or 'command':{room}}  {each.name:{names}}  {each.state:9}  {each.path}"
        yield from (f"{'':{room}}  {note.message}" for note in each.notes)
    if any(each.state == "taken" for each in placed):
        yield "\nWhat is `taken` is your own, and was left as it is."
    if any(each.adapter and each.state == "installed" for each in placed):
        yield '\nRestart any agent that is open. Then tell it "save this session", "resume" or "continue this in pi".'
