"""Observes the environment of a session on this machine."""

import hashlib
import os
import sys
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Environment, Git
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.system.identity import folder_id
from dsh_resume.system.paths import is_absolute, real_path
from dsh_resume.workspace import git
from dsh_resume.workspace.repository import Repositories, Repository


class Observation(Environment, frozen=True, omit_defaults=True):
    """An environment as a capture stores it. The ids find a folder again after a move, and stay on this machine.

    `folder_id` is that of the working tree's root, or else of the cwd. `repository_id` is that of the `.git` folder.
    """

    folder_id: str | None = None
    repository_id: str | None = None


def observe(cwd: str | None, recorded: Git | None, home: Path, cache: Path) -> Observation:
    """Return the environment of a folder. It is empty if the folder is not here, since the session ran elsewhere.

    So it is if the session `recorded` only a commit, which the repository lacks: another project has taken the path.
    """
    if cwd is None or not is_folder_here(cwd):
        return Observation()
    state, repository = git.state_of(Path(cwd)), Repositories(home).around(real_path(cwd))
    if repository is None:
        return Observation(cwd, state, sys.platform, folder_id=folder_id(cwd))
    if state and state.commit and not repository.is_shallow:
        commit = recorded.commit if recorded and not recorded.remote else None
        if commit and commit != state.commit and git.commits_among(Path(repository.root), [commit]) == set():
            return Observation()
        state = structs.replace(state, root_commit=_root_commit(repository, state.commit, cache))
    return Observation(cwd, state, sys.platform, folder_id=folder_id(repository.root), repository_id=repository.id)


def _root_commit(repository: Repository, commit: str, cache: Path) -> str | None:
    """Return the root of a commit's history. The last answer is cached, since a long history is slow to walk."""
    file = cache / "roots" / hashlib.sha256(os.fsencode(repository.root)).hexdigest()[:24]
    known = read_checked(file, tuple[str, str])
    if known and known[0] == commit:
        return known[1]
    if root := git.root_commit_of(Path(repository.root), commit, known):
        write_checked(file, (commit, root))
    return root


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
        root_commit=recorded_git.root_commit or observed_git.root_commit,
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
    return is_absolute(cwd) and "\0" not in cwd and real_path(cwd) in folders
