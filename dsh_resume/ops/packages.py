"""Prepares snapshots for transfer, and stores those that were received.

It chooses the snapshots that must go along, lists the bytes to scan for secrets, and packages each snapshot.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, Literal, NamedTuple, TypeVar, get_args

from msgspec import json

from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, IRError, NewerVersion, Note, Report, Tally
from dsh_resume.ir.codec import decode_session
from dsh_resume.ops.refs import is_valid_name
from dsh_resume.ops.restore_folder import nearest_workspace
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import IR_HEAD, IR_NODES, SnapshotReader
from dsh_resume.redact.scan import with_decompressed
from dsh_resume.store import LayerFile, Snapshot
from dsh_resume.store.model import LAYERS, NATIVE, Capture, ReceivedSnapshot
from dsh_resume.system.spool import Spool
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.record import Blob, FileBlob, IRBlobs, Record, Refused, SnapshotPackage, find_problem
from dsh_resume.workspace.paths import LAYER

T = TypeVar("T")

SnapshotPart = Literal["ir", "native", "workspace", "handoff"]
"""A part of a snapshot that can be written out: its IR, or one of its layers."""

ALL_PARTS: tuple[SnapshotPart, ...] = get_args(SnapshotPart)

_MAX_IR_LINE_BYTES = 128 << 20

# This is older than every adapter's version, so an adapter that is installed later reads the native bytes itself.
_OLDEST_READER = 0

_ORIGINS_INCLUDED = Tally(
    "origins-included",
    "info",
    "The snapshot that it was restored from is included whole, with any turns that were rewound ({which}).",
    "The {n} snapshots that it was restored from are included whole, with any turns that were rewound ({which}).",
)


class ScanInput(NamedTuple):
    """Bytes to scan for secrets. An error names their `location`, and counts their lines as `unit` if that is set."""

    location: str
    chunks: Iterable[bytes]
    unit: str = "line"
    snapshot: Snapshot | None = None


def with_histories(runtime: Runtime, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Return every snapshot of these snapshots' sessions, with each session's oldest first."""
    sessions = dict.fromkeys((snapshot.adapter, snapshot.session_id) for snapshot in snapshots)
    return [
        snapshot
        for adapter, session_id in sessions
        for snapshot in reversed(runtime.store.snapshots(adapter=adapter, session_id=session_id))
    ]


def with_dependencies(runtime: Runtime, snapshots: Sequence[Snapshot], report: Report) -> list[Snapshot]:
    """Return the snapshots and those that a restore of them reads, oldest first.

    A restore reads a snapshot's origins, and the snapshot with its last saved workspace.
    """
    included = {snapshot.id: snapshot for snapshot in snapshots}
    for snapshot in snapshots:
        reader = SnapshotReader(runtime, snapshot)
        with suppress(DshError):  # A snapshot that cannot be read is transferred alone.
            for origin in _new_origins(reader, set(included), report):
                included[origin.id] = origin
                report.count(_ORIGINS_INCLUDED, origin.id[:SHORT_ID])
            lacks_workspace = snapshot.parent not in included and not runtime.store.files(snapshot.id, LAYER)
            if lacks_workspace and (nearest := nearest_workspace(runtime, reader, None)):
                included.setdefault(nearest.workspace.snapshot.id, nearest.workspace.snapshot)
    return oldest_first(included.values(), lambda snapshot: snapshot)


def oldest_first(items: Iterable[T], snapshot_of: Callable[[T], Snapshot | Record]) -> list[T]:
    """Order snapshots by the time of saving, but none before its parent: a clock may have been set back."""
    pending = sorted(items, key=lambda item: snapshot_of(item).created, reverse=True)
    missing = {snapshot_of(item).id for item in pending}
    waiting: dict[str, list[T]] = {}
    ordered = []
    while pending:
        item = pending.pop()
        if (parent := snapshot_of(item).parent) and parent in missing:
            waiting.setdefault(parent, []).append(item)
        else:
            ordered.append(item)
            missing.discard(snapshot_of(item).id)
            pending += reversed(waiting.pop(snapshot_of(item).id, []))
    return ordered + [item for children in waiting.values() for item in children]  # Parents may lead in a circle.


def scan_inputs(runtime: Runtime, snapshot: Snapshot, parts: Collection[SnapshotPart]) -> Iterator[ScanInput]:
    """Yield the bytes to scan before these parts of a snapshot are written out.

    The conversation in the IR is always among them, since native files may encode their text.
    """
    store = runtime.store
    if "ir" in parts:
        yield _text_input("title", [snapshot.title])
        yield _text_input("names and folder", [snapshot.session_id, snapshot.cwd or "", *snapshot.names])
        yield ScanInput("environment", [store.observed(snapshot.id)], unit="")
    for layer in ALL_PARTS:
        if layer != "ir" and layer in parts:
            names = [name for name, _, _ in store.files(snapshot.id, layer)]
            for name in names:
                yield ScanInput(f"{layer} {name}", with_decompressed(store.chunks(snapshot.id, name, layer)))
            yield _text_input(f"names of {layer} files", names)
    if _ensure_ir(runtime, snapshot):
        yield ScanInput("conversation", store.ir_nodes(snapshot.id), unit="entry")
        if "ir" in parts:
            yield ScanInput("description", [store.ir_head(snapshot.id)], unit="")


def package_of(runtime: Runtime, snapshot: Snapshot, *, with_ir: bool = True) -> SnapshotPackage:
    """Return a stored snapshot as a package.

    Without `with_ir` no file is parsed, so a snapshot that has files is packaged without its IR and its origin.
    """
    store, snapshot_id = runtime.store, snapshot.id
    sources: dict[str, Callable[[], Iterable[bytes]]] = {}  # by SHA-256
    files = []
    for layer in LAYERS:
        modes = store.modes(snapshot_id, layer)
        for name, size, sha256 in store.files(snapshot_id, layer):
            files.append(FileBlob(size, sha256, layer, name, modes[name]))
            sources[sha256] = partial(store.chunks, snapshot_id, name, layer)
    ir, origin = None, None
    if with_ir or not files:
        reader = SnapshotReader(runtime, snapshot)
        try:
            reader.store_ir()
            origin = reader.head.origin
        except DshError:  # Files that no adapter here can read are transferred all the same.
            if not files:
                raise
        else:
            head = store.ir_head(snapshot_id)
            reader_version = reader.snapshot.reader or _OLDEST_READER
            ir = IRBlobs(reader_version, Blob.of([head]), Blob.of(store.ir_nodes(snapshot_id)))
            sources[ir.head.sha256] = lambda: [head]
            sources[ir.nodes.sha256] = partial(store.ir_nodes, snapshot_id)
    record = Record(
        id=snapshot_id,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        title=snapshot.title,
        cwd=snapshot.cwd,
        created=snapshot.created,
        updated=snapshot.updated,
        trigger=snapshot.trigger,
        parent=snapshot.parent,
        names=snapshot.names,
        observed=json.decode(store.observed(snapshot_id) or b"{}", type=Environment),
        files=tuple(files),
        origin=origin,
        ir=ir,
    )

    def open_blob(blob: Blob) -> BinaryIO:
        chunks = sources[blob.sha256]()
        return Spool(chunks).open()

    return SnapshotPackage(record, open_blob)


def validate_package(runtime: Runtime, package: SnapshotPackage) -> None:
    """Raise `Refused` if a package's record is not valid, or an IR that it needs is unreadable. No file is read."""
    record = package.record
    if problem := find_problem(record):
        raise Refused(f"Snapshot {record.id} is not valid: {problem}.", hint="Get it again from its sender.")
    if record.ir and _needs_ir(runtime, record):
        try:
            with package.open(record.ir.head) as head, package.open(record.ir.nodes) as nodes:
                lines = iter(partial(nodes.readline, _MAX_IR_LINE_BYTES), b"")
                decode_session(head.read(_MAX_IR_LINE_BYTES), (line.rstrip(b"\n") for line in lines))
        except IRError as error:
            hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else "Get it again from its sender."
            raise Refused(f"The IR of snapshot {record.id} cannot be read: {error}.", hint=hint) from error


def receive_package(runtime: Runtime, package: SnapshotPackage, *, recall: bool = False) -> tuple[Snapshot, bool]:
    """Validate and store a package. Return its snapshot, and whether the store already had it.

    Parents should come first, as a missing one is not linked. The IR's blobs are opened only if they are needed.
    Without `recall`, a snapshot that was forgotten here raises `Forgotten`.
    """
    validate_package(runtime, package)
    record, store = package.record, runtime.store
    capture = Capture(
        record.adapter,
        record.session_id,
        record.title,
        record.cwd,
        record.updated,
        json.encode(record.observed),
        record.trigger,
        None,
        ReceivedSnapshot(record.id, record.created, record.parent, tuple(filter(is_valid_name, record.names)), recall),
    )
    if record.ir and not record.files:
        with package.open(record.ir.head) as head, package.open(record.ir.nodes) as nodes:
            return store.receive_ir(capture, record.ir.reader, nodes, head.read())
    layers: dict[str, list[LayerFile]] = {}
    for file in record.files:
        layers.setdefault(file.layer, []).append(LayerFile(file.name, partial(package.open, file), file.mode))
    snapshot, was_known = store.receive(capture, layers)
    if record.ir and snapshot.reader is None and _needs_ir(runtime, record):
        with package.open(record.ir.head) as head, package.open(record.ir.nodes) as nodes:
            store.put_ir(record.id, reader=_OLDEST_READER, nodes=nodes, head=head.read())
        snapshot = snapshot._replace(reader=_OLDEST_READER)
    return snapshot, was_known


def _new_origins(reader: SnapshotReader, seen: set[str], report: Report) -> Iterator[Snapshot]:
    """Yield the chain of a snapshot's origins, up to one that is in `seen` or is not in the store."""
    for origin, origin_reader in reader.ancestors():
        if origin.snapshot in seen:
            return
        if origin_reader is None:
            message = f"Its origin, {origin.snapshot[:SHORT_ID]}, is not in the store, and cannot be included."
            report.add(Note("origin-missing", message, "warning"))
            return
        seen.add(origin.snapshot)
        yield origin_reader.snapshot


def _text_input(location: str, texts: Sequence[str]) -> ScanInput:
    return ScanInput(location, ["\n".join(texts).encode(errors="replace")], unit="")


def _ensure_ir(runtime: Runtime, snapshot: Snapshot) -> bool:
    """Make the snapshot's IR if possible, and return whether it has one. Files that no adapter reads have none."""
    reader = SnapshotReader(runtime, snapshot)
    with suppress(DshError):
        reader.store_ir()
    return reader.snapshot.reader is not None


def _needs_ir(runtime: Runtime, record: Record) -> bool:
    """Return whether to use the IR that came with a record.

    The id does not cover an IR that comes beside files, so that is used only if no adapter here can read the files.
    """
    files_are_ir = [file.name for file in record.files if file.layer == NATIVE] == [IR_NODES, IR_HEAD]
    if files_are_ir:
        return False
    if record.ir and record.files:
        with runtime.warn_on_error():
            return runtime.adapters.installed(record.adapter) is None
    return record.ir is not None
