"""Decides, path by path, how an existing checkout gets a saved workspace's files. It changes nothing.

A file may be replaced if it is as committed, or as some state of the conversation had it. Any other content is the
user's own: it stays, and it is a conflict if the conversation has changed that path too. The saved state may come from
an untrusted source, as in `rebuild`.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dsh_resume.ir.workspace import Blob, Workspace
from dsh_resume.workspace import paths, rebuild
from dsh_resume.workspace.apply_history import HeadMove
from dsh_resume.workspace.checkout import (
    Checkout,
    Entry,
    behind_obstacle,
    obstacles,
    parents_of,
    read_file,
)
from dsh_resume.workspace.git import SUBMODULE_MODE, root_of
from dsh_resume.workspace.journal import Side, folders_around
from dsh_resume.workspace.notes import is_agent_setting

Why = Literal[
    "local", "committed", "ignored", "private", "filter", "hidden", "large", "link", "nested", "settings", "redacted"
]
"""Why a path does not become as the conversation has it."""

Version = tuple[str, str] | None
"""A SHA-256 or a git id, with a git mode. `None` is the version of a file that does not exist."""


class Request(NamedTuple):
    """A state to bring into a checkout.

    `known` are the conversation's other states, and `held` the files that an earlier change left as they were.
    `is_private` says whether a path may hold a secret. The `folders` must exist afterwards.
    `settled` are the state's changes that this checkout has had already, so that any other version is a later edit.
    If secrets may have been redacted in the state, `placeholder` matches what stands for one.
    """

    state: Workspace
    content: rebuild.ReadFile
    known: Sequence[Workspace]
    held: Mapping[str, Blob | None]
    is_private: Callable[[str], bool]
    folders: Collection[str]
    received: bool
    fetch: bool
    settled: Collection[str] = ()
    placeholder: re.Pattern[str] | None = None


class Local(NamedTuple):
    """A path of the working tree. `versions` has each name of its version, and `is_clean` says that it is committed."""

    blob: Blob | None
    versions: set[Version]
    is_clean: bool


class Known:
    """The versions that files had in some states of the conversation."""

    def __init__(self, states: Iterable[Workspace]) -> None:
        self.versions: dict[str, set[Version]] = {}
        for state in states:
            for change in state.changes:
                blobs = (change.file, change.staged) if change.staged else (change.file,)
                for blob in blobs:
                    if not (blob and blob.reference):  # No store has these bytes.
                        self.add(change.path, version_of(blob))

    def add(self, path: str, version: Version) -> None:
        self.versions.setdefault(path, set()).add(version)

    def has(self, path: str, versions: set[Version]) -> bool:
        return not versions.isdisjoint(self.versions.get(path, ()))


class Plan:
    """The change that brings a state into the folder `root`, outside git. Only files that the state names take part.

    `conflicts` must be empty for it to be carried out. `left` has the paths that stay unlike the conversation's, and
    `redacted` those that get a placeholder for a secret.
    """

    def __init__(self, root: Path, request: Request) -> None:
        rebuild.check_paths(request.state)
        self.root, self._request = root, request
        self._changes = {change.path: change for change in request.state.changes}
        self._before: dict[str, Blob | None] = {}
        self.files: dict[str, Blob | None] = {}
        self.conflicts: dict[str, str] = {}
        self.left: dict[str, Why] = {}
        self.held: dict[str, Blob | None] = {}
        self.redacted: set[str] = set()
        self.move: HeadMove | None = None
        self.commit = request.state.git.commit if request.state.git else None
        self._decide_all()
        self._check_room()

    def content(self, path: str) -> Iterable[bytes]:
        """Return the bytes that a path is to get."""
        return self._request.content(paths.file_name(path))

    def settings(self) -> list[str]:
        """Return the paths to be changed that can give an agent or git instructions, permissions or hooks."""
        linked = tuple(f"{target}/" for target in self._linked_settings())
        return [
            path
            for path, blob in sorted(self.files.items())
            if is_agent_setting(path)
            or f"{path}/".startswith(linked)
            or (blob and blob.link and _is_settings_link(path))
        ]

    def hold_back(self, names: Iterable[str]) -> None:
        """Leave these files as they are."""
        for path in names:
            del self.files[path]
            self.held[path], self.left[path] = self._before[path], "settings"
        self._check_room()

    def sides(self) -> tuple[Side, Side]:
        """Return what the change concerns, as it is and as it will be."""
        before = {path: self._before[path] for path in self.files}
        needed = self._needed_folders()
        folders = folders_around(self.root, [*self.files, *needed])
        kept = {folder for name in needed for folder in (*parents_of(name), name)}
        kept |= {folder for path, blob in self.files.items() if blob for folder in parents_of(path)} & folders.keys()
        return Side(before, folders=folders), Side(
            self.files, folders={name: folders.get(name, 0o755) for name in kept}
        )

    def prepare(self) -> None:
        """Give the repository the objects that the change needs. This alters no file, ref or index."""

    def _needed_folders(self) -> list[str]:
        return [name for name in self._request.folders if name != "." and not behind_obstacle(self.root, name)]

    def _decide_all(self) -> None:
        request = self._request
        known = Known(request.known)
        deleted = [path for path, checksum in request.state.touched.items() if not checksum and paths.is_safe(path)]
        names = {*self._changes, *deleted}
        ignored = self._ignored_outside(names)
        for path in sorted(names):
            wanted = self._changes[path].file if path in self._changes else None
            if (local := self._read(path)) is None or version_of(wanted) in local.versions:
                continue
            if why := self._why_not_saved(path, wanted) or ("ignored" if path in ignored else None):
                self.left[path] = why
            elif local.blob is None or known.has(path, local.versions):
                self._change_file(path, local, wanted)
            elif path in request.settled:
                self.left[path] = "local"
            else:
                self.conflicts[path] = "changed here"
        # Whether such a file existed before the conversation first touched it is not known.
        later = (path for path in known.versions.keys() - names if paths.is_safe(path))
        self.left |= {path: "local" for path in later if paths.file_status(self.root, path)}

    def _ignored_outside(self, names: Collection[str]) -> set[str]:
        """Return the paths that a repository ignores which was made here since the state was saved."""
        return Checkout(self.root).ignored(names) if root_of(self.root) == self.root else set()

    def _read(self, path: str) -> Local | None:
        try:
            blob = read_file(self.root, path)
        except OSError as error:
            self.conflicts[path] = f"cannot be saved first: {error.strerror}"
            return None
        return Local(blob, {version_of(blob)}, is_clean=False)

    def _why_not_saved(self, path: str, wanted: Blob | None) -> Why | None:
        if self._request.is_private(path):
            return "private"
        return "large" if wanted and wanted.reference else None

    def _change_file(self, path: str, local: Local, wanted: Blob | None) -> None:
        if self._request.received and wanted and wanted.link and self._escapes(path, b"".join(self.content(path))):
            self.left[path] = "link"
            return
        is_only_copy = local.blob is not None and not local.is_clean
        if wanted and (is_only_copy or path in self._changes) and self._brings_placeholders(path, local):
            if is_only_copy:
                self.left[path] = "redacted"
                return
            self.redacted.add(path)
        self._before[path], self.files[path] = local.blob, wanted

    def _brings_placeholders(self, path: str, local: Local) -> bool:
        """Return whether a path is to get a placeholder that it lacks, and where it may have the secret itself."""
        if (placeholder := self._request.placeholder) is None:
            return False

        def found_in(chunks: Iterable[bytes]) -> set[str]:
            return set(placeholder.findall(b"".join(chunks).decode("latin-1")))

        wanted = found_in(self.content(path))
        return bool(wanted - found_in(paths.chunks(self.root / path)) if wanted and local.blob else wanted)

    def _escapes(self, path: str, target: bytes) -> bool:
        """Return whether a link could lead out of the checkout or into `.git`, whatever other links arrive with it."""
        text = os.fsdecode(target)
        parts = [part for part in text.split("/") if part not in ("", ".")]
        ups = next((number for number, part in enumerate(parts) if part != ".."), len(parts))
        if not text or "\0" in text or Path(text).is_absolute() or ups > path.count("/") or ".." in parts[ups:]:
            return True
        place = os.path.normpath(self.root / path / ".." / text)
        ends = {Path(place), Path(os.path.realpath(place))} - {self.root}
        return not all(end.is_relative_to(self.root) and paths.is_safe(paths.name_in(end, self.root)) for end in ends)

    def _linked_settings(self) -> Iterator[str]:
        """Yield the paths in the checkout to which links among its settings lead."""
        for path in self._links():
            if is_agent_setting(path) or _is_settings_link(path):
                yield paths.name_in(os.path.realpath(self.root / path), self.root)

    def _links(self) -> set[str]:
        """Return the links at the top of the checkout and in its hidden folders, where agents look for settings."""
        entries = (*self.root.glob("*"), *self.root.glob(".*/*"))
        return {paths.name_in(entry, self.root) for entry in entries if entry.is_symlink()}

    def _check_room(self) -> None:
        for path in obstacles(self.root, self.files):
            self.conflicts[path] = "a file or folder that stays is in its way"


def version_of(file: Blob | Entry | None) -> Version:
    if isinstance(file, Entry):
        return None if is_submodule(file) else (file.id, file.mode)
    return (file.sha256, rebuild.git_mode(file)) if file else None


def is_submodule(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == SUBMODULE_MODE


def _is_settings_link(path: str) -> bool:
    """Return whether a link at this path could stand for a folder of settings."""
    return is_agent_setting(f"{path}/settings.json")
