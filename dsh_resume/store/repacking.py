"""Merging a stream's extents into few frames of the highest level. No lock is held while compressing."""

from collections.abc import Iterator

from dsh_resume.store import marks, recoding
from dsh_resume.store.database import Database
from dsh_resume.store.frames import BLOCK, HISTORY
from dsh_resume.store.model import Damage
from dsh_resume.store.unpacking import Extent, Span, Unpacker
from dsh_resume.store.values import integers

_WORTH_REDOING = 8  # unless thorough, a repacked block is redone once it has grown by this part of itself
_WORTH_PREFIX = 256  # indexing a prefix takes as long as compressing it, so a frame this much smaller is left alone


def pending(db: Database, stream: int, *, thorough: bool) -> list[Span]:
    """The stream's own part of each block that is not repacked yet."""
    shared, length = db.one("SELECT shared, length FROM stream WHERE id = ?", stream) or (0, 0)
    integers(shared, length)
    done = marks.get(db, marks.REPACKED, stream)
    spans = []
    for first in range(max(shared, done) // BLOCK * BLOCK, length, BLOCK):
        start, end = max(first, shared), min(first + BLOCK, length)
        grown = end - max(start, done)
        if grown > 0 and (thorough or end == first + BLOCK or grown * _WORTH_REDOING >= end - start):
            spans.append(Span(stream, start, end - start))
    return spans


def repack(db: Database, block: Span) -> None:
    """One of `pending`, in their order. If another process gets in the way, it just stays pending."""
    sweeps = marks.sweeps(db)
    stream, end = block.stream, block.start + block.length
    try:
        with db.reading():
            old = recoding.extents(db, stream, block.start, end)
        if not old or _end(old[-1][0]) != end:
            return
        new = list(_better(Unpacker(db), stream, old))
    except Damage:
        if marks.sweeps(db) == sweeps:
            raise
        return
    with db.writing():
        if marks.get(db, marks.SWEEPS) == sweeps and recoding.extents(db, stream, block.start, end) == old:
            for recoded in new:
                recoding.put(db, stream, recoded)
            if block.start // BLOCK * BLOCK <= max(marks.get(db, marks.REPACKED, stream), _shared(db, stream)):
                marks.put(db, marks.REPACKED, stream, end)


def _shared(db: Database, stream: int) -> int:
    return int(db.one("SELECT shared FROM stream WHERE id = ?", stream)[0])


def _end(extent: Extent) -> int:
    return extent.start + extent.length


def _better(unpacker: Unpacker, stream: int, old: list[tuple[Extent, int]]) -> Iterator[recoding.Recoded]:
    for span, base, size in _runs(stream, old):
        prefix = min(span.start % BLOCK, HISTORY) + (base.length if base else 0)
        if size * _WORTH_PREFIX >= prefix:
            recoded = recoding.recode(unpacker, span, base, hard=True)
            if len(recoded.frame) < size:
                yield recoded


def _runs(stream: int, old: list[tuple[Extent, int]]) -> list[tuple[Span, Span | None, int]]:
    """Extents that one frame can replace: their bytes, their joint base, and their frames' size.

    Decoding a byte of a run needs no block that it did not need before, so no chain of bases gets longer.
    """
    runs: list[tuple[Span, Span | None, int]] = []
    for extent, size in old:
        span, base = Span(stream, extent.start, extent.length), recoding.base_of(extent)
        if runs:
            before, earlier, total = runs[-1]
            joint = _joint(earlier, base) if earlier and base else earlier
            overlap = extent.start < before.start + before.length  # a capture raced the last repacking
            if joint or not base or overlap:
                runs[-1] = before._replace(length=_end(extent) - before.start), joint, total + size
                continue
        runs.append((span, base, size))
    return runs


def _joint(a: Span, b: Span) -> Span | None:
    a, b = sorted((a, b))
    length = max(a.start + a.length, b.start + b.length) - a.start
    adjacent = b.start // BLOCK <= (a.start + a.length) // BLOCK
    return a._replace(length=length) if a.stream == b.stream and adjacent and length <= BLOCK else None
