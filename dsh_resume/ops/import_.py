"""Takes a bundle or an IR document into the store."""

import io
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Environment, IRError, NewerVersion, Note, Report
from dsh_resume.ir.codec import decode_document, encode_head, encode_node
from dsh_resume.ops.packages import check, receive
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader, overview_of, saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.store.model import MANUAL
from dsh_resume.transfer import age, bundle
from dsh_resume.transfer.record import IR, Blob, Record, Refused, SnapshotPackage, id_of
from dsh_resume.workspace.notes import settings_among

_LARGEST_DOCUMENT = 1 << 30

_NO_ADAPTER = "ir"


class Imported(Struct, frozen=True):
    """A snapshot that is durable. It is `new` unless the store had it already."""

    id: str
    adapter: str
    session_id: str
    title: str
    new: bool
    workspace: bool
    notes: tuple[Note, ...]


def import_file(runtime: Runtime, path: Path, identities: Sequence[Path], ask: Callable[[], str]) -> list[Imported]:
    """Oldest first. Nothing is stored unless the whole file is sound. `ask` gives a passphrase, if one is needed."""
    keys = age.Identities(map(runtime.path, identities))
    with os_errors(f"import {path}"), ExitStack() as stack:
        if not runtime.path(path).is_file():
            raise DshError(f"{path} is not a file.", hint="Give a bundle or an IR document that `dsh export` wrote.")
        runtime.progress("Checking the file", 0, 0)
        source: BinaryIO = stack.enter_context(runtime.path(path).open("rb"))
        if age.is_encrypted(source):
            plain = stack.enter_context(tempfile.TemporaryFile())
            age.decrypt(source, plain, str(path), keys, lambda: age.Passphrase(ask()))
            source = plain
        source.seek(0)
        is_bundle = source.read(len(bundle.MAGIC)) == bundle.MAGIC
        source.seek(0)
        parcels = (
            stack.enter_context(bundle.opened(source, str(path))) if is_bundle else [_document(runtime, source, path)]
        )
        for parcel in parcels:
            check(runtime, parcel)
        imported = []
        for done, parcel in enumerate(parcels):
            runtime.progress("Importing", done, len(parcels))
            snapshot, known = receive(runtime, parcel, recall=True)
            imported.append(_described(runtime, snapshot, parcel.record, known))
    return imported


def _described(runtime: Runtime, snapshot: Snapshot, record: Record, known: bool) -> Imported:
    report, workspace = Report(), None
    with runtime.warn_on_error():  # Its bytes are kept, whatever they hold.
        if workspace := saved_workspace(runtime, snapshot):
            report.add(*settings_among(change.path for change in workspace.state.changes if change.file))
        if record.origin:  # Pruning spares an origin only once a head names it.
            _ = SnapshotReader(runtime, snapshot).head
    if not known and (lost := [name for name in record.names if name not in snapshot.names]):
        message = f"Names that are in use here, or not valid, are left off: {', '.join(map(ascii, lost[:5]))}."
        report.add(Note("name-left-off", message, "warning", len(lost)))
    return Imported(
        snapshot.id, snapshot.adapter, snapshot.session_id, snapshot.title, not known, bool(workspace), report.notes
    )


def _document(runtime: Runtime, source: BinaryIO, path: Path) -> SnapshotPackage:
    """As a snapshot that is an IR alone, dated by its last message so that it passes for no later state."""
    hint = "Give a file that `dsh export` wrote. An agent's own file goes to `dsh capture --session`."
    if source.seek(0, io.SEEK_END) > _LARGEST_DOCUMENT:
        raise Refused(f"{path} is no bundle, and too large for an IR document.", hint=hint)
    source.seek(0)
    try:
        session = decode_document(source.read())
    except IRError as error:
        hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else hint
        raise Refused(f"{path} is neither a bundle nor a readable IR document: {error}.", hint=hint) from error
    overview = overview_of(session)
    if not overview.messages:
        raise Refused(f"{path} holds no conversation.", hint=hint)
    head = encode_head(structs.replace(session.head, overview=overview))
    nodes = b"".join(encode_node(node) + b"\n" for node in session.log)
    ir = IR(0, Blob.of([head]), Blob.of([nodes]))
    now = runtime.now()
    last = min(now, max((node.time for node in session.log.outline if node.time), default=now))
    time = max(0, int(last.timestamp() * 1000))
    record = Record(
        id="",
        adapter=session.head.adapter or _NO_ADAPTER,
        session_id=session.head.session_id or ir.nodes.sha256[:32],
        title=session.head.title or path.stem,
        cwd=session.head.environment.cwd,
        created=time,
        updated=time,
        trigger=MANUAL,
        parent=None,
        names=(),
        observed=Environment(),
        files=(),
        origin=session.head.origin,
        ir=ir,
    )
    return SnapshotPackage(
        structs.replace(record, id=id_of(record)), lambda blob: io.BytesIO(head if blob == ir.head else nodes)
    )
