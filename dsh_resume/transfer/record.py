"""Describes a snapshot for transfer: a record, and a way to open its bytes. `docs/formats.md` explains the fields."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from msgspec import Meta, Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, Origin
from dsh_resume.store.manifest import FileKey, ir_alone_id, snapshot_id
from dsh_resume.store.model import LAYERS, NATIVE
from dsh_resume.system.paths import stays_inside

VERSION = 1

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0, lt=1 << 62)]
Milliseconds = Annotated[int, Meta(ge=0, lt=1 << 47)]
"""A time since the epoch, within the range that every calendar can show."""


class Refused(DshError):
    """Data from another machine is damaged, unsafe, or in a newer format."""

    kind = "refused"


class Blob(Struct, frozen=True):
    """The size and the hash that identify some bytes."""

    size: Size
    sha256: Sha256

    @staticmethod
    def of(chunks: Iterable[bytes]) -> "Blob":
        """Return the blob that identifies these bytes."""
        size, hasher = 0, hashlib.sha256()
        for chunk in chunks:
            size += len(chunk)
            hasher.update(chunk)
        return Blob(size, hasher.hexdigest())


class FileBlob(Blob, frozen=True, omit_defaults=True):
    """A file in one of a snapshot's layers."""

    layer: str
    name: str
    mode: Annotated[int, Meta(ge=0, lt=1 << 32)] | None = None


class IRBlobs(Struct, frozen=True):
    """A snapshot's IR: its head as JSON and its nodes as JSON lines. `reader` is the version of the adapter used."""

    reader: Annotated[int, Meta(ge=0, lt=1 << 31)]
    head: Blob
    nodes: Blob


class Record(Struct, frozen=True, kw_only=True):
    """The description of a snapshot that bundles and remotes carry.

    The id covers `adapter`, `session_id` and `files`. It covers `ir` only if there are no files.
    """

    version: int = VERSION
    id: Id
    adapter: str
    session_id: str
    title: str
    cwd: str | None
    created: Milliseconds
    updated: int | None
    trigger: str
    parent: Id | None
    names: tuple[str, ...]
    observed: Environment
    files: tuple[FileBlob, ...]
    origin: Origin | None
    ir: IRBlobs | None

    @property
    def blobs(self) -> tuple[Blob, ...]:
        """The files, followed by the IR's head and nodes if there is an IR."""
        if self.ir is None:
            return self.files
        return (*self.files, self.ir.head, self.ir.nodes)


class SnapshotPackage(NamedTuple):
    """A snapshot's record, with access to its bytes.

    `open` takes one of the record's `blobs`, any number of times, and returns a seekable file for the caller to close.
    """

    record: Record
    open: Callable[[Blob], BinaryIO]


def compute_id(record: Record) -> str:
    """Return the snapshot id that follows from the record's hashes."""
    if record.ir and not record.files:
        head, nodes = bytes.fromhex(record.ir.head.sha256), bytes.fromhex(record.ir.nodes.sha256)
        return ir_alone_id(record.adapter, record.session_id, head, nodes)
    digests = ((FileKey(file.layer, file.name, file.mode), bytes.fromhex(file.sha256)) for file in record.files)
    return snapshot_id(record.adapter, record.session_id, digests)


def encode_record(record: Record) -> bytes:
    """Return the record as one line of ASCII. The standard library's JSON can escape a file name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode()


def decode_record(data: bytes, source: str) -> Record:
    """Decode and validate a record, without reading the blobs that it names. An error says that `source` held it."""
    try:
        fields = json.loads(data)
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > VERSION:
            message = f"{source} holds a snapshot of format {version}; this release reads up to {VERSION}."
            raise Refused(message, hint="Upgrade DSH-Resume.")
        record = msgspec.convert(fields, Record)
        msgspec.json.encode(record.observed)  # The store will encode it, so it must be encodable.
        problem = find_problem(record)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        problem = str(error)[:200]
    if problem:
        raise Refused(f"{source} holds a snapshot that is not valid: {problem}.", hint="Get it again from its sender.")
    return record


def find_problem(record: Record) -> str | None:
    """Return the reason why no store may accept the record, or None if it is valid."""
    layers = [file.layer for file in record.files]
    if not all(text and text.isprintable() for text in (record.adapter, record.trigger)):
        return "its adapter or trigger is not a name"
    if "\0" in (record.cwd or ""):
        return "its folder is not a path"
    if not layers and record.ir is None:
        return "it has neither files nor an IR"
    if layers and not _are_in_order(layers):
        return f"its layers are not {', '.join(LAYERS)}, in that order"
    if len({(file.layer, file.name) for file in record.files}) < len(record.files):
        return "two of its files have the same name"
    for file in record.files:
        if not stays_inside(file.name):
            return f"the file name {file.name[:100]!r} leads outside its folder"
        if file.layer == NATIVE and file.mode is not None:
            return "a native file has a mode"
    if compute_id(record) != record.id:
        return f"its content does not match its id, {record.id}"
    return None


def _are_in_order(layers: list[str]) -> bool:
    """Return whether the native layer comes first, and only known layers follow, in the store's order."""
    return layers[0] == NATIVE and set(layers) <= set(LAYERS) and layers == sorted(layers, key=LAYERS.index)
