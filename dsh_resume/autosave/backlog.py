"""Queues the sessions that had changed before the daemon started, so that new writes need not wait for them."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from dsh_resume.errors import DshError
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import is_backlog
from dsh_resume.sdk import Source
from dsh_resume.store import Snapshot

_SLICE_SECONDS = 1.0


class Backlog:
    """Holds the sessions in the order in which they are to be saved: oldest first, so that the newest is `latest`."""

    def __init__(self, runtime: Runtime, sessions: Iterable[DiscoveredSession]) -> None:
        self._runtime = runtime
        self._waiting = {_key(session.adapter.name, session.source): session for session in sessions}
        self._is_large = is_backlog(self._waiting.values())
        self._newer: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def keeps(self, adapter: str, source: Source) -> bool:
        """Return whether a source waits here. One that has been written since it was queued leaves the queue."""
        key = _key(adapter, source)
        if key in self._waiting and self._waiting[key].source.marker != source.marker:
            del self._waiting[key]
        return key in self._waiting

    def overtaken_by(self, snapshot: Snapshot) -> None:
        """Take note of a snapshot of a new write, which must stay `latest` although older sessions follow it."""
        if self._waiting:
            self._newer.pop((snapshot.adapter, snapshot.session_id), None)
            self._newer[snapshot.adapter, snapshot.session_id] = snapshot.id

    def work(self, save: Callable[[DiscoveredSession], object], should_stop: Callable[[], bool]) -> None:
        """Save sessions for a moment, and at least one."""
        deadline = time.monotonic() + _SLICE_SECONDS
        with self._runtime.store.in_haste(self._is_large):
            while self._waiting and not should_stop():
                save(self._waiting.pop(next(iter(self._waiting))))
                if time.monotonic() >= deadline:
                    break
        if self._newer:
            with suppress(DshError):  # The next save reports what is wrong with the store.
                self._runtime.store.confirm(self._newer.values())


def _key(adapter: str, source: Source) -> tuple[str, Path, str | None]:
    return adapter, source.path, source.thread
