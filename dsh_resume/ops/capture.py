"""Capture: keep a session's bytes, then read them."""

import io
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta

from msgspec import Struct, json

from dsh_resume.errors import DshError
from dsh_resume.handoff.format import Handoff
from dsh_resume.ir import Note, Report
from dsh_resume.ops import handoff_storage as handoffs
from dsh_resume.ops.discovery import DiscoveredSession, choose_session, find_sessions
from dsh_resume.ops.guard import AdapterFailed, adapter_errors
from dsh_resume.ops.refs import check_name
from dsh_resume.ops.registry import newer_agent
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader, saved_workspace
from dsh_resume.store import LayerFile, Snapshot, SnapshotDamaged
from dsh_resume.store.model import MANUAL
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_folder_here, observe
from dsh_resume.workspace.git import would_track
from dsh_resume.workspace.layer import LAYER
from dsh_resume.workspace.notes import shortcomings

_JUST_FINISHED = timedelta(minutes=5)


class Captured(Struct, frozen=True):
    """A snapshot that is durable. `unchanged` says that the store had it already, `workspace` that it has one."""

    id: str
    adapter: str
    session_id: str
    title: str
    name: str | None
    messages: int
    turns: int
    unchanged: bool
    workspace: bool
    notes: tuple[Note, ...]


def capture(
    runtime: Runtime,
    *,
    adapter: str | None = None,
    session: str | None = None,
    name: str | None = None,
    with_workspace: bool = False,
) -> Captured:
    if name is not None:
        check_name(name)
    return capture_session(runtime, choose_session(runtime, adapter, session), name, with_workspace=with_workspace)


def capture_all(
    runtime: Runtime, *, adapter: str | None = None, with_workspace: bool = False
) -> tuple[list[Captured], list[DshError]]:
    """Every session that could be kept, and why the others could not. The last active becomes the `latest`."""
    found, failures = find_sessions(runtime, adapter, everywhere=True)
    captured, progress = [], runtime.progress
    runtime.progress = lambda _doing, _done, _total: None
    try:
        for done, each in enumerate(reversed(found)):
            progress("Capturing sessions", done, len(found))
            try:
                captured.append(capture_session(runtime, each, with_workspace=with_workspace))
            except DshError as error:
                if error.message not in (failure.message for failure in failures):
                    failures.append(error)
    finally:
        runtime.progress = progress
    return captured, failures


def capture_session(
    runtime: Runtime,
    found: DiscoveredSession,
    name: str | None = None,
    *,
    with_workspace: bool = False,
    handoff: Handoff | None = None,
) -> Captured:
    with_workspace = with_workspace or is_current(runtime, found, _JUST_FINISHED, or_live=True)
    snapshot, unchanged = save_snapshot(runtime, found, name=name, with_workspace=with_workspace, handoff=handoff)
    report, messages, turns = Report(), 0, 0
    try:
        head = SnapshotReader(runtime, snapshot).head
    except AdapterFailed as error:
        report.add(Note(error.kind, f"{error.message} Its bytes are kept all the same.", "warning"))
    else:
        report.add(*head.notes, *newer_agent(found.adapter, head))
        if head.overview:
            messages, turns = head.overview.messages, head.overview.turns
            report.add(*head.overview.notes)
    if workspace := saved_workspace(runtime, snapshot):
        report.add(*shortcomings(workspace.state).notes)
    if not unchanged:
        report.add(*_shrinkage(runtime, snapshot))
    if not unchanged and (repository := would_track(runtime.store_path)):
        message = f"The store {runtime.store_path} lies in the git repository {repository}; add it to .gitignore."
        runtime.warnings.add(Note("store-in-git", message, "warning"))
    return Captured(
        id=snapshot.id,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        title=snapshot.title,
        name=snapshot.names[-1] if snapshot.names else None,
        messages=messages,
        turns=turns,
        unchanged=unchanged,
        workspace=workspace is not None,
        notes=report.notes,
    )


def is_current(runtime: Runtime, found: DiscoveredSession, within: timedelta, *, or_live: bool = False) -> bool:
    """Whether the workspace as it is now belongs to the session's last moment, and is wanted."""
    adapter, source, summary = found
    if not runtime.settings.workspace.enabled or not is_folder_here(summary.cwd):
        return False
    if abs(runtime.now() - found.updated) <= within:
        return True
    with suppress(DshError):
        return or_live and adapter.live({summary.session_id: source}).get(summary.session_id, False)
    return False


def _shrinkage(runtime: Runtime, snapshot: Snapshot) -> Iterator[Note]:
    """Agents only append, so a shorter main file has lost something. Under another name it may just be packed."""
    if snapshot.parent is None:
        return
    with suppress(SnapshotDamaged):  # Damage to the past must not fail a capture.
        name, size, _ = runtime.store.files(snapshot.id)[0]
        earlier_name, earlier_size, _ = runtime.store.files(snapshot.parent)[0]
        if name == earlier_name and size < earlier_size:
            message = f"The session has shrunk since snapshot {snapshot.parent[:SHORT_ID]}, which holds more."
            yield Note("source-shrank", message, "warning")


def save_snapshot(
    runtime: Runtime,
    found: DiscoveredSession,
    *,
    name: str | None = None,
    trigger: str = MANUAL,
    with_workspace: bool = False,
    environ: Mapping[str, str] | None = None,
    handoff: Handoff | None = None,
) -> tuple[Snapshot, bool]:
    """The first step alone, which cannot fail on content. Returns the snapshot, and whether the store had it."""
    adapter, source, summary = found
    runtime.progress("Keeping the session", 0, 0)
    store = runtime.store
    with ExitStack() as stack:
        layers = {}
        if with_workspace:
            from dsh_resume.ops.capture_workspace import workspace_layer

            layers[LAYER] = stack.enter_context(
                workspace_layer(runtime, found, runtime.env if environ is None else environ)
            )
        note, is_note_kept = handoffs.note_layer(runtime, found, handoff)
        if note:
            layers[handoffs.LAYER] = [LayerFile(handoffs.NAME, lambda: io.BytesIO(note))]
        # The streams are read in there, and a plugin made them.
        stack.enter_context(adapter_errors(adapter.name, f"capture {source.path}"))
        return store.keep(
            adapter.name,
            summary.session_id,
            adapter.collect(source),
            title=summary.title,
            cwd=summary.cwd,
            updated=int(summary.updated.timestamp() * 1000) if summary.updated else None,
            observed=json.encode(observe(summary.cwd)),
            trigger=trigger,
            name=name,
            layers=layers,
            # A turn's end is reported by the hook and by the daemon. The first reading is the nearer one.
            or_newest=is_note_kept and (trigger != MANUAL or not layers.get(LAYER)),
        )
