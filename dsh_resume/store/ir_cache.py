"""Stores a snapshot's IR as opaque bytes: the nodes compressed against the main file, and the head as a delta."""

import zlib
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from dsh_resume.store import manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.delta import base_for_ir
from dsh_resume.store.extents import BLOCK, Span, Unpacker
from dsh_resume.store.manifest import Content, SnapshotKey
from dsh_resume.store.model import Damage
from dsh_resume.store.pack import ExtentPlan, InputFile, Packed, Packer, Planner

_CHECK_LENGTH = 4  # how many bytes of the nodes' SHA-256 are stored; every extent also has a checksum of its own
_STRIDE = 12 << 20  # how many native bytes one extent of nodes is assumed to come from
_DRIFT = (BLOCK - _STRIDE) // 2  # how far off that estimate may be
_LOOK_BACK = 64 << 10  # A line that was incomplete at the last capture began before the end of that capture.


class PreviousIR(NamedTuple):
    """The session's newest IR by the same reader, which a new IR most likely extends."""

    stream: int
    length: int
    head: int
    native_length: int  # the length of the main file that it was made from


class StoredHead(NamedTuple):
    """How an IR's head is stored: as a value, or as a `delta` against that value."""

    value_id: int
    delta: bytes | None


def main_file(db: Database, key: SnapshotKey) -> Content | None:
    """Return a snapshot's first native file, or None if it holds only an IR."""
    return next(iter(manifest.native_files(db, key)), None)


def previous_ir(db: Database, key: SnapshotKey, reader: int) -> PreviousIR | None:
    """Return the newest IR that `reader` made of the snapshot's session, unless its rows are damaged."""
    newest = db.one(
        "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? AND reader = ? ORDER BY seq DESC LIMIT 1",
        key.session,
        key.adapter,
        reader,
    )
    with suppress(Damage):  # Another snapshot's damage must not cost this one its IR.
        if newest:
            row = rows.load(db, newest[0])
            main = main_file(db, key._replace(seq=row.seq))
            return PreviousIR(row.nodes, row.nodes_length, row.head, main.length if main else 0)
    return None


def pack(
    db: Database, packer: Packer, nodes: BinaryIO, main: Content | None, previous: PreviousIR | None, reader: int
) -> Packed:
    """Pack the nodes that follow those of the `previous` IR, against the part of `main` that they came from."""
    source, parent = InputFile(nodes), None
    if previous:
        parent = previous.stream
        source.skip_common(db, parent)
    tail = packer.mergeable_tail(source, parent)
    if tail and main and tail.base not in (None, main.stream):
        tail = None  # Compressed again with the new nodes, it would lose its base.
    if main is None or source.position == source.size:
        return packer.pack(source, parent, tail)

    native_start = _native_start(source, main, previous)
    if tail and tail.base_start is not None:
        native_start = min(native_start, tail.base_start)
    is_append = previous is not None and source.position >= previous.length
    delta_base = None if is_append else base_for_ir(db, main.stream, reader)
    planner = _planner(db, main, native_start, source.position, source.size)
    return packer.pack(source, parent, tail, planner=planner, delta_base=delta_base)


def store_head(db: Database, head: bytes, previous: PreviousIR | None) -> StoredHead:
    """Store a head as a delta against the previous head's value, or as a new value once it differs too much."""
    with suppress(Damage):
        if previous:
            delta = _deflate(head, rows.load_value(db, previous.head))
            if len(delta) * 2 < len(_deflate(head, b"")):
                return StoredHead(previous.head, delta)
    return StoredHead(rows.intern_value(db, head), None)


def attach(db: Database, key: SnapshotKey, reader: int, stream: int, packed: Packed, head: StoredHead) -> None:
    """Make the stored nodes and head the IR of a snapshot."""
    rows.update(
        db,
        key.seq,
        reader=reader,
        nodes=stream,
        nodes_length=packed.length,
        nodes_check=packed.digest[:_CHECK_LENGTH],
        head=head.value_id,
        head_delta=head.delta,
    )


def load_head(db: Database, row: rows.SnapshotRow) -> bytes:
    """Return the head of a snapshot's IR. The value and the row each have a checksum, so the delta needs none."""
    base = rows.load_value(db, row.head)
    if row.head_delta is None:
        return base
    return zlib.decompressobj(wbits=-15, zdict=base).decompress(row.head_delta)


def _native_start(source: InputFile, main: Content, previous: PreviousIR | None) -> int:
    """Estimate, by proportion, where in the main file the new nodes' records begin. The estimate errs early."""
    if previous and 0 < previous.native_length <= main.length and source.position <= previous.length:
        estimate = previous.native_length * source.position // max(1, previous.length)
    else:
        estimate = main.length * source.position // source.size
    return max(0, estimate - _LOOK_BACK)


def _planner(db: Database, main: Content, native_start: int, start: int, end: int) -> Planner:
    """Return a planner that pairs the nodes from `start` to `end` with the new native bytes, in proportion.

    A wrong pairing costs only space.
    """
    unpacker = Unpacker(db)
    native_length, nodes_length = max(1, main.length - native_start), end - start
    max_length = max(_LOOK_BACK, _STRIDE * nodes_length // native_length)

    def plan(position: int) -> ExtentPlan:
        low = max(native_start, native_start + (position - start) * native_length // nodes_length - _DRIFT)
        base = Span(main.stream, low, min(BLOCK, main.length - low))
        return ExtentPlan(max_length, base, unpacker.read(base))

    return plan


def _deflate(data: bytes, base: bytes) -> bytes:
    """Compress with raw deflate. At this size, the headers of a Zstandard frame would outweigh the delta."""
    compressor = zlib.compressobj(9, wbits=-15, zdict=base)
    return compressor.compress(data) + compressor.flush()
