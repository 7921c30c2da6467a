"""Verifies the whole store, flags the damage, and repairs it from the bytes of a later capture."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, ir_cache, manifest, recovery, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import SnapshotKey
from dsh_resume.store.model import Damage, DamageReport, SnapshotDamaged, Verification
from dsh_resume.store.rows import DAMAGED_CONTENT, DAMAGED_SNAPSHOT

_MAX_INTEGRITY_ERRORS = 3

UNFINISHED_REPAIR = "its repair was interrupted"


class _Claim(NamedTuple):
    """A row's claim that the SHA-256 of a stream's first `length` bytes starts with `digest`."""

    stream: int
    length: int
    digest: bytes


class _Faults(NamedTuple):
    """The rows that failed verification."""

    snapshots: list[int]  # the seqs of snapshots that need their session's bytes again
    contents: set[int]
    irs: list[int]  # the seqs of snapshots whose IR can be made again


class _SnapshotCheck:
    """Collects what one snapshot's rows claim about streams, and the problems that were found."""

    def __init__(self, key: SnapshotKey, snapshot_id: str) -> None:
        self.key, self.id = key, snapshot_id
        self.files: list[tuple[int, _Claim]] = []  # each with the id of its content row
        self.ir: _Claim | None = None
        self.ir_alone = False
        self.problems: list[str] = []
        self.ir_problems: list[str] = []


def verify(
    db: Database, progress: Callable[[int, int], None], *, only_flagged: bool = False, record: bool = True
) -> Verification:
    """Verify the store, and with `record` flag what is damaged. A store that cannot be written still gets its report.

    With `only_flagged`, it reads only the snapshots that failed last time, to learn which of them are healed.
    """
    try:
        if not db.exists():
            return Verification(0, damaged=[], structure=["it is missing"] if db.recovery_file.exists() else [])
    except SnapshotDamaged as error:
        return Verification(0, damaged=[], structure=[str(error.__cause__)])
    verification, faults = _check_store(db, progress, only_flagged=only_flagged)
    if not record:
        return verification
    has_faults = bool(faults.snapshots or faults.contents or faults.irs)
    try:
        with db.reading():
            needs_write = has_faults or _has_damage_flags(db)
        if needs_write:
            with db.writing():
                _record_faults(db, faults)
        if not only_flagged and not verification.structure and not recovery.is_intact(db):
            recovery.compact(db)
    except DshError as error:
        return verification._replace(unrecorded=error.message if has_faults else None)
    return verification


def verify_files(db: Database, keys: Iterable[SnapshotKey]) -> None:
    """Raise `Damage` unless the rows and files of these snapshots are intact. Each stream is read once."""
    claims_by_stream = defaultdict(set)
    for key in keys:
        row = _verify_rows(db, key)
        if row.files:
            for _, claim in _file_claims(db, key):
                claims_by_stream[claim.stream].add(claim)
    for claims in claims_by_stream.values():
        if failures := _failed_claims(db, claims):
            raise Damage(next(iter(failures.values())))


def is_damaged(db: Database, key: SnapshotKey) -> bool:
    """Return whether the last verification flagged a snapshot as damaged. This reads none of its bytes."""
    return rows.has_flag(db, DAMAGED_SNAPSHOT, key.seq)


def repair_contents(db: Database, intact_ids: Iterable[int]) -> None:
    """Point each damaged content at the stream of one of these intact contents, if that begins with its bytes.

    In this way, saving a session's newest state also repairs its earlier snapshots.
    """
    if not _has_damage_flags(db):
        return
    query = "SELECT id, length, digest FROM mark CROSS JOIN content ON id = subject WHERE kind = ? AND length <= ?"
    for intact_id in set(intact_ids):
        stream, size = db.one("SELECT stream, length FROM content WHERE id = ?", intact_id)
        claims = {
            content_id: _Claim(stream, length, digest)
            for content_id, length, digest in db.run(query, DAMAGED_CONTENT, size)
            if isinstance(length, int) and length >= 0 and isinstance(digest, bytes) and digest
        }
        failures = _failed_claims(db, claims.values())
        for content_id, claim in claims.items():
            if claim not in failures:
                move_content(db, content_id, stream)


def move_content(db: Database, content_id: int, stream: int) -> None:
    """Point a damaged content at a stream that begins with its bytes, and with it what was compressed against them."""
    old, length = db.one("SELECT stream, length FROM content WHERE id = ?", content_id)
    db.run("UPDATE content SET stream = ? WHERE id = ?", stream, content_id)
    rows.drop_flag(db, DAMAGED_CONTENT, content_id)
    # A stream that depends on others might come to depend on itself.
    if old != stream and not db.one(
        "SELECT 1 FROM stream WHERE id = ?1 AND parent NOT NULL"
        " UNION ALL SELECT 1 FROM extent WHERE stream = ?1 AND base NOT NULL",
        stream,
    ):
        db.run("UPDATE extent SET base = ? WHERE base = ? AND base_start + base_length <= ?", stream, old, length)
        db.run("UPDATE stream SET parent = ? WHERE parent = ? AND shared <= ?", stream, old, length)


def reinstate_or_delete(db: Database, key: SnapshotKey) -> bool:
    """Clear a damaged snapshot's flag, and return whether `repair_contents` has made it intact.

    If it is still damaged, its row is deleted, and the caller must add it anew.
    """
    rows.drop_flag(db, DAMAGED_SNAPSHOT, key.seq)
    with suppress(Damage):
        _verify_rows(db, key)
        if not any(rows.has_flag(db, DAMAGED_CONTENT, content_id) for content_id, _ in _file_claims(db, key)):
            return True
    db.run("DELETE FROM latest WHERE snapshot = ?", key.seq)
    db.run("DELETE FROM snapshot WHERE seq = ?", key.seq)
    return False


def _check_store(
    db: Database, progress: Callable[[int, int], None], *, only_flagged: bool
) -> tuple[Verification, _Faults]:
    """Check the file's structure, then every snapshot's rows, then every stream that those rows refer to.

    All of it happens in one read transaction, so that a concurrent gc does not look like damage.
    """
    structure: list[str] = []
    checks: list[_SnapshotCheck] = []
    claims: dict[_Claim, _Claim] = {}
    failures: dict[_Claim, str] = {}
    faults, damaged = _Faults(snapshots=[], contents=set(), irs=[]), []
    with _collect_damage(structure), db.reading():
        with _collect_damage(structure), db.system_errors():
            lines = () if only_flagged else db.run(f"PRAGMA integrity_check({_MAX_INTEGRITY_ERRORS})")
            structure += (" ".join(str(line).split()) for (line,) in lines if line != "ok")

        with _collect_damage(structure), db.system_errors():
            if rows.has_flag(db, rows.REPAIRING, 0):
                structure.append(UNFINISHED_REPAIR)
            for *key, snapshot_id in db.run("SELECT session, adapter, seq, lower(hex(id)) FROM snapshot"):
                if not only_flagged or is_damaged(db, SnapshotKey(*key)):
                    checks.append(_check_rows(db, SnapshotKey(*key), snapshot_id, claims))

        claims_by_stream = defaultdict(list)
        for claim in claims:
            claims_by_stream[claim.stream].append(claim)
        for index, stream_claims in enumerate(claims_by_stream.values()):
            progress(index, len(claims_by_stream))
            failures.update(_failed_claims(db, stream_claims))

        for check in checks:
            _add_faults(check, failures, faults)
        newest_intact = {check.key.session_key: check.id for check in checks if not check.problems}
        damaged = [
            _report(db, check, newest_intact.get(check.key.session_key))
            for check in checks
            if check.problems or check.ir_problems
        ]
    return Verification(len(checks), damaged, list(dict.fromkeys(structure))), faults


def _check_rows(db: Database, key: SnapshotKey, snapshot_id: str, claims: dict[_Claim, _Claim]) -> _SnapshotCheck:
    """Check a snapshot's rows, and add their claims to `claims`, through which equal claims share one object."""
    check = _SnapshotCheck(key, snapshot_id)
    with _collect_damage(check.problems), db.system_errors():
        row = _verify_rows(db, key)
        check.ir_alone = not row.files
        if row.files:
            for content_id, claim in _file_claims(db, key):
                check.files.append((content_id, claims.setdefault(claim, claim)))
        if row.reader is not None:
            with _collect_damage(check.ir_problems), db.system_errors():
                ir_cache.load_head(db, row)
                claim = _Claim(row.nodes, row.nodes_length, row.nodes_check)
                check.ir = claims.setdefault(claim, claim)
    return check


def _verify_rows(db: Database, key: SnapshotKey) -> rows.SnapshotRow:
    """Verify all of a snapshot except its streams and its IR, and return its row. Each load checks what it reads."""
    row = rows.load(db, key.seq)
    catalog.describe(db, [key.seq])
    rows.load_value(db, row.observed)
    manifest.load_verified(db, key)
    if catalog.find(db, row.id.hex()) != key:
        raise Damage("it is missing from an index")
    return row


def _file_claims(db: Database, key: SnapshotKey) -> Iterator[tuple[int, _Claim]]:
    """Yield the content id and the claim of each of a snapshot's files, in every layer."""
    query = (
        "SELECT content, stream, length, digest FROM entry LEFT JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3"
    )
    for content_id, stream, length, digest in db.run(query, *key).fetchall():
        rows.require_integers(stream, length)
        if not isinstance(digest, bytes) or not digest:
            raise Damage("a row is garbled")
        yield content_id, _Claim(stream, length, digest)


def _failed_claims(db: Database, claims: Iterable[_Claim]) -> dict[_Claim, str]:
    """Return the claims about one stream that do not hold, each with the cause.

    The stream is decoded once, and its running hash is compared at the length of each claim.
    """
    pending = sorted(claims, key=lambda claim: claim.length, reverse=True)
    failures: dict[_Claim, str] = {}
    sha, position = hashlib.sha256(), 0
    problems: list[str] = []
    unpacker = Unpacker(db)
    with _collect_damage(problems):
        while pending:
            claim = pending[-1]
            for chunk in unpacker.chunks(claim.stream, claim.length, skip=position):
                sha.update(chunk)
            position = claim.length
            if not sha.digest().startswith(claim.digest):
                failures[claim] = "its bytes fail their checksum"
            pending.pop()
    if problems:  # Decoding stopped, so every claim that reaches further fails too.
        failures |= dict.fromkeys(pending, problems[0])
    return failures


def _add_faults(check: _SnapshotCheck, failures: dict[_Claim, str], faults: _Faults) -> None:
    """Add a snapshot's failed claims to its problems, and its damaged rows to `faults`."""
    for content_id, claim in check.files:
        if claim in failures:
            check.problems.append(failures[claim])
            faults.contents.add(content_id)
    if check.ir is not None and check.ir in failures:
        check.ir_problems.append(failures[check.ir])
    if check.ir_alone:  # There are no files from which to make its IR again.
        check.problems += check.ir_problems
    elif check.ir_problems:
        faults.irs.append(check.key.seq)
    if check.problems:
        faults.snapshots.append(check.key.seq)


def _report(db: Database, check: _SnapshotCheck, newest_intact: str | None) -> DamageReport:
    def text_if_intact(value_id: int) -> str | None:
        with suppress(Damage, SnapshotDamaged), db.system_errors():
            return rows.load_text(db, value_id)
        return None

    adapter, session_id = text_if_intact(check.key.adapter), text_if_intact(check.key.session)
    cause = (check.problems or check.ir_problems)[0]
    only_ir_damaged = not check.problems
    return DamageReport(check.id, adapter, session_id, cause, only_ir_damaged, newest_intact)


def _record_faults(db: Database, faults: _Faults) -> None:
    """Replace the flags of the last verification. A damaged IR is dropped, and made again when it is needed."""
    db.run("DELETE FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT)
    for kind, subjects in ((DAMAGED_SNAPSHOT, faults.snapshots), (DAMAGED_CONTENT, faults.contents)):
        for subject in subjects:
            db.run("INSERT INTO mark VALUES (?, ?, NULL)", kind, subject)
    for seq in faults.irs:
        with suppress(Damage):  # The snapshot may have been deleted since it was checked.
            rows.update(db, seq, **rows.NO_IR)


def _has_damage_flags(db: Database) -> bool:
    return bool(db.one("SELECT 1 FROM mark WHERE kind IN (?, ?)", DAMAGED_SNAPSHOT, DAMAGED_CONTENT))


@contextmanager
def _collect_damage(problems: list[str]) -> Iterator[None]:
    """Append the cause of any damage in the block to `problems`, instead of raising it."""
    try:
        yield
    except Damage as damage:
        problems.append(str(damage))
    except SnapshotDamaged as error:
        problems.append(str(error.__cause__))
