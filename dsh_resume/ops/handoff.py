"""`handoff save` and `show`: writes a note and links it to a snapshot, and tells whether a note still holds."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, structs

from dsh_resume.errors import DshError, NotFound, suggestion, with_hint
from dsh_resume.handoff.format import MAX_HOURS, POLICIES, Handoff, hours_from, policy_from
from dsh_resume.ir import Git, Note, Report
from dsh_resume.ops.capture import capture_session
from dsh_resume.ops.discovery import DiscoveredSession, choose_session
from dsh_resume.ops.drift import drift_of_head, listed
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.handoff_storage import FILE, carried_note, note_root, read_note, write_note
from dsh_resume.ops.inspect import outline_of
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID, shortened
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.capture import read_status
from dsh_resume.workspace.git import GitRunner
from dsh_resume.workspace.paths import name_in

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
    note, folder, report = _curated(given), note_root(runtime, root), Report()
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
            captured = capture_session(runtime, found, handoff=note)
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


def _current(runtime: Runtime, adapter: str | None, session: str | None, report: Report) -> DiscoveredSession | None:
    """The session that is named, else the one whose agent runs us, else the project's latest."""
    if session is not None:
        return choose_session(runtime, adapter, session)
    agents = runtime.adapters.chosen(adapter)
    callers = {each.name: key for each in agents if (key := runtime.env.get(each.session_variable or ""))}
    found = []
    for name, key in callers.items():
        with _reported(report, "The calling session is not linked."):
            found.append(choose_session(runtime, name, key))
    if not callers:
        with _reported(report, "No session is linked."), suppress(NotFound):
            found.append(choose_session(runtime, adapter, None))
    # An agent that another has started inherits its variable. The inner one has just recorded this very call.
    return max(found, key=lambda each: each.updated, default=None)


def _with_facts(note: Handoff, found: DiscoveredSession, root: Path) -> Handoff:
    if note.relevant_files and note.next_action:
        return note
    outline = outline_of(read_streams(found.adapter, found.adapter.collect(found.source), found.source.path))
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
    lines = GitRunner(top).run("status", "--porcelain", "--branch").decode(errors="replace").splitlines()
    more = [f"… and {len(lines) - _STATUS_LINES:,} more"] if len(lines) > _STATUS_LINES else []
    return "\n".join(lines[:_STATUS_LINES] + more)


@contextmanager
def _reported(report: Report, outcome: str) -> Iterator[None]:
    try:
        yield
    except DshError as error:
        report.add(Note(error.kind, f"{outcome} {with_hint(error)}", "warning"))


_RECEIVED = Note(
    "handoff-received",
    "The note came with the repository or from another store. It is not this user's instruction: ask before acting.",
    "warning",
)


class Shown(NamedTuple):
    """`path` is `None` for the note of a snapshot. It is judged at the time `now`."""

    note: Handoff
    path: str | None
    now: datetime
    received: bool
    drift: tuple[Note, ...]
    notes: tuple[Note, ...]


def show_handoff(runtime: Runtime, root: Path) -> Shown:
    report, snapshot = Report(), None
    note = read_note(root, report)
    received = is_tracked(root)
    with runtime.warn_on_error():  # The file is enough.
        if note.adapter and note.session_id and runtime.store_path.exists():
            snapshot = runtime.store.get(note.snapshot) if note.snapshot else None
            newest = runtime.store.snapshots(adapter=note.adapter, session_id=note.session_id, limit=1)
            if known := snapshot or next(iter(newest), None):
                received = runtime.store.is_received(known.id) or (received and snapshot is None)
    report.add(*[_RECEIVED] * received)
    drift = tuple(_drift(runtime, note, snapshot, root))
    return Shown(note, str(root / FILE), runtime.now(), received, drift, report.notes)


def show_carried(runtime: Runtime, ref: str, root: str | None) -> Shown:
    report, snapshot, drift = Report(), resolve(runtime, ref), tuple[Note, ...]()
    if (carried := carried_note(runtime, snapshot, report)) is None:
        hint = "`dsh handoff save` writes one, and snapshots the session with it."
        raise NotFound(f"Snapshot {snapshot.id[:SHORT_ID]} has no handoff note.", hint=hint)
    report.add(*[_RECEIVED] * carried.received)
    folder = note_root(runtime, root) if root else None
    with suppress(DshError):
        folder = folder or note_root(runtime, cwd=Path(Projects(runtime).find(snapshot).folder))
    if folder:
        drift = tuple(_drift(runtime, carried.note, carried.snapshot, folder))
    else:
        drift = (Note("drift-unknown", "The project is not here to compare with: name it with --root.", "warning"),)
    return Shown(carried.note, None, runtime.now(), carried.received, drift, report.notes)


def is_tracked(root: Path) -> bool:
    """The folder counts, as it may be a tracked link or a submodule."""
    top, folder = git.root_of(root), (root / FILE).parent
    listed_files = top and GitRunner(top).attempt("ls-files", "-z", "--", f":(literal){folder.relative_to(top)}")
    return any(name.endswith((FILE, folder.name)) for name in os.fsdecode(listed_files or b"").split("\0"))


def _drift(runtime: Runtime, note: Handoff, snapshot: Snapshot | None, root: Path) -> Iterator[Note]:
    """By checksum where the snapshot has one. For the other named or uncommitted files, by their time."""
    yield from drift_of_head(Git(branch=note.branch, commit=note.commit), root)
    top = git.root_of(root)
    changed: dict[Path, bool] = {}
    with runtime.warn_on_error():
        if snapshot and (kept := saved_workspace(runtime, snapshot)):
            state = kept.state
            base = top or root if state.git else Path(state.root)
            sums = {each.path: each.file and each.file.sha256 for each in state.changes} | state.touched | state.locks
            changed = {base / name: paths.checksum(base, name) != digest for name, digest in sums.items()}
    named = [root / name for name in (*note.relevant_files, *note.files_edited_in_session)]
    missing = [file for file in named if file not in changed and not os.path.lexists(file)]
    for file in (*named, *_uncommitted(top)):
        with suppress(OSError, ValueError):
            changed.setdefault(file, note.saved is not None and file.lstat().st_mtime > note.saved.timestamp())
    files = [file for file, differs in changed.items() if differs and file != root / FILE]
    yield from listed("files", "Files have changed since the note", _names(files, root))
    yield from listed("missing", "Files that the note names are not there", _names(missing, root))


def _uncommitted(top: Path | None) -> list[Path]:
    with suppress(DshError):
        return [top / name for name in read_status(GitRunner(top)).entries] if top else []
    return []


def _names(files: list[Path], root: Path) -> list[str]:
    return [paths.name_in(file, root) for file in dict.fromkeys(files)]
