"""`dsh handoff save`: write the note, snapshot the current session, and link the two."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from dsh_resume.errors import DshError, NotFound, suggestion, with_hint
from dsh_resume.handoff.model import MAX_HOURS, POLICIES, Handoff, hours_from, policy_from
from dsh_resume.ir import Note, Report
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.capture import capture_found
from dsh_resume.ops.handoff.places import FILE, note_root, write_note
from dsh_resume.ops.handoff.showing import is_tracked
from dsh_resume.ops.outline import outline_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.session_choice import choose_session
from dsh_resume.ops.sessions import Found
from dsh_resume.passes.wording import shortened
from dsh_resume.sdk import read_session
from dsh_resume.workspace import git
from dsh_resume.workspace.paths import name_in
from dsh_resume.workspace.plumbing import Plumbing

_FEW = 10
_STATUS_LINES = 200


class Saved(Struct, frozen=True):
    """Without a current session, all but `path` are `None`."""

    path: str
    adapter: str | None
    session_id: str | None
    snapshot: str | None
    notes: tuple[Note, ...]


def save_handoff(
    runtime: Runtime,
    given: Mapping[str, str | None],
    *,
    root: str | None = None,
    git_status: bool = False,
    adapter: str | None = None,
    session: str | None = None,
) -> Saved:
    """`given` has the curated fields as they were typed. A session that cannot be kept costs only the link."""
    note, folder, report = _curated(given), note_root(runtime.cwd, root), Report()
    _refuse_foreign_link(folder)
    if not runtime.cwd.is_relative_to(folder):
        runtime.cwd = folder  # The session that is meant is that project's.
    if found := _current(runtime, adapter, session, report):
        note = structs.replace(note, adapter=found.adapter.name, session_id=found.summary.session_id)
        with _reported(report, "The note has no facts from the session."):
            note = _with_facts(note, found, folder)
    if state := git.state_of(folder):
        note = structs.replace(note, branch=state.branch, commit=state.commit)
    if git_status and (top := git.root_of(folder)):
        with _reported(report, "The note has no git status."):
            note = structs.replace(note, git_status=_status(top))
    note = structs.replace(note, saved=runtime.now())
    write_note(folder, note)  # First, so that the snapshot's workspace does not hold the old one.
    if found:
        with _reported(report, "The note is written, but the session has no snapshot with it yet."):
            captured = capture_found(runtime, found, handoff=note)
            report.add(*(each for each in captured.notes if each.level != "info"))
            note = structs.replace(note, snapshot=captured.id)
        if note.snapshot:
            write_note(folder, note)
    return Saved(str(folder / FILE), note.adapter, note.session_id, note.snapshot, report.notes)


def _curated(given: Mapping[str, str | None]) -> Handoff:
    fields: dict[str, Any] = {name: text for name, text in given.items() if text and text.strip()}
    fields["goal_objective"] = given.get("goal_objective") or None
    if text := fields.get("goal_resume_policy"):
        fields["goal_resume_policy"] = policy_from(text)
        if fields["goal_resume_policy"] is None:
            message = f"{text!r} is not a resume policy (--goal-resume-policy, SAVE_SESSION_GOAL_RESUME_POLICY)."
            raise DshError(message, hint=suggestion(text, POLICIES))
    if text := fields.get("resume_window_hours"):
        fields["resume_window_hours"] = hours_from(text)
        if fields["resume_window_hours"] is None:
            message = f"{text!r} is not a window (--resume-window-hours, SAVE_SESSION_RESUME_WINDOW_HOURS)."
            raise DshError(message, hint=f"Give a whole number of hours, from 1 to {MAX_HOURS}.")
    fields["relevant_files"] = tuple(filter(None, map(str.strip, fields.get("relevant_files", "").split("\n"))))
    if command := fields.get("first_command"):
        fields.setdefault("next_action", f"Run the first command: {command.strip()}")
    return Handoff(**fields)


def _refuse_foreign_link(root: Path) -> None:
    """A link that came with a clone must not choose which of the user's files is replaced."""
    link = (root / FILE).parent
    if not Path(os.path.realpath(link)).is_relative_to(os.path.realpath(root)) and is_tracked(root):
        hint = "Remove it; or, if it is your own, take it out of git with `git rm --cached`."
        raise DshError(f"{link} is a link that git tracks, and it leads out of the project.", hint=hint)


def _current(runtime: Runtime, adapter: str | None, session: str | None, report: Report) -> Found | None:
    """The session that is named, else the one whose agent runs us, else the project's latest."""
    if session is not None:
        return choose_session(runtime, adapter, session)
    agents = runtime.agents.chosen(adapter)
    callers = {each.name: key for each in agents if (key := os.environ.get(each.session_variable or ""))}
    found = []
    for name, key in callers.items():
        with _reported(report, "The calling session is not linked."):
            found.append(choose_session(runtime, name, key))
    if not callers:
        with _reported(report, "No session is linked."), suppress(NotFound):
            found.append(choose_session(runtime, adapter, None))
    # An agent that another has started inherits its variable. The inner one has just recorded this very call.
    return max(found, key=lambda each: each.updated, default=None)


def _with_facts(note: Handoff, found: Found, root: Path) -> Handoff:
    if note.relevant_files and note.next_action:
        return note
    with guarded(found.adapter.name, f"read {found.source.path}"):
        outline = outline_of(read_session(found.adapter, found.adapter.collect(found.source)))
    newest_first = dict.fromkeys(file for turn in reversed(outline.turns) for file in reversed(turn.files))
    paths = [Path(os.path.normpath(Path(found.summary.cwd or root, file))) for file in list(newest_first)[:_FEW]]
    files = tuple(name_in(path, root) for path in paths)
    items = tuple(shortened(item.text, 200) for item in outline.plan if item.status != "completed")
    return structs.replace(
        note,
        files_edited_in_session=() if note.relevant_files else files,
        open_plan_items_in_session=() if note.next_action else items[:_FEW],
    )


def _status(top: Path) -> str:
    lines = Plumbing(top).run("status", "--porcelain", "--branch").decode(errors="replace").splitlines()
    more = [f"… and {len(lines) - _STATUS_LINES:,} more"] if len(lines) > _STATUS_LINES else []
    return "\n".join(lines[:_STATUS_LINES] + more)


@contextmanager
def _reported(report: Report, outcome: str) -> Iterator[None]:
    try:
        yield
    except DshError as error:
        report.add(Note(error.kind, f"{outcome} {with_hint(error)}", "warning"))
