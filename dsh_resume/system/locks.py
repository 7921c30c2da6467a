"""Locks between processes. The system releases the locks of a process that dies."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def file_lock(path: Path, *, timeout: float = -1) -> Iterator[None]:
    """Hold an owner-only lock file. Raises `TimeoutError` after `timeout` seconds; by default it waits for ever."""
    from filelock import FileLock  # It is slow to import, and a hook does not need it.

    with FileLock(path, timeout=timeout, mode=0o600):
        yield


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Lock a folder itself, which leaves no file behind. Windows and some file systems cannot, and go without."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def is_locked(path: Path, *, patience: float) -> bool:
    """Return whether another process holds the lock file for longer than `patience` seconds."""
    if not path.exists():
        return False
    try:
        with file_lock(path, timeout=patience):
            return False
    except TimeoutError:
        return True


class NumberedLocks:
    """Any number of locks in one empty file, so that none leaves a file behind. Each locks the byte at its number."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def acquire(self, number: int, *, wait: bool = True) -> bool:
        """Return whether the lock is now ours, which is always so with `wait`."""
        import fcntl

        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, number)
        except OSError as error:
            if not wait and error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        return True

    def release(self, number: int) -> None:
        import fcntl

        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)
