"""What a push and a pull need of the store beyond snapshots: its events, and bytes by their digest."""

from collections.abc import Iterator
from typing import NamedTuple

from dsh_resume.store import deletions, manifest, names, values
from dsh_resume.store.database import Database
from dsh_resume.store.model import Damage
from dsh_resume.store.unpacking import Unpacker


class Event(NamedTuple):
    """`subject` is a snapshot's id or a session's hash. `name` is empty in a deletion."""

    subject: str
    kind: str
    name: str
    at: int


class Sharing:
    def __init__(self, db: Database) -> None:
        self._db = db

    def own_events(self) -> list[Event]:
        """Those made on this machine, oldest first."""
        db = self._db
        if not db.exists():
            return []
        with db.checked(), db.reading():
            query = "SELECT lower(hex(subject)), kind, value, at FROM event WHERE machine IS NULL ORDER BY at, n"
            return [Event(key, kind, self._text(value), at) for key, kind, value, at in db.run(query).fetchall()]

    def merge(self, event: Event, machine: str) -> bool:
        """Puts another machine's event among its subject's by time, as every machine does. False if it is known."""
        db, subject = self._db, bytes.fromhex(event.subject)
        with db.checked(), db.writing():
            if event.kind in (names.GIVEN, names.REMOVED) and deletions.is_forgotten(db, subject):
                return False
            query = "SELECT at, kind, value, machine FROM event WHERE subject = ? ORDER BY n"
            rows = db.run(query, subject).fetchall()
            new = event.at, event.kind, values.intern(db, event.name) if event.name else values.NONE
            if any(row[:3] == new for row in rows):
                return False
            rows.append((*new, values.intern(db, machine)))
            db.run("DELETE FROM event WHERE subject = ?", subject)
            for n, (at, kind, value, by) in enumerate(sorted(rows, key=lambda r: (*r[:2], self._text(r[2]))), 1):
                db.run("INSERT INTO event VALUES (?, ?, ?, ?, ?, ?)", subject, n, kind, value, at, by)
        return True

    def is_forgotten(self, subject: str) -> bool:
        if not self._db.exists():
            return False
        with self._db.reading():
            return deletions.is_forgotten(self._db, bytes.fromhex(subject))

    def content(self, digest: str) -> Iterator[bytes] | None:
        """The bytes of any stored file with this SHA-256. Unproven, and cut short by damage: the caller checks."""
        if not self._db.exists():
            return None
        with self._db.reading():
            found = manifest.find_content(self._db, bytes.fromhex(digest))
        return self._chunks(found.stream, found.length) if found else None

    def _chunks(self, stream: int, length: int) -> Iterator[bytes]:
        try:
            yield from Unpacker(self._db).chunks(stream, length)
        except Damage:
            return

    def _text(self, value: int) -> str:
        return "" if value == values.NONE else values.text(self._db, value)
