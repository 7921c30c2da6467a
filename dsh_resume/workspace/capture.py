"""Reads a workspace's state, and copies the files that differ from its commit. It writes nothing there."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import translate
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from msgspec import structs

from dsh_resume.ir.workspace import WORKSPACE_VERSION, Blob, Change, Reason, Repository, Skipped, Workspace
from dsh_resume.system.spool import Spool
from dsh_resume.system.user import User
from dsh_resume.workspace import layer, objects, paths
from dsh_resume.workspace.git import GitRunner, root_of, without_credentials

_ABSENT, _SUBMODULE = "000000", "160000"

# Looking into a submodule's files would run git there, with the filters that it configures.
_OPTIONS = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=dirty")


@dataclass
class Entry:
    """`staged` is the mode and the object that the index has, where it differs from the commit."""

    committed: bool = False
    tracked: bool = False
    present: bool = True
    staged: tuple[str, str] | None = None
    removed: bool = False


@dataclass
class Status:
    commit: str | None = None
    branch: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    submodules: set[str] = field(default_factory=set)
    repositories: list[str] = field(default_factory=list)


def read_status(git: GitRunner) -> Status:
    status = Status()
    for line in os.fsdecode(git.run("status", *_OPTIONS, "--untracked-files=all")).split("\0"):
        kind, _, rest = line.partition(" ")
        if kind == "#":
            key, _, value = rest.partition(" ")
            if key == "branch.oid" and value != "(initial)":
                status.commit = value
            elif key == "branch.head" and value != "(detached)":
                status.branch = value
        elif kind == "1":
            _changed(status, rest)
        elif kind == "u":
            _, _, _, ours, *_, path = rest.split(" ", 9)
            status.conflicts.append(path)
            status.entries[path] = Entry(committed=ours != _ABSENT, tracked=True)
        elif kind == "?" and rest.endswith("/"):
            status.repositories.append(rest[:-1])
        elif kind == "?":
            status.entries.setdefault(rest, Entry()).present = True
    if (git.root / ".gitmodules").is_file():
        listed = git.attempt("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$") or b""
        status.submodules |= {os.fsdecode(each).partition("\n")[2] for each in listed.split(b"\0") if each}
    return status


def _changed(status: Status, line: str) -> None:
    letters, _, in_commit, in_index, in_folder, _, object_id, path = line.split(" ", 7)
    if _SUBMODULE in (in_commit, in_index, in_folder):
        status.submodules.add(path)
        return
    status.entries[path] = Entry(
        committed=in_commit != _ABSENT,
        tracked=True,
        present=in_folder != _ABSENT,
        staged=(in_index, object_id) if letters[0] in "AMT" else None,
        removed=letters[0] == "D",
    )


class Contents:
    """A file becomes a reference if it exceeds `file_limit` bytes, or what is left of `total_limit`."""

    def __init__(self, file_limit: int, total_limit: int) -> None:
        self._spool = Spool(memory=4 << 20)
        self._file_limit, self._room = file_limit, total_limit
        self.openers: dict[str, Callable[[], BinaryIO]] = {}

    def close(self) -> None:
        self._spool.close()

    def put(self, name: str, data: bytes) -> None:
        self.openers[name] = partial(self._spool.open, self._spool.append(data), len(data))

    def add(self, name: str, chunks: Iterable[bytes], mode: int, *, link: bool) -> Blob:
        digest, size, held = hashlib.sha256(), 0, []
        limit = min(self._file_limit, self._room)
        for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            if link or size <= limit:
                held.append(chunk)
        if kept := link or size <= limit:
            self.put(name, b"".join(held))
            self._room = max(0, self._room - size)
        return Blob(digest.hexdigest(), size, 0o777 if link else mode & 0o777, link, reference=not kept)


LOCKS = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "requirements.txt", "pixi.lock"),
    *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb", "deno.lock"),
    *("Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock", "mix.lock", "flake.lock", "pubspec.lock"),
    *("gradle.lockfile", "packages.lock.json", "Package.resolved", "Podfile.lock", "conda-lock.yml"),
)

_OFF = ("false", "no", "off", "0", "")


class Rules(NamedTuple):
    """`private` are files and folders that are never kept, nor mentioned."""

    secrets: Sequence[str]
    not_secrets: Sequence[str]
    max_commit_bytes: int
    private: Collection[Path]


class _Commits(NamedTuple):
    head: str | None = None
    stream: bytes = b""
    partial: bool = False


class Reader:
    """The workspace around the folder `cwd`. What it keeps goes to `contents`."""

    def __init__(self, cwd: Path, user: User, rules: Rules, contents: Contents) -> None:
        self._user = user
        self._cwd, self._rules, self._contents = cwd.resolve(), rules, contents
        top = root_of(self._cwd)
        if top != self._cwd and top == user.home.resolve():  # Dotfiles do not make the home one project.
            top = None
        self.in_git, self._root = top is not None, top or self._cwd
        self._secret, self._not_secret = _matcher(rules.secrets), _matcher(rules.not_secrets)
        inside = (each.resolve() for each in rules.private if each.resolve().is_relative_to(self._root))
        self._private = tuple(f"{each.relative_to(self._root).as_posix()}/" for each in inside)
        self._skipped: dict[str, Reason] = {}

    def tree(self, started: datetime | None) -> Workspace:
        """All but what concerns touched files. `started` is when the session began."""
        cwd = self._cwd.relative_to(self._root)
        repository, changes = self._repository(started) if self.in_git else (None, ())
        beside = {cwd, *cwd.parents, *(Path(change.path).parent for change in changes if _is_lock(change.path))}
        candidates = sorted((folder / name).as_posix() for folder in beside for name in LOCKS)
        locks = {path: checksum for path in candidates if (checksum := paths.checksum(self._root, path))}
        return Workspace(WORKSPACE_VERSION, str(self._root), cwd.as_posix(), repository, changes, locks=locks)

    def completed(self, state: Workspace, named: Iterable[str]) -> Workspace:
        """With the files that the session `named`, in its own spelling. Outside git, they are what is kept."""
        inside = {path for each in named if (path := self._relative(each)) and not (self._root / path).is_dir()}
        changes = state.changes
        if not self.in_git:
            changes = self._changes({path: Entry() for path in inside if paths.status(self._root, path)}, None)
        known = {change.path: change.file.sha256 for change in changes if change.file}
        touched = {
            path: known.get(path) or paths.checksum(self._root, path)
            for path in sorted(inside)
            if not self._is_secret(path) and paths.printable(path) == path
        }
        skipped = tuple(Skipped(paths.printable(path), reason) for path, reason in sorted(self._skipped.items()))
        return structs.replace(state, changes=changes, skipped=skipped, touched=touched)

    def _relative(self, named: str) -> str | None:
        try:
            whole = Path(os.path.realpath(self._cwd / self._user.expand(named)))
            path = whole.relative_to(self._root).as_posix()
            paths.status(self._root, path)
        except (OSError, ValueError):  # Outside the workspace, or nothing that a file could be called.
            return None
        return path if paths.is_plain(path) and not self._is_private(path) else None

    def _repository(self, started: datetime | None) -> tuple[Repository, tuple[Change, ...]]:
        git = GitRunner(self._root)
        with ThreadPoolExecutor(1) as beside:
            early = beside.submit(self._commits, git, started, "HEAD")
            status = read_status(git)
            commits = early.result()
        if commits.head != status.commit:  # A commit was made meanwhile.
            commits = self._commits(git, started, status.commit) if status.commit else _Commits()
        if commits.stream:
            self._contents.put(layer.COMMITS, commits.stream)
        self._skipped.update(dict.fromkeys(status.submodules, "submodule"))
        self._skipped.update(dict.fromkeys(status.repositories, "repository"))
        return self._described(git, status, commits), self._changes(status.entries, git)

    def _described(self, git: GitRunner, status: Status, commits: _Commits) -> Repository:
        urls = [url for key, url in git.config.items() if key.startswith("remote.")]
        remote = git.config.get("remote.origin.url") or next(iter(urls), None)
        if remote and ":" not in remote:
            remote = os.path.normpath(self._root / remote)
        autocrlf, eol = git.config.get("core.autocrlf", "false").lower(), git.config.get("core.eol", "").lower()
        return Repository(
            commit=status.commit,
            branch=status.branch and paths.printable(status.branch),
            remote=remote and paths.printable(without_credentials(remote)),
            commits=sum(each.type == b"commit" for each in objects.parse(commits.stream)),
            partial=commits.partial,
            conflicts=tuple(map(paths.printable, status.conflicts)),
            autocrlf="input" if autocrlf == "input" else "false" if autocrlf in _OFF else "true",
            eol="crlf" if eol == "crlf" else "lf" if eol == "lf" else "native",
        )

    def _commits(self, git: GitRunner, started: datetime | None, name: str) -> _Commits:
        """If there are too many, those made since the session began."""
        head = (git.attempt("rev-parse", "-q", "--verify", f"{name}^{{commit}}") or b"").decode().strip()
        if not head:
            return _Commits()
        limit = self._rules.max_commit_bytes
        if (stream := objects.unpushed(git, head, limit)) is not None:
            return _Commits(head, stream)
        if started:
            before = f"--min-age={max(0, int(started.timestamp()) - 1)}"
            base = git.run("rev-list", "-1", "--first-parent", before, head, "--").decode().strip()
            if base and base != head:
                stream = objects.unpushed(git, head, limit, base)
        return _Commits(head, stream or b"", partial=True)

    def _changes(self, entries: Mapping[str, Entry], git: GitRunner | None) -> tuple[Change, ...]:
        """Tracked files go first, so that a flood of untracked ones does not use up the size limit."""
        changes = {}
        for path in sorted(entries, key=lambda path: (not entries[path].tracked, path)):
            if not self._is_private(path) and (change := self._change(path, entries[path])):
                changes[path] = change
        staged = {path: found for path in changes if (found := entries[path].staged)}
        if git and staged:
            blobs = objects.blob_chunks(git, [object_id for _, object_id in staged.values()])
            for chunks, (path, (mode, _)) in zip(blobs, staged.items(), strict=True):
                changes[path] = self._with_staged(changes[path], chunks, mode)
        return tuple(changes[path] for path in sorted(changes))

    def _change(self, path: str, entry: Entry) -> Change | None:
        if paths.printable(path) != path or not paths.is_plain(path):
            self._skipped[path] = "name"
            return None
        if self._is_secret(path) and (entry.present or entry.staged):
            self._skipped[path] = "secret"
            # After `git rm --cached`, the committed secret must not come back.
            return Change(path, "deleted", None, "removed") if entry.removed else None
        try:
            file = self._file(path) if entry.present else None
        except OSError as error:
            if error.filename is None:  # The fault is with our copy, such as a full disk.
                raise
            self._skipped[path] = "unreadable"
            return None
        if not file and not entry.tracked:
            return None
        kind: Literal["added", "modified", "deleted", "untracked"] = (
            "deleted" if not file else "modified" if entry.committed else "added" if entry.tracked else "untracked"
        )
        return Change(path, kind, file, "removed" if entry.removed else "unchanged")

    def _file(self, path: str) -> Blob | None:
        if not (found := paths.status(self._root, path)):
            return None
        chunks = paths.chunks(self._root / path)
        return self._contents.add(layer.file_name(path), chunks, found.st_mode, link=stat.S_ISLNK(found.st_mode))

    def _with_staged(self, change: Change, chunks: Iterable[bytes], mode: str) -> Change:
        name = layer.index_name(change.path)
        blob = self._contents.add(name, chunks, int(mode, 8), link=mode == "120000")
        change = structs.replace(change, index="changed", staged=blob)
        if layer.staged_name(change) != name:
            self._contents.openers.pop(name, None)
            change = structs.replace(change, staged=structs.replace(blob, reference=False))
        return change

    def _is_private(self, path: str) -> bool:
        return f"{path}/".startswith(self._private)

    def _is_secret(self, path: str) -> bool:
        parts = path.split("/")
        texts = (*parts, *accumulate(parts, "{}/{}".format))
        return any(map(self._secret.match, texts)) and not any(map(self._not_secret.match, texts))


def _matcher(patterns: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(translate(each.strip("/")) for each in patterns) or "(?!)", re.IGNORECASE)


def _is_lock(path: str) -> bool:
    return path.rpartition("/")[2] in LOCKS and paths.printable(path) == path
