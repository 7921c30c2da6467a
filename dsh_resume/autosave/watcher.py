"""Watches the agents' folders, and tells which agents have written a file that has since settled."""

import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import watchfiles

_QUIET_SECONDS = 2.0
_MAX_BURST_SECONDS = 3.5  # A session that is never quiet is saved all the same.
_STEP_MS = 200
_REFRESH_SECONDS = 1.0
_RETRY_SECONDS = 10.0
_MTIME_SLACK_SECONDS = 2.0  # File systems round times.

_DELETED = -1
"""Stands for the inode of a watched folder that was deleted, since a new folder can get the same inode."""


class _AgentPath(NamedTuple):
    adapter: str
    path: str


class _Burst(NamedTuple):
    """The times of the first and the last event in a run of writes to one file."""

    first: float
    last: float


class Watcher:
    """Collects file events from folders, never from single files. Events under `ignored` are our own writes."""

    def __init__(self, ignored: Sequence[Path], log_error: Callable[[str], None]) -> None:
        self._ignored = tuple(f"{os.path.realpath(folder)}{os.sep}" for folder in ignored)
        self._log_error = log_error
        self._inodes: dict[_AgentPath, int] = {}
        self._events: Generator[set[tuple[watchfiles.Change, str]], None, None] | None = None
        self._bursts: dict[_AgentPath, _Burst] = {}
        self._settled_at: dict[str, float] = {}
        self._next_refresh = 0.0

    def wait(self, folders: Mapping[str, Sequence[Path]]) -> set[str]:
        """Wait a moment, and return the adapters to scan. `folders` has each adapter's, which need not exist yet."""
        restarted = self._refresh(folders)
        self._receive_events()
        now = time.monotonic()
        due: set[str] = set()
        for file, burst in list(self._bursts.items()):
            if now - burst.last >= _QUIET_SECONDS or now - burst.first >= _MAX_BURST_SECONDS:
                del self._bursts[file]
                due.add(file.adapter)
        self._settled_at.update(dict.fromkeys(due, time.time()))
        return set(folders) if restarted else due  # What was written before the watch began made no event.

    def is_busy(self, path: Path) -> bool:
        """Return whether a session's file, or one named after it, is being written. Its adapter will be due again."""
        stem = str(Path(os.path.realpath(path)).with_suffix(""))  # Events name the real folder behind a link.
        return any(file.path.startswith(stem) for file in self._bursts)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def _refresh(self, folders: Mapping[str, Sequence[Path]]) -> bool:
        """Restart the watch if a folder has appeared, vanished or been replaced, and return whether one has."""
        if time.monotonic() < self._next_refresh:
            return False
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        inodes = {
            _AgentPath(adapter, os.path.realpath(folder)): inode
            for adapter in folders
            for folder in folders[adapter]
            if (inode := _inode(folder)) is not None
        }
        if inodes == self._inodes:
            return False
        self.close()
        self._inodes = inodes
        if inodes:
            self._events = watchfiles.watch(
                *{folder.path for folder in inodes},
                watch_filter=None,
                debounce=_STEP_MS,
                step=_STEP_MS,
                rust_timeout=_STEP_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
                force_polling=False,  # On WSL it would poll the whole tree. The full scan finds what makes no event.
            )
        return True

    def _receive_events(self) -> None:
        if self._events is None:
            time.sleep(_STEP_MS / 1000)
            return
        try:
            changes = next(self._events)
        except (OSError, RuntimeError, ValueError) as error:  # One cause is the system's limit on watches.
            self._log_error(f"Cannot watch for changes, so the daemon scans every {_RETRY_SECONDS:g} seconds: {error}")
            self._events, self._inodes = None, {}
            self._next_refresh = time.monotonic() + _RETRY_SECONDS
            return
        now = time.monotonic()
        for change, path in changes:
            for folder in list(self._inodes):
                if path == folder.path and change == watchfiles.Change.deleted:
                    self._inodes[folder] = _DELETED
                elif path.startswith(folder.path + os.sep) and self._is_agents_write(folder.adapter, change, path):
                    file = _AgentPath(folder.adapter, path)
                    first = self._bursts[file].first if file in self._bursts else now
                    self._bursts[file] = _Burst(first, now)

    def _is_agents_write(self, adapter: str, change: watchfiles.Change, path: str) -> bool:
        """Return whether the event is the agent's doing rather than ours.

        Reading a SQLite database touches the files beside it, and one scan must not cause the next.
        """
        if path.startswith(self._ignored) or path.endswith("-shm"):
            return False
        if change != watchfiles.Change.modified or not path.endswith("-wal"):
            return True
        try:
            return Path(path).stat().st_mtime >= self._settled_at.get(adapter, 0) - _MTIME_SLACK_SECONDS
        except OSError:
            return True


def _inode(folder: Path) -> int | None:
    try:
        return folder.stat().st_ino if folder.is_dir() else None
    except OSError:
        return None
