"""Paths that stay inside a folder, and files read without following a link."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from dsh_resume.system.user import IS_POSIX

# As NTFS and HFS+ would also read it: any case, a short name, trailing dots, a stream, invisible characters.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_INVISIBLE = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def is_plain(path: str) -> bool:
    """Whether it is relative, never goes up, and names no `.git`."""
    parts = _INVISIBLE.sub("", path).split("/")
    if "\0" in path or (not IS_POSIX and re.search(r"[\\:]", path)):
        return False
    return not any(part in ("", ".", "..") or _GIT.fullmatch(part) for part in parts)


def name_in(file: str | Path, folder: Path) -> str:
    """From `folder` on if it lies there, else as it is."""
    return Path(file).relative_to(folder).as_posix() if Path(file).is_relative_to(folder) else str(file)


def printable(name: str) -> str:
    """With a replacement character for each byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def passes_link(root: Path, path: str) -> bool:
    """Whether one of the folders above `path` is a link."""
    return any((root / folder).is_symlink() for folder in Path(path).parents[:-1])


def status(root: Path, path: str) -> os.stat_result | None:
    """`None` unless a file or a link is there."""
    try:
        found = (root / path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_file = stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)
    return found if is_file and not passes_link(root, path) else None


def chunks(file: Path) -> Iterator[bytes]:
    """A file's bytes, or a link's target."""
    if file.is_symlink():
        yield os.readlink(os.fsencode(file))  # noqa: PTH115 (a Path would normalise it)
        return
    with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as source:
        while chunk := source.read(1 << 20):
            yield chunk


def checksum(root: Path, path: str) -> str | None:
    """The SHA-256 of a file or of a link's target, as a state has it. `None` if there is none to read."""
    digest = hashlib.sha256()
    try:
        if not is_plain(path) or not status(root, path):
            return None
        for chunk in chunks(root / path):
            digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()
