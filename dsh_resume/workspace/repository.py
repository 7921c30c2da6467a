"""Tells which repository holds a folder, from git's own files. Running git in every project would be too slow.

A recorded folder may be anything, so this module works on strings, and no function of it raises.
"""

import os
import re
import stat
from contextlib import suppress
from functools import cached_property

from dsh_resume.system.identity import folder_id
from dsh_resume.system.paths import real_path
from dsh_resume.workspace.git import remote_identity

_MAX_BYTES = 1 << 20
_MAX_HOPS = 4

_SECTION = re.compile(r'\s*\[\s*([\w.-]+)\s*(?:"((?:[^"\\]|\\.)*)")?\s*\]')
_URL = re.compile(r'\s*url\s*=((?:"(?:[^"\\]|\\.)*"|\\.|[^"\\#;])*)', re.IGNORECASE)
_QUOTING = re.compile(r'\\(.)|"')


class Repository:
    """A git repository, as seen from its working tree `root`. All its worktrees have the same `common_dir`."""

    def __init__(self, root: str) -> None:
        self.root = root
        git_dir = os.path.join(root, ".git")
        if linked := _path_in(git_dir, "gitdir: "):
            self.common_dir = _path_in(os.path.join(linked, "commondir")) or linked
        else:
            self.common_dir = real_path(git_dir) if os.path.islink(git_dir) else git_dir

    @cached_property
    def id(self) -> str | None:
        """The id of the `.git` folder, which stays the same when the repository is moved."""
        return folder_id(self.common_dir)

    @property
    def is_shallow(self) -> bool:
        return os.path.exists(os.path.join(self.common_dir, "shallow"))

    @cached_property
    def worktrees(self) -> list[str]:
        """The roots of all working trees that git knows of, this one first. Some may have been deleted."""
        folder = os.path.join(self.common_dir, "worktrees")
        links = [self.common_dir, *(_path_in(os.path.join(folder, name, "gitdir")) for name in _names_in(folder))]
        roots = (os.path.dirname(link) for link in links if link and os.path.basename(link) == ".git")
        return list(dict.fromkeys((self.root, *roots)))

    @cached_property
    def urls(self) -> list[str]:
        """The address of each remote in the repository's own config, that of `origin` first."""
        urls: dict[str, str] = {}
        name = None
        for line in _text_of(os.path.join(self.common_dir, "config")).split("\n"):
            if section := _SECTION.match(line):
                name = section[2] if section[1].lower() == "remote" else None
            if name and (url := _URL.match(line, section.end() if section else 0)):
                urls.setdefault(name, _QUOTING.sub(r"\1", url[1].strip()))
        return [urls[name] for name in sorted(urls, key=lambda name: name != "origin")]

    @cached_property
    def remote(self) -> str | None:
        """The identity of the remote that this repository is a clone of."""
        return upstream_of(self.urls[0]) if self.urls else None

    @cached_property
    def remotes(self) -> set[str]:
        """The identities of all its remotes."""
        return {remote for url in self.urls for remote in (remote_identity(url), upstream_of(url)) if remote}

    @cached_property
    def early_commit(self) -> str | None:
        """The oldest commit in the reflog: the first one, or the one that was cloned. Other clones will have it."""
        fields = _text_of(os.path.join(self.common_dir, "logs", "HEAD"), 200).split(" ")
        return fields[1] if len(fields) > 2 else None


class Repositories:
    """Finds the repository around each of many folders. A home folder is none, even if git tracks its dotfiles."""

    def __init__(self, home: str | os.PathLike[str]) -> None:
        self.home = real_path(home)
        self._found: dict[str, Repository | None] = {self.home: None}

    def around(self, folder: str) -> Repository | None:
        """Return the innermost repository that holds a path without links. The path need not exist."""
        below = []
        while folder not in self._found:
            parent = os.path.dirname(folder)
            if os.path.lexists(os.path.join(folder, ".git")):
                self._found[folder] = Repository(folder)
            elif parent == folder:
                self._found[folder] = None
            else:
                below.append(folder)
                folder = parent
        self._found.update(dict.fromkeys(below, self._found[folder]))
        return self._found[folder]


def upstream_of(url: str | None) -> str | None:
    """Return a remote's identity. If the remote is another checkout on this machine, return that one's, if any."""
    for _ in range(_MAX_HOPS):
        path = (url or "").removeprefix("file://").rstrip("/").removesuffix("/.git")
        if not (os.path.isabs(path) and os.path.lexists(os.path.join(path, ".git"))):
            return remote_identity(url)
        url = next(iter(Repository(path).urls), None)
    return None


def _path_in(file: str, prefix: str = "") -> str | None:
    """Return the path that one of git's one-line files names, or None if there is no such file."""
    line = _text_of(file).rstrip("\r\n").removeprefix(prefix)
    return real_path(os.path.join(os.path.dirname(file), line)) if line and "\0" not in line else None


def _text_of(file: str, limit: int = _MAX_BYTES) -> str:
    """Return the start of a regular file, or nothing if it cannot be read."""
    with suppress(OSError, ValueError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            with open(file, "rb", buffering=0) as data:
                return data.read(min(status.st_size, limit)).decode("utf-8-sig", "surrogateescape")
    return ""


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
