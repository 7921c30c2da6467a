"""Implements `--apply`: brings the files of a conversation into the existing checkout in which it goes on."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dsh_resume.convert.notice import OpenWork
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops.apply_notes import change_note, conflict_error, left_notes
from dsh_resume.ops.conversations import Conversations
from dsh_resume.ops.restore import RestoreOptions
from dsh_resume.ops.restore_folder import NearestWorkspace, nearest_workspace, no_workspace_error
from dsh_resume.ops.restore_history import Point
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SavedWorkspace, SnapshotReader, is_redacted, saved_workspace
from dsh_resume.ops.states import SessionKey
from dsh_resume.ops.undo import journal_of, recover
from dsh_resume.redact.replace import STAND_IN
from dsh_resume.redact.scan import PLACEHOLDER
from dsh_resume.store import Snapshot
from dsh_resume.store.model import Shape
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace import paths
from dsh_resume.workspace.apply_git import GitPlan
from dsh_resume.workspace.apply_history import WAY_OUT, Refused
from dsh_resume.workspace.apply_plan import Plan, Request, version_of
from dsh_resume.workspace.capture import secret_matcher
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.journal import Journal, Record, Recovery
from dsh_resume.workspace.notes import report_omissions
from dsh_resume.workspace.private import PrivateFiles


class AppliedFolder:
    """The checkout around `cwd`, and the plan for its files. It stays untouched until `built` is entered.

    `undo` has the arguments for `dsh` that take the change back, once it is made.
    """

    def __init__(
        self, cwd: Path, journal: Journal, plan: Plan, notes: Sequence[Note], finished: Record | None, *, is_past: bool
    ) -> None:
        self.cwd, self._journal, self._plan, self._notes = cwd, journal, plan, notes
        self._finished, self._is_past = finished, is_past
        self._sides = plan.sides()
        self.undo: tuple[str, ...] | None = None

    @property
    def notes(self) -> list[Note]:
        """What was changed, or would be, and what stays unlike the conversation's files."""
        return [change_note(self._plan.root, *self._sides, made=self.undo is not None), *self._notes]

    @contextmanager
    def built(self) -> Iterator[None]:
        """Change the checkout. If the block raises, put it back."""
        plan = self._plan
        with os_errors(f"change the files in {plan.root}"):
            plan.prepare()
        with self._journal.changing(*self._sides, plan.content, held=plan.held) as record:
            # A run that was killed just before its end has made the change, and could not say how to undo it.
            self.undo = ("undo", (self._finished if record.is_empty and self._finished else record).id)
            try:
                yield
            except BaseException:
                self.undo = None
                raise

    def remarks(self, _open_work: OpenWork, report: Report) -> Iterator[str]:
        """Yield sentences about the folder for the model, and add them to `report` as notes for the user."""
        report.add(*self.notes)
        if self._is_past:
            yield "The files were put back to this point too. Later commits may still be on the branch."
        yield from (note.data.get("for_model", note.message) for note in self._notes if note.level != "info")


@contextmanager
def planned(
    runtime: Runtime,
    reader: SnapshotReader,
    point: Point | None,
    cwd: Path,
    options: RestoreOptions,
    notes: Sequence[Note] = (),
) -> Iterator[AppliedFolder]:
    """Yield the checkout with a plan that can be carried out, and keep any other `dsh` from changing it meanwhile."""
    nearest = nearest_workspace(runtime, reader, point.leaf if point else None)
    if nearest is None:
        raise no_workspace_error(reader, point, "--apply")
    with ExitStack() as stack:
        try:
            journal = journal_of(runtime, _root_for(nearest.workspace.state, cwd))
            recovery = _make_ready(runtime, journal, stack, dry_run=options.dry_run)
            runtime.progress("Comparing the files", 0, 0)
            with os_errors(f"compare the files in {journal.root}"):
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dsh-apply-"))).resolve()
                request = _request(runtime, reader, nearest, journal, cwd, fetch=options.fetch)
                plan = GitPlan(journal.root, request, scratch) if request.state.git else Plan(journal.root, request)
                settings = plan.settings() if request.received and not plan.conflicts else []
                if settings and not (options.confirm and options.confirm([paths.printable(path) for path in settings])):
                    plan.hold_back(settings)
            if plan.conflicts:
                raise conflict_error(plan)
        except Refused as error:
            turn = f" --turn {point.turn}" if point else ""
            branch = f" --branch {point.branch}" if point and point.branch else ""
            error.hint = error.hint.replace("restore ID", f"restore {reader.snapshot.id[:SHORT_ID]}{turn}{branch}")
            raise
        omissions = (note for note in report_omissions(request.state).notes if note.kind != "workspace-reference")
        notes = [*notes, nearest.note(), *left_notes(plan, settings), *omissions]
        finished = recovery.record if recovery and recovery.finished and not recovery.record.undoes else None
        yield AppliedFolder(cwd, journal, plan, notes, finished, is_past=point is not None and point.is_past)


def _root_for(state: Workspace, cwd: Path) -> Path:
    """Return the folder that stands for the state's root."""
    if state.git is None:
        return cwd
    if root := root_of(cwd):
        return root
    raise Refused(
        f"The conversation ran in a git repository, and {cwd} is in none.",
        hint=f"Run this in a clone of the project. Or {WAY_OUT}",
    )


def _make_ready(runtime: Runtime, journal: Journal, stack: ExitStack, *, dry_run: bool) -> Recovery | None:
    """Lock the checkout, and deal with a change that was interrupted."""
    if dry_run:
        if journal.is_pending:
            raise DshError(f"A change of the files in {journal.root} is half made.", hint="Run `dsh undo` there.")
        return None
    stack.enter_context(journal.locked())
    recovery = recover(runtime, journal)
    journal.prune(runtime.settings.workspace.keep_days)
    return recovery


def _request(
    runtime: Runtime, reader: SnapshotReader, nearest: NearestWorkspace, journal: Journal, cwd: Path, *, fetch: bool
) -> Request:
    workspace, root, settings = nearest.workspace, journal.root, runtime.settings.workspace
    is_secret = secret_matcher(settings.all_secrets, settings.not_secrets)
    is_login = PrivateFiles(root, runtime.user).is_login
    own_folders = (runtime.store_path, runtime.folders.data, runtime.folders.cache, runtime.folders.config_file)
    private = tuple(f"{paths.name_in(folder.resolve(), root)}/" for folder in own_folders)
    folders = [cwd]
    with suppress(DshError):  # A shell may be in the current folder.
        folders.append(runtime.cwd)
    last = next((record for record in journal.records() if not record.undoes), None)
    known = list(_workspaces_in_line(runtime, reader))
    return Request(
        state=workspace.state,
        content=workspace.chunks,
        known=[each.state for each in known],
        held=last.held if last else {},
        is_private=lambda path: is_secret(path) or is_login(path) or f"{path}/".startswith(private),
        folders={paths.name_in(folder, root) for folder in folders if folder.is_relative_to(root)},
        received=workspace.received,
        fetch=fetch,
        settled=_settled(workspace.state, known, journal),
        placeholder=STAND_IN if is_redacted(workspace.snapshot) else PLACEHOLDER if workspace.received else None,
    )


def _settled(state: Workspace, known: Sequence[SavedWorkspace], journal: Journal) -> set[str]:
    """Return the state's changes that were the same when this checkout was last saved, and last changed by us."""
    own = (each for each in known if not each.received and Path(each.state.root) == journal.root)
    last = max(own, key=lambda each: each.read_at, default=None)
    if last is None:
        return set()
    files = {change.path: change.file for change in set(state.changes) & set(last.state.changes)}
    written = {path: blob for record in reversed(list(journal.records())) for path, blob in record.after.files.items()}
    return {path for path, blob in files.items() if version_of(written.get(path, blob)) == version_of(blob)}


def _workspaces_in_line(runtime: Runtime, reader: SnapshotReader) -> Iterator[SavedWorkspace]:
    """Yield the workspaces of the states that lead to a snapshot, and of those that go on from it.

    A state on another line of the conversation has work that this one never saw. So may a state that was saved after
    the conversation had moved on, or from a copy that nobody continued.
    """
    store = runtime.store
    line = [reader.snapshot]
    with runtime.warn_on_error():
        line += (ancestor.reader.snapshot for ancestor in reader.ancestors() if ancestor.reader)
    keys = [SessionKey(snapshot.adapter, snapshot.session_id) for snapshot in line]
    conversation = Conversations(runtime).containing(keys[0])
    own = conversation.state_with(reader.snapshot.id) if conversation else None
    ids = {snapshot.id for snapshot in line}
    if conversation and own:
        for snapshot in line:
            if state := conversation.state_with(snapshot.id):
                ids.update(_on_line(runtime, snapshot, state.snapshots, with_later=snapshot is line[0]))
        for state in conversation.states:
            if not state.trace.is_untouched_copy and (
                conversation.continues(state, own) or (state.key not in keys and conversation.continues(own, state))
            ):
                ids.update(state.snapshots)
    for snapshot_id in ids:
        with suppress(DshError):  # Without a damaged state, its changes count as the user's own, and are safe.
            if (stored := store.get(snapshot_id)) and (workspace := saved_workspace(runtime, stored)):
                yield workspace


def _on_line(runtime: Runtime, own: Snapshot, ids: Sequence[str], *, with_later: bool) -> Iterator[str]:
    """Yield those of a session's snapshots that came before one of them, and `with_later` those of later turns."""
    store = runtime.store
    shapes = store.shapes(own.adapter, own.session_id)
    length = shapes.get(own.id, Shape()).length
    for snapshot_id in ids:
        shape = shapes.get(snapshot_id, Shape())
        if paths.LAYER not in shape.layers:
            continue
        if shape.length != length:
            if with_later or shape.length < length:
                yield snapshot_id
        elif store.is_received(snapshot_id) == store.is_received(own.id):
            twin = store.get(snapshot_id)
            if twin and twin.created <= own.created:
                yield snapshot_id
