"""Verifies the whole store, records the damage, and repairs it from the bytes of a later capture."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, ir_cache, manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import Key
from dsh_resume.store.model import Checked, Damage, Damaged, SnapshotDamaged
from dsh_resume.store.rows import DAMAGED_CONTENT, DAMAGED_SNAPSHOT

_STRUCTURE_FINDINGS = 3


class Claim(NamedTuple):
    """That the SHA-256 of a stream's first `length` bytes starts with `digest`."""

    stream: int
    length: int
    digest: bytes


class Faults(NamedTuple):
    """The rows to distrust: snapshots that need their session's bytes again, contents, and IRs that can be remade."""

    snapshots: list[int]
    contents: set[int]
    irs: list[int]


class _Subject:
    def __init__(self, key: Key, id_: str) -> None:
        self.key, self.id = key, id_
        self.files: list[tuple[int, Claim]] = []  # with the ids of their content rows
        self.ir: Claim | None = None
        self.ir_alone = False
        self.problems: list[str] = []
        self.ir_problems: list[str] = []


def check(db: Database, progress: Callable[[int, int], None]) -> tuple[Checked, Faults]:
    """In one view of the store, so that a concurrent `gc` does not look like damage."""
    structure: list[str] = []
    subjects: list[_Subject] = []
    claims: dict[Claim, Claim] = {}
    failed: dict[Claim, str] = {}
    faults, damaged = Faults([], set(), []), []
    with _noting(structure), db.reading():
        with _noting(structure), db.explained():
            found = db.run(f"PRAGMA integrity_check({_STRUCTURE_FINDINGS})")
            structure += (" ".join(str(line).split()) for (line,) in found if line != "ok")
        with _noting(structure), db.explained():
            for session, adapter, seq, id_ in db.run("SELECT session, adapter, seq, lower(hex(id)) FROM snapshot"):
                subjects.append(_examined(db, _Subject(Key(session, adapter, seq), id_), claims))
        by_stream = defaultdict(list)
        for claim in claims:
            by_stream[claim.stream].append(claim)
        for done, group in enumerate(by_stream.values()):
            progress(done, len(by_stream))
            failed.update(disproved(db, group))
        for subject in subjects:
            _judge(subject, failed, faults)
        intact = {subject.key[:2]: subject.id for subject in subjects if not subject.problems}
        damaged = [
            _damaged(db, each, intact.get(each.key[:2])) for each in subjects if each.problems or each.ir_problems
        ]
    return Checked(len(subjects), damaged, list(dict.fromkeys(structure))), faults


def disproved(db: Database, claims: Iterable[Claim]) -> dict[Claim, str]:
    """Those of one stream's claims that do not hold, and why. If all do, the stream is decoded once."""
    pending = sorted(claims, key=lambda claim: claim.length, reverse=True)
    failed: dict[Claim, str] = {}
    sha, position = hashlib.sha256(), 0
    problems: list[str] = []
    unpacker = Unpacker(db)
    with _noting(problems):
        while pending:
            claim = pending[-1]
            for chunk in unpacker.chunks(claim.stream, claim.length, position):
                sha.update(chunk)
            position = claim.length
            if not sha.digest().startswith(claim.digest):
                failed[claim] = "its bytes fail their checksum"
            pending.pop()
    return failed | dict.fromkeys(pending, problems[0] if problems else "")


def prove_files(db: Database, keys: Iterable[Key]) -> None:
    """Reads the files of these snapshots, each stream once."""
    by_stream = defaultdict(set)
    for key in keys:
        for _, claim in files_of(db, key) if prove_rows(db, key).files else ():
            by_stream[claim.stream].add(claim)
    for claims in by_stream.values():
        if failed := disproved(db, claims):
            raise Damage(next(iter(failed.values())))


def prove_rows(db: Database, key: Key) -> rows.Row:
    """All of a snapshot but its streams and its IR."""
    row = rows.load(db, key.seq)
    catalog.describe(db, [key.seq])
    rows.load_value(db, row.observed)
    manifest.proven(db, key)
    if catalog.find(db, row.id.hex()) != key:
        raise Damage("it is missing from an index")
    return row


def files_of(db: Database, key: Key) -> Iterator[tuple[int, Claim]]:
    """Those of every layer, each with the id of its content row."""
    query = (
        "SELECT content, stream, length, digest FROM entry LEFT JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3"
    )
    for content, stream, length, digest in db.run(query, *key).fetchall():
        rows.integers(stream, length)
        if not isinstance(digest, bytes) or not digest:
            raise Damage("a row is garbled")
        yield content, Claim(stream, length, digest)


def _examined(db: Database, subject: _Subject, claims: dict[Claim, Claim]) -> _Subject:
    with _noting(subject.problems), db.explained():
        row = prove_rows(db, subject.key)
        subject.ir_alone = not row.files
        for content, claim in () if subject.ir_alone else files_of(db, subject.key):
            subject.files.append((content, claims.setdefault(claim, claim)))
        if row.reader is not None:
            with _noting(subject.ir_problems), db.explained():
                ir_cache.load_head(db, row)
                claim = Claim(row.nodes, row.nodes_length, row.nodes_check)
                subject.ir = claims.setdefault(claim, claim)
    return subject


def _judge(subject: _Subject, failed: dict[Claim, str], faults: Faults) -> None:
    for content, claim in subject.files:
        if claim in failed:
            subject.problems.append(failed[claim])
            faults.contents.add(content)
    if subject.ir is not None and subject.ir in failed:
        subject.ir_problems.append(failed[subject.ir])
    if subject.ir_alone:
        subject.problems += subject.ir_problems
    elif subject.ir_problems:
        faults.irs.append(subject.key.seq)
    if subject.problems:
        faults.snapshots.append(subject.key.seq)


def _damaged(db: Database, subject: _Subject, intact: str | None) -> Damaged:
    def text(value: int) -> str | None:
        with suppress(Damage, SnapshotDamaged), db.explained():
            return rows.text_value(db, value)
        return None

    cause = (subject.problems or subject.ir_problems)[0]
    return Damaged(
        subject.id, text(subject.key.adapter), text(subject.key.session), cause, not subject.problems, intact
    )


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        problems.append(str(damage))
    except SnapshotDamaged as error:
        problems.append(str(error.__cause__))


def verify(db: Database, progress: Callable[[int, int], None]) -> Checked:
    """Checks the store and records the findings. A store that cannot be written still gets its report."""
    try:
        if not db.exists():
            return Checked(0, [], [])
    except SnapshotDamaged as error:
        return Checked(0, [], [str(error.__cause__)])
    checked, faults = check(db, progress)
    try:
        with db.reading():
            needed = any(faults) or _has_marks(db)
        if needed:
            with db.writing():
                _remember(db, faults)
    except DshError as error:
        return checked._replace(unrecorded=error.message if any(faults) else None)
    return checked


def _remember(db: Database, faults: Faults) -> None:
    """Replaces the last check's marks. A damaged IR is dropped, to be made again when it is needed."""
    db.run("DELETE FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT)
    for kind, subjects in ((DAMAGED_SNAPSHOT, faults.snapshots), (DAMAGED_CONTENT, faults.contents)):
        for subject in subjects:
            db.run("INSERT INTO mark VALUES (?, ?, NULL)", kind, subject)
    for seq in faults.irs:
        with suppress(Damage):  # deleted since
            rows.change(db, seq, reader=None, nodes=0, nodes_length=0, nodes_check=b"", head=0, head_delta=None)


def _has_marks(db: Database) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT))


def is_damaged(db: Database, key: Key) -> bool:
    return rows.has_flag(db, DAMAGED_SNAPSHOT, key.seq)


def mend(db: Database, contents: Iterable[int]) -> None:
    """Points each damaged content at one of these sound files that begins with its bytes.

    So a session's earlier snapshots are healed with its newest.
    """
    query = "SELECT id, length, digest FROM mark CROSS JOIN content ON id = subject WHERE kind = ? AND length <= ?"
    for sound in set(contents) if _has_marks(db) else ():
        stream, size = db.one("SELECT stream, length FROM content WHERE id = ?", sound)
        damaged = {
            content: Claim(stream, length, digest)
            for content, length, digest in db.run(query, DAMAGED_CONTENT, size)
            if isinstance(length, int) and length >= 0 and isinstance(digest, bytes) and digest
        }
        failed = disproved(db, damaged.values())
        for content in (content for content, claim in damaged.items() if claim not in failed):
            db.run("UPDATE content SET stream = ? WHERE id = ?", stream, content)
            rows.drop_flag(db, DAMAGED_CONTENT, content)


def release(db: Database, key: Key) -> bool:
    """Whether a damaged snapshot is whole after `mend`. If not, its row is deleted, for the caller to add anew."""
    rows.drop_flag(db, DAMAGED_SNAPSHOT, key.seq)
    with suppress(Damage):
        prove_rows(db, key)
        if not any(rows.has_flag(db, DAMAGED_CONTENT, content) for content, _ in files_of(db, key)):
            return True
    db.run("DELETE FROM latest WHERE snapshot = ?", key.seq)
    db.run("DELETE FROM snapshot WHERE seq = ?", key.seq)
    return False
