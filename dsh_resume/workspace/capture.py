"""Reads a workspace's state, and copies the files that differ from its commit. It writes nothing in the workspace."""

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

from dsh_resume.ir.workspace import WORKSPACE_VERSION, Blob, Change, Privacy, Reason, Repository, Skipped, Workspace
from dsh_resume.system.paths import composed, real_path, saved_mode
from dsh_resume.system.spool import Spool
from dsh_resume.system.user import User
from dsh_resume.workspace import objects, paths
from dsh_resume.workspace.git import LINK_MODE, SUBMODULE_MODE, GitRunner, root_of, without_credentials
from dsh_resume.workspace.private import PrivateFiles, is_within

# The names of package managers' lock files, whose checksums are recorded.
LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "requirements.txt", "pixi.lock"),
    *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb", "deno.lock"),
    *("Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock", "mix.lock", "flake.lock", "pubspec.lock"),
    *("gradle.lockfile", "packages.lock.json", "Package.resolved", "Podfile.lock", "conda-lock.yml"),
)

_ABSENT_MODE = "000000"
_FALSE_IN_CONFIG = ("false", "no", "off", "0", "")

_STATUS_OPTIONS = (
    *("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    "--ignore-submodules=dirty",  # Looking at a submodule's files would run git there, with the filters it configures.
)


class CaptureRules(NamedTuple):
    """The settings that decide what a capture leaves out."""

    secrets: Sequence[str]  # glob patterns of the files that are skipped as likely secrets
    not_secrets: Sequence[str]  # the exceptions to those
    max_commit_bytes: int
    private: Collection[Path]  # files and folders that are neither stored nor mentioned


class StagedObject(NamedTuple):
    """A file as git's index has it."""

    mode: str
    id: str


@dataclass
class StatusEntry:
    """What `git status` says about one path."""

    committed: bool = False
    tracked: bool = False
    present: bool = True  # in the working tree
    staged: StagedObject | None = None  # what the index has, if that differs from the commit
    removed: bool = False  # from the index
    executable: bool = False


@dataclass
class Status:
    """What `git status` says about a working tree. `repositories` are the untracked ones nested in it."""

    commit: str | None = None
    branch: str | None = None
    entries: dict[str, StatusEntry] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    submodules: set[str] = field(default_factory=set)
    repositories: list[str] = field(default_factory=list)


class _Commits(NamedTuple):
    """The unpushed commits up to `head`, as a stream of git objects. With `partial`, some did not fit."""

    head: str | None = None
    stream: bytes = b""
    partial: bool = False


class LayerContents:
    """Collects the files of a layer in a spool, until the store reads them through `openers`.

    A file that is larger than `file_limit`, or than what is left of `total_limit`, is not collected. It becomes a
    reference, of which only the checksum is stored.
    """

    def __init__(self, file_limit: int, total_limit: int) -> None:
        self._spool = Spool(memory=4 << 20)
        self._file_limit, self._remaining = file_limit, total_limit
        self.openers: dict[str, Callable[[], BinaryIO]] = {}

    def close(self) -> None:
        self._spool.close()

    def put(self, name: str, data: bytes) -> None:
        """Collect a file regardless of the limits."""
        self.openers[name] = partial(self._spool.open, self._spool.append(data), len(data))

    def add(self, name: str, chunks: Iterable[bytes], mode: int, *, link: bool) -> Blob:
        """Collect a link, or a file that is within the limits, and return its description."""
        sha, size, parts = hashlib.sha256(), 0, []
        limit = min(self._file_limit, self._remaining)
        for chunk in chunks:
            sha.update(chunk)
            size += len(chunk)
            if link or size <= limit:
                parts.append(chunk)
        fits = link or size <= limit
        if fits:
            self.put(name, b"".join(parts))
            self._remaining = max(0, self._remaining - size)
        return Blob(sha.hexdigest(), size, 0o777 if link else mode & 0o777, link, reference=not fits)


class WorkspaceReader:
    """Reads the workspace around the folder `cwd`, and adds the files to store to `contents`."""

    def __init__(self, cwd: Path, user: User, rules: CaptureRules, contents: LayerContents) -> None:
        self._user = user
        self._cwd, self._rules, self._contents = Path(real_path(cwd)), rules, contents
        git_root = root_of(self._cwd)
        if git_root and git_root != self._cwd and _is_home_above(git_root, Path(real_path(user.home)), self._cwd):
            git_root = None  # A repository of dotfiles does not make the home one project.
        self.in_git = git_root is not None
        self._root = git_root or self._cwd
        self._is_secret = secret_matcher(rules.secrets, rules.not_secrets)
        private = (Path(real_path(path)) for path in rules.private)
        self._private_prefixes = tuple(
            composed(f"{path.relative_to(self._root).as_posix()}/")
            for path in private
            if path.is_relative_to(self._root)
        )
        self._skipped: dict[str, Reason] = {}
        self._never = PrivateFiles(self._root, user)
        self._privacy: dict[str, Privacy] = {}
        self.home = self._never.home if self.in_git else None  # its path in the repository, if it lies there

    def read_tree(self, started: datetime | None) -> Workspace:
        """Read the repository, the changed files and the lock files. `started` is when the session began.

        The state is complete only after `add_touched`.
        """
        cwd = self._cwd.relative_to(self._root)
        repository, changes = self._read_repository(started) if self.in_git else (None, ())
        changed_locks = (Path(change.path) for change in changes if _is_lock_file(change.path))
        lock_folders = {cwd, *cwd.parents, *(lock.parent for lock in changed_locks)}
        candidates = sorted((folder / name).as_posix() for folder in lock_folders for name in LOCK_FILES)
        locks = {path: checksum for path in candidates if (checksum := paths.checksum(self._root, path))}
        return Workspace(WORKSPACE_VERSION, str(self._root), composed(cwd.as_posix()), repository, changes, locks=locks)

    def add_touched(self, state: Workspace, named: Iterable[str]) -> Workspace:
        """Return the state with the checksums of the files that the session `named`, and with all that was skipped.

        The files are spelled as the session spelled them. Outside git, they are also the files that are stored, and in
        a home folder they are the only untracked ones.
        """
        relative = (self._relative(name) for name in named)
        touched_paths = {path for path in relative if path and not (self._root / path).is_dir()}
        changes = state.changes
        if not self.in_git:
            entries = {path: StatusEntry() for path in touched_paths if paths.file_status(self._root, path)}
            changes = self._read_changes(entries, git=None)
        elif self.home:
            untracked = self._untracked(touched_paths - {change.path for change in changes}, self.home)
            added = self._read_changes({path: StatusEntry() for path in untracked}, git=None)
            changes = tuple(sorted((*changes, *added), key=lambda change: change.path))
        filtered = self._never.filtered(touched_paths)  # The checksum of a short secret would let it be guessed.
        checksums = {change.path: change.file.sha256 for change in changes if change.file}
        touched = {
            path: checksums.get(path) or paths.checksum(self._root, path)
            for path in sorted(touched_paths - filtered)
            if not (self._is_secret(path) or self._never.is_login(path)) and paths.printable(path) == path
        }
        skipped = tuple(
            Skipped(paths.printable(path), reason, self._privacy.get(path))
            for path, reason in sorted(self._skipped.items())
        )
        return structs.replace(state, changes=changes, skipped=skipped, touched=touched)

    def _untracked(self, candidates: Iterable[str], home: str) -> list[str]:
        """Return those of these files in the home folder that git neither tracks nor ignores."""
        names = [
            f":(literal){path}" for path in candidates if is_within(path, home) and paths.file_status(self._root, path)
        ]
        if not names:
            return []
        output = GitRunner(self._root).run("ls-files", "-z", "--others", "--exclude-standard", "--", *names)
        return [path for path in os.fsdecode(output).split("\0") if path and not path.endswith("/")]

    def _skip_private(self, path: str, privacy: Privacy) -> None:
        self._skipped[path], self._privacy[path] = "secret", self._privacy.get(path, privacy)

    def _relative(self, name: str) -> str | None:
        """Return the path in the workspace of a file that the session named, unless it is outside or private."""
        try:
            absolute = Path(real_path(self._cwd / self._user.expand(name)))
            path = composed(absolute.relative_to(self._root).as_posix())  # as git has it
            paths.file_status(self._root, path)
        except (OSError, ValueError):  # It is outside the workspace, or no file could have this name.
            return None
        return path if paths.is_safe(path) and not self._is_private(path) else None

    def _read_repository(self, started: datetime | None) -> tuple[Repository, tuple[Change, ...]]:
        """Read the unpushed commits and the status at the same time, and then the changed files."""
        git = GitRunner(self._root)
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(self._read_commits, git, started, "HEAD")
            status = read_status(git, untracked=self.home != ".")
            commits = future.result()
        if commits.head != status.commit:  # A commit was made meanwhile.
            commits = self._read_commits(git, started, status.commit) if status.commit else _Commits()
        if logins := self._never.logins_in(list(objects.parse(commits.stream))):
            commits = _Commits(commits.head, partial=True)
            for path in logins:
                self._skip_private(path, "committed-login")
        if home := self.home:
            self._skip_private(home, "home")
            status.entries = {
                path: entry for path, entry in status.entries.items() if entry.tracked or not is_within(path, home)
            }
            status.repositories = [path for path in status.repositories if not is_within(path, home)]
        if commits.stream:
            self._contents.put(paths.COMMITS, commits.stream)
        self._skipped.update(dict.fromkeys(status.submodules, "submodule"))
        self._skipped.update(dict.fromkeys(status.repositories, "repository"))
        return _describe_repository(git, status, commits), self._read_changes(status.entries, git)

    def _read_commits(self, git: GitRunner, started: datetime | None, revision: str) -> _Commits:
        """Read the unpushed commits. If there are too many, read only those made since the session began."""
        head = (git.attempt("rev-parse", "-q", "--verify", f"{revision}^{{commit}}") or b"").decode().strip()
        if not head:
            return _Commits()
        limit = self._rules.max_commit_bytes
        stream = objects.unpushed(git, head, limit)
        if stream is not None:
            return _Commits(head, stream)
        if started:
            before = f"--min-age={max(0, int(started.timestamp()) - 1)}"
            base = git.run("rev-list", "-1", "--first-parent", before, head, "--").decode().strip()
            if base and base != head:
                stream = objects.unpushed(git, head, limit, after=base)
        return _Commits(head, stream or b"", partial=True)

    def _read_changes(self, entries: Mapping[str, StatusEntry], git: GitRunner | None) -> tuple[Change, ...]:
        """Read the changed files. Tracked ones go first, so that many untracked ones cannot use up the size limit."""
        changes = {}
        filtered = self._never.filtered(entries)
        for path in sorted(entries, key=lambda path: (not entries[path].tracked, path)):
            if not self._is_private(path) and (change := self._read_change(path, entries[path], path in filtered)):
                changes[path] = change
        staged = {path: staged_object for path in changes if (staged_object := entries[path].staged)}
        if git and staged:
            blobs = objects.blob_chunks(git, [staged_object.id for staged_object in staged.values()])
            for chunks, path in zip(blobs, staged, strict=True):
                changes[path] = self._with_staged(changes[path], chunks, staged[path].mode)
        return tuple(changes[path] for path in sorted(changes))

    def _read_change(self, path: str, entry: StatusEntry, is_filtered: bool) -> Change | None:
        """Read one path of the working tree. Return None if it is skipped, or was untracked and is gone."""
        if paths.printable(path) != path or not paths.is_safe(path):
            self._skipped[path] = "name"
            return None
        is_login = self._never.is_login(path)
        if (is_login or is_filtered or self._is_secret(path)) and (entry.present or entry.staged):
            self._skipped[path] = "secret"
            if is_login or is_filtered:
                self._skip_private(path, "login" if is_login else "filter")
            # After `git rm --cached`, the committed secret must not come back.
            return Change(path, "deleted", None, "removed") if entry.removed else None
        try:
            file = self._read_file(path, entry) if entry.present else None
        except OSError as error:
            if error.filename is None:  # The fault is with our copy, such as a full disk.
                raise
            self._skipped[path] = "unreadable"
            return None
        if not file and not entry.tracked:
            return None
        return Change(path, _change_kind(entry, file), file, "removed" if entry.removed else "unchanged")

    def _read_file(self, path: str, entry: StatusEntry) -> Blob | None:
        status = paths.file_status(self._root, path)
        if status is None:
            return None
        chunks = paths.chunks(self._root / path)
        mode = saved_mode(status.st_mode, is_executable=entry.executable)
        return self._contents.add(paths.file_name(path), chunks, mode, link=stat.S_ISLNK(status.st_mode))

    def _with_staged(self, change: Change, chunks: Iterable[bytes], mode: str) -> Change:
        """Return the change with its staged blob, which is stored only if it differs from the stored file."""
        name = paths.index_name(change.path)
        blob = self._contents.add(name, chunks, int(mode, 8), link=mode == LINK_MODE)
        change = structs.replace(change, index="changed", staged=blob)
        if paths.staged_name(change) != name:
            self._contents.openers.pop(name, None)
            change = structs.replace(change, staged=structs.replace(blob, reference=False))
        return change

    def _is_private(self, path: str) -> bool:
        return f"{path}/".startswith(self._private_prefixes)


def _is_home_above(root: Path, home: Path, cwd: Path) -> bool:
    """Return whether `cwd` is in a repository only because that holds the whole home folder."""
    return home.is_relative_to(root) and cwd.is_relative_to(home)


def read_status(git: GitRunner, *, untracked: bool = True) -> Status:
    """Run `git status` and parse its output, and add the submodules that `.gitmodules` lists."""
    status = Status()
    options = (*_STATUS_OPTIONS, f"--untracked-files={'all' if untracked else 'no'}")
    for line in os.fsdecode(git.run("status", *options)).split("\0"):
        kind, _, rest = line.partition(" ")
        if kind == "#":
            key, _, value = rest.partition(" ")
            if key == "branch.oid" and value != "(initial)":
                status.commit = value
            elif key == "branch.head" and value != "(detached)":
                status.branch = value
        elif kind == "1":
            _add_changed_entry(status, rest)
        elif kind == "u":  # The path is unmerged.
            _, _, _, mode_in_commit, *_, path = rest.split(" ", 9)
            status.conflicts.append(path)
            status.entries[path] = StatusEntry(committed=mode_in_commit != _ABSENT_MODE, tracked=True)
        elif kind == "?" and rest.endswith("/"):
            status.repositories.append(rest[:-1])
        elif kind == "?":
            status.entries.setdefault(rest, StatusEntry()).present = True
    if (git.root / ".gitmodules").is_file():
        output = git.attempt("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$") or b""
        status.submodules |= {os.fsdecode(setting).partition("\n")[2] for setting in output.split(b"\0") if setting}
    return status


def _add_changed_entry(status: Status, line: str) -> None:
    """Add what an ordinary line of `git status --porcelain=v2` says about a tracked path."""
    letters, _, mode_in_commit, mode_in_index, mode_in_tree, _, object_id, path = line.split(" ", 7)
    if SUBMODULE_MODE in (mode_in_commit, mode_in_index, mode_in_tree):
        status.submodules.add(path)
        return
    index_change = letters[0]
    status.entries[path] = StatusEntry(
        committed=mode_in_commit != _ABSENT_MODE,
        tracked=True,
        present=mode_in_tree != _ABSENT_MODE,
        staged=StagedObject(mode_in_index, object_id) if index_change in "AMT" else None,
        removed=index_change == "D",
        executable=mode_in_tree == "100755",
    )


def _change_kind(entry: StatusEntry, file: Blob | None) -> Literal["added", "modified", "deleted", "untracked"]:
    if file is None:
        return "deleted"
    if entry.committed:
        return "modified"
    return "added" if entry.tracked else "untracked"


def _describe_repository(git: GitRunner, status: Status, commits: _Commits) -> Repository:
    return Repository(
        commit=status.commit,
        branch=None if status.branch is None else paths.printable(status.branch),
        remote=_remote_url(git),
        commits=len([obj.id for obj in objects.parse(commits.stream) if obj.type == b"commit"]),
        partial=commits.partial,
        conflicts=tuple(map(paths.printable, status.conflicts)),
        autocrlf=_autocrlf(git),
        eol=_eol(git),
    )


def _remote_url(git: GitRunner) -> str | None:
    """Return the address of `origin`, or else of the first remote, without credentials. A path is made absolute."""
    urls = (url for key, url in git.config.items() if key.startswith("remote."))
    url = git.config.get("remote.origin.url") or next(urls, None)
    if not url:
        return url
    if ":" not in url:
        url = os.path.normpath(git.root / url)
    return paths.printable(without_credentials(url))


def _autocrlf(git: GitRunner) -> Literal["true", "false", "input"]:
    setting = git.config.get("core.autocrlf", "false").lower()
    if setting == "input":
        return "input"
    return "false" if setting in _FALSE_IN_CONFIG else "true"


def _eol(git: GitRunner) -> Literal["crlf", "lf", "native"]:
    setting = git.config.get("core.eol", "").lower()
    if setting == "crlf":
        return "crlf"
    return "lf" if setting == "lf" else "native"


def secret_matcher(secrets: Sequence[str], not_secrets: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of these patterns against each name in a path, against each folder above it, and against it."""
    secret, not_secret = _glob_matcher(secrets), _glob_matcher(not_secrets)

    def is_secret(path: str) -> bool:
        parts = path.split("/")
        texts = (*parts, *accumulate(parts, "{}/{}".format))
        return any(map(secret.match, texts)) and not any(map(not_secret.match, texts))

    return is_secret


def _glob_matcher(patterns: Sequence[str]) -> re.Pattern[str]:
    """Compile glob patterns into one expression that ignores case. Without patterns, it matches nothing."""
    return re.compile("|".join(translate(pattern.strip("/")) for pattern in patterns) or "(?!)", re.IGNORECASE)


def _is_lock_file(path: str) -> bool:
    return path.rpartition("/")[2] in LOCK_FILES and paths.printable(path) == path
