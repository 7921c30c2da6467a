"""How a project's folder differs from the one that a session knew."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from dsh_resume.ir import Git, Note
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops.snapshot_reader import SavedWorkspace
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.capture import LOCKS
from dsh_resume.workspace.git import GitRunner

_LISTED = 10

_SLACK = 2  # seconds: the coarsest file systems round times so

Touched = Mapping[str, bool]
"""The files that a session changed, where they are now, and whether it left each in place."""


def drift_from_state(kept: SavedWorkspace, cwd: Path, touched: Touched) -> Iterator[Note]:
    state = kept.state
    root = (git.root_of(cwd) if state.git else None) or cwd
    if state.git:
        yield from drift_of_head(Git(branch=state.git.branch, commit=state.git.commit), cwd)
    sums = {change.path: change.file and change.file.sha256 for change in state.changes} | state.touched
    changed = []
    for file, left in touched.items():
        name = paths.name_in(file, root)
        if name in sums:
            differs = paths.checksum(root, name) != sums[name]
        else:
            differs = _is_newer(file, left, kept.read_at) and not _is_as_committed(state, root, name)
        changed += [paths.name_in(file, cwd)] if differs else []
    yield from listed("files", "Files that the session touched have changed since", changed)
    locks = [name for name, digest in state.locks.items() if paths.checksum(root, name) != digest]
    yield from listed("locks", "Lock files have changed, so dependencies may differ", locks)
    yield from failed_references(state, root)


def drift_from_environment(recorded: Git | None, cwd: Path, touched: Touched, ended: datetime | None) -> Iterator[Note]:
    """Without checksums, a file's time is all there is to go by."""
    if recorded:
        yield from drift_of_head(recorded, cwd)
    changed = [paths.name_in(file, cwd) for file, left in touched.items() if _is_newer(file, left, ended)]
    yield from listed("files", "Files that the session touched are gone, or newer than its last message", changed)
    locks = [name for name in LOCKS if os.path.lexists(cwd / name) and _is_newer(str(cwd / name), True, ended)]
    yield from listed("locks", "Lock files are newer than the last message, so dependencies may differ", locks)


def failed_references(state: Workspace, root: Path) -> Iterator[Note]:
    references = {each.path: each.file.sha256 for each in state.changes if each.file and each.file.reference}
    failed = [name for name, digest in references.items() if paths.checksum(root, name) != digest]
    return listed("references", "Large files, of which only a checksum is kept, are gone or have changed", failed)


def drift_of_head(then: Git, cwd: Path) -> Iterator[Note]:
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


def _is_newer(file: str, left: bool, time: datetime | None) -> bool:
    """Also if it has gone, or come back."""
    if not Path(file).is_absolute():  # Under `~`, or a path of another system: it cannot be looked up here.
        return False
    try:
        modified = Path(file).lstat().st_mtime
    except (OSError, ValueError):
        return left
    return not left or (time is not None and modified > time.timestamp() + _SLACK)


def _is_as_committed(state: Workspace, root: Path, name: str) -> bool:
    """A checkout renews a file's time without changing it."""
    commit = state.git and state.git.commit
    if not commit or not commit.isalnum() or not paths.is_plain(name) or git.state_of(root) is None:
        return False
    blob = GitRunner(root).attempt("cat-file", "blob", f"{commit}:{name}")
    return (None if blob is None else hashlib.sha256(blob).hexdigest()) == paths.checksum(root, name)


def listed(kind: str, sentence: str, names: Sequence[str]) -> Iterator[Note]:
    if names:
        more = f", and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
        yield Note(f"drift-{kind}", f"{sentence}: {', '.join(names[:_LISTED])}{more}.", "warning", len(names))
