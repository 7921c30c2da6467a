"""Saves a discovered session as a snapshot, with its workspace and handoff note, and then reads it."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta

from msgspec import Struct, json

from dsh_resume.errors import DshError
from dsh_resume.handoff.format import Handoff
from dsh_resume.ir import Note, Report
from dsh_resume.ops import handoff_storage
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import AdapterFailed, adapter_errors
from dsh_resume.ops.held import holding
from dsh_resume.ops.registry import newer_agent_notes
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import LARGE, SnapshotReader, saved_workspace
from dsh_resume.store import LayerFile, Snapshot, SnapshotDamaged
from dsh_resume.store.events import session_subject
from dsh_resume.store.model import MANUAL, MID_TURN, TURN_END
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_folder_here, observe
from dsh_resume.workspace.git import would_track
from dsh_resume.workspace.notes import report_omissions
from dsh_resume.workspace.paths import LAYER

JUST_FINISHED = timedelta(minutes=5)
_BACKLOG_BYTES = 16 << 20

SOURCE_SHRANK = "source-shrank"
RECALLED = "forgotten-saved-again"


class Captured(Struct, frozen=True):
    """A durable snapshot. `unchanged` says that the store had it already, and `workspace` that it includes one."""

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


def capture_session(
    runtime: Runtime,
    session: DiscoveredSession,
    name: str | None = None,
    *,
    with_workspace: bool = False,
    handoff: Handoff | None = None,
) -> Captured:
    """Save a snapshot of a discovered session, make its IR, and report what both steps found."""
    with holding(runtime):
        with_workspace = with_workspace or saves_workspace(runtime, session)
        saved = save_snapshot(runtime, session, name=name, with_workspace=with_workspace, handoff=handoff)
        return read_saved(runtime, session, *saved)


def is_backlog(sessions: Iterable[DiscoveredSession]) -> bool:
    """Return whether these sessions are so large together that they should be saved in haste."""
    return sum(map(main_size, sessions)) > _BACKLOG_BYTES


def main_size(session: DiscoveredSession) -> int:
    """Return the size of a session's main file, or 0 if it has none of its own."""
    with suppress(OSError):
        return 0 if session.source.thread else session.source.path.stat().st_size
    return 0


def saves_workspace(runtime: Runtime, session: DiscoveredSession) -> bool:
    """Return whether a capture saves the session's workspace without being asked to."""
    return workspace_is_current(runtime, session, JUST_FINISHED, or_live=True)


def read_saved(runtime: Runtime, session: DiscoveredSession, snapshot: Snapshot, unchanged: bool) -> Captured:
    """Do the second step of a capture."""
    reader, report, messages, turns = SnapshotReader(runtime, snapshot), Report(), 0, 0
    try:
        head = reader.head
    except AdapterFailed as error:
        report.add(Note(error.kind, f"{error.message} Its bytes are stored all the same.", "warning"))
    else:
        report.add(*head.notes, *newer_agent_notes(session.adapter, head))
        if head.overview:
            messages, turns = head.overview.messages, head.overview.turns
            report.add(*head.overview.notes)
    if workspace := saved_workspace(runtime, snapshot):
        report.add(*report_omissions(workspace.state).notes)
    if not unchanged:
        report.add(*_shrinkage_notes(runtime, snapshot) if session.adapter.append_only else ())
        if repository := would_track(runtime.store_path):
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


def save_snapshot(
    runtime: Runtime,
    session: DiscoveredSession,
    *,
    name: str | None = None,
    trigger: str = MANUAL,
    with_workspace: bool = False,
    env: Mapping[str, str] | None = None,
    handoff: Handoff | None = None,
    as_latest: bool = True,
) -> tuple[Snapshot, bool]:
    """Save a session's bytes without parsing them, so that no content can make it fail.

    Return the snapshot, and whether the store had it already.
    """
    adapter, source, summary = session
    runtime.progress("Saving the session", 0, 0)
    store = runtime.store
    was_forgotten = store.sharing().is_forgotten(session_subject(adapter.name, summary.session_id).hex())
    with ExitStack() as stack:
        layers = {}
        if with_workspace:
            from dsh_resume.ops.capture_workspace import workspace_layer

            variables = runtime.env if env is None else env
            layers[LAYER] = stack.enter_context(workspace_layer(runtime, session, variables))
        handoff_bytes, handoff_unchanged = handoff_storage.handoff_layer(runtime, session, handoff)
        if handoff_bytes:
            layers[handoff_storage.LAYER] = [LayerFile(handoff_storage.NAME, lambda: io.BytesIO(handoff_bytes))]
        # The store opens and reads the streams, which runs the adapter's code.
        stack.enter_context(adapter_errors(adapter.name, f"capture {source.path}"))
        held, streams = runtime.holder.hold(session) if runtime.holder else (None, adapter.collect(source))
        if held and runtime.holder and runtime.holder.for_restore:
            stack.enter_context(store.in_haste(not held.files or sum(len(data) for _, data in held.files) > LARGE))
        snapshot, unchanged = store.save(
            adapter.name,
            summary.session_id,
            streams,
            title=summary.title,
            cwd=summary.cwd,
            updated=int(summary.updated.timestamp() * 1000) if summary.updated else None,
            observed=json.encode(observe(summary.cwd, summary.git, runtime.home, runtime.folders.cache)),
            trigger=trigger,
            name=name,
            layers=layers,
            as_latest=as_latest,
            # Both the hook and the daemon report a turn's end. The workspace that was read first is nearer to it.
            or_newest=handoff_unchanged and (trigger != MANUAL or not layers.get(LAYER)),
        )
    if was_forgotten:
        command = command_line(["dsh", "forget", "--session", summary.session_id])
        message = (
            f"You had forgotten {adapter.name} session {summary.session_id}. It is now saved again, "
            f"so autosave and sync cover it too. `{command}` erases it once more."
        )
        runtime.warnings.add(Note(RECALLED, message, "warning"))
    if held:
        held.snapshot_id = snapshot.id
    return snapshot, unchanged


def workspace_is_current(
    runtime: Runtime, session: DiscoveredSession, within: timedelta, *, or_live: bool = False
) -> bool:
    """Return whether workspaces are enabled, and the files as they are now belong to the session's last moment.

    They do if the session was active `within` that time, or, with `or_live`, if it is live.
    """
    adapter, source, summary = session
    if not runtime.settings.workspace.enabled or not is_folder_here(summary.cwd):
        return False
    if abs(runtime.now() - session.updated) <= within:
        return True
    if or_live:
        with suppress(DshError):
            return adapter.live({summary.session_id: source}).get(summary.session_id, False)
    return False


def trigger_of(session: DiscoveredSession) -> str:
    """Return the trigger for a snapshot. If the adapter cannot tell whether the turn ended, it is saved as mid-turn."""
    with suppress(DshError):
        if session.adapter.turn_finished(session.source):
            return TURN_END
    return MID_TURN


def _shrinkage_notes(runtime: Runtime, snapshot: Snapshot) -> Iterator[Note]:
    """Yield a warning if the main file is shorter than in the parent snapshot.

    An agent that only appends has then lost something. Under another name, the file may only have been compressed.
    """
    if snapshot.parent is None:
        return
    with suppress(SnapshotDamaged):  # Damage to an earlier snapshot must not fail a capture.
        name, size, _ = runtime.store.files(snapshot.id)[0]
        parent_name, parent_size, _ = runtime.store.files(snapshot.parent)[0]
        if name == parent_name and size < parent_size:
            message = f"The session has shrunk since snapshot {snapshot.parent[:SHORT_ID]}, which holds more."
            yield Note(SOURCE_SHRANK, message, "warning")
