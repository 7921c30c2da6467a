"""Writes and reads bundles, which hold snapshots in one file. `docs/formats.md` describes the format.

A bundle comes from an untrusted source, so no part of it is handed on before all of it is verified.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple, TypeVar, cast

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

VERSION = 1
MAGIC = b"DSH-Resume bundle "

_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\n")
_LAST_LINE = re.compile(rb"\nend ([0-9a-f]{64})\n")
_LAST_LINE_BYTES = 70
_CHUNK_BYTES = 1 << 20
_WINDOW_LOG = 26  # The window is wide, so that an IR is compressed against its native bytes.

_MAX_RECORD_BYTES = 16 << 20
_MAX_TOTAL_RECORD_BYTES = 128 << 20
_MAX_BLOB_BYTES = 8 << 30
_MAX_TOTAL_BLOB_BYTES = 256 << 30  # A shared prefix counts for every blob that has it, as it is hashed for each.
_MAX_RATIO = 1000
_BYTES_AT_ANY_RATIO = 256 << 20

_T = TypeVar("_T")


class _BodyHeader(Struct):
    """The first line of the compressed body, which says how many records follow."""

    snapshots: Size


class _BlobHeader(Struct, omit_defaults=True):
    """The line before a blob's bytes. The blob is the first `shared` bytes of the earlier blob `base`, then those."""

    sha256: Sha256
    base: Sha256 | None = None
    shared: Size = 0


class _DeltaBase(NamedTuple):
    """An earlier version of a file, and the package that can open it."""

    package: SnapshotPackage
    blob: Blob


class _Extent(NamedTuple):
    """A blob of `size` bytes in all, whose own bytes begin at `offset` in the spool."""

    header: _BlobHeader
    size: int
    offset: int


class _InvalidBundle(Exception):
    """The bundle breaks the format or a limit. The message completes the sentence "It is refused: …"."""


def pack(packages: Sequence[SnapshotPackage]) -> Iterator[bytes]:
    """Yield the bytes of a bundle. Earlier snapshots should come first.

    It raises an error rather than finish a bundle that `open_bundle` would refuse.
    """
    parameters = zstandard.ZstdCompressionParameters.from_level(6, window_log=_WINDOW_LOG, enable_ldm=True)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    first_line = MAGIC + b"%d\n" % VERSION
    hasher = hashlib.sha256(first_line)
    packed_size = unpacked_size = 0
    yield first_line
    try:
        for chunk in _encode_body(packages):
            compressed = compressor.compress(chunk)
            hasher.update(compressed)
            packed_size += len(compressed)
            unpacked_size += len(chunk)
            yield compressed
        compressed = compressor.flush()
        hasher.update(compressed)
        _check_ratio(unpacked_size, packed_size + len(compressed))
    except _InvalidBundle as error:
        message = f"This bundle could not be imported: {error}."
        raise DshError(message, hint="Export fewer snapshots at once.") from error
    yield compressed + b"\nend %s\n" % hasher.hexdigest().encode()


@contextmanager
def open_bundle(source: BinaryIO, name: str) -> Iterator[list[SnapshotPackage]]:
    """Verify every checksum in the seekable `source`, and provide its snapshots until the block ends."""
    with closing(Spool(memory=0)) as spool:
        blobs = _SpooledBlobs(spool)
        try:
            compressed = _verified_body(source, name)
            decompressor = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG)
            with decompressor.stream_reader(cast(BinaryIO, compressed), read_across_frames=True) as reader:
                body = io.BufferedReader(cast(io.RawIOBase, reader), _CHUNK_BYTES)
                records = _read_records(body, name)
                blobs.load(body, _blob_sizes(records), compressed.size)
                if body.read(1):
                    raise _InvalidBundle("it holds more than its snapshots refer to")
        except (_InvalidBundle, zstandard.ZstdError) as error:
            hint = "Nothing was stored. Get it again from its sender."
            raise Refused(f"{name} is refused: {error}.", hint=hint) from error
        yield [SnapshotPackage(record, blobs.open) for record in records]


def _encode_body(packages: Sequence[SnapshotPackage]) -> Iterator[bytes]:
    """Yield the uncompressed body: the records, and then each distinct blob once."""
    yield json.encode(_BodyHeader(len(packages))) + b"\n"
    record_bytes = 0
    for package in packages:
        line = encode_record(package.record) + b"\n"
        record_bytes += len(line)
        _check_record_size(line, record_bytes)
        yield line
    unwritten = _blob_sizes(package.record for package in packages)
    bases: dict[tuple[str, ...], _DeltaBase] = {}
    for package in packages:
        for slot, blob in _slots(package.record):
            if blob.sha256 in unwritten:
                del unwritten[blob.sha256]
                yield from _encode_blob(package, blob, bases.get(slot))
            bases[slot] = _DeltaBase(package, blob)


def _slots(record: Record) -> Iterator[tuple[tuple[str, ...], Blob]]:
    """Yield each blob after its slot, a key that all versions of one file have in common.

    A version is written as a delta of the one before, so a history costs little more than its last snapshot.
    """
    names = [*((file.layer, file.name) for file in record.files), ("ir", "head"), ("ir", "nodes")]
    for (layer, name), blob in zip(names, record.blobs, strict=False):
        yield (record.adapter, record.session_id, layer, name), blob


def _encode_blob(package: SnapshotPackage, blob: Blob, base: _DeltaBase | None) -> Iterator[bytes]:
    with package.open(blob) as file:
        header = _BlobHeader(blob.sha256)
        if base:
            with base.package.open(base.blob) as base_file:
                if shared := _shared_prefix_length(file, base_file):
                    header = _BlobHeader(blob.sha256, base.blob.sha256, shared)
        yield json.encode(header) + b"\n"
        file.seek(header.shared)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _shared_prefix_length(file: BinaryIO, base: BinaryIO) -> int:
    """Return the length of the blocks that both files start with. The compressor finds what else they share."""
    length = 0
    while (block := base.read(1 << 16)) and file.read(len(block)) == block:
        length += len(block)
    return length


def _verified_body(source: BinaryIO, name: str) -> FileRange:
    """Verify the bundle's checksum, and return the compressed bytes between its first line and its last."""
    first_line = _FIRST_LINE.match(source.read(64))
    if first_line is None:
        raise _InvalidBundle("its first line is not that of a bundle")
    version = int(first_line[1])
    if version > VERSION:
        message = f"{name} is a bundle of format {version}; this release reads up to {VERSION}."
        raise Refused(message, hint="Upgrade DSH-Resume.")
    start = first_line.end()
    end = max(source.seek(0, io.SEEK_END) - _LAST_LINE_BYTES, start)
    source.seek(end)
    last_line = _LAST_LINE.fullmatch(source.read())
    if last_line is None:
        raise _InvalidBundle("its last line is missing, so it was cut short or added to")
    covered = FileRange(source, 0, end)
    if Blob.of(iter(partial(covered.read, _CHUNK_BYTES), b"")).sha256 != last_line[1].decode():
        raise _InvalidBundle("it fails its checksum, so it was altered")
    return FileRange(source, start, end - start)


def _read_header(body: BinaryIO, header_type: type[_T]) -> _T:
    try:
        return json.decode(body.readline(1024), type=header_type)
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise _InvalidBundle(f"a line of its structure is missing or garbled ({error})") from error


def _read_records(body: BinaryIO, name: str) -> list[Record]:
    records = []
    record_bytes = 0
    for _ in range(_read_header(body, _BodyHeader).snapshots):
        line = body.readline(_MAX_RECORD_BYTES + 1)
        record_bytes += len(line)
        _check_record_size(line, record_bytes)
        records.append(decode_record(line, name))
    if not records or len({record.id for record in records}) < len(records):
        raise _InvalidBundle("it lists no snapshot, or one twice")
    return records


class _SpooledBlobs:
    """Holds a bundle's blobs in one spool, so that no name from a bundle becomes a path."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._extents: dict[str, _Extent] = {}

    def load(self, body: BinaryIO, sizes: dict[str, int], packed_size: int) -> None:
        """Read and verify the blobs in `sizes`, which maps each hash to its size and ends up empty."""
        while sizes:
            header = _read_header(body, _BlobHeader)
            size = sizes.pop(header.sha256, None)
            base = self._extents.get(header.base or "")
            base_size = base.size if base else 0
            if size is None or header.shared > min(size, base_size):
                raise _InvalidBundle("it holds bytes that belong to none of its snapshots")
            offset = self._spool.size
            remaining = size - header.shared
            _check_ratio(offset + remaining, packed_size)
            while remaining and (chunk := body.read(min(remaining, _CHUNK_BYTES))):
                self._spool.append(chunk)
                remaining -= len(chunk)
            self._extents[header.sha256] = _Extent(header, size, offset)
            if remaining or Blob.of(self._chunks(header.sha256)).sha256 != header.sha256:
                raise _InvalidBundle("one of its files fails its checksum")

    def open(self, blob: Blob) -> BinaryIO:
        return Spool(self._chunks(blob.sha256)).open()

    def _chunks(self, sha256: str) -> Iterator[bytes]:
        """Yield a blob's bytes, which lie in its own extent and in those of its chain of delta bases."""
        spans = []
        needed = self._extents[sha256].size
        while needed:
            header, _, offset = self._extents[sha256]
            spans.append((offset, offset + needed - header.shared))
            sha256 = header.base or ""
            needed = min(needed, header.shared)
        for start, end in reversed(spans):
            for position in range(start, end, _CHUNK_BYTES):
                yield self._spool.read(position, min(_CHUNK_BYTES, end - position))


def _blob_sizes(records: Iterable[Record]) -> dict[str, int]:
    """Return the size of each distinct blob by its hash, and enforce the limits on blobs."""
    sizes: dict[str, int] = {}
    total = 0
    for record in records:
        for blob in record.blobs:
            total += blob.size
            if sizes.setdefault(blob.sha256, blob.size) != blob.size:
                raise _InvalidBundle("it gives one file two sizes")
            if blob.size > _MAX_BLOB_BYTES or total > _MAX_TOTAL_BLOB_BYTES:
                limits = f"{_MAX_BLOB_BYTES >> 30} GB a file, or {_MAX_TOTAL_BLOB_BYTES >> 30} GB in all"
                raise _InvalidBundle(f"it is over the limit of {limits}")
    return sizes


def _check_record_size(line: bytes, total: int) -> None:
    """Enforce the limits on one record's line, and on the `total` bytes of the records up to and including it."""
    if len(line) > _MAX_RECORD_BYTES or total > _MAX_TOTAL_RECORD_BYTES:
        raise _InvalidBundle("its lists of files are over the limit")


def _check_ratio(unpacked_size: int, packed_size: int) -> None:
    if unpacked_size > _BYTES_AT_ANY_RATIO + _MAX_RATIO * packed_size:
        raise _InvalidBundle(f"it would unpack to over {_MAX_RATIO:,} times its size, which is the limit")
