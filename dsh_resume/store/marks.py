"""What the store remembers between runs: a number for a kind and a subject."""

from dsh_resume.store.database import Database

SWEEPS = "sweeps"  # how often streams were cut or removed; no subject
UNSCRUBBED = "unscrubbed"  # erasures whose bytes may still lie in free space; no subject
REPACKED = "repacked"  # how many bytes of the subject, a stream, are repacked
FULLER = "fuller"  # the subject, a snapshot's seq, held more than its successor
RECEIVED = "received"  # the subject, a snapshot's seq, came from elsewhere
OF_SNAPSHOTS = (FULLER, RECEIVED)
DAMAGED_SNAPSHOT = "damaged-snapshot"  # the subject, a snapshot's seq, failed the last check; no number
DAMAGED_CONTENT = "damaged-content"  # nothing new may use the subject, a content row; no number


def get(db: Database, kind: str, subject: int = 0) -> int:
    row = db.one("SELECT n FROM mark WHERE kind = ? AND subject = ?", kind, subject)
    return row[0] if row and isinstance(row[0], int) else 0


def put(db: Database, kind: str, subject: int, n: int) -> None:
    db.run("REPLACE INTO mark VALUES (?, ?, ?)", kind, subject, n)


def has(db: Database, kind: str, subject: int) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind = ? AND subject = ?", kind, subject))


def drop(db: Database, kind: str, subject: int) -> None:
    db.run("DELETE FROM mark WHERE kind = ? AND subject = ?", kind, subject)


def count(db: Database, kind: str) -> None:
    """Adds one to a mark without a subject."""
    put(db, kind, 0, get(db, kind) + 1)


def sweeps(db: Database) -> int:
    """While this stays the same, all bytes that were read from streams are still there."""
    if not db.exists():
        return 0
    with db.reading():
        return get(db, SWEEPS)
