"""Supports the exchange with another store: it files received snapshots, merges events, and finds bytes by hash."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, events, manifest, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import FileKey, SnapshotKey
from dsh_resume.store.model import NATIVE, Capture, Damage, ReceivedSnapshot


class Event(NamedTuple):
    """An event as machines exchange it. `subject` is a snapshot's id or a session's hash. A deletion has no `name`."""

    subject: str
    kind: str
    name: str
    at: int


class _EventRow(NamedTuple):
    """A stored event of one subject, with the fields that order it first. `machine` is the id of a value."""

    at: int
    kind: str
    name: str
    stored_kind: str
    machine: int | None


_UNDECLINED = {declined: kind for kind, declined in events.DECLINED.items()}


class Sharing:
    """Gives a push or a pull access to the store's events and contents."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def events(self) -> list[tuple[Event, str]]:
        """Return all events, oldest first, each with the log that it came from. That is empty if it was made here."""
        db = self._db
        if not db.exists():
            return []
        query = "SELECT lower(hex(subject)), kind, value, at, machine FROM event ORDER BY at, n"
        with db.damage_errors(), db.reading():
            return [
                (Event(subject, _UNDECLINED.get(kind, kind), self._text(name), at), self._text(machine or rows.NONE))
                for subject, kind, name, at, machine in db.run(query).fetchall()
            ]

    def merge(self, event: Event, machine: str, *, declined: bool = False) -> bool:
        """Add another machine's event. Return False if it is known already, or is a name that a deletion has erased.

        The subject's events are sorted by time, kind and name, so that every machine arrives at the same order.
        """
        db, subject = self._db, bytes.fromhex(event.subject)
        with db.damage_errors(), db.writing():
            query = "SELECT at, kind, value, machine FROM event WHERE subject = ? ORDER BY n"
            history = [
                _EventRow(at, _UNDECLINED.get(kind, kind), self._text(name), kind, source)
                for at, kind, name, source in db.run(query, subject).fetchall()
            ]
            if any(row[:3] == (event.at, event.kind, event.name) for row in history):
                return False
            stored_kind = events.DECLINED[event.kind] if declined else event.kind
            new = _EventRow(event.at, event.kind, event.name, stored_kind, rows.intern_value(db, machine))
            history = _without_erased_names(sorted([*history, new], key=lambda row: row[:3]))
            db.run("DELETE FROM event WHERE subject = ?", subject)
            insert = "INSERT INTO event VALUES (?, ?, ?, ?, ?, ?)"
            for n, row in enumerate(history, 1):
                name = rows.intern_value(db, row.name) if row.name else rows.NONE
                db.run(insert, subject, n, row.stored_kind, name, row.at, row.machine)
        return new in history

    def deleted(self) -> dict[str, str]:
        """Return the subjects that any machine has forgotten and none has recalled, each with its kind of deletion."""
        if not self._db.exists():
            return {}
        with self._db.reading():
            return events.deleted(self._db)

    def recall_declined(self, subjects: Iterable[str]) -> None:
        """Undo other machines' deletions of these subjects, where this store has declined them. Names stay."""
        db = self._db
        with db.damage_errors(), db.writing():
            for subject in map(bytes.fromhex, subjects):
                if events.last_deletion(db, subject) in _UNDECLINED:
                    names = events.names_of(db, subject)
                    events.record_deletion(db, subject, events.RECALL)
                    for name in names:
                        events.give_name(db, subject, name)

    def is_named(self, snapshot_id: str) -> bool:
        """Return whether a snapshot has a name, whether or not the store has the snapshot."""
        with self._db.damage_errors(), self._db.reading():
            return bool(events.names_of(self._db, bytes.fromhex(snapshot_id)))

    def ids(self) -> set[str]:
        """Return the ids of all snapshots. No row is verified, so damaged ones are included."""
        if not self._db.exists():
            return set()
        with self._db.reading():
            return {snapshot_id for (snapshot_id,) in self._db.run("SELECT lower(hex(id)) FROM snapshot")}

    def stamp(self, remote_id: int) -> int:
        """Return the number that the last transfer with a remote left in the store, or 0."""
        if not self._db.exists():
            return 0
        with self._db.reading():
            return rows.get_flag(self._db, rows.SYNCED, remote_id)

    def set_stamp(self, remote_id: int, stamp: int) -> None:
        with self._db.writing():
            rows.set_flag(self._db, rows.SYNCED, remote_id, stamp)

    def is_forgotten(self, subject: str) -> bool:
        """Return whether the snapshot with this id, or the session with this hash, is forgotten."""
        if not self._db.exists():
            return False
        with self._db.reading():
            return events.is_forgotten(self._db, bytes.fromhex(subject))

    def content(self, digest: str) -> Iterator[bytes] | None:
        """Return the bytes of any stored file with this SHA-256, or None if there is no such file.

        The caller must verify them: they are not checked here, and damage cuts them short.
        """
        if not self._db.exists():
            return None
        with self._db.reading():
            content = manifest.find_content(self._db, bytes.fromhex(digest))
        return self._chunks(content.stream, content.length) if content else None

    def _chunks(self, stream: int, length: int) -> Iterator[bytes]:
        with suppress(Damage):
            yield from Unpacker(self._db).chunks(stream, length)

    def _text(self, value_id: int) -> str:
        return "" if value_id == rows.NONE else rows.load_text(self._db, value_id)


def _without_erased_names(history: list[_EventRow]) -> list[_EventRow]:
    """Drop a subject's names: all while it is forgotten, and once it is recalled, those from before the deletion."""
    deletions = [row for row in history if row.kind in events.DELETION_KINDS]
    if not deletions or deletions[-1].stored_kind in _UNDECLINED:
        return history
    if deletions[-1].kind != events.RECALL:
        return deletions
    forgotten_at = max((row.at for row in deletions if row.kind != events.RECALL), default=-1)
    return [row for row in history if row.kind in events.DELETION_KINDS or row.at > forgotten_at]


def verify_id(capture: Capture, snapshot_id: str) -> None:
    """Refuse a received snapshot whose content hashes to another id than the one that it came with."""
    if capture.received and capture.received.id != snapshot_id:
        raise DshError(
            f"The content that was received as snapshot {capture.received.id} does not match that id.",
            hint="Get it again from its sender.",
        )


def record_received(db: Database, key: SnapshotKey, received: ReceivedSnapshot) -> None:
    """Give a snapshot that was just added the time, parent and names that it had in the other store.

    It was added as the newest of its session, so the snapshots that came after it are moved behind it.
    """
    parent = catalog.find(db, received.parent or "")
    parent_seq = parent.seq if parent and parent != key and parent.session_key == key.session_key else None
    rows.update(db, key.seq, created=received.created, parent=parent_seq)
    rows.set_flag(db, rows.RECEIVED, key.seq, 1)
    _give_unused_names(db, received)
    _update_latest(db, rows.load(db, key.seq))
    for row in _later_snapshots(db, key, received.created, parent_seq):
        _move_to_end(db, row)


def _give_unused_names(db: Database, received: ReceivedSnapshot) -> None:
    """Give a received snapshot its names, except any that already refers to a snapshot, as a name or an id prefix."""
    for name in received.names:
        if not events.named_snapshots(db, name) and not catalog.with_prefix(db, name):
            events.give_name(db, bytes.fromhex(received.id), name)


def _update_latest(db: Database, row: rows.SnapshotRow) -> None:
    """Make a received snapshot the `latest` of its folder and adapter, unless their latest one is newer.

    It ranks below the newer snapshots of other folders and adapters.
    """
    query = (
        "SELECT tick, latest.cwd, latest.adapter FROM latest JOIN snapshot ON seq = latest.snapshot WHERE created > ?"
    )
    newer = db.run(query, row.created).fetchall()
    if any((cwd, adapter) == (row.cwd, row.adapter) for _, cwd, adapter in newer):
        return
    if newer:
        tick = min(newer_tick for newer_tick, _, _ in newer) - 1
    else:
        (tick,) = db.one("SELECT coalesce(max(tick), 0) + 1 FROM latest")
    db.run("REPLACE INTO latest VALUES (?, ?, ?, ?)", row.cwd, row.adapter, row.seq, tick)


def _later_snapshots(db: Database, key: SnapshotKey, created: int, parent_seq: int | None) -> list[rows.SnapshotRow]:
    """Return the session's snapshots that belong after `key`, oldest first.

    Its parent never does, whatever the two clocks say, and of two versions of one file the longer is the later. The
    search also ends at a damaged snapshot, which cannot be moved and must not stop this one from being received.
    """
    later = []
    with suppress(Damage):
        name, length = _main_file(db, key)
        for other in reversed(catalog.keys_of(db, key.session_key)[:-1]):
            row = rows.load(db, other.seq)
            if other.seq == parent_seq or verify.is_damaged(db, other):
                break
            other_name, other_length = _main_file(db, other)
            if (other_length if other_name == name else length, row.created) <= (length, created):
                break
            later.append(row)
    return later[::-1]


def _main_file(db: Database, key: SnapshotKey) -> tuple[str, int]:
    """Return the name and the length of a snapshot's main file, from its verified manifest."""
    return next(((name, file.length) for name, file in manifest.load_verified(db, key)[NATIVE].items()), ("", 0))


def _move_to_end(db: Database, row: rows.SnapshotRow) -> None:
    """Make a snapshot the newest of its session by giving it a new `seq`, which defines the order. No content moves."""
    old = SnapshotKey.of(row)
    new = old._replace(seq=rows.next_seq(db))
    layers = manifest.load_verified(db, old)
    rows.add(db, rows.load(db, old.seq)._replace(seq=new.seq))  # Moving its parent may have changed it since `row`.
    if row.files:
        content_ids = {
            FileKey(layer, name, file.mode): file.id for layer, files in layers.items() for name, file in files.items()
        }
        manifest.store(db, new, content_ids)
    query = "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? AND parent = ?"
    for (child,) in db.run(query, *old).fetchall():
        rows.update(db, child, parent=new.seq)
    db.run("UPDATE latest SET snapshot = ? WHERE snapshot = ?", new.seq, old.seq)
    db.run(
        "UPDATE mark SET subject = ? WHERE subject = ? AND kind IN (?, ?, ?)", new.seq, old.seq, *rows.SNAPSHOT_FLAGS
    )
    catalog.remove(db, old.session_key, {old.seq})
    rows.increment_flag(db, rows.SWEEPS)  # This makes a write that holds the old seq start over.
