"""Names as events. Of the events about one name of one snapshot, the last holds."""

from dsh_resume.store import events, values
from dsh_resume.store.database import Database

GIVEN, REMOVED = "name", "unname"


def record(db: Database, subject: bytes, kind: str, name: str) -> None:
    events.append(db, subject, kind, values.intern(db, name))


def give(db: Database, subject: bytes, name: str) -> None:
    if of(db, subject)[-1:] != (name,):
        record(db, subject, GIVEN, name)


def of(db: Database, subject: bytes) -> tuple[str, ...]:
    """Newest last."""
    held: dict[int, None] = {}
    query = "SELECT kind, value FROM event WHERE subject = ? AND kind IN (?, ?) ORDER BY n"
    for kind, value in db.run(query, subject, GIVEN, REMOVED).fetchall():
        held.pop(value, None)
        if kind == GIVEN:
            held[value] = None
    return tuple(values.text(db, value) for value in held)


def bearers(db: Database, name: str) -> list[tuple[int, bytes]]:
    """The seq and id of each snapshot that has the name."""
    query = (
        "SELECT DISTINCT seq, id FROM event"
        " CROSS JOIN snapshot ON substr(id, 1, 3) = substr(subject, 1, 3) AND id = subject"
        " WHERE kind = ? AND value = ?"
    )
    return [(seq, key) for seq, key in db.run(query, GIVEN, values.find(db, name)).fetchall() if name in of(db, key)]
