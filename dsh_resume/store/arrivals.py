"""Snapshots that come from another store. Each takes the place in its session's order that its own time gives it."""

from contextlib import suppress

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, healing, manifest, marks, names, removal, rows
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key, Place
from dsh_resume.store.model import Arrival, Capture, Damage, Snapshot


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
        marks.put(db, marks.RECEIVED, key.seq, 1)
        _name(db, arrival)
        _rank(db, rows.load(db, key.seq))
        for row in _later(db, key, arrival.created, parent_seq):
            _move_to_end(db, row)
    return catalog.describe(db, [key.seq])[0]


def _name(db: Database, arrival: Arrival) -> None:
    """Never so that a REF comes to mean another snapshot."""
    for name in arrival.names:
        if not names.bearers(db, name) and not catalog.with_prefix(db, name):
            names.give(db, bytes.fromhex(arrival.id), name)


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
        for seq in reversed(removal.seqs_of(db, key[:2])[:-1]):
            row, place = rows.load(db, seq), key._replace(seq=seq)
            if row.created <= created or seq == parent or healing.is_damaged(db, place):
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
        contents = {Place(layer, name, file.mode): file.id for layer in layers for name, file in layers[layer].items()}
        manifest.store(db, new, contents)
    query = "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? AND parent = ?"
    for (child,) in db.run(query, *old).fetchall():
        rows.change(db, child, parent=new.seq)
    db.run("UPDATE latest SET snapshot = ? WHERE snapshot = ?", new.seq, old.seq)
    db.run("UPDATE mark SET subject = ? WHERE subject = ? AND kind IN (?, ?)", new.seq, old.seq, *marks.OF_SNAPSHOTS)
    removal.remove(db, old[:2], {old.seq})
    marks.count(db, marks.SWEEPS)  # A write that holds the old seq starts over.
