"""Edits the files that an install touches: the user's settings, and our scripts and skills unless they were edited."""

import codecs
import errno
import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file, write_new

_CHECKSUM_COMMENT = "Written by `dsh {} install`, which leaves it alone once you edit it. {}"
"""Installed files are recognised by these exact words."""


class FileKind(NamedTuple):
    """The syntax of a comment at the end of such a file, the file's mode, and the command that installs it."""

    comment: str
    mode: int
    command: str = "handoff"


class UserFile:
    """Edits a text file that belongs to the user, and preserves a symbolic link, the mode, the owner and a BOM.

    `text` is the content as it was read, and is empty if there is no file.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._real_path = path, Path(os.path.realpath(path))
        self._original = self._read()
        data = self._original or b""
        self._bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        try:
            self.text = data.removeprefix(self._bom).decode()
        except UnicodeDecodeError as error:
            raise DshError(f"Cannot use {path}: it is not UTF-8.", hint="Save it as UTF-8, and try again.") from error

    def replace(self, text: str) -> bool:
        """Replace the content atomically, and return whether it changed. Empty text removes the file."""
        if text == self.text:
            return False
        try:
            data = self._bom + text.encode()
        except UnicodeEncodeError as error:
            message = f"Cannot change {self.path}: it would have to hold a path that is not UTF-8."
            raise DshError(message, hint="Rename that folder, and try again.") from error
        with os_errors(f"change {self.path}"):
            if self._original is None:
                write_new(self._real_path, [data])
            elif text:
                self._overwrite(data)
            else:
                self.path.unlink()
        return True

    def _read(self) -> bytes | None:
        with os_errors(f"read {self.path}"), suppress(FileNotFoundError):
            return self._real_path.read_bytes()
        return None

    def _overwrite(self, data: bytes) -> None:
        status = self._real_path.stat()
        if not status.st_mode & stat.S_IWUSR:  # A rename would replace even a read-only file.
            raise PermissionError(errno.EACCES, "it is read-only")
        replace_file(self._real_path, data, like=status, check=self._refuse_if_changed)

    def _refuse_if_changed(self) -> None:
        if self._read() != self._original:
            raise DshError(f"Another program changed {self.path} just now.", hint="Try again.")


def write_file(path: Path, text: str, kind: FileKind) -> Literal["taken", "unchanged", "installed"]:
    if is_taken(path, kind):
        return "taken"
    if not UserFile(path).replace(with_checksum(text, kind)):
        return "unchanged"
    path.chmod(kind.mode)
    return "installed"


def remove_file(path: Path, kind: FileKind) -> Literal["taken", "removed", "absent"]:
    if is_taken(path, kind):
        return "taken"
    return "removed" if UserFile(path).replace("") else "absent"


def is_taken(path: Path, kind: FileKind) -> bool:
    """Return whether `path` holds anything but a file that we wrote and that nobody has edited since."""
    if not os.path.lexists(path):
        return False
    if path.is_symlink() or not path.is_file():
        return True
    text = path.read_bytes().decode(errors="replace")
    comment_length = len(with_checksum("", kind))
    return text != with_checksum(text[:-comment_length], kind)


def with_checksum(text: str, kind: FileKind) -> str:
    """Append the checksum comment, which shows later whether the file was edited."""
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return text + kind.comment.format(_CHECKSUM_COMMENT.format(kind.command, digest))
