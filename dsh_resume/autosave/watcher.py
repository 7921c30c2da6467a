"""File events: which agents have written something that has since settled."""

import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import watchfiles

_QUIET = 2.0

_AT_THE_LATEST = 3.5  # a session that never rests is kept all the same

_STEP_MS = 200

_LOOK_AGAIN = 1.0

_AFTER_FAILURE = 10.0

_CLOCK_SLACK = 2.0  # file systems round times


class _Burst(NamedTuple):
    first: float
    last: float


class Watcher:
    """Watches folders, never single files. Events under `own` are ours, and count for nothing."""

    def __init__(self, own: Sequence[Path], complain: Callable[[str], None]) -> None:
        self._own = tuple(f"{os.path.realpath(folder)}{os.sep}" for folder in own)
        self._complain = complain
        self._watched: dict[tuple[str, str], int] = {}
        self._events: Generator[set[tuple[watchfiles.Change, str]], None, None] | None = None
        self._bursts: dict[tuple[str, str], _Burst] = {}
        self._settled_at: dict[str, float] = {}
        self._next_look = 0.0

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def wait(self, folders: Mapping[str, Sequence[Path]]) -> set[str]:
        """Waits a moment, and returns the adapters to scan. `folders` are each one's, and need not exist yet."""
        renewed = self._renew(folders)
        self._receive()
        now, due = time.monotonic(), set[str]()
        for key, burst in list(self._bursts.items()):
            if now - burst.last >= _QUIET or now - burst.first >= _AT_THE_LATEST:
                del self._bursts[key]
                due.add(key[0])
        self._settled_at.update(dict.fromkeys(due, time.time()))
        return set(folders) if renewed else due  # what came before the watch began made no event

    def is_busy(self, path: Path) -> bool:
        """Whether a session's file, or one named after it, is being written. Its adapter will be due again."""
        stem = str(path.with_suffix(""))
        return any(file.startswith(stem) for _, file in self._bursts)

    def _renew(self, folders: Mapping[str, Sequence[Path]]) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_AGAIN
        present = {
            (name, os.path.realpath(folder)): inode
            for name, own in folders.items()
            for folder in own
            if (inode := _inode(folder)) is not None
        }
        if present == self._watched:
            return False
        self.close()
        self._watched = present
        if present:
            self._events = watchfiles.watch(
                *{folder for _, folder in present},
                watch_filter=None,
                debounce=_STEP_MS,
                step=_STEP_MS,
                rust_timeout=_STEP_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
        return True

    def _receive(self) -> None:
        if self._events is None:
            time.sleep(_STEP_MS / 1000)
            return
        try:
            changes = next(self._events)
        except (OSError, RuntimeError, ValueError) as error:  # such as the system's limit on watches
            self._complain(f"Cannot watch for changes, and looks every {_AFTER_FAILURE:g} seconds instead: {error}")
            self._events, self._watched, self._next_look = None, {}, time.monotonic() + _AFTER_FAILURE
            return
        now = time.monotonic()
        for change, file in changes:
            for name, folder in list(self._watched):
                if file == folder and change == watchfiles.Change.deleted:
                    self._watched[name, folder] = -1  # a new folder can get the same inode
                elif file.startswith(folder + os.sep) and self._is_news(name, change, file):
                    self._bursts[name, file] = _Burst(self._bursts.get((name, file), _Burst(now, now)).first, now)

    def _is_news(self, adapter: str, change: watchfiles.Change, file: str) -> bool:
        """Reading a SQLite database touches the files beside it, and a scan must not cause the next."""
        if file.startswith(self._own) or file.endswith("-shm"):
            return False
        if change != watchfiles.Change.modified or not file.endswith("-wal"):
            return True
        try:
            return Path(file).stat().st_mtime >= self._settled_at.get(adapter, 0) - _CLOCK_SLACK
        except OSError:
            return True


def _inode(folder: Path) -> int | None:
    try:
        return folder.stat().st_ino if folder.is_dir() else None
    except OSError:
        return None
