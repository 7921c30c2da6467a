"""A text file that a user also edits, such as an agent's settings."""

import codecs
import errno
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from dsh_resume.errors import DshError, explained
from dsh_resume.sdk.files import write_new


class UserFile:
    """`text` is empty if there is no file. Replacing it keeps a symbolic link, the mode, the owner and a BOM."""

    def __init__(self, path: Path) -> None:
        self._path, self._real = path, Path(os.path.realpath(path))
        self._data = self._read()
        data = self._data or b""
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        try:
            self.text = data.removeprefix(self._mark).decode()
        except UnicodeDecodeError as error:
            raise DshError(f"Cannot use {path}: it is not UTF-8.", hint="Save it as UTF-8, and try again.") from error

    def replace(self, text: str) -> None:
        """All or nothing. Empty text removes the file."""
        if text == self.text:
            return
        try:
            data = self._mark + text.encode()
        except UnicodeEncodeError as error:
            message = f"Cannot change {self._path}: it would have to hold a path that is not UTF-8."
            raise DshError(message, hint="Rename that folder, and try again.") from error
        with explained(f"change {self._path}"):
            if self._data is None:
                write_new(self._real, [data])
            elif text:
                self._overwrite(data)
            else:
                self._path.unlink()

    def _read(self) -> bytes | None:
        with explained(f"read {self._path}"), suppress(FileNotFoundError):
            return self._real.read_bytes()
        return None

    def _overwrite(self, data: bytes) -> None:
        status = self._real.stat()
        if not status.st_mode & stat.S_IWUSR:  # A rename would not mind.
            raise PermissionError(errno.EACCES, "it is read-only")
        descriptor, name = tempfile.mkstemp(dir=self._real.parent, prefix=".dsh-", suffix=".partial")
        partial = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                with suppress(PermissionError):
                    os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
                os.fsync(descriptor)
            if self._read() != self._data:
                raise DshError(f"Another program changed {self._path} just now.", hint="Try again.")
            partial.replace(self._real)
        finally:
            partial.unlink(missing_ok=True)
