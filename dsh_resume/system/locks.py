"""Locks between processes. The system releases the locks of a process that dies."""

import errno
import os
import sys
import time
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
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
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
        while True:
            try:
                self._lock(number, wait=wait)
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
                if not wait:
                    return False
                time.sleep(0.05)
            else:
                return True

    if sys.platform == "win32":

        def release(self, number: int) -> None:
            import msvcrt

            os.lseek(self._descriptor, number % 2**31, os.SEEK_SET)
            with suppress(OSError):  # It was not held.
                msvcrt.locking(self._descriptor, msvcrt.LK_UNLCK, 1)

        def _lock(self, number: int, *, wait: bool) -> None:
            import msvcrt

            os.lseek(self._descriptor, number % 2**31, os.SEEK_SET)
            try:
                msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)  # Its way to wait gives up after ten seconds.
            except OSError as error:
                raise OSError(error.errno or errno.EACCES, error.strerror) from error  # Wine gives no number.

    else:

        def release(self, number: int) -> None:
            import fcntl

            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)

        def _lock(self, number: int, *, wait: bool) -> None:
            import fcntl

            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, number)
