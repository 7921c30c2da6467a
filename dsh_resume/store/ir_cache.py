"""A snapshot's IR, as opaque bytes: nodes compressed against the main file, and a head kept as a delta."""

import zlib
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from dsh_resume.store import manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.delta import for_ir
from dsh_resume.store.extents import BLOCK, Span, Unpacker
from dsh_resume.store.manifest import Content, Key
from dsh_resume.store.model import Damage
from dsh_resume.store.pack import Guide, Packed, Packer, Source

_CHECK = 4  # bytes kept of the nodes' SHA-256; every extent has a checksum of its own besides

_STRIDE = 12 << 20  # native bytes that one extent of nodes is taken to come from

_DRIFT = (BLOCK - _STRIDE) // 2  # how far off that guess may be

_LOOK_BACK = 64 << 10  # a line that was torn at the last capture began before that capture's end


class Earlier(NamedTuple):
    """The session's newest IR by the same reader: the one that a new IR most likely extends."""

    stream: int
    length: int
    head: int
    native_length: int


def main_file(db: Database, key: Key) -> Content | None:
    return next(iter(manifest.native(db, key)), None)


def earlier(db: Database, key: Key, reader: int) -> Earlier | None:
    found = db.one(
        "SELECT seq FROM snapshot WHERE session = ? AND adapter = ? AND reader = ? ORDER BY seq DESC LIMIT 1",
        key.session,
        key.adapter,
        reader,
    )
    with suppress(Damage):  # another snapshot's damage must not cost this one its IR
        if found:
            row = rows.load(db, found[0])
            main = main_file(db, key._replace(seq=row.seq))
            return Earlier(row.nodes, row.nodes_length, row.head, main.length if main else 0)
    return None


def pack(
    db: Database, packer: Packer, nodes: BinaryIO, main: Content | None, before: Earlier | None, reader: int
) -> Packed:
    source = Source(nodes)
    if before:
        source.skip_common(db, before.stream)
    parent = before.stream if before else None
    tail = packer.tail(source, parent)
    if tail and main and tail.base not in (None, main.stream):  # packed anew, it would lose its base
        tail = None
    if main is None or source.position == source.size:
        return packer.pack(source, parent, tail)
    start = main.length * source.position // source.size
    if before and 0 < before.native_length <= main.length and source.position <= before.length:
        start = before.native_length * source.position // max(1, before.length)
    start = max(0, start - _LOOK_BACK)
    if tail and tail.base_start is not None:
        start = min(start, tail.base_start)
    like = None if before and source.position >= before.length else for_ir(db, main.stream, reader)
    return packer.pack(source, parent, tail, _guide(db, main, start, source.position, source.size), like)


def _guide(db: Database, main: Content, native_start: int, start: int, end: int) -> Guide:
    """Pairs the new nodes with the new native bytes in proportion. A wrong guess costs only space."""
    unpacker = Unpacker(db)
    native, nodes = max(1, main.length - native_start), end - start
    count = max(_LOOK_BACK, _STRIDE * nodes // native)

    def guide(position: int) -> tuple[int, Span, bytes]:
        low = max(native_start, native_start + (position - start) * native // nodes - _DRIFT)
        span = Span(main.stream, low, min(BLOCK, main.length - low))
        return count, span, unpacker.read(span)

    return guide


def store(db: Database, key: Key, reader: int, stream: int, packed: Packed, head: tuple[int, bytes | None]) -> None:
    rows.change(
        db,
        key.seq,
        reader=reader,
        nodes=stream,
        nodes_length=packed.length,
        nodes_check=packed.digest[:_CHECK],
        head=head[0],
        head_delta=head[1],
    )


def store_head(db: Database, head: bytes, before: Earlier | None) -> tuple[int, bytes | None]:
    """(a value, a delta against it), or a value of its own once the head has drifted too far from the earlier one."""
    with suppress(Damage):
        if before:
            delta = _deflate(head, rows.load_value(db, before.head))
            if len(delta) * 2 < len(_deflate(head, b"")):
                return before.head, delta
    return rows.intern_value(db, head), None


def load_head(db: Database, row: rows.Row) -> bytes:
    """The value and the row each have a checksum, so the delta needs none."""
    base = rows.load_value(db, row.head)
    if row.head_delta is None:
        return base
    return zlib.decompressobj(wbits=-15, zdict=base).decompress(row.head_delta)


def _deflate(data: bytes, base: bytes) -> bytes:
    """Raw deflate: at this size a Zstandard frame's headers would outweigh the difference."""
    compressor = zlib.compressobj(9, wbits=-15, zdict=base)
    return compressor.compress(data) + compressor.flush()
