"""Observes the environment of a session on this machine, and tells which folders belong to a project."""

import os
import sys
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Environment, Git
from dsh_resume.workspace import git


def observe(cwd: str | None) -> Environment:
    """Return the environment of a folder. It is empty if the folder is not here, since the session ran elsewhere."""
    if cwd is None or not is_folder_here(cwd):
        return Environment()
    return Environment(cwd, git.state_of(Path(cwd)), sys.platform)


def fill_gaps(recorded: Environment, observed: Environment) -> Environment:
    """Return the environment that the agent recorded, with its gaps filled from what the capture observed.

    The observed commit is not used if it is on another branch than the recorded one.
    """
    recorded_git, observed_git = recorded.git or Git(), observed.git or Git()
    remote = recorded_git.remote or observed_git.remote
    same_branch = recorded_git.branch in (None, "HEAD", observed_git.branch)
    observed_commit = observed_git.commit if same_branch else None
    merged = Git(
        remote=git.without_credentials(remote) if remote is not None else None,
        branch=recorded_git.branch or observed_git.branch,
        commit=recorded_git.commit or observed_commit,
        subfolder=recorded_git.subfolder or observed_git.subfolder,
    )
    return structs.replace(
        recorded,
        cwd=recorded.cwd or observed.cwd,
        git=None if merged == Git() else merged,
        platform=recorded.platform or observed.platform,
    )


def is_folder_here(path: str | None) -> bool:
    """Return whether `path` is the absolute path of a folder on this machine."""
    if not path:
        return False
    return Path(path).is_absolute() and os.path.isdir(path)  # noqa: PTH112 (never raises)


def is_among(cwd: str | None, folders: set[str]) -> bool:
    """Return whether a recorded folder is one of `folders`, directly or through a link."""
    if cwd is None:
        return False
    if cwd in folders:
        return True
    return cwd.startswith(os.sep) and "\0" not in cwd and os.path.realpath(cwd) in folders


def project_folders(cwd: Path, home: Path) -> list[Path]:
    """Return the folders whose sessions belong to this project.

    They are `cwd` and its parents up to its repository's root, and the same folders in its other worktrees.
    """
    root = git.root_of(cwd)
    if root is None or root == home:  # A repository of dotfiles does not make the home one project.
        return [cwd]
    relative = cwd.relative_to(root)
    roots = dict.fromkeys((root, *(worktree for worktree in git.worktrees_of(root) if worktree != home)))
    return [top / folder for top in roots for folder in (relative, *relative.parents)]
