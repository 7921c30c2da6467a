"""Packs a stream that was saved in haste as an ordinary save would have: against a delta base, or with fingerprints.

Repacking never adds a base, so this comes before it. No lock is held while compressing.
"""

import hashlib
from contextlib import closing
from typing import BinaryIO

from dsh_resume.store import delta, ir_cache, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import SnapshotKey
from dsh_resume.store.model import Damage
from dsh_resume.store.pack import InputFile, Packed, Packer
from dsh_resume.system.spool import Spool

_DEPENDENTS = """
    WITH RECURSIVE family (id) AS (SELECT ? UNION SELECT stream.id FROM stream JOIN family ON parent = family.id)
    SELECT DISTINCT stream FROM extent WHERE base IN family"""


def recompress(db: Database, stream: int) -> None:
    """Pack a flagged stream again. If another process changes it or sweeps meanwhile, it just stays flagged."""
    sweeps = rows.sweep_count(db)
    try:
        with db.reading():
            length = _length(db, stream)
        if length is None:
            return
        with db.system_errors():
            spool = Spool(Unpacker(db).chunks(stream, length), folder=lambda: db.folder)
        with closing(spool), closing(Packer(db, compression=True)) as packer:
            packed = _pack(db, packer, stream, spool.open())
            with db.writing():
                if rows.sweep_count(db) == sweeps and _length(db, stream) == length:
                    _replace(db, packer, stream, packed)
    except Damage:
        if rows.sweep_count(db) == sweeps:
            raise


def _length(db: Database, stream: int) -> int | None:
    """Return the length of a stream that is still flagged."""
    row = db.one("SELECT length FROM stream WHERE id = ?", stream)
    return row[0] if row and rows.has_flag(db, rows.HASTY, stream) else None


def _pack(db: Database, packer: Packer, stream: int, file: BinaryIO) -> Packed:
    with db.reading():
        is_file = db.one("SELECT 1 FROM content WHERE stream = ?", stream)
        query = "SELECT session, adapter, seq, reader FROM snapshot WHERE nodes = ? AND reader NOT NULL"
        owner = db.one(f"{query} ORDER BY nodes_length DESC", stream)
        main = ir_cache.main_file(db, SnapshotKey(*owner[:3])) if owner else None
    if owner:
        return ir_cache.pack(db, packer, file, main, None, owner[3])
    return packer.pack_file(InputFile(file), None, with_base=bool(is_file))


def _replace(db: Database, packer: Packer, stream: int, packed: Packed) -> None:
    """Swap the stream's extents for the packed ones, and read them back. The caller holds the write lock."""
    rows.drop_flag(db, rows.HASTY, stream)
    bases = {spooled.extent.base for spooled in packed.extents if spooled.extent.base is not None}
    if bases and not _may_depend_on(db, stream, bases):
        return
    db.run("DELETE FROM extent WHERE stream = ?", stream)
    rows.drop_flag(db, rows.REPACKED, stream)
    packer.insert_extents(stream, packed)
    sha = hashlib.sha256()
    for chunk in Unpacker(db).chunks(stream, packed.length):
        sha.update(chunk)
    if sha.digest() != packed.digest:
        raise Damage("a new frame does not decode to its bytes")


def _may_depend_on(db: Database, stream: int, bases: set[int]) -> bool:
    """Return whether every chain of bases stays as short as a save makes it. Only IRs may depend on a file."""
    dependents = {dependent for (dependent,) in db.run(_DEPENDENTS, stream)}
    irs = {nodes for (nodes,) in db.run("SELECT nodes FROM snapshot WHERE reader NOT NULL")}
    if stream in irs:
        return not dependents
    return dependents <= irs and not any(delta.bases_of(db, base) for base in bases)
