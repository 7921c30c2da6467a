"""Which automatic snapshots of a session go, once it has too many."""

from collections.abc import Callable
from contextlib import suppress
from itertools import groupby, pairwise

from dsh_resume.store import derived, healing, manifest, marks, names, removal, rows, values
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import MANUAL, MID_TURN, Damage, now
from dsh_resume.store.removal import Session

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
                elif origin := self._origin_of(derived.load_head(db, row)):
                    self.of_stored.setdefault((row.session, row.adapter), set()).add(origin)

    def origins(self) -> set[str]:
        self.update()
        written = {values.to_text(origin) for (origin,) in self._db.run("SELECT origin FROM written")}
        return written.union(*self.of_stored.values())


def over_limit(db: Database, session: Session, limit: int) -> bool:
    query = "SELECT count(*) FROM snapshot WHERE session = ? AND adapter = ? AND cause IS NOT ?"
    return bool(db.one(query, *session, values.find(db, MANUAL))[0] > limit)


def surplus(db: Database, session: Session, limit: int, provenance: Provenance, workspace_days: int) -> set[int]:
    """Under the write lock. Protected snapshots count towards the limit, and stay even beyond it."""
    removal.mark_fuller(db, session)
    snapshots = [rows.load(db, seq) for seq in removal.seqs_of(db, session)]
    automatic = [row for row in snapshots if values.text(db, row.cause) != MANUAL]
    protected = _protected(db, snapshots, provenance, workspace_days)
    mid_turn = values.find(db, MID_TURN)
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
    damaged = {row.seq for row in snapshots if healing.is_damaged(db, Key(row.session, row.adapter, row.seq))}
    last_intact = {row.seq for row, later in pairwise(snapshots) if later.seq in damaged} - damaged
    holders = _workspace_holders(db, snapshots, workspace_days)
    rules: list[Callable[[rows.Row], object]] = [
        lambda row: names.of(db, row.id),
        lambda row: row is snapshots[-1],
        lambda row: db.one("SELECT 1 FROM latest WHERE cwd = ? AND snapshot = ?", row.cwd, row.seq),  # gone back to
        lambda row: marks.get(db, marks.FULLER, row.seq),
        lambda row: row.seq in last_intact,
        lambda row: row.id.hex() in origins,
        lambda row: row.seq in holders,
    ]
    return {row.seq for row in snapshots if any(rule(row) for rule in rules)}
