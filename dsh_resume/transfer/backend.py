"""Defines what a remote must do, which is to store named bytes, and implements the remote that is a folder."""

import errno
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file, set_mode, sync_folder
from dsh_resume.system.paths import is_link, is_nameable, stays_inside

MAX_OBJECT_BYTES = 64 << 20
"""The size limit of an object, both as it is stored and when it is decompressed."""

S3_SCHEME = "s3://"

# Network shares fail in these ways for a moment, and then work again.
_TRANSIENT_ERRORS = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}
_RETRY_PAUSES = (0.1, 0.4, 1.6)  # seconds

_T = TypeVar("_T")


class UnusableObject(DshError):
    """An object on a remote is missing, altered or unreadable. The other objects may be fine."""

    kind = "remote-object"

    def __init__(self, name: str, cause: str, *, hint: str = "") -> None:
        usual_hint = (
            "If the remote is a synced drive, wait for it to sync. "
            "Otherwise run `dsh push --again` on the machine that pushed it."
        )
        super().__init__(f"The remote's object {name} {cause}.", hint=hint or usual_hint)


class Remote(Protocol):
    """Stores bytes under names, which are paths with slashes. A failure that outlasts the retries is a `DshError`.

    Several threads may call it at once.
    """

    look_back: int
    """How many entries before the last one that was read a log is listed, since one may appear among them late."""

    def put(self, name: str, data: bytes) -> None:
        """Store an object, completely or not at all. Repeating a put is harmless."""

    def get(self, name: str) -> bytes:
        """Return an object's bytes. Raise `UnusableObject` if it is missing, or larger than `MAX_OBJECT_BYTES`."""

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        """Yield the last parts of the names in `folder` that sort after `after`, in any order."""

    def delete(self, name: str) -> None:
        """Delete an object. Deleting a missing one is harmless."""


class FolderRemote:
    """Implements `Remote` in a folder.

    New files and folders get the permissions of `root`, so that the owner of a share decides who can read it.
    """

    look_back = sys.maxsize  # A synced drive may be offline for months, and a folder is listed whole in any case.

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, name: str, data: bytes) -> None:
        self._with_retries("write to", lambda: self._write(name, data))

    def get(self, name: str) -> bytes:
        return self._with_retries("read", lambda: self._read(name))

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        names = self._with_retries("list", lambda: self._list(folder))
        return (name for name in names if name > after and not name.startswith("."))

    def delete(self, name: str) -> None:
        self._with_retries("write to", lambda: self._path_of(name).unlink(missing_ok=True))

    def _with_retries(self, verb: str, attempt: Callable[[], _T]) -> _T:
        with os_errors(f"{verb} the remote {self._root}"):
            if not self._root.is_dir():  # Creating it would fill the mount point of a drive that is not mounted.
                raise DshError(f"The remote's folder {self._root} is not there.", hint="Mount it, or create it.")
            for pause in _RETRY_PAUSES:
                try:
                    return attempt()
                except OSError as error:
                    if error.errno not in _TRANSIENT_ERRORS:
                        raise
                time.sleep(pause)
            return attempt()

    def _path_of(self, name: str) -> Path:
        """Return an object's path. Others write here too, and a link of theirs must not lead us out of the folder."""
        if not (stays_inside(name) and is_nameable(name)):
            raise UnusableObject(name, "has a name that no file here can have", hint="Remove it from the remote.")
        path = self._root
        for part in name.split("/"):
            path /= part
            if is_link(path):
                raise UnusableObject(name, "is behind a symbolic link", hint=f"Remove {path}.")
        return path

    def _write(self, name: str, data: bytes) -> None:
        path = self._path_of(name)
        mode = stat.S_IMODE(self._root.stat().st_mode)
        for folder in reversed(path.parents[: name.count("/")]):
            with suppress(FileExistsError):
                folder.mkdir()
                set_mode(folder, mode)
                sync_folder(folder.parent)
        replace_file(path, data, mode=mode & 0o666)

    def _read(self, name: str) -> bytes:
        path = self._path_of(name)
        if not path.exists():
            raise UnusableObject(name, "is missing")
        if not path.is_file() or path.stat().st_size > MAX_OBJECT_BYTES:
            raise UnusableObject(name, "is too large, or is not a file")
        return path.read_bytes()

    def _list(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [path.name for path in self._path_of(folder).iterdir()]
        return []
