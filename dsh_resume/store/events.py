"""The log of changes to each subject, which `names` and `deletions` give their meaning."""

from dsh_resume.store import values
from dsh_resume.store.database import Database
from dsh_resume.store.model import now


def append(db: Database, subject: bytes, kind: str, value: int = values.NONE) -> None:
    db.run(
        "INSERT INTO event SELECT ?1, coalesce(max(n), 0) + 1, ?2, ?3, max(?4, coalesce(max(at), 0) + 1), NULL"
        " FROM event WHERE subject = ?1",  # later than every event before it, whatever another machine's clock said
        subject,
        kind,
        value,
        now(),
    )
