"""Maintains the event log, which records snapshots' names and deletions so that machines can exchange them.

An event's subject is a snapshot's id or a session's hash.
"""

from dsh_resume.errors import DshError
from dsh_resume.store import manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.model import MANUAL, Capture, now

# The kinds of events. The strings are part of the format.
NAME, UNNAME = "name", "unname"
FORGET_SNAPSHOT, FORGET_SESSION = "forget", "forget-session"
RECALL = "recall"  # This undoes either deletion.

DELETION_KINDS = (FORGET_SNAPSHOT, FORGET_SESSION, RECALL)  # the kinds that decide whether a subject is forgotten

DECLINED = {FORGET_SNAPSHOT: "declined-forget", FORGET_SESSION: "declined-forget-session"}
"""The kinds under which another machine's deletion is stored if it is about what was captured here.

Such a subject is neither sent nor received any more, but it stays in the store, and autosave goes on saving it.
"""

_IS_DELETION = f"kind IN {(*DELETION_KINDS, *DECLINED.values())!r}"


class Forgotten(DshError):
    """An automatic capture or a pull would bring back what the user has forgotten."""

    kind = "forgotten"


def session_subject(adapter: str, session_id: str) -> bytes:
    """Return a session's hash. It is part of the format, since other machines compute the same."""
    return manifest.hash_fields([b"session", rows.to_bytes(adapter), rows.to_bytes(session_id)])


def give_name(db: Database, subject: bytes, name: str) -> None:
    """Make `name` a snapshot's newest name, unless it already is."""
    names = names_of(db, subject)
    if not names or names[-1] != name:
        _append(db, subject, NAME, rows.intern_value(db, name))


def remove_name(db: Database, subject: bytes, name: str) -> None:
    """Record that a snapshot no longer has `name`."""
    _append(db, subject, UNNAME, rows.intern_value(db, name))


def names_of(db: Database, subject: bytes) -> tuple[str, ...]:
    """Return a snapshot's names, newest last."""
    name_ids: dict[int, None] = {}  # an ordered set
    query = "SELECT kind, value FROM event WHERE subject = ? AND kind IN (?, ?) ORDER BY n"
    for kind, name_id in db.run(query, subject, NAME, UNNAME).fetchall():
        name_ids.pop(name_id, None)
        if kind == NAME:
            name_ids[name_id] = None
    return tuple(rows.load_text(db, name_id) for name_id in name_ids)


def named_snapshots(db: Database, name: str) -> list[tuple[int, bytes]]:
    """Return the seq and id of each snapshot that has the name."""
    query = (
        "SELECT DISTINCT seq, id FROM event"
        " CROSS JOIN snapshot ON substr(id, 1, 3) = substr(subject, 1, 3) AND id = subject"
        " WHERE kind = ? AND value = ?"
    )
    ever_named = db.run(query, NAME, rows.find_value(db, name)).fetchall()
    return [(seq, subject) for seq, subject in ever_named if name in names_of(db, subject)]


def record_deletion(db: Database, subject: bytes, kind: str) -> None:
    """Record that a subject is forgotten or recalled, and erase its names."""
    _append(db, subject, kind)
    erase_names(db, subject)


def erase_names(db: Database, subject: bytes) -> None:
    """Delete the events that named or unnamed a subject, so that no trace of its names stays."""
    db.run(f"DELETE FROM event WHERE subject = ? AND NOT {_IS_DELETION}", subject)


def is_forgotten(db: Database, subject: bytes) -> bool:
    """Return whether a subject was forgotten, and has not been recalled since."""
    return last_deletion(db, subject) in (FORGET_SNAPSHOT, FORGET_SESSION)


def last_deletion(db: Database, subject: bytes) -> str:
    """Return the kind of a subject's last deletion, declined or not. It is `RECALL` if none is in force."""
    last = db.one(f"SELECT kind FROM event WHERE subject = ? AND {_IS_DELETION} ORDER BY n DESC LIMIT 1", subject)
    return str(last[0]) if last else RECALL


def deleted(db: Database) -> dict[str, str]:
    """Return the kind of the deletion, declined or not, that is in force for each subject that has one."""
    last = dict(db.run(f"SELECT lower(hex(subject)), kind FROM event WHERE {_IS_DELETION} ORDER BY subject, n"))
    return {subject: kind for subject, kind in last.items() if kind != RECALL}


def forgotten_sessions(db: Database) -> set[bytes]:
    """Return the hash of each session that was forgotten, and has not been recalled since."""
    subjects = db.run("SELECT DISTINCT subject FROM event WHERE kind = ?", FORGET_SESSION).fetchall()
    return {subject for (subject,) in subjects if is_forgotten(db, subject)}


def recall_or_refuse(db: Database, snapshot_id: str, capture: Capture) -> None:
    """Undo any deletion of a snapshot that is about to be added, or of its session, or else raise `Forgotten`.

    Only a manual capture or an import may undo a deletion.
    """
    may_recall = capture.received.recall if capture.received else capture.trigger == MANUAL
    for subject in (session_subject(capture.adapter, capture.session_id), bytes.fromhex(snapshot_id)):
        if last_deletion(db, subject) != RECALL if capture.received else is_forgotten(db, subject):
            if not may_recall:
                raise Forgotten(
                    f"Session {capture.session_id}, or this state of it, was forgotten.",
                    hint="Run `dsh capture` to save it again.",
                )
            record_deletion(db, subject, RECALL)


def _append(db: Database, subject: bytes, kind: str, value_id: int = rows.NONE) -> None:
    """Add an event, timed later than the subject's other events, whatever another machine's clock said."""
    db.run(
        "INSERT INTO event SELECT ?1, coalesce(max(n), 0) + 1, ?2, ?3, max(?4, coalesce(max(at), 0) + 1), NULL"
        " FROM event WHERE subject = ?1",
        subject,
        kind,
        value_id,
        now(),
    )
