"""Takes a snapshot out of the store for travel, and takes one in."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import BinaryIO

from msgspec import json

from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, IRError, NewerVersion
from dsh_resume.ir.codec import decode_session
from dsh_resume.ops.kept import IR_HEAD, IR_NODES, Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.scratch import Scratch
from dsh_resume.ops.snapshots import is_name
from dsh_resume.store import LayerFile, Snapshot
from dsh_resume.store.model import LAYERS, NATIVE, Arrival, Capture
from dsh_resume.transfer.record import IR, Blob, File, Parcel, Record, Refused, flaw_of

_IN_MEMORY = 1 << 20
_LONGEST_LINE = 128 << 20
_NO_READER = 0  # older than every adapter, so that one which is installed later reads the native bytes itself


def parcel_of(runtime: Runtime, snapshot: Snapshot, *, with_ir: bool = True) -> Parcel:
    """Without `with_ir` nothing is read, so a snapshot that has files goes without its IR and its origin."""
    store, key = runtime.store, snapshot.id
    sources: dict[str, Callable[[], Iterable[bytes]]] = {}
    files, ir, origin = [], None, None
    for layer in LAYERS:
        modes = store.modes(key, layer)
        for name, size, sha256 in store.files(key, layer):
            files.append(File(size, sha256, layer, name, modes[name]))
            sources[sha256] = partial(store.chunks, key, name, layer)
    if with_ir or not files:
        kept = Kept(runtime, snapshot)
        try:
            origin = kept.head.origin
        except DshError:  # Bytes that nothing here can read travel all the same.
            if not files:
                raise
        else:
            head = store.ir_head(key)
            ir = IR(kept.snapshot.reader or _NO_READER, Blob.of([head]), Blob.of(store.ir_nodes(key)))
            sources |= {ir.head.sha256: lambda: [head], ir.nodes.sha256: partial(store.ir_nodes, key)}
    record = Record(
        id=key,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        title=snapshot.title,
        cwd=snapshot.cwd,
        created=snapshot.created,
        updated=snapshot.updated,
        trigger=snapshot.trigger,
        parent=snapshot.parent,
        names=snapshot.names,
        observed=json.decode(store.observed(key) or b"{}", type=Environment),
        files=tuple(files),
        origin=origin,
        ir=ir,
    )

    def open_blob(blob: Blob) -> BinaryIO:
        chunks = sources[blob.sha256]()
        return io.BytesIO(b"".join(chunks)) if blob.size <= _IN_MEMORY else Scratch(chunks).open()

    return Parcel(record, open_blob)


def needs_ir(runtime: Runtime, record: Record) -> bool:
    """No id vouches for an IR beside files, so it counts only where no adapter can read those."""
    if [file.name for file in record.files if file.layer == NATIVE] == [IR_NODES, IR_HEAD]:
        return False
    if record.ir and record.files:
        with runtime.agents.tolerated():
            return runtime.agents.installed(record.adapter) is None
    return record.ir is not None


def check(runtime: Runtime, parcel: Parcel) -> None:
    """Raises what `receive` would, short of reading the files."""
    record = parcel.record
    if flaw := flaw_of(record):
        raise Refused(f"Snapshot {record.id} is not valid: {flaw}.", hint="Get it again from its sender.")
    if record.ir and needs_ir(runtime, record):
        try:
            with parcel.open(record.ir.head) as head, parcel.open(record.ir.nodes) as nodes:
                lines = iter(partial(nodes.readline, _LONGEST_LINE), b"")
                decode_session(head.read(_LONGEST_LINE), (line.rstrip(b"\n") for line in lines))
        except IRError as error:
            hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else "Get it again from its sender."
            raise Refused(f"The IR of snapshot {record.id} cannot be read: {error}.", hint=hint) from error


def receive(runtime: Runtime, parcel: Parcel, *, recall: bool = False) -> tuple[Snapshot, bool]:
    """Returns the snapshot, and whether the store had it. Parents should come first: a missing one is not linked.

    The IR's blobs are opened only if `needs_ir`. Without `recall`, what was forgotten here raises `Forgotten`.
    """
    check(runtime, parcel)
    record, store = parcel.record, runtime.store
    capture = Capture(
        record.adapter,
        record.session_id,
        record.title,
        record.cwd,
        record.updated,
        json.encode(record.observed),
        record.trigger,
        None,
        Arrival(record.id, record.created, record.parent, tuple(filter(is_name, record.names)), recall),
    )
    if record.ir and not record.files:
        with parcel.open(record.ir.head) as head, parcel.open(record.ir.nodes) as nodes:
            return store.receive_ir(capture, record.ir.reader, nodes, head.read())
    layers: dict[str, list[LayerFile]] = {}
    for file in record.files:
        layers.setdefault(file.layer, []).append(LayerFile(file.name, partial(parcel.open, file), file.mode))
    snapshot, known = store.receive(capture, layers)
    if record.ir and snapshot.reader is None and needs_ir(runtime, record):
        with parcel.open(record.ir.head) as head, parcel.open(record.ir.nodes) as nodes:
            store.put_ir(record.id, reader=_NO_READER, nodes=nodes, head=head.read())
        snapshot = snapshot._replace(reader=_NO_READER)
    return snapshot, known
