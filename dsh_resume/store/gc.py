"""Prunes and forgets snapshots, and deletes what none uses, while other processes are using the store."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, pairwise
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, events, ir_cache, manifest, repack, rows, verify
from dsh_resume.store.catalog import Session
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Span, Unpacker
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import MANUAL, MID_TURN, Damage, now
from dsh_resume.store.rows import integers

OriginOf = Callable[[bytes], str | None]
"""Given an IR's head, the id of the snapshot that its session was restored from."""


class Provenance:
    """The snapshots that restored sessions came from. It reads each head once, however often it is asked."""

    def __init__(self, db: Database, origin_of: OriginOf) -> None:
        self._db, self._origin_of = db, origin_of
        self._unread: list[int] = []
        self._newest = 0
        self.of_stored: dict[Session, set[str]] = {}

    def update(self) -> None:
        db = self._db
        seqs = [*self._unread, *(seq for (seq,) in db.run("SELECT seq FROM snapshot WHERE seq > ?", self._newest))]
        self._unread, self._newest = [], max([self._newest, *seqs])
        for seq in seqs:
            with suppress(Damage):  # a head that cannot be read leads no restore anywhere
                row = rows.load(db, seq)
                if row.reader is None:
                    self._unread.append(seq)
                elif origin := self._origin_of(ir_cache.load_head(db, row)):
                    self.of_stored.setdefault((row.session, row.adapter), set()).add(origin)

    def origins(self) -> set[str]:
        self.update()
        written = {rows.to_text(origin) for (origin,) in self._db.run("SELECT origin FROM written")}
        return written.union(*self.of_stored.values())


def over_limit(db: Database, session: Session, limit: int) -> bool:
    query = "SELECT count(*) FROM snapshot WHERE session = ? AND adapter = ? AND cause IS NOT ?"
    return bool(db.one(query, *session, rows.find_value(db, MANUAL))[0] > limit)


def surplus(db: Database, session: Session, limit: int, provenance: Provenance, workspace_days: int) -> set[int]:
    """Under the write lock. Protected snapshots count towards the limit, and stay even beyond it."""
    catalog.mark_fuller(db, session)
    snapshots = [rows.load(db, seq) for seq in catalog.seqs_of(db, session)]
    automatic = [row for row in snapshots if rows.text_value(db, row.cause) != MANUAL]
    protected = _protected(db, snapshots, provenance, workspace_days)
    mid_turn = rows.find_value(db, MID_TURN)
    candidates = sorted((row.cause != mid_turn, row.seq) for row in automatic if row.seq not in protected)
    return {seq for _, seq in candidates[: max(0, len(automatic) - limit)]}


def _workspace_holders(db: Database, snapshots: list[rows.Row], days: int) -> set[int]:
    """The recent snapshots at which the workspace changed. A rewind looks back, so the first of a run serves all."""
    since = now() - days * 86_400_000
    recent = (Key(row.session, row.adapter, row.seq) for row in snapshots if days and row.created > since)
    states = [(key.seq, state) for key in recent if (state := manifest.workspace_content(db, key))]
    return {next(run)[0] for _, run in groupby(states, key=lambda each: each[1])}


def _protected(db: Database, snapshots: list[rows.Row], provenance: Provenance, workspace_days: int) -> set[int]:
    """Every reason to keep an automatic snapshot is one line of `rules`."""
    origins = provenance.origins()
    damaged = {row.seq for row in snapshots if verify.is_damaged(db, Key(row.session, row.adapter, row.seq))}
    last_intact = {row.seq for row, later in pairwise(snapshots) if later.seq in damaged} - damaged
    holders = _workspace_holders(db, snapshots, workspace_days)
    rules: list[Callable[[rows.Row], object]] = [
        lambda row: events.names_of(db, row.id),
        lambda row: row is snapshots[-1],
        lambda row: db.one("SELECT 1 FROM latest WHERE cwd = ? AND snapshot = ?", row.cwd, row.seq),  # gone back to
        lambda row: rows.get_flag(db, rows.FULLER, row.seq),
        lambda row: row.seq in last_intact,
        lambda row: row.id.hex() in origins,
        lambda row: row.seq in holders,
    ]
    return {row.seq for row in snapshots if any(rule(row) for rule in rules)}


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
            rows.drop_flag(db, rows.REPACKED, stream)
            changed = True
    if changed:
        db.run("DELETE FROM landmark WHERE stream NOT IN (SELECT id FROM stream)")
        rows.increment_flag(db, rows.SWEEPS)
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
                extent, frame = repack.recode(unpacker, Span(stream, start, length), clipped)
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
        last = repack.extents(db, stream, length, length)
        unpacker = Unpacker(db)
        shortened = [
            repack.recode(
                unpacker, Span(stream, old.start, length - old.start), repack.base_of(old), raw=old.crc is not None
            )
            for old, _ in last[:1]  # it replaces any that overlap it
        ]
    except Damage:
        if not erase:
            raise
        shortened = []
    db.run("DELETE FROM extent WHERE stream = ? AND start + length > ?", stream, length)
    for recoded in shortened:
        repack.put(db, stream, recoded)
    if erase:  # they may be checksums of what goes, and a short secret can be guessed from one
        db.run("DELETE FROM landmark WHERE stream = ?", stream)
    db.run("UPDATE stream SET length = ?1, shared = min(shared, ?1) WHERE id = ?2", length, stream)
    _reopen(db, stream, shortened[0].extent.start if shortened else length)


def _reopen(db: Database, stream: int, position: int) -> None:
    db.run("UPDATE mark SET n = min(n, ?) WHERE kind = ? AND subject = ?", position, rows.REPACKED, stream)


_REBUILT_UP_TO = 256 << 20  # rebuilding also fills half-empty pages, but holds the write lock for a whole copy

_PAGES_AT_ONCE = 16 << 10

_TRIVIAL = 256  # unrelated sessions have equal files below this size

_STREAMS = """
WITH RECURSIVE held (id) AS (
    SELECT stream FROM entry JOIN content ON id = content WHERE session = ?1 AND adapter = ?2
    UNION SELECT nodes FROM snapshot WHERE session = ?1 AND adapter = ?2 AND reader NOT NULL
    UNION SELECT parent FROM stream JOIN held USING (id) WHERE parent NOT NULL)
"""

_SHARERS = f"""{_STREAMS}, kin (id) AS (
    SELECT id FROM held
    UNION SELECT stream FROM extent WHERE base IN held
    UNION SELECT base FROM extent WHERE stream IN held AND base NOT NULL
    UNION SELECT stream.id FROM stream JOIN kin ON parent = kin.id)
SELECT DISTINCT session, adapter FROM entry JOIN content ON id = content WHERE stream IN kin AND length >= {_TRIVIAL}
"""


class SessionName(NamedTuple):
    adapter: str
    session_id: str


class Collector:
    """Each method is durable when it returns, may be killed at any moment, and costs little if there is no work."""

    def __init__(self, db: Database, origin_of: OriginOf) -> None:
        self._db = db
        self._provenance = Provenance(db, origin_of)

    def size(self) -> int:
        """The bytes of the store's pages, in its file or still in its log."""
        if not self._db.exists():
            return 0
        with self._db.reading():
            return int(self._db.one("PRAGMA page_count")[0] * self._db.one("PRAGMA page_size")[0])

    def sessions(self) -> list[SessionName]:
        if not self._db.exists():
            return []
        with self._db.checked(), self._db.reading():
            return [self._name(each) for each in self._db.run("SELECT DISTINCT session, adapter FROM snapshot")]

    def prune(self, name: SessionName, limit: int, *, thorough: bool = False, workspace_days: int = 0) -> int:
        """Applies retention, and returns how many snapshots went. `sweep` frees their bytes.

        If `thorough`, it first reads the session, and prunes nothing of a damaged one. A snapshot that alone holds a
        workspace state stays for `workspace_days`.
        """
        db = self._db
        if not db.exists():
            return 0
        with db.checked():
            with db.reading():
                session = self._session(name)
                if not over_limit(db, session, limit):
                    return 0
                if thorough:
                    verify.prove_files(db, (Key(*session, seq) for seq in catalog.seqs_of(db, session)))
                self._provenance.update()  # the slow part, before others have to wait
            with db.writing():
                session = self._session(name)
                doomed = surplus(db, session, limit, self._provenance, workspace_days)
                catalog.remove(db, session, doomed)
        return len(doomed)

    def sweep(self) -> None:
        """Deletes the bytes that nothing uses."""
        with self._db.checked(), self._db.writing():
            check_references(self._db)
            sweep(self._db, erase=False)

    def pending(self, name: SessionName, *, thorough: bool) -> list[Span]:
        """The blocks to `repack`. Unless `thorough`, one that has barely grown since its repacking is left out."""
        db = self._db
        with db.checked(), db.reading():
            streams = db.run(f"{_STREAMS} SELECT id FROM held ORDER BY id", *self._session(name)).fetchall()
            return [block for (stream,) in streams for block in repack.pending(db, stream, thorough=thorough)]

    def repack(self, block: Span) -> None:
        with self._db.checked():
            repack.repack(self._db, block)

    def shrink(self) -> None:
        """Gives free pages back to the file system, and finishes an erasure that was cut short."""
        db = self._db
        with db.explained():
            for _ in range(0, db.one("PRAGMA freelist_count")[0], _PAGES_AT_ONCE):
                db.script(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            if rows.get_flag(db, rows.UNSCRUBBED):
                self._scrub()
            elif self.size() <= _REBUILT_UP_TO:
                db.run("VACUUM")
            db.one("PRAGMA wal_checkpoint(PASSIVE)")

    def is_forgotten(self, name: SessionName) -> bool:
        """Whether an automatic capture of this session would be refused."""
        if not self._db.exists():
            return False
        with self._db.reading():
            return events.is_forgotten(self._db, events.session_subject(*name))

    def ids(self, name: SessionName) -> list[str]:
        """A session's snapshots, oldest first. This and `ids_starting` read no row that may be damaged."""
        if not self._db.exists():
            return []
        with self._db.reading():
            return [self._id(seq) for seq in catalog.seqs_of(self._db, self._session(name))]

    def ids_starting(self, prefix: str) -> list[str]:
        if not self._db.exists():
            return []
        with self._db.reading():
            return [self._id(key.seq) for key in catalog.with_prefix(self._db, prefix)]

    def relatives(self, name: SessionName) -> list[SessionName]:
        """The other stored sessions that share bytes with this one, or were restored from it."""
        db, ids = self._db, set(self.ids(name))
        if not ids:
            return []
        with db.checked(), db.reading():
            session = self._session(name)
            self._provenance.update()
            found = {each for each, origins in self._provenance.of_stored.items() if origins & ids}
            return sorted(map(self._name, found.union(db.run(_SHARERS, *session)) - {session}))

    def forget(self, snapshot_ids: Collection[str], *, as_event: bool = True) -> None:
        """Without `as_event`, it carries out a deletion that another machine's event records."""
        db = self._db
        with self._erasing():
            doomed: dict[Session, set[int]] = {}
            for snapshot_id in snapshot_ids:
                if key := catalog.find(db, snapshot_id):
                    doomed.setdefault((key.session, key.adapter), set()).add(key.seq)
                    if as_event:
                        events.record_deletion(db, bytes.fromhex(snapshot_id), events.SNAPSHOT)
                    else:
                        events.drop_labels(db, bytes.fromhex(snapshot_id))
            for session, seqs in doomed.items():
                catalog.mark_fuller(db, session)
                catalog.remove(db, session, seqs)

    def forget_session(self, name: SessionName) -> list[str]:
        """Returns the ids of its snapshots. A session without any is still barred from automatic capture."""
        db = self._db
        with self._erasing():
            ids, session = self.ids(name), self._session(name)
            for snapshot_id in ids:
                events.drop_labels(db, bytes.fromhex(snapshot_id))
            catalog.remove(db, session, set(catalog.seqs_of(db, session)))
            db.run("DELETE FROM written WHERE adapter = ? AND session = ?", *map(rows.to_bytes, name))
            events.record_deletion(db, events.session_subject(*name), events.SESSION)
        return ids

    @contextmanager
    def _erasing(self) -> Iterator[None]:
        db = self._db
        with db.checked(), db.writing():
            yield
            sweep(db, erase=True)
            rows.increment_flag(db, rows.UNSCRUBBED)
        self._scrub()

    def _scrub(self) -> None:
        """Rebuilds the file: earlier writes left old bytes in free pages, in the gaps of others, and in the log."""
        db = self._db
        try:
            with db.explained():
                erasures = rows.get_flag(db, rows.UNSCRUBBED)
                db.run("VACUUM")
                if db.one("PRAGMA wal_checkpoint(TRUNCATE)")[0]:
                    raise DshError(f"Another process keeps reading {db.file}.", hint="Close that process.")
                db.run("DELETE FROM mark WHERE kind = ? AND n = ?", rows.UNSCRUBBED, erasures)
        except DshError as error:
            raise DshError(
                f"The snapshots are gone, but their bytes may still be in the store's free space. {error.message}",
                hint=f"{error.hint} Then run `dsh gc`.",
            ) from error

    def _session(self, name: SessionName) -> Session:
        adapter, session = (rows.find_value(self._db, text) or rows.NONE for text in name)
        return session, adapter

    def _name(self, session: Session) -> SessionName:
        return SessionName(rows.text_value(self._db, session[1]), rows.text_value(self._db, session[0]))

    def _id(self, seq: int) -> str:
        return str(self._db.one("SELECT lower(hex(id)) FROM snapshot WHERE seq = ?", seq)[0])
