"""Remembers what a check found, so that the next capture stores it anew, and mends what those bytes can mend."""

from collections.abc import Iterable
from contextlib import suppress

from dsh_resume.store import checking, rows
from dsh_resume.store.checking import Claim, Faults
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import DAMAGED_CONTENT, Key
from dsh_resume.store.model import Damage

DAMAGED_SNAPSHOT = "damaged-snapshot"


def remember(db: Database, faults: Faults) -> None:
    """Replaces the last check's marks. A damaged IR is dropped, to be made again when it is needed."""
    db.run("DELETE FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT)
    for kind, subjects in ((DAMAGED_SNAPSHOT, faults.snapshots), (DAMAGED_CONTENT, faults.contents)):
        for subject in subjects:
            db.run("INSERT INTO mark VALUES (?, ?, NULL)", kind, subject)
    for seq in faults.irs:
        with suppress(Damage):  # deleted since
            rows.change(db, seq, reader=None, nodes=0, nodes_length=0, nodes_check=b"", head=0, head_delta=None)


def has_marks(db: Database) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT))


def is_damaged(db: Database, key: Key) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind = ? AND subject = ?", DAMAGED_SNAPSHOT, key.seq))


def mend(db: Database, contents: Iterable[int]) -> None:
    """Points each damaged content at one of these sound files that begins with its bytes.

    So a session's earlier snapshots are healed with its newest.
    """
    query = "SELECT id, length, digest FROM mark CROSS JOIN content ON id = subject WHERE kind = ? AND length <= ?"
    for sound in set(contents) if has_marks(db) else ():
        stream, size = db.one("SELECT stream, length FROM content WHERE id = ?", sound)
        damaged = {
            content: Claim(stream, length, digest)
            for content, length, digest in db.run(query, DAMAGED_CONTENT, size)
            if isinstance(length, int) and length >= 0 and isinstance(digest, bytes) and digest
        }
        failed = checking.disproved(db, damaged.values())
        for content in (content for content, claim in damaged.items() if claim not in failed):
            db.run("UPDATE content SET stream = ? WHERE id = ?", stream, content)
            db.run("DELETE FROM mark WHERE kind = ? AND subject = ?", DAMAGED_CONTENT, content)


def release(db: Database, key: Key) -> bool:
    """Whether a damaged snapshot is whole after `mend`. If not, its row is deleted, for the caller to add anew."""
    db.run("DELETE FROM mark WHERE kind = ? AND subject = ?", DAMAGED_SNAPSHOT, key.seq)
    with suppress(Damage):
        checking.prove_rows(db, key)
        marked = "SELECT 1 FROM mark WHERE kind = ? AND subject = ?"
        if not any(db.one(marked, DAMAGED_CONTENT, content) for content, _ in checking.files_of(db, key)):
            return True
    db.run("DELETE FROM latest WHERE snapshot = ?", key.seq)
    db.run("DELETE FROM snapshot WHERE seq = ?", key.seq)
    return False
