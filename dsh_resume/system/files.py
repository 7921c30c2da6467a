"""Writes files atomically: each appears whole or not at all."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from dsh_resume.system.access import make_private
from dsh_resume.system.host import is_windows

_BUFFER = 1 << 20
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EMLINK)
_NO_FOLDER_SYNC = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.ENOSYS)


def write_new(path: Path, chunks: Iterable[bytes]) -> None:
    """Create `path` durably, with mode 0600. Raises `FileExistsError` if it is there."""
    with NewFiles.all_or_none() as files:
        files.write(path, chunks)


def replace_file(
    path: Path,
    data: bytes,
    *,
    mode: int = 0o600,
    like: os.stat_result | None = None,
    durable: bool = True,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Put `data` in the place of `path`. A symbolic link there is replaced, not followed.

    With `like`, the file gets that owner and mode. `check` runs just before the rename, and stops it by raising.
    A cache need not be `durable`.
    """
    with temporary_beside(path, private=like is not None or not mode & 0o077) as temporary:
        _write(temporary, [data], durable=durable)
        if like is not None and hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(temporary, like.st_uid, like.st_gid)
        set_mode(temporary, mode if like is None else stat.S_IMODE(like.st_mode))
        check()
        rename_over(temporary, path)
    if durable:
        sync_folder(path.parent)


def write_cache(file: Path, data: bytes) -> bool:
    """Replace a file in a cache folder, which may be missing or read-only. Return whether it could be written."""
    try:
        for folder in reversed(file.parents[:3]):  # The cache folder may lie in our own, which must be private too.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(file, data, durable=False)
    except OSError:
        return False
    return True


class NewFiles:
    """Creates files and their folders together, and never replaces one."""

    def __init__(self) -> None:
        self._files: list[Path] = []
        self._folders: list[Path] = []

    @classmethod
    @contextmanager
    def all_or_none(cls) -> Iterator[Self]:
        """Remove all that the block created if it fails."""
        files = cls()
        try:
            yield files
        except BaseException:
            files._remove()
            raise

    def write(self, path: Path, chunks: Iterable[bytes]) -> None:
        self._make_folder(path.parent)
        with temporary_beside(path) as temporary:
            _write(temporary, chunks)
            publish(temporary, path)
            self._files.append(path)
        sync_folder(path.parent)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            self._folders.append(folder)
            sync_folder(folder.parent)

    def _remove(self) -> None:
        for path in self._files:
            with suppress(OSError):
                path.unlink()
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def temporary_beside(path: Path, *, private: bool = True) -> Iterator[Path]:
    """Create an empty, owner-only file in the folder of `path`, and remove it afterwards unless it was renamed.

    Unless it is `private`, on Windows it gets the access list of its folder.
    """
    # The name keeps agents and remotes from listing a file that a kill leaves half written.
    temporary = path.with_name(f".dsh-{os.urandom(8).hex()}.partial")
    temporary.touch(mode=0o600, exist_ok=False)
    try:
        if private:
            make_private(temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def publish(temporary: Path, path: Path) -> None:
    """Give a finished file the name `path`. Raises `FileExistsError` if that is taken."""
    if is_windows():  # There a rename refuses to replace, and a second name cannot be removed while the file is open.
        temporary.rename(path)
        return
    try:
        os.link(temporary, path)  # Unlike a rename, a link refuses to replace.
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        # Claiming the name first keeps two processes apart. A kill between the two steps leaves an empty file.
        path.touch(mode=0o600, exist_ok=False)
        try:
            temporary.replace(path)
        except OSError:
            path.unlink()
            raise


def rename_over(source: Path, target: Path) -> None:
    """Rename a file over another. Windows refuses while either is open, which a reader or a scanner soon ends."""
    for pause in (0.05, 0.2, 1) if is_windows() else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove_tree(folder: Path) -> None:
    """Remove as much of a folder as can be. Windows removes no read-only file, such as git's objects."""
    import shutil

    if is_windows():
        for parent, _, names in os.walk(folder):
            for file in (Path(parent, name) for name in names):
                if not file.is_symlink():
                    set_mode(file, 0o600)
    shutil.rmtree(folder, ignore_errors=True)


def link_or_write(path: Path, target: bytes) -> None:
    """Create a symbolic link, or else, as git does, a file that holds its target. Windows lets few users make one."""
    try:
        path.symlink_to(os.fsdecode(target))
    except OSError as error:
        if not is_windows() and error.errno not in _NO_LINKS:
            raise
    if not path.is_symlink():
        with path.open("xb") as file:
            file.write(target)


def open_plain(path: Path) -> BinaryIO:
    """Open a file to read. Where the system can, it refuses a link, and does not wait for a pipe's writer."""
    guards = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | guards))


def set_mode(path: Path, mode: int) -> None:
    """Set the permission bits, where the file system has any: many network shares have none."""
    with suppress(OSError):
        path.chmod(mode)


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder durable, where that is possible: Windows and some file systems cannot."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _NO_FOLDER_SYNC:
            raise


def _write(path: Path, chunks: Iterable[bytes], *, durable: bool = True) -> None:
    with path.open("wb", buffering=_BUFFER) as file:
        file.writelines(chunks)
        if durable:
            file.flush()
            os.fsync(file.fileno())
