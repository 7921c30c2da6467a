"""Finds, lists, adds and removes the rows of snapshots. The caller holds the transaction."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

from dsh_resume.store import events, manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.manifest import SessionKey, SnapshotKey
from dsh_resume.store.model import (
    LAYERS,
    MANUAL,
    MID_TURN,
    NATIVE,
    TURN_END,
    AddedSnapshot,
    Capture,
    Damage,
    Shape,
    Snapshot,
    StoredSession,
    now,
)

_ID_DIGITS = 32
PIN_ORDER_BITS = 24
_IS_RECEIVED = f"EXISTS (SELECT 1 FROM mark WHERE kind = '{rows.RECEIVED}' AND subject = seq)"
_HEX = frozenset("0123456789abcdef")
_TRIGGER_RANKS = {MID_TURN: -1, TURN_END: 1, MANUAL: 2}  # Any other trigger ranks 0.


def find(db: Database, snapshot_id: str) -> SnapshotKey | None:
    """Return the snapshot with this full id, if there is one."""
    if len(snapshot_id) != _ID_DIGITS:
        return None
    return next(iter(with_prefix(db, snapshot_id)), None)


def with_prefix(db: Database, prefix: str) -> list[SnapshotKey]:
    """Return the snapshots whose id starts with `prefix`."""
    if not 0 < len(prefix) <= _ID_DIGITS or not _HEX.issuperset(prefix):
        return []
    low, high = bytes.fromhex(prefix.ljust(_ID_DIGITS, "0")), bytes.fromhex(prefix.ljust(_ID_DIGITS, "f"))
    query = "SELECT session, adapter, seq FROM snapshot WHERE substr(id, 1, 3) BETWEEN ? AND ? AND id BETWEEN ? AND ?"
    return [SnapshotKey(*row) for row in db.run(query, low[:3], high[:3], low, high)]


def named(db: Database, name: str) -> list[int]:
    """Return the seqs of the snapshots that have this name."""
    return [seq for seq, _ in events.named_snapshots(db, name)]


def newest(db: Database, adapter: str, session_id: str) -> SnapshotKey | None:
    """Return a session's newest snapshot, if it has any."""
    row = db.one(
        "SELECT session, adapter, seq FROM snapshot WHERE session = ? AND adapter = ? ORDER BY seq DESC LIMIT 1",
        rows.find_value(db, session_id),
        rows.find_value(db, adapter),
    )
    return SnapshotKey(*row) if row else None


def seqs_of(db: Database, session: SessionKey) -> list[int]:
    """Return the seqs of a session's snapshots, oldest first."""
    query = "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? ORDER BY seq"
    return [seq for (seq,) in db.run(query, *session)]


def keys_of(db: Database, session: SessionKey) -> list[SnapshotKey]:
    """Return a session's snapshots, oldest first."""
    return [SnapshotKey(*session, seq) for seq in seqs_of(db, session)]


def latest(db: Database) -> list[int]:
    """Return the seq of the most recently captured snapshot, in a list of one or none."""
    seqs = [seq for (seq,) in db.run("SELECT snapshot FROM latest ORDER BY tick DESC, snapshot DESC LIMIT 1")]
    rows.require_integers(*seqs)
    return seqs


def select(db: Database, adapter: str | None, session_id: str | None, limit: int | None) -> list[int]:
    """Return the seqs of the snapshots that pass every given filter, newest first.

    The filters are split into scopes that each fit an index. The query of a scope walks its index backwards and stops
    at `limit`, and the results are merged.
    """
    scopes: list[dict[str, int | None]]
    if adapter is not None:
        scopes = [{"adapter": rows.find_value(db, adapter)}]
    elif session_id is not None:
        scopes = [{"adapter": adapter_id} for (adapter_id,) in db.run("SELECT DISTINCT adapter FROM latest")]
    else:
        scopes = [{}]
    table, session_term = "snapshot", {}
    if session_id is not None:
        table, session_term = "snapshot INDEXED BY snapshot_session", {"session": rows.find_value(db, session_id)}
    sql_limit = -1 if limit is None else min(limit, 1 << 62)
    seqs: list[int] = []
    for scope in scopes:
        terms = scope | session_term
        where = " AND ".join(f"{column} = ?" for column in terms) or "1"
        query = f"SELECT seq FROM {table} WHERE {where} ORDER BY seq DESC LIMIT ?"
        seqs += (seq for (seq,) in db.run(query, *terms.values(), sql_limit))
    rows.require_integers(*seqs)
    return sorted(seqs, reverse=True)[:limit]


def session_heads(db: Database, prefix: str = "") -> list[int]:
    """Return the seq of the newest snapshot of each session whose id starts with `prefix`, newest first."""
    if not prefix:
        return [seq for (seq,) in db.run("SELECT max(seq) FROM snapshot GROUP BY session, adapter ORDER BY 1 DESC")]
    encoded = rows.to_bytes(prefix)
    query = (
        "SELECT max(seq) FROM snapshot WHERE session IN (SELECT id FROM value WHERE substr(bytes, 1, ?) = ?)"
        " GROUP BY session, adapter ORDER BY 1 DESC"
    )
    return [seq for (seq,) in db.run(query, len(encoded), encoded)]


def stored_sessions(db: Database) -> dict[tuple[str, str], StoredSession]:
    """Return every session by its adapter and id, in one query that reads no snapshot whole."""
    query = f"""SELECT {_text("adapter")}, {_text("session")}, lower(hex(id)), count || '/' || total || '/' || hex(id),
        {_text("title")}, {_text("cwd")}, reader IS NOT NULL, {_IS_RECEIVED} FROM snapshot
        JOIN (SELECT max(seq) AS newest, count(*) AS count, sum(seq) AS total FROM snapshot GROUP BY session, adapter)
        ON seq = newest"""
    sessions = {}
    for adapter, session_id, newest_id, stamp, title, cwd, has_ir, received in db.run(query).fetchall():
        folder = None if cwd is None else rows.to_text(cwd)
        session = StoredSession(newest_id, stamp, rows.to_text(title or b""), folder, bool(has_ir), bool(received))
        sessions[rows.to_text(adapter), rows.to_text(session_id)] = session
    return sessions


def pin(db: Database, seq: int) -> None:
    """Flag a snapshot as the one that a user captured last.

    The flag's number is higher than any before it, and its upper bits are the highest seq of this moment. So no clock
    is needed to tell what has been added since.
    """
    (last,) = db.one("SELECT coalesce(max(n), 0) FROM mark WHERE kind = ?", rows.CAPTURED)
    rows.require_integers(last)
    rows.set_flag(db, rows.CAPTURED, seq, max(last + 1, (rows.next_seq(db) - 1) << PIN_ORDER_BITS))


def since_pin(db: Database, sessions: Iterable[tuple[str, str]]) -> tuple[list[int], list[AddedSnapshot]]:
    """Return the seq of the snapshot that was pinned last in these sessions, if any, and those added to them since."""
    names = {(rows.find_value(db, session[1]), rows.find_value(db, session[0])): session for session in sessions}
    query = (
        "SELECT session, adapter, seq, n FROM mark CROSS JOIN snapshot ON seq = subject WHERE kind = ? ORDER BY n DESC"
    )
    pins = db.run(query, rows.CAPTURED).fetchall()
    seq, number = next(((seq, n) for session, adapter, seq, n in pins if (session, adapter) in names), (None, 0))
    rows.require_integers(number)
    pinned_at = number >> PIN_ORDER_BITS
    query = f"""SELECT seq, lower(hex(id)), CAST(coalesce(updated, created) AS INT), CAST(created AS INT),
        {_IS_RECEIVED} FROM snapshot WHERE session = ? AND adapter = ? AND seq > ?"""
    added = {
        added_seq: AddedSnapshot(snapshot_id, *name, updated or 0, created or 0, bool(received))
        for key, name in names.items()
        for added_seq, snapshot_id, updated, created, received in db.run(query, *key, pinned_at).fetchall()
    }
    return [] if seq is None else [seq], [added[added_seq] for added_seq in sorted(added)]


def _text(column: str) -> str:
    return f"(SELECT bytes FROM value WHERE value.id = snapshot.{column})"


def last_observed(db: Database, key: SnapshotKey) -> list[int]:
    """Return the seq of the session's last snapshot up to this one that observed its folder, or an empty list."""
    query = f"""SELECT seq FROM snapshot INDEXED BY snapshot_session WHERE session = ?1 AND adapter = ?2 AND seq <= ?3
        AND cwd = (SELECT cwd FROM snapshot WHERE seq = ?3) AND length({_text("observed")}) > length('{{}}')
        ORDER BY seq DESC LIMIT 1"""
    return [seq for (seq,) in db.run(query, key.session, key.adapter, key.seq)]


def describe(db: Database, seqs: Iterable[int]) -> list[Snapshot]:
    """Load and verify the rows with these seqs, and return them as snapshots."""
    text = cache(partial(rows.load_text, db))
    snapshots = []
    for seq in seqs:
        row = rows.load(db, seq)
        (parent,) = db.one("SELECT lower(hex(id)) FROM snapshot WHERE seq = ?", row.parent) or (None,)
        snapshots.append(
            Snapshot(
                id=row.id.hex(),
                adapter=text(row.adapter),
                session_id=text(row.session),
                parent=parent,
                created=row.created,
                updated=row.updated,
                trigger=text(row.cause),
                names=events.names_of(db, row.id),
                title=text(row.title),
                cwd=None if row.cwd == rows.NONE else text(row.cwd),
                reader=row.reader,
            )
        )
    return snapshots


def shapes(db: Database, adapter: str, session_id: str) -> dict[str, Shape]:
    """Return the shape of each of a session's snapshots that has files, by snapshot id.

    This takes one pass over the session's entries. Loading the manifests would take one for each snapshot.
    """
    session = rows.find_value(db, session_id), rows.find_value(db, adapter)
    query = "SELECT seq, lower(hex(id)) FROM snapshot WHERE session = ? AND adapter = ? AND files ORDER BY seq"
    ids = dict(db.run(query, *session).fetchall())
    seqs = list(ids)
    shape_by_id = dict.fromkeys(ids.values(), Shape())
    first_files = (
        "SELECT since, until, length, digest FROM entry JOIN content ON id = content"
        " WHERE session = ? AND adapter = ? AND layer = ? AND follows = ?"
    )
    for number, layer in enumerate(LAYERS):
        for since, until, length, digest in db.run(first_files, *session, number, rows.NONE).fetchall():
            rows.require_integers(since, until, length)
            for seq in seqs[bisect_left(seqs, since) : bisect_left(seqs, until)]:
                shape = Shape(length, digest) if layer == NATIVE else shape_by_id[ids[seq]]
                shape_by_id[ids[seq]] = shape._replace(layers=(*shape.layers, layer))
    return shape_by_id


def add(db: Database, snapshot_id: str, capture: Capture, file_count: int) -> SnapshotKey:
    """Add a snapshot's row as the newest of its session. Raise `Forgotten` if it may not be brought back."""
    events.recall_or_refuse(db, snapshot_id, capture)
    parent = newest(db, capture.adapter, capture.session_id)
    adapter, session = rows.intern_value(db, capture.adapter), rows.intern_value(db, capture.session_id)
    row = rows.SnapshotRow(
        seq=rows.next_seq(db),
        id=bytes.fromhex(snapshot_id),
        adapter=adapter,
        session=session,
        parent=parent.seq if parent else None,
        created=now(),
        # A session can record any time. One that SQLite cannot hold must not stop the session from being saved.
        updated=capture.updated if capture.updated is not None and abs(capture.updated) < 1 << 63 else None,
        cause=rows.intern_value(db, capture.trigger),
        title=rows.intern_value(db, capture.title),
        cwd=rows.NONE if capture.cwd is None else rows.intern_value(db, capture.cwd),
        observed=rows.intern_value(db, capture.observed),
        files=file_count,
    )
    rows.add(db, row)
    return SnapshotKey.of(row)


def record_capture(db: Database, key: SnapshotKey, capture: Capture) -> Snapshot:
    """Apply a capture's trigger and name to its snapshot, update `latest`, and return the snapshot.

    Every capture does this, also that of an unchanged session.
    """
    row = rows.load(db, key.seq)
    # Several triggers can race to save one state. It gets the one that says most about it, whichever came first.
    if _TRIGGER_RANKS.get(capture.trigger, 0) > _TRIGGER_RANKS.get(rows.load_text(db, row.cause), 0):
        rows.update(db, key.seq, cause=rows.intern_value(db, capture.trigger))
    if capture.name is not None:
        events.give_name(db, row.id, capture.name)
    if capture.as_latest:
        return make_latest(db, key)
    query = "INSERT OR IGNORE INTO latest SELECT ?, ?, ?, coalesce(min(tick), 0) - 1 FROM latest"
    db.run(query, row.cwd, key.adapter, key.seq)
    return describe(db, [key.seq])[0]


def make_latest(db: Database, key: SnapshotKey) -> Snapshot:
    """Make a snapshot the one that was captured last, and return it."""
    snapshot = describe(db, [key.seq])[0]
    # The tick is a counter rather than the time, since clocks can tie and step back.
    tick = "SELECT coalesce(max(tick), 0) + 1 FROM latest"
    db.run(f"REPLACE INTO latest SELECT cwd, adapter, seq, ({tick}) FROM snapshot WHERE seq = ?", key.seq)
    return snapshot


def flag_truncations(db: Database, session: SessionKey) -> None:
    """Flag each of a session's snapshots after which the main file, or all files together, shrank.

    Pruning spares these. A flag is needed because the shorter snapshot may be removed, and the next be longer again.
    """
    _flag_pre_truncation(db, keys_of(db, session))


def flag_rollback(db: Database, newest: SnapshotKey | None, current: SnapshotKey) -> None:
    """Flag the `newest` snapshot if its session has shrunk back to an earlier one, which no new snapshot shows."""
    if newest and newest != current:
        _flag_pre_truncation(db, [newest, current])


def remove(db: Database, session: SessionKey, seqs: Collection[int]) -> None:
    """Delete snapshots of a session, and the entries that only they used. The caller holds the write lock.

    A snapshot that loses its parent gets the remaining one before it as its new parent.
    """
    previous = None
    for seq in seqs_of(db, session):
        if seq in seqs:
            db.run("DELETE FROM snapshot WHERE seq = ?", seq)
            db.run("DELETE FROM mark WHERE kind IN (?, ?, ?) AND subject = ?", *rows.SNAPSHOT_FLAGS, seq)
            continue
        with suppress(Damage):  # A damaged neighbour must not make a snapshot impossible to delete.
            if rows.load(db, seq).parent in seqs:
                rows.update(db, seq, parent=previous)
        previous = seq
    db.run(
        "DELETE FROM entry WHERE session = ?1 AND adapter = ?2 AND NOT EXISTS (SELECT 1 FROM snapshot"
        " WHERE session = ?1 AND adapter = ?2 AND seq >= since AND seq < until AND files)",
        *session,
    )
    db.run(
        "UPDATE latest SET snapshot = (SELECT max(seq) FROM snapshot WHERE cwd = latest.cwd AND adapter = ?1)"
        " WHERE adapter = ?1 AND snapshot NOT IN (SELECT seq FROM snapshot)",
        session.adapter,
    )
    db.run("DELETE FROM latest WHERE snapshot IS NULL")


def _flag_pre_truncation(db: Database, keys: list[SnapshotKey]) -> None:
    """Flag each of these snapshots whose main file, or all files together, is longer than in the next one."""
    sizes = []
    for key in keys:
        with suppress(Damage):
            if lengths := [file.length for file in manifest.native_files(db, key)]:
                sizes.append((key.seq, lengths[0], sum(lengths)))
    for (seq, main, total), (_, next_main, next_total) in pairwise(sizes):
        if next_main < main or next_total < total:
            rows.set_flag(db, rows.PRE_TRUNCATION, seq, 1)
