"""Asks git about a folder, with commands that write nothing and run nothing that the repository configures."""

import os
import re
from pathlib import Path

from dsh_resume.ir import Git

_CREDENTIALS = re.compile(r"^(https?://)[^/]*@|^(\w[\w+.-]*://[^/:@]*):[^/]*(?=@)")
_TIMEOUT = 10


def root_of(folder: Path) -> Path | None:
    """The top of the working tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def state_of(folder: Path) -> Git | None:
    """`None` outside a repository, or without git."""
    if root_of(folder) is None:
        return None
    remotes = dict(line.partition(" ")[::2] for line in _lines(folder, "config", "--get-regexp", r"^remote\..*\.url$"))
    remote = remotes.get("remote.origin.url") or next(iter(remotes.values()), None)
    state = Git(
        remote=remote and without_credentials(remote),
        branch=next(iter(_lines(folder, "symbolic-ref", "--short", "-q", "HEAD")), None),
        commit=next(iter(_lines(folder, "rev-parse", "-q", "--verify", "HEAD")), None),
    )
    return None if state == Git() else state


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub(lambda match: match[1] or match[2], url)


def would_track(path: Path) -> Path | None:
    """The repository that holds `path` and does not ignore it."""
    root = root_of(path)
    if root and _lines(root, "rev-parse", "--git-dir") and not _lines(root, "check-ignore", "--", f"{path}/"):
        return root
    return None


def _lines(folder: Path, *arguments: str) -> list[str]:
    import subprocess

    env = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.decode(errors="replace").splitlines() if done.returncode == 0 else []
