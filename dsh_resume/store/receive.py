"""What an exchange with another store needs: receiving snapshots, listing events, and finding bytes by their hash."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, events, manifest, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import FileKey, Key
from dsh_resume.store.model import Capture, Damage, ReceivedSnapshot, Snapshot
from dsh_resume.store.rows import NONE, intern_value, text_value


def prove(capture: Capture, snapshot_id: str) -> None:
    if capture.arrival and capture.arrival.id != snapshot_id:
        raise DshError(f"What came as snapshot {capture.arrival.id} does not give that id.", hint="Get it again.")


def settle(db: Database, key: Key, capture: Capture, *, new: bool) -> Snapshot:
    """The last step of every write. An arrival that the store had already changes nothing."""
    arrival = capture.arrival
    if arrival is None:
        return catalog.mark_captured(db, key, capture)
    if new:
        parent = catalog.find(db, arrival.parent or "")
        parent_seq = parent.seq if parent and parent != key and parent[:2] == key[:2] else None
        rows.change(db, key.seq, created=arrival.created, parent=parent_seq)
        rows.set_flag(db, rows.RECEIVED, key.seq, 1)
        _name(db, arrival)
        _rank(db, rows.load(db, key.seq))
        for row in _later(db, key, arrival.created, parent_seq):
            _move_to_end(db, row)
    return catalog.describe(db, [key.seq])[0]


def _name(db: Database, arrival: ReceivedSnapshot) -> None:
    """Never so that a REF comes to mean another snapshot."""
    for name in arrival.names:
        if not events.named_snapshots(db, name) and not catalog.with_prefix(db, name):
            events.give_name(db, bytes.fromhex(arrival.id), name)


def _rank(db: Database, row: rows.Row) -> None:
    """It is the `latest` only where nothing was kept after it."""
    query = (
        "SELECT tick, latest.cwd, latest.adapter FROM latest JOIN snapshot ON seq = latest.snapshot WHERE created > ?"
    )
    newer = db.run(query, row.created).fetchall()
    if not any((cwd, adapter) == (row.cwd, row.adapter) for _, cwd, adapter in newer):
        tick = min(newer)[0] - 1 if newer else db.one("SELECT coalesce(max(tick), 0) + 1 FROM latest")[0]
        db.run("REPLACE INTO latest VALUES (?, ?, ?, ?)", row.cwd, row.adapter, row.seq, tick)


def _later(db: Database, key: Key, created: int, parent: int | None) -> list[rows.Row]:
    """Those that belong after `key`, oldest first. A parent never does, whatever two clocks say."""
    later = []
    with suppress(Damage):  # Damage to the past must not stop an arrival.
        for seq in reversed(catalog.seqs_of(db, key[:2])[:-1]):
            row, place = rows.load(db, seq), key._replace(seq=seq)
            if row.created <= created or seq == parent or verify.is_damaged(db, place):
                break
            manifest.proven(db, place)
            later.append(row)
    return later[::-1]


def _move_to_end(db: Database, row: rows.Row) -> None:
    """Everything that asks for a session's order asks `seq`, so the row gets a new one. No content moves."""
    old = Key(row.session, row.adapter, row.seq)
    new, layers = old._replace(seq=rows.next_seq(db)), manifest.proven(db, old)
    rows.add(db, rows.load(db, old.seq)._replace(seq=new.seq))
    if row.files:
        contents = {
            FileKey(layer, name, file.mode): file.id for layer in layers for name, file in layers[layer].items()
        }
        manifest.store(db, new, contents)
    query = "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? AND parent = ?"
    for (child,) in db.run(query, *old).fetchall():
        rows.change(db, child, parent=new.seq)
    db.run("UPDATE latest SET snapshot = ? WHERE snapshot = ?", new.seq, old.seq)
    db.run("UPDATE mark SET subject = ? WHERE subject = ? AND kind IN (?, ?)", new.seq, old.seq, *rows.OF_SNAPSHOTS)
    catalog.remove(db, old[:2], {old.seq})
    rows.increment_flag(db, rows.SWEEPS)  # A write that holds the old seq starts over.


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
            if event.kind in (events.GIVEN, events.REMOVED) and events.is_forgotten(db, subject):
                return False
            query = "SELECT at, kind, value, machine FROM event WHERE subject = ? ORDER BY n"
            rows = db.run(query, subject).fetchall()
            new = event.at, event.kind, intern_value(db, event.name) if event.name else NONE
            if any(row[:3] == new for row in rows):
                return False
            rows.append((*new, intern_value(db, machine)))
            db.run("DELETE FROM event WHERE subject = ?", subject)
            for n, (at, kind, value, by) in enumerate(sorted(rows, key=lambda r: (*r[:2], self._text(r[2]))), 1):
                db.run("INSERT INTO event VALUES (?, ?, ?, ?, ?, ?)", subject, n, kind, value, at, by)
        return True

    def is_forgotten(self, subject: str) -> bool:
        if not self._db.exists():
            return False
        with self._db.reading():
            return events.is_forgotten(self._db, bytes.fromhex(subject))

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
        return "" if value == NONE else text_value(self._db, value)
