"""Does a hook's work in its detached process: saves the session, and maintains it once it is idle.

Several of these processes may run for one session at once. They share the work through locks.
"""

import hashlib
import time
from enum import IntEnum
from pathlib import Path

from dsh_resume.autosave.save import autosave
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.gc import collector_of, maintenance_steps
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.hooks import HookEvent
from dsh_resume.store import Snapshot
from dsh_resume.store.gc import SessionName
from dsh_resume.store.model import MID_TURN
from dsh_resume.system.detach import leave_folder, lower_priority
from dsh_resume.system.locks import NumberedLocks

_AWAIT_LINE_SECONDS = 2
_BATCH_SECONDS = 0.5
_IDLE_SECONDS = 10
_IDLE_SECONDS_MID_TURN = 60
_TAIL_BYTES = 4 << 20


class Role(IntEnum):
    """A part of the work for a session, which one process at a time does. A process that dies loses its roles."""

    BATCHING = 0
    """The process will save a snapshot, and has not yet begun to read the session."""
    SAVING = 1
    """The process is saving a snapshot."""
    AWAITING_IDLE = 2
    """The process will do the maintenance, and has not yet begun."""


class SessionLocks:
    """Locks the roles of one session. Each is one byte of a single empty file, so that no lock files pile up."""

    def __init__(self, data_folder: Path, session_file: Path) -> None:
        data_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._locks = NumberedLocks(data_folder / "hooks.lock")
        self._offset = int.from_bytes(hashlib.sha256(bytes(session_file)).digest()[:7]) * len(Role)

    def acquire(self, role: Role) -> None:
        self._locks.acquire(self._offset + role)

    def try_acquire(self, role: Role) -> bool:
        return self._locks.acquire(self._offset + role, wait=False)

    def release(self, role: Role) -> None:
        self._locks.release(self._offset + role)


def handle_event(name: str, payload: bytes) -> None:
    """Act on what the hook of the adapter `name` read from its agent. Any failure is logged, and not raised."""
    try:
        with os_errors("save the session"), Runtime() as runtime:
            name = runtime.adapters.canonical(name)
            adapter = runtime.adapters.installed(name) or runtime.adapters.get(name)
            if runtime.adapters.is_enabled(name) and (event := _parse_event(adapter, payload)):
                _save_and_maintain(runtime, adapter, event)
    except Exception as error:  # noqa: BLE001 (nobody would see a traceback)
        hook_log(name).error(error)


def _parse_event(adapter: Adapter, payload: bytes) -> HookEvent | None:
    try:
        return adapter.hooks().event(payload)
    except ValueError as error:
        message = f"{adapter.title} gave the hook input that it cannot read: {error}."
        raise DshError(message, hint="Upgrade DSH-Resume, and run `dsh hooks install`.") from error


def _save_and_maintain(runtime: Runtime, adapter: Adapter, event: HookEvent) -> None:
    """Save the session, then maintain it. Only mid-turn events share a snapshot; any other gets its own at once."""
    _await_record(runtime, adapter, event)
    locks = SessionLocks(runtime.folders.data, event.path or Path(f"{adapter.name}#{event.session_id}"))
    if event.trigger == MID_TURN:
        if not locks.try_acquire(Role.BATCHING):
            return
        time.sleep(_BATCH_SECONDS)
    locks.acquire(Role.SAVING)  # Otherwise a shorter state could be committed after a longer one.
    locks.release(Role.BATCHING)
    discovered = _discover_session(runtime, adapter, event)
    snapshot = autosave(runtime, discovered, event.trigger, runtime.env) if discovered else None
    locks.release(Role.SAVING)
    if snapshot is None:
        return
    leave_folder()
    session = SessionName(snapshot.adapter, snapshot.session_id)
    if event.trigger != "exit":
        if not locks.try_acquire(Role.AWAITING_IDLE):
            return
        _await_idle(runtime, session)
        locks.release(Role.AWAITING_IDLE)
    _maintain(runtime, session)


def _await_record(runtime: Runtime, adapter: Adapter, event: HookEvent) -> None:
    """Wait briefly for the data of an event that precedes it. A session that is named by its id may not exist yet."""
    if event.path and event.is_written is None:
        _await_line(event.path, event.awaited)
        return
    deadline = time.monotonic() + _AWAIT_LINE_SECONDS
    while (event.awaited or event.is_written) and time.monotonic() < deadline:
        if session := _discover_session(runtime, adapter, event):
            if event.is_written is None:
                _await_line(session.source.path, event.awaited)
            if event.is_written is None or event.is_written(session.source):
                return
        time.sleep(0.1)


def _await_line(path: Path, pieces: tuple[bytes, ...]) -> None:
    """Wait briefly for a whole line that holds all the pieces. If none comes, the file is still worth saving."""
    deadline = time.monotonic() + _AWAIT_LINE_SECONDS
    searched_size = 0
    while pieces and time.monotonic() < deadline:
        if path.is_file() and (size := path.stat().st_size) != searched_size:
            with path.open("rb") as file:
                file.seek(max(0, size - _TAIL_BYTES))
                *lines, _unfinished = file.read().split(b"\n")
            if any(all(piece in line for piece in pieces) for line in lines):
                return
            searched_size = size
        time.sleep(0.02)


def _discover_session(runtime: Runtime, adapter: Adapter, event: HookEvent) -> DiscoveredSession | None:
    """Return the event's session, or `None`: an exit before the first prompt leaves no file, or no conversation."""
    path = event.path
    if path is None:
        return _session_with_id(runtime, adapter, event.session_id or "")
    if not path.exists():
        return None
    source = adapter.recognise(path, None)
    if source is None:
        if event.trigger != "exit" and path.exists():
            raise DshError(f"{path} is not a session of {adapter.title}.", hint="Upgrade DSH-Resume.")
        return None
    summary = adapter.describe(source)
    return DiscoveredSession(adapter, source, summary) if summary else None


def _session_with_id(runtime: Runtime, adapter: Adapter, session_id: str) -> DiscoveredSession | None:
    """Return the last active copy of a session. A file that cannot be read is an error only if it may be that one."""
    sessions, failures = find_sessions(runtime, adapter.name, everywhere=True, prefix=session_id)
    session = next((session for session in sessions if session.summary.session_id == session_id), None)
    if session is None and failures:
        raise failures[0]
    return None if session is None or session.summary.subagent else session  # A subagent is saved with its parent.


def _await_idle(runtime: Runtime, session: SessionName) -> None:
    """Wait until the session is idle, but no longer than `auto_snapshot_interval`."""
    deadline = time.monotonic() + runtime.settings.storage.auto_snapshot_interval
    while time.monotonic() < deadline and runtime.store_path.exists():
        newest = _newest_snapshot(runtime, session)
        if newest is None or newest.reader is not None:
            return
        idle_seconds = _IDLE_SECONDS_MID_TURN if _is_mid_turn(runtime, newest) else _IDLE_SECONDS
        if time.time() - newest.created / 1000 > idle_seconds:
            return
        time.sleep(0.5)


def _is_mid_turn(runtime: Runtime, snapshot: Snapshot) -> bool:
    """Return whether the snapshot was saved while its turn was still running.

    A batched event can be saved after its turn has ended. It then differs from that snapshot only in a side file.
    """
    if snapshot.trigger != MID_TURN:
        return False
    parent = runtime.store.get(snapshot.parent) if snapshot.parent else None
    is_late = parent is not None and parent.trigger != MID_TURN and parent.updated == snapshot.updated
    return not is_late


def _maintain(runtime: Runtime, session: SessionName) -> None:
    """Make the newest snapshot's IR, then prune and repack. Pruning needs the IR to know the session's origin."""
    lower_priority()
    newest = _newest_snapshot(runtime, session) if runtime.store_path.exists() else None
    if newest is None:
        return
    try:
        reader = SnapshotReader(runtime, newest)
        _ = reader.head  # Reading the head makes the IR.
    finally:
        for _step in maintenance_steps(runtime, collector_of(runtime), session):
            pass


def _newest_snapshot(runtime: Runtime, session: SessionName) -> Snapshot | None:
    snapshots = runtime.store.snapshots(adapter=session.adapter, session_id=session.session_id, limit=1)
    return snapshots[0] if snapshots else None
