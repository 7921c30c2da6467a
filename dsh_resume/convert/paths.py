"""Compares recorded paths, and moves the paths in actions to the project's new folder.

A recorded path may come from another system, so it is never resolved by this machine's rules.
"""

import posixpath
import re
from pathlib import PurePath
from typing import TypeVar
from unicodedata import normalize

from msgspec import structs

from dsh_resume.ir import (
    Action,
    Delete,
    Edit,
    ListFiles,
    Move,
    Node,
    Part,
    Patch,
    Read,
    Reasoning,
    Run,
    Search,
    ToolCall,
    Write,
)
from dsh_resume.system.host import is_macos

A = TypeVar("A", bound=Action)
_WINDOWS = re.compile(r"(?://[?.]/)?([A-Za-z]):(?=/|$)")
_MAC_FOLDERS = ("/Users/", "/Volumes/")
_WSL_DRIVE = re.compile(r"/mnt/([a-z])(?=/|$)")
_WSL_SHARE = re.compile(r"//(?:\?/UNC/)?wsl(?:\$|\.localhost)/[^/]+", re.IGNORECASE)


def normal_form(path: str) -> str:
    r"""Return one spelling for `C:\x`, `\\?\C:\x` and `/mnt/c/x`, and for `\\wsl$\Ubuntu\x` and `/x`."""
    slashed = path.replace("\\", "/")
    if share := _WSL_SHARE.match(slashed):
        return posixpath.normpath(slashed[share.end() :] or "/")
    if drive := _WINDOWS.match(slashed) or _WSL_DRIVE.match(path):
        return f"{drive[1].upper()}:{posixpath.normpath(slashed[drive.end() :] or '/')}"
    return posixpath.normpath(slashed if path.startswith("\\\\") else path)


def path_below(path: str, folder: str) -> str | None:
    """Return what follows `folder` in `path`, however each is spelled, or `None` if the path is not in the folder."""
    normal, top = normal_form(path), normal_form(folder).rstrip("/")
    head, rest = normal[: len(top)], normal[len(top) :]
    if not top.isascii() and (top.startswith(_MAC_FOLDERS) or is_macos()):  # The two Unicode forms are one name there.
        head = "/".join(normal.split("/")[: top.count("/") + 1])
        head, rest, top = normalize("NFC", head), normal[len(head) :], normalize("NFC", top)
    same = head.lower() == top.lower() if _WINDOWS.match(top) else head == top
    return rest.lstrip("/") if same and rest[:1] in ("", "/") else None


def display_path(path: str, folder: str | None) -> str:
    """Return a path for display: relative to `folder` if it is in it, and otherwise as it is."""
    rest = path_below(path, folder) if folder else None
    if rest is None:
        return path
    return rest or "."


def file_outcomes(action: Action) -> list[tuple[str, bool]]:
    """Return each path that an action writes or removes, and whether a file exists there afterwards."""
    if isinstance(action, Patch):
        return [outcome for change in action.changes for outcome in file_outcomes(change)]
    if isinstance(action, Move):
        return [(action.path, False), (action.to, True)]
    if isinstance(action, Delete):
        return [(action.path, False)]
    return [(action.path, True)] if isinstance(action, Write | Edit) else []


class PathMap:
    """Makes a path absolute, and moves it from the folder `old` to the folder `new`.

    If both are that `subfolder` of a repository, the rest of the repository moves along.
    """

    def __init__(self, old: str | None, new: PurePath, subfolder: str | None = None) -> None:
        self._old = normal_form(old).rstrip("/") if old else None
        self._windows = bool(self._old and _WINDOWS.match(self._old))
        self._new = new
        self._known: dict[str, str] = {}
        self._moved = self._old not in (None, normal_form(str(new)).rstrip("/"))
        self._moves = [(old, new)] if old else []
        if self._old and subfolder and all(folder.endswith(f"/{subfolder}") for folder in (self._old, new.as_posix())):
            self._moves.append((self._old.removesuffix(subfolder), new.parents[subfolder.count("/")]))

    def __call__(self, path: str) -> str:
        if path not in self._known:
            self._known[path] = self._moved_path(path)
        return self._known[path]

    def _moved_path(self, path: str) -> str:
        normal = normal_form(path)
        if path.startswith("~"):
            return path
        if not _is_absolute(normal):
            slashed = normal.replace("\\", "/") if self._windows else normal
            return str(type(self._new)(posixpath.normpath((self._new / slashed).as_posix())))
        for old, new in self._moves:
            if (rest := path_below(path, old)) is not None:
                return str(new / rest)
        return path

    def remap_action(self, action: A) -> A:
        """Return the action with its paths moved."""
        if isinstance(action, Patch):
            return structs.replace(action, changes=tuple(self.remap_action(change) for change in action.changes))
        if isinstance(action, Move):
            return structs.replace(action, path=self(action.path), to=self(action.to))
        if isinstance(action, Run) and action.cwd:
            cwd = self(action.cwd)
            return structs.replace(action, cwd=None if cwd == str(self._new) else cwd)
        if isinstance(action, Read | Write | Edit | Delete | Search | ListFiles) and action.path:
            return structs.replace(action, path=self(action.path))
        return action

    def remap_native_step(self, step: list[Node]) -> list[Node]:
        """Move the paths in an agent's own calls. A response that is signed stays as it is."""
        if not self._moved or any(is_signed(part) for node in step for part in node.parts):
            return step
        nodes = []
        for node in step:
            parts = tuple(self._remap_native_call(part) if isinstance(part, ToolCall) else part for part in node.parts)
            nodes.append(node if parts == node.parts else node.with_parts(parts))
        return nodes

    def _remap_native_call(self, call: ToolCall) -> ToolCall:
        """Replace each argument that equals the absolute path or cwd of the call's action."""
        if call.action is None or not isinstance(call.arguments, dict):
            return call
        old = getattr(call.action, "path", None) or getattr(call.action, "cwd", None)
        if not old or not _is_absolute(normal_form(old)):
            return call
        arguments = {key: self(old) if value == old else value for key, value in call.arguments.items()}
        if arguments == call.arguments:
            return call
        return structs.replace(call, arguments=arguments, action=self.remap_action(call.action))


def is_signed(part: Part) -> bool:
    """Return whether a part may have a signature that covers its response: thinking, or a call that says so."""
    return isinstance(part, Reasoning) or (isinstance(part, ToolCall) and part.signer is not None)


def _is_absolute(normal: str) -> bool:
    return normal.startswith("/") or bool(_WINDOWS.match(normal))
