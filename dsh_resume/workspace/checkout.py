"""Reads an existing checkout path by path, and changes its index and refs. Git runs nothing that it configures."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.ir.workspace import Blob
from dsh_resume.workspace import paths
from dsh_resume.workspace.git import GitRunner

HEAD = "HEAD"
BRANCHES = "refs/heads/"

Flag = Literal["", "intent-to-add", "skip-worktree", "assume-unchanged", "unmerged"]

Refs = dict[str, str | None]
"""Maps a branch's full name to its commit, or to `None` if it does not exist. `HEAD` has a branch or a commit."""

_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}

_PATHS_PER_COMMAND = 100
_WRITING = "dsh-writing"  # This file is in git's folder while a git of ours may hold a lock there.
_LOCK_SECONDS = 5  # Our git takes its locks within this time.


class Entry(Struct, frozen=True, omit_defaults=True):
    """A path as the index or a commit has it."""

    mode: str
    id: str
    flag: Flag = ""


class Checkout:
    """The working tree `root` of a repository."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.git = GitRunner(root)

    @cached_property
    def algorithm(self) -> str:
        return self.text("rev-parse", "--show-object-format")

    def text(self, *arguments: str) -> str:
        """Return the one line that a git command prints."""
        return os.fsdecode(self.git.run(*arguments)).removesuffix("\n")

    def git_path(self, name: str) -> Path:
        """Return where git keeps one of its own files for this working tree."""
        return Path(self.text("rev-parse", "--path-format=absolute", "--git-path", name))

    def setting(self, key: str, *, default: bool) -> bool:
        return self.text("config", "--type=bool", f"--default={default}", key) == "true"

    def head(self) -> str:
        """Return the full name of the current branch, or the commit if the head is detached."""
        branch = self.git.attempt("symbolic-ref", "-q", HEAD)
        return os.fsdecode(branch).strip() if branch else self.text("rev-parse", "--verify", HEAD)

    def commit_of(self, ref: str) -> str | None:
        return (self.git.attempt("rev-parse", "-q", "--verify", f"{ref}^{{commit}}") or b"").decode().strip() or None

    def refs(self, names: Iterable[str]) -> Refs:
        return {name: self.head() if name == HEAD else self.commit_of(name) for name in names}

    def operation(self) -> str | None:
        """Return the name of the git command that is in progress, such as `merge`, if one is."""
        return next((command for name, command in _OPERATIONS.items() if (self._git_dir / name).exists()), None)

    def other_worktree_on(self, branch: str) -> str | None:
        """Return the other working tree that has this branch checked out, if one does."""
        for block in self.text("worktree", "list", "--porcelain").split("\n\n"):
            first, *lines = block.split("\n")
            folder = first.removeprefix("worktree ")
            if f"branch {branch}" in lines and Path(folder).resolve() != self.root:
                return folder
        return None

    def index(self) -> dict[str, Entry]:
        """Return the index by path."""
        unstaged_additions = ("diff-files", "--name-only", "-z", "--diff-filter=A", "--ignore-submodules")
        intended = set(split(self.git.run(*unstaged_additions)))
        entries = {}
        for line in split(self.git.run("ls-files", "-svz")):
            fields, _, path = line.partition("\t")
            tag, mode, object_id, stage = fields.split()
            flag: Flag = ""
            if stage != "0":
                flag = "unmerged"
            elif tag in "Ss":
                flag = "skip-worktree"
            elif tag.islower():
                flag = "assume-unchanged"
            elif path in intended:
                flag = "intent-to-add"
            entries[path] = Entry(mode, object_id, flag)
        return entries

    def ignored(self, names: Iterable[str]) -> set[str]:
        """Return those of these paths that are untracked and ignored."""
        return ignored_among(self.git, [name for name in names if not behind_obstacle(self.root, name)])

    def object_ids(self, files: Mapping[str, Blob]) -> dict[str, str]:
        """Return the id that `git add` would give each of these files and links."""
        ids = {
            path: blob_id(b"".join(paths.chunks(self.root / path)), self.algorithm)
            for path, blob in files.items()
            if blob.link
        }
        for batch in _batches([path for path in files if path not in ids]):
            ids.update(zip(batch, self.text("hash-object", "--", *batch).split(), strict=True))
        return ids

    def set_index(self, entries: Mapping[str, Entry | None]) -> None:
        """Give these paths new entries in the index, or remove them from it."""
        if not entries:
            return
        present = {path: entry for path, entry in entries.items() if entry}
        lines = [f"0 {'00' * hashlib.new(self.algorithm).digest_size}\t{path}" for path in entries]
        lines += (
            f"{entry.mode} {entry.id}\t{path}" for path, entry in present.items() if entry.flag != "intent-to-add"
        )
        self._write("update-index", "-z", "--index-info", stdin=joined(lines))
        for flag in ("skip-worktree", "assume-unchanged"):
            if flagged := [path for path, entry in present.items() if entry.flag == flag]:
                self._write("update-index", f"--{flag}", "-z", "--stdin", stdin=joined(flagged))
        intended = (path for path, entry in present.items() if entry.flag == "intent-to-add")
        for batch in _batches([f":(literal){path}" for path in intended if paths.file_status(self.root, path)]):
            self._write("add", "--intent-to-add", "--force", "--", *batch)
        self._write("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")

    def move_refs(self, old: Refs, new: Refs, reason: str) -> None:
        """Move the branches and the head. Git refuses a branch that is no longer at its `old` commit."""
        changed = {name: value for name, value in new.items() if value != old[name]}
        head = changed.pop(HEAD, None)
        for name, commit in changed.items():
            if commit:
                self._write("update-ref", "-m", reason, name, commit, old[name] or "")
        if head and head.startswith("refs/"):
            self._write("symbolic-ref", "-m", reason, HEAD, head)
        elif head:
            self._write("update-ref", "-m", reason, "--no-deref", HEAD, head)
        for name, commit in changed.items():
            if commit is None:
                self._write("update-ref", "-d", name, str(old[name]))

    def remove_own_locks(self, refs: Iterable[str]) -> None:
        """Remove the lock files that a git of ours left when it was killed. Any other lock stays with its holder."""
        marker = self._git_dir / _WRITING
        if not marker.exists():
            return
        started = marker.stat().st_mtime
        locks = [self.git_path(name) for name in ("index", "packed-refs", *refs)]
        for lock in (path.with_name(f"{path.name}.lock") for path in locks):
            with suppress(FileNotFoundError):
                found = lock.stat()
                if 0 <= found.st_mtime - started <= _LOCK_SECONDS:
                    time.sleep(1)  # If only dsh was killed, its git is about to finish.
                    if lock.stat().st_mtime_ns == found.st_mtime_ns:
                        lock.unlink()
        marker.unlink()

    @cached_property
    def _git_dir(self) -> Path:
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    def _write(self, *arguments: str, stdin: bytes = b"") -> None:
        with self._marked():
            self.git.run(*arguments, stdin=stdin, timeout=None)

    @contextmanager
    def _marked(self) -> Iterator[None]:
        """Leave the marker behind unless git has ended by itself: Ctrl+C, too, ends it with a kill."""
        marker = self._git_dir / _WRITING
        marker.touch()
        try:
            yield
        except Exception:
            marker.unlink()
            raise
        marker.unlink()


def read_file(root: Path, path: str) -> Blob | None:
    """Return the description of a file or link, or `None` if there is neither."""
    status = paths.file_status(root, path)
    return status and describe(paths.chunks(root / path), status.st_mode)


def describe(chunks: Iterable[bytes], mode: int) -> Blob:
    """Return the description of some bytes. `mode` is that of `stat` or of git."""
    sha, size = hashlib.sha256(), 0
    for chunk in chunks:
        sha.update(chunk)
        size += len(chunk)
    is_link = stat.S_ISLNK(mode)
    return Blob(sha.hexdigest(), size, 0o777 if is_link else mode & 0o777, is_link)


def behind_obstacle(root: Path, path: str) -> bool:
    """Return whether a link or another repository lies between `root` and a path."""
    folders = (root / folder for folder in Path(path).parents[:-1])
    return any(folder.is_symlink() or os.path.lexists(folder / ".git") for folder in folders)


def obstacles(root: Path, files: Mapping[str, Blob | None]) -> Iterator[str]:
    """Yield the paths that cannot be written, since what stays in the checkout has their place or a parent's."""
    removed = {path for path, blob in files.items() if blob is None}
    for path in files.keys() - removed:
        if not _has_room(root, path, removed) or any(files.get(parent) for parent in parents_of(path)):
            yield path


def _has_room(root: Path, path: str, removed: Collection[str]) -> bool:
    for parent in parents_of(path):
        folder = root / parent
        if parent in removed or not os.path.lexists(folder):
            return True
        if folder.is_symlink() or not folder.is_dir() or os.path.lexists(folder / ".git"):
            return False
    place = root / path
    if paths.file_status(root, path) or not os.path.lexists(place):
        return True
    inside = (entry for entry in place.rglob("*") if entry.is_symlink() or not entry.is_dir())
    return place.is_dir() and all(entry.relative_to(root).as_posix() in removed for entry in inside)


def parents_of(path: str) -> list[str]:
    """Return the folders above a path, the outermost first."""
    return [parent.as_posix() for parent in reversed(Path(path).parents[:-1])]


def ignored_among(git: GitRunner, names: Iterable[str]) -> set[str]:
    """Return those of these paths that are untracked in the runner's working tree, and that it ignores."""
    request = joined(f"./{name}" for name in names)  # A leading colon would be read as magic.
    output = git.run("check-ignore", "-z", "--stdin", stdin=request, allow=1) if request else b""
    return {name.removeprefix("./") for name in split(output)}


def filters_among(git: GitRunner, names: Iterable[str], *options: str) -> dict[str, str]:
    """Return the name of the filter of each of these paths that has one. `options` are those of `git check-attr`."""
    fields = split(git.run("check-attr", "-z", "--stdin", *options, "filter", stdin=joined(names)))
    drivers = zip(fields[::3], fields[2::3], strict=True)
    return {path: driver for path, driver in drivers if driver not in ("unspecified", "unset")}


def blob_id(data: bytes, algorithm: str) -> str:
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest()


def split(output: bytes) -> list[str]:
    """Return the fields that git prints with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def joined(fields: Iterable[str]) -> bytes:
    """Return the input for a git command with `-z`."""
    return os.fsencode("".join(f"{field}\0" for field in fields))


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _PATHS_PER_COMMAND] for start in range(0, len(names), _PATHS_PER_COMMAND))
