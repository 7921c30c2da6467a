"""How the hooks of one session share their work. A process that dies loses its roles."""

import errno
import fcntl
import hashlib
import os
from enum import IntEnum
from pathlib import Path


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
        self._descriptor = os.open(data / "hooks.lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._start = int.from_bytes(hashlib.sha256(bytes(session)).digest()[:7]) * len(Role)

    def take(self, role: Role) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, self._start + role)

    def take_if_free(self, role: Role) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._start + role)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        return True

    def release(self, role: Role) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._start + role)
