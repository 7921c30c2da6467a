"""What a capture sees of the machine, and how that completes what the agent recorded."""

import os
import sys
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Environment, Git
from dsh_resume.workspace import git


def observe(cwd: str | None) -> Environment:
    """Empty if the folder is not on this machine: the session then ran somewhere else."""
    if not is_folder_here(cwd):
        return Environment()
    return Environment(cwd, git.state_of(Path(cwd or "")), sys.platform)


def is_folder_here(path: str | None) -> bool:
    return bool(path) and Path(path or "").is_absolute() and os.path.isdir(path or "")  # noqa: PTH112 (never raises)


def completed(recorded: Environment, observed: Environment) -> Environment:
    """What the agent recorded wins. A commit is not taken from another branch than the recorded one."""
    own, seen = recorded.git or Git(), observed.git or Git()
    remote = own.remote or seen.remote
    merged = Git(
        remote and git.without_credentials(remote),
        own.branch or seen.branch,
        own.commit or (seen.commit if own.branch in (None, "HEAD", seen.branch) else None),
        own.subfolder or seen.subfolder,
    )
    return structs.replace(
        recorded,
        cwd=recorded.cwd or observed.cwd,
        git=None if merged == Git() else merged,
        platform=recorded.platform or observed.platform,
    )


def is_among(cwd: str | None, folders: set[str]) -> bool:
    """Whether a recorded folder is one of these, perhaps by way of a link."""
    if cwd is None or cwd in folders:
        return cwd is not None
    return cwd.startswith(os.sep) and "\0" not in cwd and os.path.realpath(cwd) in folders


def project_folders(cwd: Path, home: Path) -> list[Path]:
    """The folders whose sessions count as this project's: `cwd`, and those above it up to its repository's top."""
    root = git.root_of(cwd)
    if root is None or root == home:  # A repository of dotfiles does not make the home one project.
        return [cwd]
    return [cwd, *(parent for parent in cwd.parents if parent.is_relative_to(root))]
