"""Looks after the checkout when `dsh resume` continues a head: brings its files, or says that they differ.

The files of a head are those that were saved where its last turn ran.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops.drift import APPLY_HINT, lacks_changes
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import resolve, snapshot_of
from dsh_resume.ops.restore import Restored, RestoreOptions, recover_around, restore_into
from dsh_resume.ops.runtime import Runtime, StrPath
from dsh_resume.ops.snapshot_reader import SnapshotReader, saved_workspace
from dsh_resume.ops.snapshot_writer import save_snapshot
from dsh_resume.ops.states import State
from dsh_resume.sdk import Adapter
from dsh_resume.store import Snapshot
from dsh_resume.system.paths import real_path
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.paths import LAYER

_NOT_SAVED = Note(
    "files-not-saved",
    "The last turn ran in this folder, and its files were not saved then. So they stay as they are.",
)


def folder_for(runtime: Runtime, head: State, options: RestoreOptions) -> StrPath | None:
    """Return the folder in which a head is to go on, if the user has chosen one: by `cwd`, or by applying there."""
    if options.apply and options.cwd is None and (here := Projects(runtime).in_current_clone(head.cwd)):
        return here.folder
    return options.cwd


def with_files(
    runtime: Runtime,
    head: State,
    session: Restored,
    options: RestoreOptions,
    finish: Callable[[], Restored] | None = None,
) -> Restored:
    """Return a session that goes on as it is, with its files if they are to be applied, and else with a hint.

    `finish` puts the session in place once the files are applied. If it fails, they are taken back.
    """
    cwd = Path(real_path(session.cwd))
    if not options.apply:
        recover_around(runtime, cwd)
        return structs.replace(session, notes=(*session.notes, *_hint(runtime, head, cwd)))
    if _is_only_in(runtime, head, cwd):
        return _left_as_it_is(runtime, session)
    from dsh_resume.ops.apply import planned

    reader = SnapshotReader(runtime, _snapshot_with_files(runtime, head))
    with planned(runtime, reader, None, cwd, options) as applied, applied.built():
        session = finish() if finish else session
        return structs.replace(session, notes=(*session.notes, *applied.notes), undo=applied.undo)


def converted(runtime: Runtime, head: State, agent: Adapter, options: RestoreOptions) -> Restored:
    """Write a head as a new session of an agent."""
    if not options.apply:
        return restore_into(runtime, snapshot_of(runtime, head), agent, options)
    cwd = folder_for(runtime, head, options) or head.cwd
    if cwd and _is_only_in(runtime, head, runtime.path(cwd).resolve()):
        session = restore_into(runtime, snapshot_of(runtime, head), agent, options._replace(apply=False))
        return _left_as_it_is(runtime, session)
    return restore_into(runtime, _snapshot_with_files(runtime, head), agent, options)


def received_equal(runtime: Runtime, state: State) -> Snapshot | None:
    """Return the snapshot in which the state's last turn arrived, if that turn ran on another machine.

    The bytes can differ all the same: `restore --original` may have moved the session, or the agent has opened it.
    """
    store = runtime.store
    snapshots = store.snapshots(adapter=state.key.adapter, session_id=state.key.session_id)
    equal = []
    with suppress(DshError):
        for snapshot in snapshots if any(store.is_received(each.id) for each in snapshots) else ():
            trace = state.trace_at(snapshot.id)
            if trace.turns < state.trace.turns:
                break
            if trace.tip == state.trace.tip:
                equal.append(snapshot)
    with_files = [snapshot for snapshot in equal if store.files(snapshot.id, LAYER)]
    first = min(with_files or equal, key=lambda snapshot: snapshot.created, default=None)
    return first if first and store.is_received(first.id) else None


def _received_files(runtime: Runtime, head: State) -> Snapshot | None:
    """Return the snapshot with the files of a head that has none itself, if another machine saved one."""
    snapshot = None if _has_files(runtime, head) else received_equal(runtime, head)
    return snapshot if snapshot and runtime.store.files(snapshot.id, LAYER) else None


def _last_with_files(runtime: Runtime, head: State) -> Snapshot | None:
    """Return the last snapshot with files that this machine saved of the head's own past."""
    store = runtime.store
    shapes = store.shapes(*head.key)
    own = (key for key in reversed(shapes) if LAYER in shapes[key].layers and head.contains(key))
    last = next((key for key in own if not store.is_received(key)), None)
    return store.get(last) if last and not head.trace.is_untouched_copy else None


def _own_files(runtime: Runtime, head: State) -> Snapshot | None:
    """Return the snapshot with the files of a head that has none itself, if its last turn was saved here.

    An agent adds records after a turn's end, as when it quits.
    """
    with suppress(DshError):
        snapshot = None if _has_files(runtime, head) else _last_with_files(runtime, head)
        if snapshot and head.trace_at(snapshot.id).tip == head.trace.tip:
            return snapshot
    return None


def _has_files(runtime: Runtime, head: State) -> bool:
    return bool(head.snapshot and runtime.store.files(head.snapshot, LAYER))


def _is_unsaved(runtime: Runtime, head: State) -> bool:
    """Return whether the head's last turn ran on this machine, in a folder that is still here, and left no files."""
    ran_here = head.session and not head.received and not head.trace.is_untouched_copy and is_folder_here(head.cwd)
    return bool(ran_here) and not (
        _has_files(runtime, head) or received_equal(runtime, head) or _own_files(runtime, head)
    )


def _is_only_in(runtime: Runtime, head: State, cwd: Path) -> bool:
    """Return whether nothing but this checkout has the head's files. Those of an earlier turn must not replace them."""
    if not _is_unsaved(runtime, head):
        return False
    ran_in = Path(real_path(str(head.cwd)))
    return (root_of(ran_in) or ran_in) == (root_of(cwd) or cwd)


def _left_as_it_is(runtime: Runtime, session: Restored) -> Restored:
    from dsh_resume.ops.undo import record_no_change

    cwd = Path(real_path(session.cwd))
    undo = record_no_change(runtime, root_of(cwd) or cwd)
    return structs.replace(session, notes=(*session.notes, _NOT_SAVED), undo=undo)


def _snapshot_with_files(runtime: Runtime, head: State) -> Snapshot:
    """Return a snapshot of the head. Files that were saved with its last turn are not read again."""
    if earlier := _received_files(runtime, head) or _own_files(runtime, head):
        return earlier
    if head.session and not head.received:
        snapshot, _ = save_snapshot(runtime, head.session, with_workspace=_is_unsaved(runtime, head))
        is_same = head.snapshot and runtime.store.files(head.snapshot) == runtime.store.files(snapshot.id)
        if not (is_same and _has_files(runtime, head)):
            return snapshot
    return resolve(runtime, str(head.snapshot))


def _hint(runtime: Runtime, head: State, cwd: Path) -> Iterator[Note]:
    with suppress(DshError):  # A session can be opened whatever state the store is in.
        certain = runtime.store.get(str(head.snapshot)) if _has_files(runtime, head) else _received_files(runtime, head)
        snapshot = certain or _last_with_files(runtime, head)
        workspace = saved_workspace(runtime, snapshot) if snapshot else None
        # Whether an earlier snapshot has the last turn is asked last, since that takes a parse.
        if workspace and lacks_changes(workspace.state, cwd) and (certain or _own_files(runtime, head)):
            yield APPLY_HINT
