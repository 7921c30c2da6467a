"""Reports how a project's folder differs from the one that a session knew.

A file's time is weak evidence, since in a fresh clone every file is newer. Drift is a warning, and never a loss.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from dsh_resume.ir import Git, Note
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops.snapshot_reader import SavedWorkspace
from dsh_resume.term.wording import SHORT_ID, listed
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.capture import LOCK_FILES
from dsh_resume.workspace.git import GitRunner

_MAX_COMPARED = 10

_TIME_TOLERANCE = 2  # The coarsest file systems round times to this many seconds.

APPLY_HINT = Note(
    "files-differ",
    "The files here are not the conversation's. --apply brings those into this folder, and `dsh undo` takes that back.",
)

Touched = Mapping[str, bool]
"""Maps the present path of each file that a session changed to whether the file existed when the session ended."""


def drift_from_workspace(workspace: SavedWorkspace, cwd: Path, touched: Touched) -> Iterator[Note]:
    """Yield a warning for each way in which the folder differs from a saved workspace."""
    state, root = workspace.state, cwd
    if state.git:
        root = git.root_of(cwd) or cwd
        yield from drift_of_head(Git(branch=state.git.branch, commit=state.git.commit), cwd)
    digests = changed_digests(state) | state.touched
    changed = []
    for file, existed in touched.items():
        name = paths.name_in(file, root)
        if name in digests:
            differs = paths.checksum(root, name) != digests[name]
        else:
            differs = _changed_since(file, workspace.read_at, existed=existed) and not _is_committed(state, root, name)
        if differs:
            changed.append(paths.name_in(file, cwd))
    yield from drift_notes("files", "Files that the session touched have changed since", changed)
    locks = [name for name, digest in state.locks.items() if paths.checksum(root, name) != digest]
    yield from drift_notes("locks", "Lock files have changed, so dependencies may differ", locks)
    yield from drift_of_references(state, root)


def drift_from_environment(recorded: Git | None, cwd: Path, touched: Touched, ended: datetime | None) -> Iterator[Note]:
    """Yield the warnings for a session without a saved workspace. With no checksums, only file times are compared."""
    if recorded:
        yield from drift_of_head(recorded, cwd)
    changed = [
        paths.name_in(file, cwd) for file, existed in touched.items() if _changed_since(file, ended, existed=existed)
    ]
    yield from drift_notes("files", "Files that the session touched are gone, or newer than its last message", changed)
    present_locks = (name for name in LOCK_FILES if os.path.lexists(cwd / name))
    locks = [name for name in present_locks if _changed_since(str(cwd / name), ended, existed=True)]
    yield from drift_notes("locks", "Lock files are newer than the last message, so dependencies may differ", locks)


def drift_of_references(state: Workspace, root: Path) -> Iterator[Note]:
    """Yield a warning if files of which the workspace has only a checksum no longer match it."""
    digests = {change.path: change.file.sha256 for change in state.changes if change.file and change.file.reference}
    changed = [name for name, digest in digests.items() if paths.checksum(root, name) != digest]
    return drift_notes(
        "references", "Large files, of which only a checksum is stored, are gone or have changed", changed
    )


def drift_of_head(then: Git, cwd: Path) -> Iterator[Note]:
    """Yield a warning if the folder is on another git branch than `then`, and one if it is at another commit."""
    now = git.state_of(cwd)
    if now is None:
        if git.root_of(cwd) is None and (then.commit or then.branch not in (None, "HEAD")):
            yield Note("drift-commit", "The session ran in a git repository, and this folder is in none.", "warning")
        return
    if then.branch not in (None, "HEAD", now.branch):
        where = f"branch {now.branch}" if now.branch else "a detached head"
        yield Note("drift-branch", f"The session was on branch {then.branch}; the folder is on {where}.", "warning")
    if then.commit and not (now.commit or "").startswith(then.commit):
        where = f"is at {now.commit[:SHORT_ID]}" if now.commit else "has none"
        yield Note(
            "drift-commit", f"The session was at commit {then.commit[:SHORT_ID]}; the folder {where}.", "warning"
        )


def drift_notes(kind: str, sentence: str, names: Sequence[str]) -> Iterator[Note]:
    """Yield a warning of the kind `drift-KIND` that lists the first names, if there are any."""
    if names:
        yield Note(f"drift-{kind}", f"{sentence}: {listed(names)}.", "warning", len(names))


def lacks_changes(state: Workspace, cwd: Path) -> bool:
    """Return whether a folder is without some of a workspace's work. One that has only gone on from it is not."""
    root = git.root_of(cwd) if state.git else cwd
    if root is None:
        return False
    commit = state.git.commit if state.git else None
    query = ("merge-base", "--is-ancestor", "--end-of-options", str(commit), "HEAD")
    if commit and commit.isalnum() and GitRunner(root, filters=False).attempt(*query) is None:
        return True
    differing = (name for name, digest in changed_digests(state).items() if paths.checksum(root, name) != digest)
    return any(
        paths.checksum(root, name) is None or _is_committed(state, root, name)
        for name in islice(differing, _MAX_COMPARED)
    )


def changed_digests(state: Workspace) -> dict[str, str | None]:
    """Map the path of each of a workspace's changes to its SHA-256, or to `None` if the file was deleted."""
    return {change.path: change.file.sha256 if change.file else None for change in state.changes}


def _changed_since(file: str, time: datetime | None, *, existed: bool) -> bool:
    """Return whether the file was modified after `time`, has been deleted, or has come back."""
    if not Path(file).is_absolute():  # A path under `~`, or of another system, cannot be looked up here.
        return False
    try:
        modified = Path(file).lstat().st_mtime
    except (OSError, ValueError):
        return existed
    return not existed or (time is not None and modified > time.timestamp() + _TIME_TOLERANCE)


def _is_committed(state: Workspace, root: Path, name: str) -> bool:
    """Return whether the file is as in the workspace's commit. A checkout renews a file's time without changing it."""
    commit = state.git.commit if state.git else None
    if not commit or not commit.isalnum() or not paths.is_safe(name) or git.state_of(root) is None:
        return False
    blob = GitRunner(root).attempt("cat-file", "blob", f"{commit}:{name}")
    committed_digest = None if blob is None else hashlib.sha256(blob).hexdigest()
    return committed_digest == paths.checksum(root, name)
