"""Paths in actions follow the project to its new folder. A recorded path is never resolved by this machine's rules."""

import posixpath
import re
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from dsh_resume.ir import Action, Delete, Edit, ListFiles, Move, Patch, Read, Run, Search, Write

A = TypeVar("A", bound=Action)

_WINDOWS = re.compile(r"(?://[?.]/)?([A-Za-z]):(?=/|$)")
_WSL_DRIVE = re.compile(r"/mnt/([a-z])(?=/|$)")
_WSL_SHARE = re.compile(r"//(?:\?/UNC/)?wsl(?:\$|\.localhost)/[^/]+", re.IGNORECASE)


def normal_form(path: str) -> str:
    r"""One spelling for `C:\x`, `\\?\C:\x` and `/mnt/c/x`, and for `\\wsl$\Ubuntu\x` and `/x`."""
    slashed = path.replace("\\", "/")
    if share := _WSL_SHARE.match(slashed):
        return posixpath.normpath(slashed[share.end() :] or "/")
    if drive := _WINDOWS.match(slashed) or _WSL_DRIVE.match(path):
        return f"{drive[1].upper()}:{posixpath.normpath(slashed[drive.end() :] or '/')}"
    return posixpath.normpath(slashed if path.startswith("\\\\") else path)


class PathMap:
    """Makes a path absolute, and moves it from below `old` to below `new`."""

    def __init__(self, old: str | None, new: Path) -> None:
        self._old = normal_form(old).rstrip("/") if old else None
        self._windows = bool(self._old and _WINDOWS.match(self._old))
        self._new = new

    def __call__(self, path: str) -> str:
        normal = normal_form(path)
        if path.startswith("~"):
            return path
        if not normal.startswith("/") and not _WINDOWS.match(normal):
            return posixpath.normpath(str(self._new / (normal.replace("\\", "/") if self._windows else normal)))
        if self._old is not None:
            head, rest = normal[: len(self._old)], normal[len(self._old) :]
            same = head.lower() == self._old.lower() if self._windows else head == self._old
            if same and rest[:1] in ("", "/"):
                return str(self._new / rest.lstrip("/"))
        return path

    def action(self, action: A) -> A:
        if isinstance(action, Patch):
            return structs.replace(action, changes=tuple(self.action(change) for change in action.changes))
        if isinstance(action, Move):
            return structs.replace(action, path=self(action.path), to=self(action.to))
        if isinstance(action, Run) and action.cwd:
            cwd = self(action.cwd)
            return structs.replace(action, cwd=None if cwd == str(self._new) else cwd)
        if isinstance(action, Read | Write | Edit | Delete | Search | ListFiles) and action.path:
            return structs.replace(action, path=self(action.path))
        return action
