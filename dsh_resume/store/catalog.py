"""Adds, finds, lists and removes snapshots' rows."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

from dsh_resume.store import events, manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import LAYERS, MANUAL, MID_TURN, NATIVE, TURN_END, Capture, Damage, Shape, Snapshot, now

_ID_DIGITS = 32

_HEX = frozenset("0123456789abcdef")


def with_prefix(db: Database, prefix: str) -> list[Key]:
    if not 0 < len(prefix) <= _ID_DIGITS or not _HEX.issuperset(prefix):
        return []
    low, high = (bytes.fromhex(prefix.ljust(_ID_DIGITS, digit)) for digit in "0f")
    query = "SELECT session, adapter, seq FROM snapshot WHERE substr(id, 1, 3) BETWEEN ? AND ? AND id BETWEEN ? AND ?"
    return [Key(*row) for row in db.run(query, low[:3], high[:3], low, high)]


def find(db: Database, snapshot_id: str) -> Key | None:
    return next(iter(with_prefix(db, snapshot_id)), None) if len(snapshot_id) == _ID_DIGITS else None


def named(db: Database, name: str) -> list[int]:
    return [seq for seq, _ in events.named_snapshots(db, name)]


def newest(db: Database, adapter: str, session_id: str) -> Key | None:
    row = db.one(
        "SELECT session, adapter, seq FROM snapshot WHERE session = ? AND adapter = ? ORDER BY seq DESC LIMIT 1",
        rows.find_value(db, session_id),
        rows.find_value(db, adapter),
    )
    return Key(*row) if row else None


def add(db: Database, snapshot_id: str, capture: Capture, files: int) -> Key:
    events.admit(db, snapshot_id, capture)
    parent = newest(db, capture.adapter, capture.session_id)
    adapter, session = rows.intern_value(db, capture.adapter), rows.intern_value(db, capture.session_id)
    row = rows.Row(
        seq=rows.next_seq(db),
        id=bytes.fromhex(snapshot_id),
        adapter=adapter,
        session=session,
        parent=parent.seq if parent else None,
        created=now(),
        # A session's own clock can say anything, and must not cost its bytes.
        updated=capture.updated if capture.updated is not None and abs(capture.updated) < 1 << 63 else None,
        cause=rows.intern_value(db, capture.trigger),
        title=rows.intern_value(db, capture.title),
        cwd=rows.NONE if capture.cwd is None else rows.intern_value(db, capture.cwd),
        observed=rows.intern_value(db, capture.observed),
        files=files,
    )
    rows.add(db, row)
    return Key(session, adapter, row.seq)


def mark_captured(db: Database, key: Key, capture: Capture) -> Snapshot:
    """What every capture does, also of an unchanged session."""
    row = rows.load(db, key.seq)
    # Several triggers can race to one state. It gets the one that says most about it, whichever came first.
    ranks = {MID_TURN: -1, TURN_END: 1, MANUAL: 2}
    if ranks.get(capture.trigger, 0) > ranks.get(rows.text_value(db, row.cause), 0):
        rows.change(db, key.seq, cause=rows.intern_value(db, capture.trigger))
    if capture.name is not None:
        events.give_name(db, row.id, capture.name)
    # A counter and not the time: clocks tie, and step back.
    query = "REPLACE INTO latest SELECT ?, ?, ?, coalesce(max(tick), 0) + 1 FROM latest"
    if not capture.as_latest:
        query = "INSERT OR IGNORE INTO latest SELECT ?, ?, ?, coalesce(min(tick), 0) - 1 FROM latest"
    db.run(query, row.cwd, key.adapter, key.seq)
    return describe(db, [key.seq])[0]


def _places(db: Database, adapter: str | None, cwds: Collection[str] | None) -> list[tuple[int, int, int, int]]:
    """(tick, snapshot, cwd, adapter) of each folder and adapter that fit and have snapshots."""
    query = "SELECT tick, snapshot, cwd, adapter FROM latest"
    if cwds is None:
        places = db.run(query).fetchall()
    else:
        places = [place for cwd in set(cwds) for place in db.run(f"{query} WHERE cwd = ?", rows.find_value(db, cwd))]
    if adapter is not None:
        wanted = rows.find_value(db, adapter)
        places = [place for place in places if place[3] == wanted]
    for tick, *place in places:  # What is not kept as the latest counts downwards, past zero.
        rows.integers(abs(tick) if isinstance(tick, int) else tick, *place)
    return places


def latest(db: Database, adapter: str | None, cwds: Collection[str] | None) -> list[int]:
    return [max(places)[1]] if (places := _places(db, adapter, cwds)) else []


def page(
    db: Database, adapter: str | None, session_id: str | None, cwds: Collection[str] | None, limit: int | None
) -> list[int]:
    """Newest first. Each query walks one index backwards and stops at `limit`; their results are merged."""
    scopes: list[dict[str, int | None]]
    if cwds is not None:
        scopes = [{"cwd": cwd, "adapter": agent} for _, _, cwd, agent in _places(db, adapter, cwds)]
    elif adapter is not None:
        scopes = [{"adapter": rows.find_value(db, adapter)}]
    elif session_id is not None:
        scopes = [{"adapter": agent} for (agent,) in db.run("SELECT DISTINCT adapter FROM latest")]
    else:
        scopes = [{}]
    table, session = "snapshot", {}
    if session_id is not None:
        table, session = "snapshot INDEXED BY snapshot_session", {"session": rows.find_value(db, session_id)}
    found: list[int] = []
    for scope in scopes:
        terms = scope | session
        where = " AND ".join(f"{column} = ?" for column in terms) or "1"
        query = f"SELECT seq FROM {table} WHERE {where} ORDER BY seq DESC LIMIT ?"
        found += (seq for (seq,) in db.run(query, *terms.values(), -1 if limit is None else min(limit, 1 << 62)))
    rows.integers(*found)
    return sorted(found, reverse=True)[:limit]


def session_heads(db: Database, prefix: str = "") -> list[int]:
    if not prefix:
        return [seq for (seq,) in db.run("SELECT max(seq) FROM snapshot GROUP BY session, adapter ORDER BY 1 DESC")]
    start = rows.to_bytes(prefix)
    query = (
        "SELECT max(seq) FROM snapshot WHERE session IN (SELECT id FROM value WHERE substr(bytes, 1, ?) = ?)"
        " GROUP BY session, adapter ORDER BY 1 DESC"
    )
    return [seq for (seq,) in db.run(query, len(start), start)]


def folders(db: Database) -> list[str]:
    return [rows.text_value(db, cwd) for cwd in {place[2] for place in _places(db, None, None)} - {rows.NONE}]


def describe(db: Database, seqs: Iterable[int]) -> list[Snapshot]:
    text = cache(partial(rows.text_value, db))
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
    """By id. One pass over the session's entries, where a manifest for each snapshot would take one each."""
    session = rows.find_value(db, session_id), rows.find_value(db, adapter)
    query = "SELECT seq, lower(hex(id)) FROM snapshot WHERE session = ? AND adapter = ? AND files ORDER BY seq"
    ids = dict(db.run(query, *session).fetchall())
    seqs, found = list(ids), dict.fromkeys(ids.values(), Shape())
    query = (
        "SELECT since, until, length, digest FROM entry JOIN content ON id = content"
        " WHERE session = ? AND adapter = ? AND layer = ? AND follows = ?"
    )
    for number, layer in enumerate(LAYERS):
        for since, until, length, digest in db.run(query, *session, number, rows.NONE).fetchall():
            rows.integers(since, until, length)
            for seq in seqs[bisect_left(seqs, since) : bisect_left(seqs, until)]:
                shape = Shape(length, digest) if layer == NATIVE else found[ids[seq]]
                found[ids[seq]] = shape._replace(layers=(*shape.layers, layer))
    return found


Session = tuple[int, int]  # the values `session` and `adapter`


def seqs_of(db: Database, session: Session) -> list[int]:
    """Oldest first."""
    return [
        seq for (seq,) in db.run("SELECT seq FROM snapshot WHERE session = ? AND adapter = ? ORDER BY seq", *session)
    ]


def mark_fuller(db: Database, session: Session) -> None:
    """Marks each snapshot after which the main file, or all files together, shrank.

    It takes a mark, because the shrunken snapshot may be removed and the next one be longer again.
    """
    _mark_shrinking(db, [Key(*session, seq) for seq in seqs_of(db, session)])


def mark_return(db: Database, newest: Key | None, found: Key) -> None:
    """A session that is back at an earlier snapshot has shrunk too, although no new snapshot shows it."""
    if newest and newest != found:
        _mark_shrinking(db, [newest, found])


def _mark_shrinking(db: Database, keys: list[Key]) -> None:
    sizes = []
    for key in keys:
        with suppress(Damage):
            if lengths := [file.length for file in manifest.native(db, key)]:
                sizes.append((key.seq, lengths[0], sum(lengths)))
    for (seq, main, total), (_, next_main, next_total) in pairwise(sizes):
        if next_main < main or next_total < total:
            rows.set_flag(db, rows.FULLER, seq, 1)


def remove(db: Database, session: Session, doomed: Collection[int]) -> None:
    """Under the write lock. The others close ranks: each gets the one before it as its parent."""
    previous = None
    for seq in seqs_of(db, session):
        if seq in doomed:
            db.run("DELETE FROM snapshot WHERE seq = ?", seq)
            db.run("DELETE FROM mark WHERE kind IN (?, ?) AND subject = ?", *rows.OF_SNAPSHOTS, seq)
            continue
        with suppress(Damage):  # a damaged neighbour must not make a snapshot undeletable
            if rows.load(db, seq).parent in doomed:
                rows.change(db, seq, parent=previous)
        previous = seq
    db.run(
        "DELETE FROM entry WHERE session = ?1 AND adapter = ?2 AND NOT EXISTS (SELECT 1 FROM snapshot"
        " WHERE session = ?1 AND adapter = ?2 AND seq >= since AND seq < until AND files)",
        *session,
    )
    db.run(
        "UPDATE latest SET snapshot = (SELECT max(seq) FROM snapshot WHERE cwd = latest.cwd AND adapter = ?1)"
        " WHERE adapter = ?1 AND snapshot NOT IN (SELECT seq FROM snapshot)",
        session[1],
    )
    db.run("DELETE FROM latest WHERE snapshot IS NULL")
