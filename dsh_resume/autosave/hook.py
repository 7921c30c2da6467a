"""How the hooks of one session share their work. A process that dies loses its roles."""

import hashlib
import time
from enum import IntEnum
from pathlib import Path

from dsh_resume.autosave.save import autosave
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.gc import collector_of, idle_steps
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.hooks import HookEvent
from dsh_resume.store import Snapshot
from dsh_resume.store.gc import SessionName
from dsh_resume.store.model import MID_TURN
from dsh_resume.system.detach import lower_priority
from dsh_resume.system.locks import NumberedLocks


class Role(IntEnum):
    GATHERING = 0
    """Will take a snapshot, and has not yet begun to read."""
    KEEPING = 1
    IDLING = 2
    """Will do the upkeep, and has not yet begun."""


class SessionLocks:
    """Each role is a lock on one byte of a single empty file, so that sessions leave no lock files behind."""

    def __init__(self, data: Path, session: Path) -> None:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._locks = NumberedLocks(data / "hooks.lock")
        self._start = int.from_bytes(hashlib.sha256(bytes(session)).digest()[:7]) * len(Role)

    def take(self, role: Role) -> None:
        self._locks.acquire(self._start + role)

    def take_if_free(self, role: Role) -> bool:
        return self._locks.acquire(self._start + role, wait=False)

    def release(self, role: Role) -> None:
        self._locks.release(self._start + role)


_AWAIT_SECONDS, _GATHER_SECONDS = 2, 0.5

_IDLE_SECONDS, _IDLE_SECONDS_MID_TURN = 10, 60

_TAIL = 4 << 20


def handle(name: str, payload: bytes) -> None:
    try:
        with os_errors("keep the session"), Runtime() as runtime:
            name = runtime.adapters.canonical(name)
            adapter = runtime.adapters.installed(name) or runtime.adapters.get(name)
            if runtime.adapters.is_enabled(name) and (event := _event(adapter, payload)):
                _respond(runtime, adapter, event)
    except Exception as error:  # noqa: BLE001 (nobody would see a traceback)
        hook_log(name).error(error)


def _event(adapter: Adapter, payload: bytes) -> HookEvent | None:
    try:
        return adapter.hooks().event(payload)
    except ValueError as error:
        message = f"{adapter.title} gave the hook input that it cannot read: {error}."
        raise DshError(message, hint="Upgrade DSH-Resume, and run `dsh hooks install`.") from error


def _respond(runtime: Runtime, adapter: Adapter, event: HookEvent) -> None:
    """Only events in the middle of a turn are gathered. Any other takes its own snapshot, at once."""
    _await_line(event.path, event.awaited)
    locks, gathers = SessionLocks(runtime.folders.data, event.path), event.trigger == MID_TURN
    if gathers:
        if not locks.take_if_free(Role.GATHERING):
            return
        time.sleep(_GATHER_SECONDS)
    locks.take(Role.KEEPING)  # Or a shorter state could be committed after a longer one.
    locks.release(Role.GATHERING)
    found = _found(adapter, event)
    snapshot = autosave(runtime, found, event.trigger, runtime.env) if found else None
    locks.release(Role.KEEPING)
    if snapshot is None:
        return
    session = SessionName(snapshot.adapter, snapshot.session_id)
    if event.trigger != "exit":
        if not locks.take_if_free(Role.IDLING):
            return
        _await_idle(runtime, session)
        locks.release(Role.IDLING)
    _look_after(runtime, session)


def _await_line(path: Path, pieces: tuple[bytes, ...]) -> None:
    """If it never comes, what is there is still worth keeping."""
    deadline, seen = time.monotonic() + _AWAIT_SECONDS, 0
    while pieces and time.monotonic() < deadline:
        if path.is_file() and (size := path.stat().st_size) != seen:
            with path.open("rb") as file:
                file.seek(max(0, size - _TAIL))
                *lines, _unfinished = file.read().split(b"\n")
            if any(all(piece in line for piece in pieces) for line in lines):
                return
            seen = size
        time.sleep(0.02)


def _found(adapter: Adapter, event: HookEvent) -> DiscoveredSession | None:
    """An agent that exits before the first prompt leaves no file, or one without a conversation."""
    path = event.path
    source = adapter.recognise(path, None) if path.exists() else None
    if source is None and event.trigger != "exit" and path.exists():
        raise DshError(f"{path} is not a session of {adapter.title}.", hint="Upgrade DSH-Resume.")
    summary = adapter.describe(source) if source else None
    return DiscoveredSession(adapter, source, summary) if source and summary else None


def _await_idle(runtime: Runtime, session: SessionName) -> None:
    """A session that never rests is looked after every `auto_snapshot_interval`."""
    deadline = time.monotonic() + runtime.settings.storage.auto_snapshot_interval
    while time.monotonic() < deadline and runtime.store_path.exists():
        newest = _newest(runtime, session)
        if newest is None or newest.reader is not None:
            return
        rest = _IDLE_SECONDS_MID_TURN if _is_mid_turn(runtime, newest) else _IDLE_SECONDS
        if time.time() - newest.created / 1000 > rest:
            return
        time.sleep(0.5)


def _is_mid_turn(runtime: Runtime, snapshot: Snapshot) -> bool:
    """A gathered event can be kept after its turn's end, and then differs from that snapshot in a side file alone."""
    parent = runtime.store.get(snapshot.parent) if snapshot.parent else None
    late = parent and parent.trigger != MID_TURN and parent.updated == snapshot.updated
    return snapshot.trigger == MID_TURN and not late


def _look_after(runtime: Runtime, session: SessionName) -> None:
    """The IR comes first, as it tells retention what the session was restored from."""
    lower_priority()
    if not runtime.store_path.exists() or (newest := _newest(runtime, session)) is None:
        return
    try:
        _ = SnapshotReader(runtime, newest).head
    finally:
        for _step in idle_steps(runtime, collector_of(runtime), session):
            pass


def _newest(runtime: Runtime, session: SessionName) -> Snapshot | None:
    found = runtime.store.snapshots(adapter=session.adapter, session_id=session.session_id, limit=1)
    return found[0] if found else None
