"""Defines a workspace's state: how its files differed from a commit.

The state holds no time, because it is part of a snapshot's id. Paths are relative to `Workspace.root`, with `/` between
their parts.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

WORKSPACE_VERSION = 1
Reason = Literal["secret", "submodule", "repository", "unreadable", "name"]
Privacy = Literal["login", "committed-login", "home", "filter"]


class Blob(Struct, frozen=True, omit_defaults=True):
    """A file's bytes, or a link's target. `mode` has the permission bits. A `reference` has no stored bytes."""

    sha256: str
    size: int
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0o644
    link: bool = False
    reference: bool = False


class Change(Struct, frozen=True, omit_defaults=True):
    """One path that differs from the commit; a rename is a deletion and an addition.

    `file` is what the folder held, if anything. `staged` is what the index held, where `index` is `changed`.
    """

    path: str
    kind: Literal["added", "modified", "deleted", "untracked"]
    file: Blob | None = None
    index: Literal["unchanged", "changed", "removed"] = "unchanged"
    staged: Blob | None = None


class Skipped(Struct, frozen=True, omit_defaults=True):
    """A path whose changes are not saved.

    The reason `repository` means a nested repository, and `name` a file name that is not UTF-8. `private` says why
    a `secret` can never be saved: it is an agent's login, perhaps in an unpushed commit; a home folder with its
    untracked files; or a file under a git filter.
    """

    path: str
    reason: Reason
    private: Privacy | None = None


class Repository(Struct, frozen=True, omit_defaults=True):
    """The state of a git repository. `commit` is missing on an unborn branch, and `branch` on a detached head.

    `commits` counts the commits that are saved. With `partial`, there were more that no remote has. `autocrlf` and
    `eol` are git's settings, which decide the line ends of unchanged files.
    """

    commit: str | None = None
    branch: str | None = None
    remote: str | None = None
    commits: int = 0
    partial: bool = False
    conflicts: tuple[str, ...] = ()
    autocrlf: Literal["true", "false", "input"] = "false"
    eol: Literal["lf", "crlf", "native"] = "native"


class Workspace(Struct, frozen=True, omit_defaults=True):
    """The state of a session's project folder.

    `root` is the repository's top, or outside git the session's folder. `cwd` is that folder, relative to `root`.
    `locks` and `touched` give SHA-256 by path; a touched file that did not exist has none.
    """

    version: int
    root: str
    cwd: str = "."
    git: Repository | None = None
    changes: tuple[Change, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    locks: dict[str, str] = {}
    variables: dict[str, str] = {}
    touched: dict[str, str | None] = {}
