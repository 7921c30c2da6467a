"""What `git status` says of a working tree."""

import os
from dataclasses import dataclass, field

from dsh_resume.workspace.plumbing import Plumbing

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


def read_status(git: Plumbing) -> Status:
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
