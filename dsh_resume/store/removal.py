"""Deleting the rows of snapshots. Their bytes stay until `sweeping` finds them unused."""

from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise

from dsh_resume.store import manifest, marks, rows
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import Damage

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
            marks.put(db, marks.FULLER, seq, 1)


def remove(db: Database, session: Session, doomed: Collection[int]) -> None:
    """Under the write lock. The others close ranks: each gets the one before it as its parent."""
    previous = None
    for seq in seqs_of(db, session):
        if seq in doomed:
            db.run("DELETE FROM snapshot WHERE seq = ?", seq)
            db.run("DELETE FROM mark WHERE kind IN (?, ?) AND subject = ?", *marks.OF_SNAPSHOTS, seq)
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
