"""Deleting the contents, bytes and values that no snapshot uses. All of it happens under the write lock."""

from contextlib import suppress

from dsh_resume.store import marks, recoding
from dsh_resume.store.database import Database
from dsh_resume.store.model import Damage
from dsh_resume.store.unpacking import Span, Unpacker
from dsh_resume.store.values import integers

_USES = "SELECT stream, length FROM content UNION ALL SELECT nodes, nodes_length FROM snapshot WHERE reader NOT NULL"
_VALUE_COLUMNS = {
    "snapshot": ("adapter", "session", "cause", "title", "cwd", "observed", "head"),
    "entry": ("name", "follows"),
    "event": ("value", "machine"),
}


def check_references(db: Database) -> None:
    """A garbled reference makes what it meant look unused, and sweeping would make that loss final."""
    for query in (
        "SELECT 1 FROM entry WHERE content NOT IN (SELECT id FROM content)",
        f"SELECT 1 FROM ({_USES}) AS used LEFT JOIN stream ON id = used.stream"
        " WHERE id IS NULL OR used.length > stream.length",
    ):
        if db.one(query):
            raise Damage("a row refers to bytes that are not there")


def sweep(db: Database, *, erase: bool) -> None:
    """To `erase`, bytes go even if other streams are compressed against them: those are rewritten first."""
    db.run("DELETE FROM content WHERE id NOT IN (SELECT content FROM entry WHERE content NOT NULL)")
    needed = _needed(db, bases=not erase)
    changed = erase and _rebase(db, needed)
    for stream, length in db.run("SELECT id, length FROM stream").fetchall():
        if stream in needed and needed[stream] < length:
            _cut(db, stream, needed[stream], erase=erase)
            changed = True
    for (stream,) in db.run("SELECT id FROM stream").fetchall():
        if stream not in needed:
            db.run("DELETE FROM extent WHERE stream = ?", stream)
            db.run("DELETE FROM stream WHERE id = ?", stream)
            marks.drop(db, marks.REPACKED, stream)
            changed = True
    if changed:
        db.run("DELETE FROM landmark WHERE stream NOT IN (SELECT id FROM stream)")
        marks.count(db, marks.SWEEPS)
    used = " UNION ".join(
        f"SELECT {column} FROM {table} WHERE {column} NOT NULL"
        for table, columns in _VALUE_COLUMNS.items()
        for column in columns
    )
    db.run(f"DELETE FROM value WHERE id NOT IN ({used})")


def _needed(db: Database, *, bases: bool) -> dict[int, int]:
    """How much of each stream is used: by snapshots, by branches and, if asked, as a base."""
    needed: dict[int, int] = {}
    wanted = db.run(f"SELECT stream, max(length) FROM ({_USES}) GROUP BY stream").fetchall()
    while wanted:
        stream, length = wanted.pop()
        integers(stream, length)
        if length <= needed.get(stream, -1):
            continue
        needed[stream] = length
        wanted += db.run("SELECT parent, min(shared, ?) FROM stream WHERE id = ? AND parent NOT NULL", length, stream)
        if bases:
            wanted += db.run(
                "SELECT base, max(base_start + base_length) FROM extent"
                " WHERE stream = ? AND start < ? AND base NOT NULL GROUP BY base",
                stream,
                length,
            )
    return needed


def _rebase(db: Database, needed: dict[int, int]) -> bool:
    """Rewrites each extent whose base reaches into bytes that go, against the part of that base which stays."""
    unpacker, changed = Unpacker(db), False
    query = "SELECT stream, start, length, base, base_start, base_length FROM extent WHERE base NOT NULL ORDER BY 1, 2"
    for stream, start, length, base, base_start, base_length in db.run(query).fetchall():
        with suppress(Damage):  # what cannot be decoded now loses nothing with its base
            integers(start, length, base_start, base_length)
            left = needed.get(base, 0) - base_start
            if start < needed.get(stream, 0) and (left < base_length or base not in needed):
                clipped = Span(base, base_start, left) if left > 0 else None
                extent, frame = recoding.recode(unpacker, Span(stream, start, length), clipped)
                db.run(
                    "UPDATE extent SET history = ?, base = ?, base_start = ?, base_length = ?, frame = ?"
                    " WHERE stream = ? AND start = ?",
                    *(extent.history, extent.base, extent.base_start, extent.base_length, frame, stream, start),
                )
                _reopen(db, stream, start)
                changed = True
    return changed


def _cut(db: Database, stream: int, length: int, *, erase: bool) -> None:
    """A damaged extent cannot be split. Erasing drops it whole."""
    try:
        last = recoding.extents(db, stream, length, length)
        unpacker = Unpacker(db)
        shortened = [
            recoding.recode(
                unpacker, Span(stream, old.start, length - old.start), recoding.base_of(old), raw=old.crc is not None
            )
            for old, _ in last[:1]  # it replaces any that overlap it
        ]
    except Damage:
        if not erase:
            raise
        shortened = []
    db.run("DELETE FROM extent WHERE stream = ? AND start + length > ?", stream, length)
    for recoded in shortened:
        recoding.put(db, stream, recoded)
    if erase:  # they may be checksums of what goes, and a short secret can be guessed from one
        db.run("DELETE FROM landmark WHERE stream = ?", stream)
    db.run("UPDATE stream SET length = ?1, shared = min(shared, ?1) WHERE id = ?2", length, stream)
    _reopen(db, stream, shortened[0].extent.start if shortened else length)


def _reopen(db: Database, stream: int, position: int) -> None:
    db.run("UPDATE mark SET n = min(n, ?) WHERE kind = ? AND subject = ?", position, marks.REPACKED, stream)
