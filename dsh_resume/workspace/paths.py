"""Names the files of a snapshot's workspace layer, checks that paths stay in their folder, and reads files safely.

A `path` is relative to the workspace's `root`, with `/` between its parts. Reading never follows a symbolic link.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from dsh_resume.ir.workspace import Change
from dsh_resume.system.files import open_plain
from dsh_resume.system.paths import is_link, is_nameable, stays_inside

# The name of a snapshot's workspace layer, and of two of its files. The strings are part of the format.
LAYER = "workspace"
STATE = "state.json"
COMMITS = "commits"

# Matches `.git` as NTFS and HFS+ would also read it: in any case, as a short name, with trailing dots or a stream
# name, and, once `_INVISIBLE` has removed them, with invisible characters.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_INVISIBLE = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def file_name(path: str) -> str:
    """Return the name in the workspace layer of a file of the working tree."""
    return f"files/{path}"


def index_name(path: str) -> str:
    """Return the name in the workspace layer of a staged file that is stored separately."""
    return f"staged/{path}"


def staged_name(change: Change) -> str:
    """Return the name in the workspace layer under which a change's staged bytes are stored.

    They are usually the same as those of the file in the working tree, which is then not listed twice.
    """
    file, staged = change.file, change.staged
    if file and staged and not file.reference and file.sha256 == staged.sha256:
        return file_name(change.path)
    return index_name(change.path)


def is_safe(path: str) -> bool:
    """Return whether a path is safe to use: it is contained, and a file on this system can have it."""
    return is_contained(path) and is_nameable(path)


def is_contained(path: str) -> bool:
    """Return whether a path is relative, never goes up, and names no `.git`."""
    visible = _INVISIBLE.sub("", path)
    return stays_inside(visible) and not any(map(_GIT.fullmatch, visible.split("/")))


def name_in(file: str | Path, folder: Path) -> str:
    """Return a file's path relative to `folder` if it lies there, or else unchanged."""
    return Path(file).relative_to(folder).as_posix() if Path(file).is_relative_to(folder) else str(file)


def printable(name: str) -> str:
    """Return a name with a replacement character for each byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def passes_link(root: Path, path: str) -> bool:
    """Return whether one of the folders between `root` and `path` is a link."""
    return any(is_link(root / folder) for folder in Path(path).parents[:-1])


def file_status(root: Path, path: str) -> os.stat_result | None:
    """Return the `lstat` of a regular file or a link. Return None for anything else, or if a link leads to it."""
    try:
        status = (root / path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return status if is_file and not passes_link(root, path) else None


def chunks(file: Path) -> Iterator[bytes]:
    """Yield a file's bytes, or a link's target."""
    if file.is_symlink():
        yield os.readlink(os.fsencode(file))  # noqa: PTH115 (a Path would normalise it)
        return
    with open_plain(file) as source:
        while chunk := source.read(1 << 20):
            yield chunk


def checksum(root: Path, path: str) -> str | None:
    """Return the hex SHA-256 of a file or of a link's target, as a `Workspace` has it, or None if it is unreadable."""
    sha = hashlib.sha256()
    try:
        if not is_safe(path) or not file_status(root, path):
            return None
        for chunk in chunks(root / path):
            sha.update(chunk)
    except OSError:
        return None
    return sha.hexdigest()
