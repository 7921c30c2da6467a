"""Deletions as events. They name what is gone by a hash alone, so that a machine can publish them."""

from dsh_resume.errors import DshError
from dsh_resume.store import events, manifest, values
from dsh_resume.store.database import Database
from dsh_resume.store.model import MANUAL, Capture

SNAPSHOT, SESSION = "forget", "forget-session"
RECALL = "recall"
KINDS = (SNAPSHOT, SESSION, RECALL)
_IS_DELETION = f"kind IN {KINDS!r}"


class Forgotten(DshError):
    """An automatic capture would bring back what the user has forgotten."""

    kind = "forgotten"


def session_subject(adapter: str, session_id: str) -> bytes:
    """Part of the format: other machines compute the same hash."""
    return manifest.hash_of([b"session", values.to_bytes(adapter), values.to_bytes(session_id)])


def record(db: Database, subject: bytes, kind: str) -> None:
    """The subject's names go with it."""
    events.append(db, subject, kind)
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
            record(db, subject, RECALL)
