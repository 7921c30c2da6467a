"""Remembers what a check found, so that the next capture stores it anew, and mends what those bytes can mend."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from dsh_resume.errors import DshError
from dsh_resume.store import checking, marks, rows
from dsh_resume.store.checking import Claim, Faults
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.marks import DAMAGED_CONTENT, DAMAGED_SNAPSHOT
from dsh_resume.store.model import Checked, Damage, SnapshotDamaged


def verify(db: Database, progress: Callable[[int, int], None]) -> Checked:
    """Checks the store and records the findings. A store that cannot be written still gets its report."""
    try:
        if not db.exists():
            return Checked(0, [], [])
    except SnapshotDamaged as error:
        return Checked(0, [], [str(error.__cause__)])
    checked, faults = checking.check(db, progress)
    try:
        with db.reading():
            needed = any(faults) or _has_marks(db)
        if needed:
            with db.writing():
                _remember(db, faults)
    except DshError as error:
        return checked._replace(unrecorded=error.message if any(faults) else None)
    return checked


def _remember(db: Database, faults: Faults) -> None:
    """Replaces the last check's marks. A damaged IR is dropped, to be made again when it is needed."""
    db.run("DELETE FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT)
    for kind, subjects in ((DAMAGED_SNAPSHOT, faults.snapshots), (DAMAGED_CONTENT, faults.contents)):
        for subject in subjects:
            db.run("INSERT INTO mark VALUES (?, ?, NULL)", kind, subject)
    for seq in faults.irs:
        with suppress(Damage):  # deleted since
            rows.change(db, seq, reader=None, nodes=0, nodes_length=0, nodes_check=b"", head=0, head_delta=None)


def _has_marks(db: Database) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT))


def is_damaged(db: Database, key: Key) -> bool:
    return marks.has(db, DAMAGED_SNAPSHOT, key.seq)


def mend(db: Database, contents: Iterable[int]) -> None:
    """Points each damaged content at one of these sound files that begins with its bytes.

    So a session's earlier snapshots are healed with its newest.
    """
    query = "SELECT id, length, digest FROM mark CROSS JOIN content ON id = subject WHERE kind = ? AND length <= ?"
    for sound in set(contents) if _has_marks(db) else ():
        stream, size = db.one("SELECT stream, length FROM content WHERE id = ?", sound)
        damaged = {
            content: Claim(stream, length, digest)
            for content, length, digest in db.run(query, DAMAGED_CONTENT, size)
            if isinstance(length, int) and length >= 0 and isinstance(digest, bytes) and digest
        }
        failed = checking.disproved(db, damaged.values())
        for content in (content for content, claim in damaged.items() if claim not in failed):
            db.run("UPDATE content SET stream = ? WHERE id = ?", stream, content)
            marks.drop(db, DAMAGED_CONTENT, content)


def release(db: Database, key: Key) -> bool:
    """Whether a damaged snapshot is whole after `mend`. If not, its row is deleted, for the caller to add anew."""
    marks.drop(db, DAMAGED_SNAPSHOT, key.seq)
    with suppress(Damage):
        checking.prove_rows(db, key)
        if not any(marks.has(db, DAMAGED_CONTENT, content) for content, _ in checking.files_of(db, key)):
            return True
    db.run("DELETE FROM latest WHERE snapshot = ?", key.seq)
    db.run("DELETE FROM snapshot WHERE seq = ?", key.seq)
    return False
