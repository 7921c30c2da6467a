"""Implements `dsh undo`: takes back what `--apply` changed in a checkout, also if that was interrupted."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ir import Note
from dsh_resume.ops.apply_notes import conflicts, describe_change
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.term.wording import listed
from dsh_resume.workspace.apply_history import Refused
from dsh_resume.workspace.checkout import BRANCHES, HEAD, Checkout, obstacles, read_file
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.journal import Journal, Record, Recovery, Side, find_records, folders_around, is_at
from dsh_resume.workspace.paths import printable


class Undone(Struct, frozen=True):
    """A change that was taken back in the checkout `root`. `changes` says what that took, and may be empty.

    `undo` has the arguments for `dsh` that make the change again, unless it had been interrupted.
    """

    id: str
    root: str
    changes: tuple[str, ...]
    undo: tuple[str, ...] | None


def undo(change: str | None = None, *, runtime: Runtime | None = None) -> Undone:
    """Put a checkout's files, index and branch back as they were before `--apply`.

    `change` is the id that `--apply` gave; by default it is the last one in the current checkout that still stands.
    If any of what it changed has been changed again since, nothing is done and `DshError` lists that.
    """
    with using(runtime) as runtime:
        record = None if change is None else _record_with(runtime, change)
        journal = journal_of(runtime, Path(record.root)) if record else _journal_around(runtime, runtime.cwd)
        if not journal.root.is_dir():
            hint = "Move it back, and try again."
            raise NotFound(f"Change {change} was made in {journal.root}, which is no longer a folder.", hint=hint)
        with journal.locked(), os_errors(f"undo the change of {journal.root}"):
            recovery = recover(runtime, journal)
            # Without an id, the interrupted command was meant, and nothing before it.
            if recovery and change in (None, recovery.record.id) and recovery.finished == bool(recovery.record.undoes):
                return Undone(recovery.record.undoes or recovery.record.id, str(journal.root), (), None)
            record = record or _last_standing(journal)
            before, after = _way_back(journal, record)
            if after.refs:
                journal.restore_staged(record, Checkout(journal.root))
            with journal.changing(before, after, journal.saved_bytes(record), undoes=record.id) as made:
                return Undone(record.id, str(journal.root), tuple(describe_change(before, after)), ("undo", made.id))


def journal_of(runtime: Runtime, root: Path) -> Journal:
    return Journal(runtime.undo_path, root)


def recover(runtime: Runtime, journal: Journal) -> Recovery | None:
    """Put back a change that was interrupted, and tell the user. The journal must be locked."""
    recovery = journal.recover()
    if recovery and not recovery.finished:
        message = f"A change of the files in {journal.root} was interrupted, and has been undone."
        if recovery.left:
            message = (
                f"A change of the files in {journal.root} was interrupted, and cannot be undone in full, since these "
                f"have changed again: {listed([printable(name) for name in recovery.left])}. "
                f"The earlier files are in {journal.saved_files(recovery.record)}."
            )
        runtime.warnings.add(Note("apply-interrupted", message, "warning"))
    return recovery


def record_no_change(runtime: Runtime, root: Path) -> tuple[str, ...]:
    """Return the arguments that undo an `--apply` which had nothing to do, so that a script can always run them."""
    journal = journal_of(runtime, root)
    with journal.locked():
        recover(runtime, journal)
        with journal.changing(Side(), Side(), lambda _: ()) as record:
            return ("undo", record.id)


def recover_if_pending(runtime: Runtime, cwd: Path) -> None:
    """Put back an interrupted change of the checkout that holds a folder, or the current one, if there is one."""
    folders = {cwd}
    with suppress(DshError):  # The current folder may be gone.
        folders.add(runtime.cwd)
    for root in folders | {root_of(folder) or folder for folder in folders}:
        journal = journal_of(runtime, root)
        if journal.is_pending:
            with journal.locked():
                recover(runtime, journal)


def _journal_around(runtime: Runtime, cwd: Path) -> Journal:
    journals = (journal_of(runtime, folder) for folder in (cwd, *cwd.parents))
    root = root_of(cwd)
    for journal in journals:
        if journal.is_pending or any(journal.records()):
            return journal
        if journal.root == root:
            break
    raise _nothing_error(root or cwd)


def _nothing_error(root: Path) -> NotFound:
    return NotFound(f"There is nothing to undo in {root}.", hint="Run this where --apply changed the files.")


def _record_with(runtime: Runtime, change: str) -> Record:
    for record in find_records(runtime.undo_path, change):
        return record
    days = runtime.settings.workspace.keep_days
    hint = f"Give the id that --apply printed on this machine. A change can be undone for {days} days."
    raise NotFound(f"There is no change `{change}` to undo.", hint=hint)


def _last_standing(journal: Journal) -> Record:
    undone = set()
    for record in journal.records():
        if record.is_empty or record.id in undone:
            continue
        if record.undoes is None:
            return record
        undone.add(record.undoes)
    raise _nothing_error(journal.root)


def _way_back(journal: Journal, record: Record) -> tuple[Side, Side]:
    """Return the checkout as it is and as it was, wherever a change made them differ."""
    root, old, new = journal.root, record.before, record.after
    if record.is_empty:
        return Side(), Side()
    hint = f"Nothing was changed. The files as they were before are in {journal.saved_files(record)}."
    checkout = Checkout(root) if old.refs else None
    refs, index = (checkout.refs(old.refs), checkout.index()) if checkout else ({}, {})
    if checkout and refs != old.refs:
        if refs != new.refs or checkout.operation():
            raise Refused(f"The branch in {root} has moved or was switched since change {record.id}.", hint=hint)
        head = str(old.refs[HEAD])
        if head != refs[HEAD] and head.startswith(BRANCHES) and (busy := checkout.other_worktree_on(head)):
            raise Refused(f"Branch {head.removeprefix(BRANCHES)} is now checked out in {busy}.", hint=hint)
    found = {path: read_file(root, path) for path in old.files}
    found = {path: blob for path, blob in found.items() if not is_at(blob, old.files[path], new.files[path])}
    files = {path: old.files[path] for path in found}
    reasons = dict.fromkeys(obstacles(root, files), "a file or folder is in its way")
    reasons |= {path: "staged since" for path in old.index if index.get(path) not in (old.index[path], new.index[path])}
    reasons |= {path: "changed since" for path in found if not is_at(found[path], new.files[path], old.files[path])}
    if reasons:
        raise conflicts(f"Undoing change {record.id} in {root} would lose later work", reasons, hint)
    folders = folders_around(root, [*old.files, *new.folders])
    return Side(found, {path: index.get(path) for path in old.index}, refs, folders), Side(
        files, old.index, old.refs, old.folders
    )
