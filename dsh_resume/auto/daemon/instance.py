"""One daemon for each store: whoever holds the lock in the store's folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dsh_resume.errors import DshError, explained

SOURCE = "daemon"
"""Its name in the log."""
_LOCK, _PID = "daemon.lock", "daemon.pid"
_PROBE_SECONDS = 0.1  # `is_running` holds the lock for a moment itself


@contextmanager
def holding(store: Path) -> Iterator[Path]:
    """Gives a file that is there for as long as the store's folder is."""
    lock, pid = FileLock(store / _LOCK, mode=0o600), store / _PID
    with explained(f"lock the store {store}"):
        store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        store.mkdir(mode=0o700, exist_ok=True)
        try:
            lock.acquire(timeout=5 * _PROBE_SECONDS)
        except Timeout:
            raise DshError(f"A daemon already runs for {store}.", hint="`dsh daemon stop` ends it.") from None
    try:
        with explained(f"write {pid}"):
            pid.touch(0o600)
            pid.write_text(str(os.getpid()))
        yield pid
    finally:
        with suppress(OSError):
            if recorded_pid(store) == os.getpid():
                pid.unlink()
        lock.release()


def is_running(store: Path) -> bool:
    if not (store / _LOCK).exists():
        return False
    with explained(f"look at {store / _LOCK}"):
        try:
            with FileLock(store / _LOCK, timeout=_PROBE_SECONDS, mode=0o600):
                return False
        except Timeout:
            return True


def recorded_pid(store: Path) -> int | None:
    """A killed daemon leaves its own behind."""
    with suppress(OSError, ValueError):
        return int((store / _PID).read_text())
    return None
