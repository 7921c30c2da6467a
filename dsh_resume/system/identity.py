"""Tells whether a folder is one that was seen before, whatever it is called now."""

import hashlib
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

_CURRENT_FOLDER = -100  # AT_FDCWD
_BIRTH_TIME = 0x800  # STATX_BTIME
_STATX = struct.Struct("=I76xqI164x")  # Of its 256 bytes: the mask of the fields that are set, and the birth time.


def folder_id(folder: str | os.PathLike[str]) -> str | None:
    """Return an id that a folder keeps when it is moved within its file system, and that no copy of it has.

    It is a hash of the inode and the birth time, since a new folder often gets the inode of one that was just deleted.
    The device is left out, as its number may change at a restart. Without a birth time there is no id.
    """
    birth = birth_time(folder)
    with suppress(OSError):
        if birth and (inode := Path(folder).stat().st_ino):
            return hashlib.sha256(f"{inode} {birth}".encode()).hexdigest()[:16]
    return None


def birth_time(folder: str | os.PathLike[str]) -> int | None:
    """Return when a folder was made, in nanoseconds since the epoch, if its file system records that."""
    try:
        if sys.platform == "linux":
            return _linux_birth_time(folder)
        return int(getattr(Path(folder).stat(), "st_birthtime", 0) * 10**9) or None
    except (OSError, ValueError):
        return None


def _linux_birth_time(folder: str | os.PathLike[str]) -> int | None:
    """Return the birth time from `statx`, since Python's `stat` lacks it on Linux."""
    import ctypes

    statx, result = _statx(), ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_CURRENT_FOLDER, os.fsencode(folder), 0, _BIRTH_TIME, result) != 0:
        return None
    mask, seconds, nanoseconds = _STATX.unpack(result.raw)
    return seconds * 10**9 + nanoseconds if mask & _BIRTH_TIME else None


@cache
def _statx() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)
