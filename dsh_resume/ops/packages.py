"""Packs snapshots for transfer, chooses those that must go along, and takes received ones into the store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, Literal, NamedTuple, get_args

from msgspec import json

from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, IRError, NewerVersion, Note, Report, Tally
from dsh_resume.ir.codec import decode_session
from dsh_resume.ops.refs import is_name
from dsh_resume.ops.restore_folder import nearest_state
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import IR_HEAD, IR_NODES, SnapshotReader
from dsh_resume.redact.scan import unpacked
from dsh_resume.store import LayerFile, Snapshot
from dsh_resume.store.model import LAYERS, NATIVE, Capture, ReceivedSnapshot
from dsh_resume.system.spool import Spool
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.record import IR, Blob, File, Record, Refused, SnapshotPackage, flaw_of
from dsh_resume.workspace.layer import LAYER

_LONGEST_LINE = 128 << 20

_NO_READER = 0  # older than every adapter, so that one which is installed later reads the native bytes itself


def package_of(runtime: Runtime, snapshot: Snapshot, *, with_ir: bool = True) -> SnapshotPackage:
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
        kept = SnapshotReader(runtime, snapshot)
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
        return Spool(chunks).open()

    return SnapshotPackage(record, open_blob)


def needs_ir(runtime: Runtime, record: Record) -> bool:
    """No id vouches for an IR beside files, so it counts only where no adapter can read those."""
    if [file.name for file in record.files if file.layer == NATIVE] == [IR_NODES, IR_HEAD]:
        return False
    if record.ir and record.files:
        with runtime.warn_on_error():
            return runtime.adapters.installed(record.adapter) is None
    return record.ir is not None


def check(runtime: Runtime, parcel: SnapshotPackage) -> None:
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


def receive(runtime: Runtime, parcel: SnapshotPackage, *, recall: bool = False) -> tuple[Snapshot, bool]:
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
        ReceivedSnapshot(record.id, record.created, record.parent, tuple(filter(is_name, record.names)), recall),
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


_ORIGINS = Tally(
    "origins-included",
    "info",
    "The snapshot that it was restored from goes along whole, also any turns that were rewound ({which}).",
    "The {n} snapshots that it was restored from go along whole, also any turns that were rewound ({which}).",
)


def histories(runtime: Runtime, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Every snapshot of their sessions, each session's oldest first."""
    sessions = dict.fromkeys((each.adapter, each.session_id) for each in snapshots)
    return [
        snapshot
        for adapter, session_id in sessions
        for snapshot in reversed(runtime.store.snapshots(adapter=adapter, session_id=session_id))
    ]


def with_companions(runtime: Runtime, snapshots: Sequence[Snapshot], report: Report) -> list[Snapshot]:
    """With what their restore reads: origins, and the last kept workspace. Oldest first."""
    found = {each.id: each for each in snapshots}
    for snapshot in snapshots:
        kept = SnapshotReader(runtime, snapshot)
        with suppress(DshError):  # What cannot be read leads nowhere, and travels alone.
            for origin in _origins(kept, set(found), report):
                found[origin.id] = origin
                report.count(_ORIGINS, origin.id[:SHORT_ID])
            alone = snapshot.parent not in found and not runtime.store.files(snapshot.id, LAYER)
            if alone and (nearest := nearest_state(runtime, kept, None)):
                found.setdefault(nearest.workspace.snapshot.id, nearest.workspace.snapshot)
    return sorted(found.values(), key=lambda each: each.created)


def _origins(kept: SnapshotReader, seen: set[str], report: Report) -> Iterator[Snapshot]:
    for origin, reader in kept.ancestors():
        if origin.snapshot in seen:
            return
        if reader is None:
            message = f"Its origin, {origin.snapshot[:SHORT_ID]}, is not in the store, and cannot go along."
            report.add(Note("origin-missing", message, "warning"))
            return
        seen.add(origin.snapshot)
        yield reader.snapshot


Part = Literal["ir", "native", "workspace", "handoff"]

EVERYTHING: tuple[Part, ...] = get_args(Part)


class ScanInput(NamedTuple):
    """`unit` is what a line of it is to the user, if anything."""

    where: str
    chunks: Iterable[bytes]
    unit: str = "line"


def scan_inputs(runtime: Runtime, snapshot: Snapshot, parts: Collection[Part]) -> Iterator[ScanInput]:
    """The IR counts even where only native files go, since they may encode their text."""
    store = runtime.store
    if "ir" in parts:
        yield ScanInput("title", [_encoded(snapshot.title)], "")
        yield ScanInput("names and folder", [_encoded(snapshot.session_id, snapshot.cwd or "", *snapshot.names)], "")
        yield ScanInput("environment", [store.observed(snapshot.id)], "")
    for layer in EVERYTHING[1:]:
        if layer in parts:
            names = [name for name, _, _ in store.files(snapshot.id, layer)]
            for name in names:
                yield ScanInput(f"{layer} {name}", unpacked(store.chunks(snapshot.id, name, layer)))
            yield ScanInput(f"names of {layer} files", [_encoded(*names)], "")
    if _has_ir(runtime, snapshot):
        yield ScanInput("conversation", store.ir_nodes(snapshot.id), "entry")
        if "ir" in parts:
            yield ScanInput("description", [store.ir_head(snapshot.id)], "")


def _encoded(*texts: str) -> bytes:
    return "\n".join(texts).encode(errors="replace")


def _has_ir(runtime: Runtime, snapshot: Snapshot) -> bool:
    """Makes it if it can. Files that no adapter reads can still be exported."""
    try:
        return SnapshotReader(runtime, snapshot).head is not None
    except DshError:
        return snapshot.reader is not None
