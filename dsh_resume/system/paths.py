"""Knows which names a system's files can have, and when two spellings are one path."""

import os
import re
import stat
import unicodedata
from contextlib import suppress
from pathlib import Path

from dsh_resume.system.host import is_macos, is_windows

_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ](?:/|\Z)|(?:\A|/)(?:con|conin\$|conout\$|prn|aux|nul|(?:com|lpt)[1-9¹²³]) *(?:[./]|\Z)',
    re.IGNORECASE,
)
_VERBATIM = re.compile(r"\A[\\/]{2}\?[\\/](?:(?=[A-Za-z]:)|(UNC[\\/]))", re.IGNORECASE)
_JUNCTION = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT


def stays_inside(name: str) -> bool:
    """Return whether a name with `/` between its parts is relative and never goes up, also if `\\` parts it."""
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/")) and ".." not in re.split(r"[/\\]", name)


def is_nameable(name: str) -> bool:
    """Return whether a file here can have this relative name.

    Windows would take some for a device, a drive, a stream or a path, and drops a dot or a space at the end.
    """
    return not (is_windows() and _NOT_ON_WINDOWS.search(name))


def is_link(path: Path) -> bool:
    """Return whether the path is a symbolic link or a junction."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def composed(path: str) -> str:
    """Return a path in Unicode's composed form on macOS, where both forms name one file, and elsewhere unchanged."""
    return unicodedata.normalize("NFC", path) if is_macos() else path


def plain_path(path: str) -> str:
    r"""Return a path as Windows's own programs write it, `C:\x` for `c:/x` and `\\?\C:\x`, and elsewhere unchanged."""
    if not is_windows():
        return path
    path = _VERBATIM.sub(lambda prefix: "//" if prefix[1] else "", path).replace("/", os.sep)
    return path[:1].upper() + path[1:] if path[1:2] == ":" else path


def comparable(path: str) -> str:
    """Return a path in one case and with one kind of slash on Windows, and elsewhere unchanged."""
    return plain_path(path).lower() if is_windows() else path


def real_path(path: str | os.PathLike[str]) -> str:
    """Return a path without links, spelled as a process that runs there would see it."""
    real = os.path.realpath(plain_path(os.fspath(path)))
    return _as_on_disk(real) if is_macos() else real


def has_one_spelling(name: str) -> bool:
    """Return whether `real_path` leaves the last part of a path as it is, unless that is a link."""
    return name not in ("", ".", "..") and not is_windows() and (name.isascii() or not is_macos())


def _as_on_disk(path: str) -> str:
    """Return a path with each name in the Unicode form in which its folder lists it. A missing one is composed."""
    if path.isascii():
        return path
    parent, name = os.path.split(path)
    parent, name = _as_on_disk(parent), composed(name)
    with suppress(OSError):
        listed = () if name.isascii() else os.listdir(parent)  # noqa: PTH208 (only the names are needed)
        name = next((other for other in listed if composed(other) == name), name)
    return str(Path(parent, name))


def is_absolute(path: str) -> bool:
    """Return whether a path is absolute here. On Windows, `/home/dev` is not: it would depend on the current drive."""
    return os.path.isabs(path) and (not is_windows() or bool(os.path.splitdrive(path)[0]))  # noqa: PTH117 (faster)


def ignores_case(folder: Path) -> bool:
    """Return whether the file system takes a folder's name in the other case for the same folder."""
    other = folder.with_name(folder.name.swapcase())
    with suppress(OSError):
        return other.name != folder.name and other.samefile(folder)
    return False


def sqlite_uri(path: Path, query: str) -> str:
    """Return the URI of a database. SQLite refuses one with a host, so that of a network share is part of the path."""
    uri = path.absolute().as_uri()
    return f"{uri if uri.startswith('file:///') else uri.replace('file://', 'file:////', 1)}?{query}"


def saved_mode(mode: int, *, is_executable: bool) -> int:
    """Return the mode to save of a file. Windows makes up one that lets all write, so there git's record counts."""
    if not is_windows():
        return mode
    return 0o755 if is_executable else 0o644
