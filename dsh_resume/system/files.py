"""New files that appear whole or not at all, and never replace another."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BUFFER = 1 << 20


def write_new(path: Path, chunks: Iterable[bytes]) -> None:
    """Create `path` durably, with mode 0600. Raises `FileExistsError` if it is there."""
    with NewFiles.all_or_none() as files:
        files.write(path, chunks)


class NewFiles:
    """Files and folders that are created together."""

    def __init__(self) -> None:
        self._files: list[Path] = []
        self._folders: list[Path] = []

    @classmethod
    @contextmanager
    def all_or_none(cls) -> Iterator["NewFiles"]:
        """If the block fails, all that it created is removed."""
        files = cls()
        try:
            yield files
        except BaseException:
            files._remove()
            raise

    def write(self, path: Path, chunks: Iterable[bytes]) -> None:
        import tempfile  # Every command loads this module, and few write.

        self._make_folder(path.parent)
        # The suffix keeps agents from listing a file that a kill leaves half written.
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".dsh-", suffix=".partial")
        partial = Path(name)
        try:
            with os.fdopen(descriptor, "wb", buffering=_BUFFER) as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            _publish(partial, path)
            self._files.append(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_folder(path.parent)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            self._folders.append(folder)
            _sync_folder(folder.parent)

    def _remove(self) -> None:
        for path in self._files:
            with suppress(OSError):
                path.unlink()
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


def _publish(partial: Path, path: Path) -> None:
    """A link, unlike a rename, refuses to replace. Some file systems have no links."""
    try:
        os.link(partial, path)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        partial.rename(path)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every platform can open or sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
