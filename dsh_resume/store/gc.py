"""Collects garbage while other processes are using the store.

Pruning and forgetting delete the rows of snapshots. A sweep then deletes the bytes that no snapshot uses, repacking
compresses the rest better, and shrinking returns the free space to the file system.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, events, haste, ir_cache, manifest, recovery, repack, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Span, Unpacker
from dsh_resume.store.manifest import SessionKey, SnapshotKey
from dsh_resume.store.model import LAYERS, MANUAL, MID_TURN, NATIVE, Damage, now
from dsh_resume.store.rows import SnapshotRow, require_integers

_MAX_VACUUM_SIZE = 256 << 20  # VACUUM also fills half-empty pages, but holds the write lock while it copies the file.
_PAGES_AT_ONCE = 16 << 10
_TRIVIAL = 256  # Unrelated sessions have equal files below this size.
_DAY = 86_400_000

# Selects each use of a stream by a file or an IR, with the length that it uses.
_USES = "SELECT stream, length FROM content UNION ALL SELECT nodes, nodes_length FROM snapshot WHERE reader NOT NULL"

# Defines `held` as the streams of a session's files and IRs, and the streams that those branch from.
_SESSION_STREAMS = """
WITH RECURSIVE held (id) AS (
    SELECT stream FROM entry JOIN content ON id = content WHERE session = ?1 AND adapter = ?2
    UNION SELECT nodes FROM snapshot WHERE session = ?1 AND adapter = ?2 AND reader NOT NULL
    UNION SELECT parent FROM stream JOIN held USING (id) WHERE parent NOT NULL)
"""

# Selects the sessions that share bytes with a session, through a stream, a branch or a delta base.
_SHARING_SESSIONS = f"""{_SESSION_STREAMS}, kin (id) AS (
    SELECT id FROM held
    UNION SELECT stream FROM extent WHERE base IN held
    UNION SELECT base FROM extent WHERE stream IN held AND base NOT NULL
    UNION SELECT stream.id FROM stream JOIN kin ON parent = kin.id)
SELECT DISTINCT session, adapter FROM entry JOIN content ON id = content WHERE stream IN kin AND length >= {_TRIVIAL}
"""

# The columns that hold the ids of values, by table.
_VALUE_COLUMNS = {
    "snapshot": ("adapter", "session", "cause", "title", "cwd", "observed", "head"),
    "entry": ("name", "follows"),
    "event": ("value", "machine"),
}

OriginOf = Callable[[bytes], str | None]
"""Takes an IR's head, and returns the id of the snapshot that its session was restored from."""


class SessionName(NamedTuple):
    """A session as callers refer to it."""

    adapter: str
    session_id: str


def session_name(db: Database, key: SessionKey) -> SessionName:
    return SessionName(rows.load_text(db, key.adapter), rows.load_text(db, key.session))


class Collector:
    """Prunes, forgets, sweeps and repacks.

    Each method is durable when it returns, may be killed at any moment, and costs little if there is nothing to do.
    """

    def __init__(self, db: Database, origin_of: OriginOf) -> None:
        self._db = db
        self._origins = _Origins(db, origin_of)

    def size(self) -> int:
        """Return the size in bytes of the store's pages, whether they are in its file or still in its log."""
        if not self._db.exists():
            return 0
        with self._db.reading():
            return int(self._db.one("PRAGMA page_count")[0] * self._db.one("PRAGMA page_size")[0])

    def sessions(self) -> list[SessionName]:
        """Return the sessions that have snapshots."""
        db = self._db
        if not db.exists():
            return []
        with db.damage_errors(), db.reading():
            return [
                session_name(db, SessionKey(*row)) for row in db.run("SELECT DISTINCT session, adapter FROM snapshot")
            ]

    def prune(
        self,
        name: SessionName,
        limit: int,
        *,
        thorough: bool = False,
        workspace_days: int = 0,
        heads: Callable[[], Collection[str]] = tuple,
    ) -> int:
        """Remove a session's automatic snapshots beyond `limit`, and return how many. `sweep` frees their bytes.

        With `thorough`, the session is verified first, and nothing of a damaged one is pruned. The first snapshot with
        each state of the workspace stays for `workspace_days`. `heads` returns the ids of the snapshots that no other
        continues, which stay too. It is called only if the session has done more than grow.
        """
        db = self._db
        if not db.exists():
            return 0
        with db.damage_errors():
            with db.reading():
                session = self._key(name)
                if not _is_over_limit(db, session, limit):
                    return 0
                if thorough:
                    verify.verify_files(db, catalog.keys_of(db, session))
                self._origins.update()  # This is the slow part, so do it before others have to wait for the lock.
                has_only_grown = _has_one_stream(db, session)
            head_ids = () if has_only_grown else heads()
            with db.writing():
                session = self._key(name)
                surplus = _surplus(db, session, limit, self._origins.ids().union(head_ids), workspace_days)
                catalog.remove(db, session, surplus)
        return len(surplus)

    def sweep(self) -> None:
        """Delete the bytes that nothing uses, unless an unfinished repair may still find sessions in them."""
        with self._db.damage_errors(), self._db.writing():
            if rows.has_flag(self._db, rows.REPAIRING, 0):
                return
            _check_references(self._db)
            sweep_unused(self._db, erase=False)

    def hasty(self, name: SessionName) -> list[int]:
        """Return a session's streams to `recompress`, which comes before repacking."""
        db = self._db
        with db.damage_errors(), db.reading():
            return [stream for stream in self._streams(name) if rows.has_flag(db, rows.HASTY, stream)]

    def recompress(self, stream: int) -> None:
        """Give a stream that was saved in haste its delta base, or its fingerprints."""
        with self._db.damage_errors():
            haste.recompress(self._db, stream)

    def pending(self, name: SessionName, *, thorough: bool) -> list[Span]:
        """Return a session's blocks to `repack`. One that has barely grown since its repacking needs `thorough`."""
        db = self._db
        with db.damage_errors(), db.reading():
            return [block for stream in self._streams(name) for block in repack.pending(db, stream, thorough=thorough)]

    def repack(self, block: Span) -> None:
        """Repack one block of those that `pending` returned, which must be taken in their order."""
        with self._db.damage_errors():
            repack.repack(self._db, block)

    def shrink(self) -> None:
        """Give free pages back to the file system, and finish an erasure that was interrupted."""
        db = self._db
        recovery.compact(db)
        with db.system_errors():
            for _ in range(0, db.one("PRAGMA freelist_count")[0], _PAGES_AT_ONCE):
                db.script(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            if rows.get_flag(db, rows.UNSCRUBBED):
                self._scrub()
            elif self.size() <= _MAX_VACUUM_SIZE:
                db.run("VACUUM")
            db.one("PRAGMA wal_checkpoint(PASSIVE)")

    def is_forgotten(self, name: SessionName) -> bool:
        """Return whether a session is forgotten, so that an automatic capture of it would be refused."""
        if not self._db.exists():
            return False
        with self._db.reading():
            return events.is_forgotten(self._db, events.session_subject(*name))

    def ids(self, name: SessionName) -> list[str]:
        """Return the ids of a session's snapshots, oldest first. No row is verified, so damaged ones are included."""
        if not self._db.exists():
            return []
        with self._db.reading():
            return [self._id(seq) for seq in catalog.seqs_of(self._db, self._key(name))]

    def ids_starting(self, prefix: str) -> list[str]:
        """Return the snapshot ids that start with `prefix`. No row is verified, so damaged ones are included."""
        if not self._db.exists():
            return []
        with self._db.reading():
            return [self._id(key.seq) for key in catalog.with_prefix(self._db, prefix)]

    def relatives(self, name: SessionName) -> list[SessionName]:
        """Return the other stored sessions that share bytes with this one, or were restored from it."""
        db, ids = self._db, set(self.ids(name))
        if not ids:
            return []
        with db.damage_errors(), db.reading():
            session = self._key(name)
            self._origins.update()
            restored = {other for other, origins in self._origins.by_session.items() if origins & ids}
            sharing = {SessionKey(*row) for row in db.run(_SHARING_SESSIONS, *session)}
            return sorted(session_name(db, other) for other in (restored | sharing) - {session})

    def forget(self, snapshot_ids: Collection[str], *, as_event: bool = True) -> None:
        """Delete snapshots, and erase the bytes that only they used.

        Pass `as_event=False` to carry out a deletion that another machine's event already records.
        """
        db = self._db
        with self._erasing():
            seqs_by_session: dict[SessionKey, set[int]] = {}
            for snapshot_id in snapshot_ids:
                if key := catalog.find(db, snapshot_id):
                    seqs_by_session.setdefault(key.session_key, set()).add(key.seq)
                    if as_event:
                        events.record_deletion(db, bytes.fromhex(snapshot_id), events.FORGET_SNAPSHOT)
                    else:
                        events.erase_names(db, bytes.fromhex(snapshot_id))
            for session, seqs in seqs_by_session.items():
                catalog.flag_truncations(db, session)
                catalog.remove(db, session, seqs)

    def forget_session(self, name: SessionName, shared_ids: Collection[str] = ()) -> list[str]:
        """Erase all of a session's snapshots, and return their ids. Even if it has none, autosave skips it from now.

        `shared_ids` are its snapshots that a remote has. Each gets a deletion of its own, so that it stays forgotten
        if the session is captured again.
        """
        db = self._db
        with self._erasing():
            ids, session = self.ids(name), self._key(name)
            for snapshot_id in ids:
                events.erase_names(db, bytes.fromhex(snapshot_id))
            for snapshot_id in shared_ids:
                events.record_deletion(db, bytes.fromhex(snapshot_id), events.FORGET_SNAPSHOT)
            catalog.remove(db, session, set(catalog.seqs_of(db, session)))
            db.run("DELETE FROM written WHERE adapter = ? AND session = ?", *map(rows.to_bytes, name))
            events.record_deletion(db, events.session_subject(*name), events.FORGET_SESSION)
        return ids

    @contextmanager
    def _erasing(self) -> Iterator[None]:
        """Hold the write lock while the block deletes snapshots, then erase their bytes from the file."""
        db = self._db
        with db.damage_errors(), db.writing():
            yield
            sweep_unused(db, erase=True)
            rows.increment_flag(db, rows.UNSCRUBBED)
        self._scrub()

    def _scrub(self) -> None:
        """Rebuild the file and empty its log. Old bytes linger in free pages, in gaps within pages, and in the log."""
        db = self._db
        try:
            with db.system_errors():
                erasures = rows.get_flag(db, rows.UNSCRUBBED)
                db.run("VACUUM")
                busy = db.one("PRAGMA wal_checkpoint(TRUNCATE)")[0]
                if busy:
                    raise DshError(f"Another process is still reading {db.file}.", hint="Close that process.")
                db.run("DELETE FROM mark WHERE kind = ? AND n = ?", rows.UNSCRUBBED, erasures)
        except DshError as error:
            raise DshError(
                f"The snapshots are gone, but their bytes may still be in the store's free space. {error.message}",
                hint=f"{error.hint} Then run `dsh gc`.",
            ) from error

    def _key(self, name: SessionName) -> SessionKey:
        adapter = rows.find_value(self._db, name.adapter) or rows.NONE
        session = rows.find_value(self._db, name.session_id) or rows.NONE
        return SessionKey(session, adapter)

    def _streams(self, name: SessionName) -> list[int]:
        query = f"{_SESSION_STREAMS} SELECT id FROM held ORDER BY id"
        return [stream for (stream,) in self._db.run(query, *self._key(name))]

    def _id(self, seq: int) -> str:
        return str(self._db.one("SELECT lower(hex(id)) FROM snapshot WHERE seq = ?", seq)[0])


# Choosing what to prune


class _Origins:
    """Tracks the snapshots that sessions were restored from. It reads each IR head once, however often it is asked."""

    def __init__(self, db: Database, origin_of: OriginOf) -> None:
        self._db, self._origin_of = db, origin_of
        self._seqs_without_ir: list[int] = []
        self._newest_seq = 0
        self.by_session: dict[SessionKey, set[str]] = {}

    def update(self) -> None:
        """Read the heads of the snapshots that are new, or had no IR, since the last call."""
        db = self._db
        new_seqs = [seq for (seq,) in db.run("SELECT seq FROM snapshot WHERE seq > ?", self._newest_seq)]
        seqs = self._seqs_without_ir + new_seqs
        self._seqs_without_ir = []
        self._newest_seq = max([self._newest_seq, *seqs])
        for seq in seqs:
            with suppress(Damage):  # No restore can follow the origin in a head that cannot be read.
                row = rows.load(db, seq)
                if row.reader is None:
                    self._seqs_without_ir.append(seq)
                elif origin := self._origin_of(ir_cache.load_head(db, row)):
                    self.by_session.setdefault(SessionKey(row.session, row.adapter), set()).add(origin)

    def ids(self) -> set[str]:
        """Return the origins of all stored sessions, and of all sessions that a restore wrote."""
        self.update()
        written = {rows.to_text(origin) for (origin,) in self._db.run("SELECT origin FROM written")}
        return written.union(*self.by_session.values())


def _is_over_limit(db: Database, session: SessionKey, limit: int) -> bool:
    query = "SELECT count(*) FROM snapshot WHERE session = ? AND adapter = ? AND cause IS NOT ?"
    automatic: int = db.one(query, *session, rows.find_value(db, MANUAL))[0]
    return automatic > limit


def _has_one_stream(db: Database, session: SessionKey) -> bool:
    """Return whether the main files of all the session's snapshots are the beginnings of one stream."""
    query = """SELECT count(DISTINCT stream) FROM entry JOIN content ON id = content
        WHERE session = ? AND adapter = ? AND layer = ? AND follows = ?"""
    return bool(db.one(query, *session, LAYERS.index(NATIVE), rows.NONE)[0] <= 1)


def _surplus(db: Database, session: SessionKey, limit: int, needed_ids: set[str], workspace_days: int) -> set[int]:
    """Return the seqs to prune: mid-turn snapshots first, then the oldest. The caller holds the write lock.

    Protected snapshots count towards the limit, but stay even beyond it.
    """
    catalog.flag_truncations(db, session)
    snapshots = [rows.load(db, seq) for seq in catalog.seqs_of(db, session)]
    automatic = [row for row in snapshots if rows.load_text(db, row.cause) != MANUAL]
    protected = _protected(db, snapshots, needed_ids, workspace_days)
    mid_turn = rows.find_value(db, MID_TURN)
    candidates = [row for row in automatic if row.seq not in protected]
    candidates.sort(key=lambda row: (row.cause != mid_turn, row.seq))
    excess = max(0, len(automatic) - limit)
    return {row.seq for row in candidates[:excess]}


def _protected(db: Database, snapshots: list[SnapshotRow], needed_ids: set[str], workspace_days: int) -> set[int]:
    """Return the seqs of a session's snapshots that must not be pruned. Each reason is one line of `is_protected`."""
    damaged = {row.seq for row in snapshots if verify.is_damaged(db, SnapshotKey.of(row))}
    last_before_damage = {row.seq for row, later in pairwise(snapshots) if later.seq in damaged} - damaged
    workspace_changes = _workspace_changes(db, snapshots, workspace_days)

    def is_protected(row: SnapshotRow) -> bool:
        return bool(
            events.names_of(db, row.id)
            or row.seq == snapshots[-1].seq
            # An earlier snapshot is the `latest` if its session has gone back to that state.
            or db.one("SELECT 1 FROM latest WHERE cwd = ? AND snapshot = ?", row.cwd, row.seq)
            or rows.get_flag(db, rows.PRE_TRUNCATION, row.seq)
            or row.seq in last_before_damage
            or row.id.hex() in needed_ids
            or row.seq in workspace_changes
        )

    return {row.seq for row in snapshots if is_protected(row)}


def _workspace_changes(db: Database, snapshots: list[SnapshotRow], days: int) -> set[int]:
    """Return the seqs of the snapshots of the last `days` at which the workspace changed.

    A rewind looks back for a workspace, so the first snapshot with each state serves those that follow it.
    """
    since = now() - days * _DAY
    recent = [row for row in snapshots if row.created > since] if days else []
    seqs, previous_digest = set(), None
    for row in recent:
        digest = manifest.workspace_digest(db, SnapshotKey.of(row))
        if digest and digest != previous_digest:
            seqs.add(row.seq)
            previous_digest = digest
    return seqs


# Sweeping


def _check_references(db: Database) -> None:
    """Raise `Damage` if a reference is garbled. Its real target would look unused, and a sweep would destroy it."""
    for query in (
        "SELECT 1 FROM entry WHERE content NOT IN (SELECT id FROM content)",
        f"SELECT 1 FROM ({_USES}) AS used LEFT JOIN stream ON id = used.stream"
        " WHERE id IS NULL OR used.length > stream.length",
    ):
        if db.one(query):
            raise Damage("a row refers to bytes that are not there")


def sweep_unused(db: Database, *, erase: bool) -> None:
    """Delete unused contents, streams and values, and cut each stream to its longest use.

    With `erase`, bytes go even if other streams are compressed against them. Those streams are rewritten first.
    """
    db.run("DELETE FROM content WHERE id NOT IN (SELECT content FROM entry WHERE content NOT NULL)")
    needed = _needed_lengths(db, count_bases=not erase)
    changed = _rebase(db, needed) if erase else False
    for stream, length in db.run("SELECT id, length FROM stream").fetchall():
        if stream in needed and needed[stream] < length:
            _cut(db, stream, needed[stream], erase=erase)
            changed = True
    for (stream,) in db.run("SELECT id FROM stream").fetchall():
        if stream not in needed:
            db.run("DELETE FROM extent WHERE stream = ?", stream)
            db.run("DELETE FROM stream WHERE id = ?", stream)
            rows.drop_flag(db, rows.REPACKED, stream)
            rows.drop_flag(db, rows.HASTY, stream)
            rows.drop_flag(db, rows.COPIED, stream)
            changed = True
    if changed:
        db.run("DELETE FROM landmark WHERE stream NOT IN (SELECT id FROM stream)")
        rows.increment_flag(db, rows.SWEEPS)
    used_values = " UNION ".join(
        f"SELECT {column} FROM {table} WHERE {column} NOT NULL"
        for table, columns in _VALUE_COLUMNS.items()
        for column in columns
    )
    db.run(f"DELETE FROM value WHERE id NOT IN ({used_values})")


def _needed_lengths(db: Database, *, count_bases: bool) -> dict[int, int]:
    """Return how much of each stream is used by snapshots, by branches and, with `count_bases`, as a delta base."""
    needed: dict[int, int] = {}
    uses = db.run(f"SELECT stream, max(length) FROM ({_USES}) GROUP BY stream").fetchall()
    while uses:
        stream, length = uses.pop()
        require_integers(stream, length)
        if length <= needed.get(stream, -1):
            continue
        needed[stream] = length
        uses += db.run("SELECT parent, min(shared, ?) FROM stream WHERE id = ? AND parent NOT NULL", length, stream)
        if count_bases:
            uses += db.run(
                "SELECT base, max(base_start + base_length) FROM extent"
                " WHERE stream = ? AND start < ? AND base NOT NULL GROUP BY base",
                stream,
                length,
            )
    return needed


def _rebase(db: Database, needed: dict[int, int]) -> bool:
    """Compress each extent whose delta base will be cut against what remains of it. Return whether there were any."""
    unpacker, changed = Unpacker(db), False
    query = "SELECT stream, start, length, base, base_start, base_length FROM extent WHERE base NOT NULL ORDER BY 1, 2"
    for stream, start, length, base, base_start, base_length in db.run(query).fetchall():
        with suppress(Damage):  # An extent that cannot be decoded now loses nothing with its base.
            require_integers(start, length, base_start, base_length)
            remaining = needed.get(base, 0) - base_start
            extent_stays = start < needed.get(stream, 0)
            if extent_stays and (remaining < base_length or base not in needed):
                new_base = Span(base, base_start, remaining) if remaining > 0 else None
                extent, frame = repack.recode(unpacker, Span(stream, start, length), new_base)
                db.run(
                    "UPDATE extent SET history = ?, base = ?, base_start = ?, base_length = ?, frame = ?"
                    " WHERE stream = ? AND start = ?",
                    *(extent.history, extent.base, extent.base_start, extent.base_length, frame, stream, start),
                )
                _repack_again_from(db, stream, start)
                changed = True
    return changed


def _cut(db: Database, stream: int, length: int, *, erase: bool) -> None:
    """Shorten a stream to `length`. A damaged extent there cannot be split: `erase` drops it whole, and gc fails."""
    shortened = None
    try:
        if straddling := repack.overlapping_extents(db, stream, length, length):
            old = straddling[0].extent  # Its shorter version also replaces any extents that overlap it.
            span = Span(stream, old.start, length - old.start)
            shortened = repack.recode(Unpacker(db), span, repack.base_of(old), raw=old.crc is not None)
    except Damage:
        if not erase:
            raise
    db.run("DELETE FROM extent WHERE stream = ? AND start + length > ?", stream, length)
    if shortened:
        repack.replace_extents(db, stream, shortened)
    if erase:  # Its fingerprints may be checksums of the erased text, and a short secret can be guessed from one.
        db.run("DELETE FROM landmark WHERE stream = ?", stream)
    db.run("UPDATE stream SET length = ?1, shared = min(shared, ?1) WHERE id = ?2", length, stream)
    _repack_again_from(db, stream, shortened.extent.start if shortened else length)


def _repack_again_from(db: Database, stream: int, position: int) -> None:
    """Make a stream's bytes from `position` on due for repacking."""
    db.run("UPDATE mark SET n = min(n, ?) WHERE kind = ? AND subject = ?", position, rows.REPACKED, stream)
