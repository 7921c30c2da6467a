"""Snapshot rows: adding, naming, finding and listing them."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cache, partial

from dsh_resume.store import deletions, names, rows, values
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import LAYERS, MANUAL, MID_TURN, NATIVE, TURN_END, Capture, Shape, Snapshot, now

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
    return [seq for seq, _ in names.bearers(db, name)]


def newest(db: Database, adapter: str, session_id: str) -> Key | None:
    row = db.one(
        "SELECT session, adapter, seq FROM snapshot WHERE session = ? AND adapter = ? ORDER BY seq DESC LIMIT 1",
        values.find(db, session_id),
        values.find(db, adapter),
    )
    return Key(*row) if row else None


def add(db: Database, snapshot_id: str, capture: Capture, files: int) -> Key:
    deletions.admit(db, snapshot_id, capture)
    parent = newest(db, capture.adapter, capture.session_id)
    adapter, session = values.intern(db, capture.adapter), values.intern(db, capture.session_id)
    row = rows.Row(
        seq=rows.next_seq(db),
        id=bytes.fromhex(snapshot_id),
        adapter=adapter,
        session=session,
        parent=parent.seq if parent else None,
        created=now(),
        # A session's own clock can say anything, and must not cost its bytes.
        updated=capture.updated if capture.updated is not None and abs(capture.updated) < 1 << 63 else None,
        cause=values.intern(db, capture.trigger),
        title=values.intern(db, capture.title),
        cwd=values.NONE if capture.cwd is None else values.intern(db, capture.cwd),
        observed=values.intern(db, capture.observed),
        files=files,
    )
    rows.add(db, row)
    return Key(session, adapter, row.seq)


def mark_captured(db: Database, key: Key, capture: Capture) -> Snapshot:
    """What every capture does, also of an unchanged session."""
    row = rows.load(db, key.seq)
    # Several triggers can race to one state. It gets the one that says most about it, whichever came first.
    ranks = {MID_TURN: -1, TURN_END: 1, MANUAL: 2}
    if ranks.get(capture.trigger, 0) > ranks.get(values.text(db, row.cause), 0):
        rows.change(db, key.seq, cause=values.intern(db, capture.trigger))
    if capture.name is not None:
        names.give(db, row.id, capture.name)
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
        places = [place for cwd in set(cwds) for place in db.run(f"{query} WHERE cwd = ?", values.find(db, cwd))]
    if adapter is not None:
        wanted = values.find(db, adapter)
        places = [place for place in places if place[3] == wanted]
    for tick, *place in places:  # What is not kept as the latest counts downwards, past zero.
        values.integers(abs(tick) if isinstance(tick, int) else tick, *place)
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
        scopes = [{"adapter": values.find(db, adapter)}]
    elif session_id is not None:
        scopes = [{"adapter": agent} for (agent,) in db.run("SELECT DISTINCT adapter FROM latest")]
    else:
        scopes = [{}]
    table, session = "snapshot", {}
    if session_id is not None:
        table, session = "snapshot INDEXED BY snapshot_session", {"session": values.find(db, session_id)}
    found: list[int] = []
    for scope in scopes:
        terms = scope | session
        where = " AND ".join(f"{column} = ?" for column in terms) or "1"
        query = f"SELECT seq FROM {table} WHERE {where} ORDER BY seq DESC LIMIT ?"
        found += (seq for (seq,) in db.run(query, *terms.values(), -1 if limit is None else min(limit, 1 << 62)))
    values.integers(*found)
    return sorted(found, reverse=True)[:limit]


def session_heads(db: Database, prefix: str = "") -> list[int]:
    if not prefix:
        return [seq for (seq,) in db.run("SELECT max(seq) FROM snapshot GROUP BY session, adapter ORDER BY 1 DESC")]
    start = values.to_bytes(prefix)
    query = (
        "SELECT max(seq) FROM snapshot WHERE session IN (SELECT id FROM value WHERE substr(bytes, 1, ?) = ?)"
        " GROUP BY session, adapter ORDER BY 1 DESC"
    )
    return [seq for (seq,) in db.run(query, len(start), start)]


def folders(db: Database) -> list[str]:
    return [values.text(db, cwd) for cwd in {place[2] for place in _places(db, None, None)} - {values.NONE}]


def describe(db: Database, seqs: Iterable[int]) -> list[Snapshot]:
    text = cache(partial(values.text, db))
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
                names=names.of(db, row.id),
                title=text(row.title),
                cwd=None if row.cwd == values.NONE else text(row.cwd),
                reader=row.reader,
            )
        )
    return snapshots


def shapes(db: Database, adapter: str, session_id: str) -> dict[str, Shape]:
    """By id. One pass over the session's entries, where a manifest for each snapshot would take one each."""
    session = values.find(db, session_id), values.find(db, adapter)
    query = "SELECT seq, lower(hex(id)) FROM snapshot WHERE session = ? AND adapter = ? AND files ORDER BY seq"
    ids = dict(db.run(query, *session).fetchall())
    seqs, found = list(ids), dict.fromkeys(ids.values(), Shape())
    query = (
        "SELECT since, until, length, digest FROM entry JOIN content ON id = content"
        " WHERE session = ? AND adapter = ? AND layer = ? AND follows = ?"
    )
    for number, layer in enumerate(LAYERS):
        for since, until, length, digest in db.run(query, *session, number, values.NONE).fetchall():
            values.integers(since, until, length)
            for seq in seqs[bisect_left(seqs, since) : bisect_left(seqs, until)]:
                shape = Shape(length, digest) if layer == NATIVE else found[ids[seq]]
                found[ids[seq]] = shape._replace(layers=(*shape.layers, layer))
    return found
