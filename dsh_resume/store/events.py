"""The event log, which records snapshots' names and deletions so that machines can exchange them."""

from dsh_resume.errors import DshError
from dsh_resume.store import manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.model import MANUAL, Capture, now


def append(db: Database, subject: bytes, kind: str, value: int = rows.NONE) -> None:
    db.run(
        "INSERT INTO event SELECT ?1, coalesce(max(n), 0) + 1, ?2, ?3, max(?4, coalesce(max(at), 0) + 1), NULL"
        " FROM event WHERE subject = ?1",  # later than every event before it, whatever another machine's clock said
        subject,
        kind,
        value,
        now(),
    )


GIVEN, REMOVED = "name", "unname"


def record_name(db: Database, subject: bytes, kind: str, name: str) -> None:
    append(db, subject, kind, rows.intern_value(db, name))


def give_name(db: Database, subject: bytes, name: str) -> None:
    if names_of(db, subject)[-1:] != (name,):
        record_name(db, subject, GIVEN, name)


def names_of(db: Database, subject: bytes) -> tuple[str, ...]:
    """Newest last."""
    held: dict[int, None] = {}
    query = "SELECT kind, value FROM event WHERE subject = ? AND kind IN (?, ?) ORDER BY n"
    for kind, value in db.run(query, subject, GIVEN, REMOVED).fetchall():
        held.pop(value, None)
        if kind == GIVEN:
            held[value] = None
    return tuple(rows.text_value(db, value) for value in held)


def named_snapshots(db: Database, name: str) -> list[tuple[int, bytes]]:
    """The seq and id of each snapshot that has the name."""
    query = (
        "SELECT DISTINCT seq, id FROM event"
        " CROSS JOIN snapshot ON substr(id, 1, 3) = substr(subject, 1, 3) AND id = subject"
        " WHERE kind = ? AND value = ?"
    )
    return [
        (seq, key)
        for seq, key in db.run(query, GIVEN, rows.find_value(db, name)).fetchall()
        if name in names_of(db, key)
    ]


SNAPSHOT, SESSION = "forget", "forget-session"

RECALL = "recall"

KINDS = (SNAPSHOT, SESSION, RECALL)

_IS_DELETION = f"kind IN {KINDS!r}"


class Forgotten(DshError):
    """An automatic capture would bring back what the user has forgotten."""

    kind = "forgotten"


def session_subject(adapter: str, session_id: str) -> bytes:
    """Part of the format: other machines compute the same hash."""
    return manifest.hash_of([b"session", rows.to_bytes(adapter), rows.to_bytes(session_id)])


def record_deletion(db: Database, subject: bytes, kind: str) -> None:
    """The subject's names go with it."""
    append(db, subject, kind)
    drop_labels(db, subject)


def drop_labels(db: Database, subject: bytes) -> None:
    db.run(f"DELETE FROM event WHERE subject = ? AND NOT {_IS_DELETION}", subject)


def is_forgotten(db: Database, subject: bytes) -> bool:
    last = db.one(f"SELECT kind FROM event WHERE subject = ? AND {_IS_DELETION} ORDER BY n DESC LIMIT 1", subject)
    return last is not None and last[0] != RECALL


def admit(db: Database, snapshot_id: str, capture: Capture) -> None:
    """Before a snapshot is added: only a manual capture or an import undoes a deletion."""
    for subject in (session_subject(capture.adapter, capture.session_id), bytes.fromhex(snapshot_id)):
        if is_forgotten(db, subject):
            if not (capture.arrival.recall if capture.arrival else capture.trigger == MANUAL):
                raise Forgotten(
                    f"Session {capture.session_id}, or this state of it, was forgotten.",
                    hint="`dsh capture` keeps it again.",
                )
            record_deletion(db, subject, RECALL)
