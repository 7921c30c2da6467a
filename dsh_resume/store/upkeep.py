"""Pruning, forgetting, repacking and shrinking a store that other processes are using."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, checking, deletions, marks, removal, repacking, retention, sweeping, values
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.removal import Session
from dsh_resume.store.retention import OriginOf, Provenance
from dsh_resume.store.unpacking import Span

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


class Upkeep:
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
                if not retention.over_limit(db, session, limit):
                    return 0
                if thorough:
                    checking.prove_files(db, (Key(*session, seq) for seq in removal.seqs_of(db, session)))
                self._provenance.update()  # the slow part, before others have to wait
            with db.writing():
                session = self._session(name)
                doomed = retention.surplus(db, session, limit, self._provenance, workspace_days)
                removal.remove(db, session, doomed)
        return len(doomed)

    def sweep(self) -> None:
        """Deletes the bytes that nothing uses."""
        with self._db.checked(), self._db.writing():
            sweeping.check_references(self._db)
            sweeping.sweep(self._db, erase=False)

    def pending(self, name: SessionName, *, thorough: bool) -> list[Span]:
        """The blocks to `repack`. Unless `thorough`, one that has barely grown since its repacking is left out."""
        db = self._db
        with db.checked(), db.reading():
            streams = db.run(f"{_STREAMS} SELECT id FROM held ORDER BY id", *self._session(name)).fetchall()
            return [block for (stream,) in streams for block in repacking.pending(db, stream, thorough=thorough)]

    def repack(self, block: Span) -> None:
        with self._db.checked():
            repacking.repack(self._db, block)

    def shrink(self) -> None:
        """Gives free pages back to the file system, and finishes an erasure that was cut short."""
        db = self._db
        with db.explained():
            for _ in range(0, db.one("PRAGMA freelist_count")[0], _PAGES_AT_ONCE):
                db.script(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            if marks.get(db, marks.UNSCRUBBED):
                self._scrub()
            elif self.size() <= _REBUILT_UP_TO:
                db.run("VACUUM")
            db.one("PRAGMA wal_checkpoint(PASSIVE)")

    def is_forgotten(self, name: SessionName) -> bool:
        """Whether an automatic capture of this session would be refused."""
        if not self._db.exists():
            return False
        with self._db.reading():
            return deletions.is_forgotten(self._db, deletions.session_subject(*name))

    def ids(self, name: SessionName) -> list[str]:
        """A session's snapshots, oldest first. This and `ids_starting` read no row that may be damaged."""
        if not self._db.exists():
            return []
        with self._db.reading():
            return [self._id(seq) for seq in removal.seqs_of(self._db, self._session(name))]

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
                        deletions.record(db, bytes.fromhex(snapshot_id), deletions.SNAPSHOT)
                    else:
                        deletions.drop_labels(db, bytes.fromhex(snapshot_id))
            for session, seqs in doomed.items():
                removal.mark_fuller(db, session)
                removal.remove(db, session, seqs)

    def forget_session(self, name: SessionName) -> list[str]:
        """Returns the ids of its snapshots. A session without any is still barred from automatic capture."""
        db = self._db
        with self._erasing():
            ids, session = self.ids(name), self._session(name)
            for snapshot_id in ids:
                deletions.drop_labels(db, bytes.fromhex(snapshot_id))
            removal.remove(db, session, set(removal.seqs_of(db, session)))
            db.run("DELETE FROM written WHERE adapter = ? AND session = ?", *map(values.to_bytes, name))
            deletions.record(db, deletions.session_subject(*name), deletions.SESSION)
        return ids

    @contextmanager
    def _erasing(self) -> Iterator[None]:
        db = self._db
        with db.checked(), db.writing():
            yield
            sweeping.sweep(db, erase=True)
            marks.count(db, marks.UNSCRUBBED)
        self._scrub()

    def _scrub(self) -> None:
        """Rebuilds the file: earlier writes left old bytes in free pages, in the gaps of others, and in the log."""
        db = self._db
        try:
            with db.explained():
                erasures = marks.get(db, marks.UNSCRUBBED)
                db.run("VACUUM")
                if db.one("PRAGMA wal_checkpoint(TRUNCATE)")[0]:
                    raise DshError(f"Another process keeps reading {db.file}.", hint="Close that process.")
                db.run("DELETE FROM mark WHERE kind = ? AND n = ?", marks.UNSCRUBBED, erasures)
        except DshError as error:
            raise DshError(
                f"The snapshots are gone, but their bytes may still be in the store's free space. {error.message}",
                hint=f"{error.hint} Then run `dsh gc`.",
            ) from error

    def _session(self, name: SessionName) -> Session:
        adapter, session = (values.find(self._db, text) or values.NONE for text in name)
        return session, adapter

    def _name(self, session: Session) -> SessionName:
        return SessionName(values.text(self._db, session[1]), values.text(self._db, session[0]))

    def _id(self, seq: int) -> str:
        return str(self._db.one("SELECT lower(hex(id)) FROM snapshot WHERE seq = ?", seq)[0])
