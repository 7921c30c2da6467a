"""Asks git about a folder, with commands that write nothing and run nothing that the repository configures."""

import os
import re
from pathlib import Path

from dsh_resume.ir import Git
from dsh_resume.workspace.addresses import identity

_CREDENTIALS = re.compile(r"^(https?://)[^/]*@|^(\w[\w+.-]*://[^/:@]*):[^/]*(?=@)")
_TIMEOUT = 10


def root_of(folder: Path) -> Path | None:
    """The top of the working tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def state_of(folder: Path) -> Git | None:
    """`None` outside a repository, or without git."""
    real = Path(os.path.realpath(folder))
    if (root := root_of(real)) is None:
        return None
    remotes = urls_of(folder)
    remote = remotes.get("remote.origin.url") or next(iter(remotes.values()), None)
    state = Git(
        remote=remote and without_credentials(remote),
        branch=next(iter(_lines(folder, "symbolic-ref", "--short", "-q", "HEAD")), None),
        commit=next(iter(_lines(folder, "rev-parse", "-q", "--verify", "HEAD")), None),
        subfolder=os.fsencode(real.relative_to(root)).decode(errors="replace") if remote and real != root else None,
    )
    return None if state == Git() else state


def remotes_of(folder: Path) -> set[str]:
    """The identity of each remote of the repository that holds `folder`."""
    return {found for url in urls_of(folder).values() if (found := identity(url))}


def has_commit(folder: Path, commit: str) -> bool:
    return bool(_lines(folder, "rev-parse", "-q", "--verify", f"{commit}^{{commit}}"))


def urls_of(folder: Path) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in _lines(folder, "config", "--get-regexp", r"^remote\..*\.url$"))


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
