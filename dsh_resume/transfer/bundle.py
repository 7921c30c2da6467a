"""Snapshots in one file. Whoever made it is a stranger: nothing of it is handed on before all of it is checked."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar, cast

import zstandard
from msgspec import MsgspecError, Struct, json

from dsh_resume.errors import DshError
from dsh_resume.system.spool import FileRange, Spool
from dsh_resume.transfer.record import (
    Blob,
    Record,
    Refused,
    Sha256,
    Size,
    SnapshotPackage,
    decode_record,
    encode_record,
)

if TYPE_CHECKING:
    pass

VERSION = 1
MAGIC = b"DSH-Resume bundle "

_OPENING = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\n")
_ENDING = re.compile(rb"\nend ([0-9a-f]{64})\n")
_ENDING_SIZE = 70
_CHUNK = 1 << 20
_WINDOW_LOG = 26  # wide, so that an IR is compressed against its native bytes
_LONGEST_LINE = 16 << 20
_ALL_RECORDS = 128 << 20
_LARGEST_BLOB = 8 << 30
_ALL_BLOBS = 256 << 30  # shared beginnings count each time, as each time they are hashed
_ANY_RATIO, _RATIO = 256 << 20, 1000
_AGAIN = "Nothing was stored. Get it again from its sender."
T = TypeVar("T")


class _Contents(Struct):
    snapshots: Size


class _Piece(Struct, omit_defaults=True):
    """The blob `sha256` is the first `shared` bytes of the earlier blob `base`, and then the bytes after this line."""

    sha256: Sha256
    base: Sha256 | None = None
    shared: Size = 0


class _Flaw(Exception):
    """Completes the sentence "It is refused: …"."""


def pack(parcels: Sequence[SnapshotPackage]) -> Iterator[bytes]:
    """The bundle's bytes. Earlier snapshots should come first. It raises rather than end one that `opened` refuses."""
    parameters = zstandard.ZstdCompressionParameters.from_level(6, window_log=_WINDOW_LOG, enable_ldm=True)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    opening = MAGIC + b"%d\n" % VERSION
    sha, packed, unpacked = hashlib.sha256(opening), 0, 0
    yield opening
    try:
        for chunk in _body(parcels):
            sha.update(data := compressor.compress(chunk))
            packed, unpacked = packed + len(data), unpacked + len(chunk)
            yield data
        sha.update(data := compressor.flush())
        _check_ratio(unpacked, packed + len(data))
    except _Flaw as flaw:
        raise DshError(f"No import would take this bundle: {flaw}.", hint="Export fewer snapshots at once.") from flaw
    yield data + b"\nend %s\n" % sha.hexdigest().encode()


def _body(parcels: Sequence[SnapshotPackage]) -> Iterator[bytes]:
    yield json.encode(_Contents(len(parcels))) + b"\n"
    total = 0
    for parcel in parcels:
        line = encode_record(parcel.record) + b"\n"
        total = _count_record(total, line)
        yield line
    unsent = _sizes(parcel.record for parcel in parcels)
    before: dict[tuple[str, ...], tuple[SnapshotPackage, Blob]] = {}
    for parcel in parcels:
        for slot, blob in _slots(parcel.record):
            if unsent.pop(blob.sha256, None) is not None:
                yield from _piece(parcel, blob, before.get(slot))
            before[slot] = parcel, blob


def _slots(record: Record) -> Iterator[tuple[tuple[str, ...], Blob]]:
    """Blobs of one slot are versions of one file, so that a history costs little more than its last snapshot."""
    names = [*((file.layer, file.name) for file in record.files), ("ir", "head"), ("ir", "nodes")]
    return (((record.adapter, record.session_id, *name), blob) for name, blob in zip(names, record.blobs, strict=False))


def _piece(parcel: SnapshotPackage, blob: Blob, earlier: tuple[SnapshotPackage, Blob] | None) -> Iterator[bytes]:
    with parcel.open(blob) as file:
        piece = _Piece(blob.sha256)
        if earlier:
            with earlier[0].open(earlier[1]) as base:
                if shared := _shared(file, base):
                    piece = _Piece(blob.sha256, earlier[1].sha256, shared)
        yield json.encode(piece) + b"\n"
        file.seek(piece.shared)
        yield from iter(partial(file.read, _CHUNK), b"")


def _shared(file: BinaryIO, base: BinaryIO) -> int:
    """To the nearest block, where they differ: the compressor finds the rest."""
    length = 0
    while (block := base.read(1 << 16)) and file.read(len(block)) == block:
        length += len(block)
    return length


@contextmanager
def opened(source: BinaryIO, name: str) -> Iterator[list[SnapshotPackage]]:
    """The snapshots in the seekable `source`, with every checksum verified. They can be read until the block ends."""
    with closing(Spool(memory=0)) as scratch:
        blobs = _Blobs(scratch)
        try:
            frame = _frame(source, name)
            with zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG).stream_reader(
                cast(BinaryIO, frame), read_across_frames=True
            ) as reader:
                body = io.BufferedReader(cast(io.RawIOBase, reader), _CHUNK)
                records = _records(body, name)
                blobs.take(body, _sizes(records), frame.size)
                if body.read(1):
                    raise _Flaw("it holds more than its snapshots name")
        except (_Flaw, zstandard.ZstdError) as flaw:
            raise Refused(f"{name} is refused: {flaw}.", hint=_AGAIN) from flaw
        yield [SnapshotPackage(record, blobs.open) for record in records]


def _frame(source: BinaryIO, name: str) -> FileRange:
    """What lies between the first line and the last, once the checksum holds."""
    opening = _OPENING.match(source.read(64))
    if opening is None:
        raise _Flaw("its first line is not a bundle's")
    if int(opening[1]) > VERSION:
        message = f"{name} is a bundle of format {int(opening[1])}; this release reads up to {VERSION}."
        raise Refused(message, hint="Upgrade DSH-Resume.")
    end = max(source.seek(0, io.SEEK_END) - _ENDING_SIZE, opening.end())
    source.seek(end)
    ending = _ENDING.fullmatch(source.read())
    if ending is None:
        raise _Flaw("its last line is missing, so it was cut short or added to")
    if Blob.of(iter(partial(FileRange(source, 0, end).read, _CHUNK), b"")).sha256 != ending[1].decode():
        raise _Flaw("it fails its checksum, so it was altered")
    return FileRange(source, opening.end(), end - opening.end())


def _decoded(body: BinaryIO, kind: type[T]) -> T:
    try:
        return json.decode(body.readline(1024), type=kind)
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise _Flaw(f"a line of its structure is missing or garbled ({error})") from error


def _records(body: BinaryIO, name: str) -> list[Record]:
    records, total = [], 0
    for _ in range(_decoded(body, _Contents).snapshots):
        line = body.readline(_LONGEST_LINE + 1)
        total = _count_record(total, line)
        records.append(decode_record(line, name))
    if not records or len({record.id for record in records}) < len(records):
        raise _Flaw("it lists no snapshot, or one twice")
    return records


def _count_record(total: int, line: bytes) -> int:
    if len(line) > _LONGEST_LINE or total + len(line) > _ALL_RECORDS:
        raise _Flaw("its lists of files are over the limit")
    return total + len(line)


def _sizes(records: Iterable[Record]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    total = 0
    for blob in (blob for record in records for blob in record.blobs):
        total += blob.size
        if sizes.setdefault(blob.sha256, blob.size) != blob.size:
            raise _Flaw("it gives one file two sizes")
        if blob.size > _LARGEST_BLOB or total > _ALL_BLOBS:
            raise _Flaw(f"it is over the limit of {_LARGEST_BLOB >> 30} GB a file, or {_ALL_BLOBS >> 30} GB in all")
    return sizes


def _check_ratio(unpacked: int, packed: int) -> None:
    if unpacked > _ANY_RATIO + _RATIO * packed:
        raise _Flaw(f"it would unpack to over {_RATIO:,} times its size, which is the limit")


class _Extent(NamedTuple):
    """A piece whose own bytes begin at `offset` of the scratch file."""

    piece: _Piece
    size: int
    offset: int


class _Blobs:
    """All in one file without a name, so that no name from a bundle becomes a path."""

    def __init__(self, scratch: Spool) -> None:
        self._scratch = scratch
        self._extents: dict[str, _Extent] = {}

    def take(self, body: BinaryIO, sizes: dict[str, int], packed: int) -> None:
        while sizes:
            piece = _decoded(body, _Piece)
            size, base = sizes.pop(piece.sha256, None), self._extents.get(piece.base or "")
            if size is None or piece.shared > min(size, base.size if base else 0):
                raise _Flaw("it holds bytes that belong to none of its snapshots")
            offset, left = self._scratch.size, size - piece.shared
            _check_ratio(offset + left, packed)
            while left and (chunk := body.read(min(left, _CHUNK))):
                self._scratch.append(chunk)
                left -= len(chunk)
            self._extents[piece.sha256] = _Extent(piece, size, offset)
            if left or Blob.of(self._chunks(piece.sha256)).sha256 != piece.sha256:
                raise _Flaw("one of its files fails its checksum")

    def open(self, blob: Blob) -> BinaryIO:
        return Spool(self._chunks(blob.sha256)).open()

    def _chunks(self, sha256: str) -> Iterator[bytes]:
        spans, key, wanted = [], sha256, self._extents[sha256].size
        while wanted:
            piece, _, offset = self._extents[key]
            spans.append((offset, offset + wanted - piece.shared))
            key, wanted = piece.base or "", min(wanted, piece.shared)
        for start, end in reversed(spans):
            for at in range(start, end, _CHUNK):
                yield self._scratch.read(at, min(_CHUNK, end - at))
