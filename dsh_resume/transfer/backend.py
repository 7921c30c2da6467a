"""What a remote has to do, which is to keep named bytes, and the remote that is a folder."""

import errno
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file, set_mode, sync_folder

LARGEST = 64 << 20
"""No object is longer, stored or unpacked."""

S3 = "s3://"


class Unusable(DshError):
    """An object is missing, altered or unreadable. The others may be fine."""

    kind = "remote-object"

    def __init__(self, name: str, cause: str, *, hint: str = "") -> None:
        hint = hint or "If the remote is a synced drive, wait for it. Else `dsh push --again` where it came from."
        super().__init__(f"The remote's object {name} {cause}.", hint=hint)


class Remote(Protocol):
    """A name is a path with slashes. A failure that retrying did not cure is a `DshError`."""

    def put(self, name: str, data: bytes) -> None:
        """All or nothing. Repeating a put is harmless."""

    def get(self, name: str) -> bytes:
        """`Unusable` if it is missing, or longer than `LARGEST`."""

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        """The last parts of the names in `folder` that sort after `after`, in any order."""

    def delete(self, name: str) -> None:
        """Deleting what is missing is harmless."""


_T = TypeVar("_T")

_PASSING = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}  # as network shares fail

_PAUSES = (0.1, 0.4, 1.6)


class Folder:
    """What it creates is as open as `root` is, so that the owner of a share decides who reads it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, name: str, data: bytes) -> None:
        self._patiently("write to", lambda: self._write(name, data))

    def get(self, name: str) -> bytes:
        return self._patiently("read", lambda: self._read(name))

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        found = self._patiently("list", lambda: self._list(folder))
        return (name for name in found if name > after and not name.startswith("."))

    def delete(self, name: str) -> None:
        self._patiently("write to", lambda: (self._inside(name)).unlink(missing_ok=True))

    def _patiently(self, doing: str, attempt: Callable[[], _T]) -> _T:
        with os_errors(f"{doing} the remote {self._root}"):
            if not self._root.is_dir():  # to create it would fill the mount point of an absent drive
                raise DshError(f"The remote's folder {self._root} is not there.", hint="Mount it, or create it.")
            for pause in _PAUSES:
                try:
                    return attempt()
                except OSError as error:
                    if error.errno not in _PASSING:
                        raise
                time.sleep(pause)
            return attempt()

    def _inside(self, name: str) -> Path:
        """Others write here too, and a link of theirs must not lead us elsewhere."""
        path = self._root
        for part in name.split("/"):
            if (path := path / part).is_symlink():
                raise Unusable(name, "lies behind a link", hint=f"Remove {path}.")
        return path

    def _write(self, name: str, data: bytes) -> None:
        path, mode = self._inside(name), stat.S_IMODE(self._root.stat().st_mode)
        for folder in reversed(path.parents[: name.count("/")]):
            with suppress(FileExistsError):
                folder.mkdir()
                set_mode(folder, mode)
                sync_folder(folder.parent)
        replace_file(path, data, mode=mode & 0o666)

    def _read(self, name: str) -> bytes:
        path = self._inside(name)
        if not path.exists():
            raise Unusable(name, "is missing")
        if not path.is_file() or path.stat().st_size > LARGEST:
            raise Unusable(name, "is too large, or no file")
        return path.read_bytes()

    def _list(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [path.name for path in self._inside(folder).iterdir()]
        return []
