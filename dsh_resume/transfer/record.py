"""A snapshot as it travels: a record, and a way to open its bytes. `docs/formats.md` explains the fields."""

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

VERSION = 1

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0, lt=1 << 62)]
_Time = Annotated[int, Meta(ge=0, lt=1 << 47)]  # milliseconds that every calendar can show


class Refused(DshError):
    """What came from elsewhere is damaged, unsafe, or of a newer format."""

    kind = "refused"


class Blob(Struct, frozen=True):
    """Some bytes, known by their hash."""

    size: Size
    sha256: Sha256

    @staticmethod
    def of(chunks: Iterable[bytes]) -> "Blob":
        size, sha = 0, hashlib.sha256()
        for chunk in chunks:
            size += len(chunk)
            sha.update(chunk)
        return Blob(size, sha.hexdigest())


class File(Blob, frozen=True, omit_defaults=True):
    layer: str
    name: str
    mode: Annotated[int, Meta(ge=0, lt=1 << 32)] | None = None


class IR(Struct, frozen=True):
    """The head as JSON, and the nodes as JSON lines. `reader` is the version of the adapter that made them."""

    reader: Annotated[int, Meta(ge=0, lt=1 << 31)]
    head: Blob
    nodes: Blob


class Record(Struct, frozen=True, kw_only=True):
    """The id vouches for `adapter`, `session_id` and `files`; for `ir` only if there are no files."""

    version: int = VERSION
    id: Id
    adapter: str
    session_id: str
    title: str
    cwd: str | None
    created: _Time
    updated: int | None
    trigger: str
    parent: Id | None
    names: tuple[str, ...]
    observed: Environment
    files: tuple[File, ...]
    origin: Origin | None
    ir: IR | None

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (*self.files, *((self.ir.head, self.ir.nodes) if self.ir else ()))


class SnapshotPackage(NamedTuple):
    """`open` takes one of the record's `blobs`, any number of times, and gives a seekable file to read and close."""

    record: Record
    open: Callable[[Blob], BinaryIO]


def id_of(record: Record) -> str:
    """The id that the record's hashes give."""
    if record.ir and not record.files:
        head, nodes = (bytes.fromhex(blob.sha256) for blob in record.blobs)
        return ir_alone_id(record.adapter, record.session_id, head, nodes)
    digests = ((FileKey(file.layer, file.name, file.mode), bytes.fromhex(file.sha256)) for file in record.files)
    return snapshot_id(record.adapter, record.session_id, digests)


def encode_record(record: Record) -> bytes:
    """One line of ASCII. The standard library's JSON can escape a file name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode()


def decode_record(data: bytes, source: str) -> Record:
    """Checked, but for the bytes that it names. `source` says where it is from."""
    try:
        fields = json.loads(data)
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > VERSION:
            message = f"{source} holds a snapshot of format {version}; this release reads up to {VERSION}."
            raise Refused(message, hint="Upgrade DSH-Resume.")
        record = msgspec.convert(fields, Record)
        msgspec.json.encode(record.observed)
        flaw = flaw_of(record)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        flaw = str(error)[:200]
    if flaw:
        raise Refused(f"{source} holds a snapshot that is not valid: {flaw}.", hint="Get it again from its sender.")
    return record


def flaw_of(record: Record) -> str | None:
    """Why no store may take it."""
    layers = [file.layer for file in record.files]
    if not all(text and text.isprintable() for text in (record.adapter, record.trigger)):
        return "its adapter or trigger is no name"
    if "\0" in (record.cwd or ""):
        return "its folder is no path"
    if not layers and record.ir is None:
        return "it has neither files nor an IR"
    if layers and (layers[0] != NATIVE or not set(layers) <= set(LAYERS) or layers != sorted(layers, key=LAYERS.index)):
        return f"its layers are not {', '.join(LAYERS)}, in that order"
    if len({(file.layer, file.name) for file in record.files}) < len(layers):
        return "two of its files have one name"
    for file in record.files:
        if "\0" in file.name or {"", ".", ".."} & set(file.name.split("/")):
            return f"the file name {file.name[:100]!r} leads outside its place"
        if file.layer == NATIVE and file.mode is not None:
            return "a native file has a mode"
    return None if id_of(record) == record.id else f"its content does not give its id, {record.id}"
