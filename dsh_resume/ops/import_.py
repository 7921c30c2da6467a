"""`import`: adds the snapshots of a bundle, an IR document or an ATIF trajectory to the store."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Environment, IRError, NewerVersion, Note, Report
from dsh_resume.ir.codec import decode_document, encode_head, encode_node
from dsh_resume.ops.packages import receive_package, validate_package
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_reader import SnapshotReader, overview_of, saved_workspace
from dsh_resume.store.model import MANUAL
from dsh_resume.system.spool import temporary_file
from dsh_resume.transfer import age, atif_read, bundle
from dsh_resume.transfer.record import Blob, IRBlobs, Record, Refused, SnapshotPackage, compute_id
from dsh_resume.workspace.notes import agent_settings_notes

_MAX_DOCUMENT_BYTES = 1 << 30
_DEFAULT_ADAPTER = "ir"  # This stands for the adapter of an IR document that names none.


class Imported(Struct, frozen=True):
    """A snapshot that `import_file` has stored durably. It is `new` unless the store already had it."""

    id: str
    adapter: str
    session_id: str
    title: str
    new: bool
    workspace: bool
    notes: tuple[Note, ...]
    cwd: str | None = None


def import_file(
    path: StrPath,
    *,
    identity: StrPath | Sequence[StrPath] | None = None,
    passphrase: str | Callable[[], str] | None = None,
    runtime: Runtime | None = None,
) -> list[Imported]:
    """Add a bundle, an IR document or an ATIF trajectory to the store, and return its snapshots, oldest first.

    Nothing is stored unless the whole file is valid. `identity` is the file of a private key, or several such files.
    `passphrase` may be a function that asks for it, which is called only if the file needs one.
    """
    with using(runtime) as runtime:
        identities = age.Identities(map(runtime.path, age.identity_files(identity)))
        with os_errors(f"import {Path(path)}"), _open_packages(runtime, Path(path), identities, passphrase) as packages:
            for package in packages:
                validate_package(runtime, package)
            imported = []
            for index, package in enumerate(packages):
                runtime.progress("Importing", index, len(packages))
                imported.append(_import_package(runtime, package))
        return imported


@contextmanager
def _open_packages(
    runtime: Runtime, path: Path, identities: age.Identities, passphrase: str | Callable[[], str] | None
) -> Iterator[list[SnapshotPackage]]:
    """Decrypt the file if it is encrypted, and provide its snapshots until the block ends."""

    def get_passphrase() -> age.Passphrase:
        if passphrase is None:
            raise DshError(f"{path} is encrypted with a passphrase.", hint="Give `passphrase`.")
        return age.Passphrase(passphrase if isinstance(passphrase, str) else passphrase())

    if not runtime.path(path).is_file():
        raise DshError(f"{path} is not a file.", hint="Give a file that `dsh export` wrote, or an ATIF trajectory.")
    runtime.progress("Checking the file", 0, 0)
    with ExitStack() as stack:
        source: BinaryIO = stack.enter_context(runtime.path(path).open("rb"))
        if age.is_encrypted(source):
            decrypted = stack.enter_context(temporary_file())
            age.decrypt(source, decrypted, str(path), identities, get_passphrase)
            source = decrypted
        source.seek(0)
        is_bundle = source.read(len(bundle.MAGIC)) == bundle.MAGIC
        source.seek(0)
        if is_bundle:
            yield stack.enter_context(bundle.open_bundle(source, str(path)))
        else:
            yield [_package_of_document(runtime, source, path)]


def _import_package(runtime: Runtime, package: SnapshotPackage) -> Imported:
    """Store one snapshot, and describe it with notes on what the user should check."""
    snapshot, was_known = receive_package(runtime, package, recall=True)
    report = Report()
    workspace = None
    with runtime.warn_on_error():  # Its bytes stay in the store, whatever they hold.
        workspace = saved_workspace(runtime, snapshot)
        if workspace:
            report.add(*agent_settings_notes(change.path for change in workspace.state.changes if change.file))
        if package.record.origin:  # Pruning spares an origin only once a stored IR head names it, so make that now.
            _ = SnapshotReader(runtime, snapshot).head
        if snapshot.adapter == atif_read.ADAPTER:
            report.add(*SnapshotReader(runtime, snapshot).head.notes)
    omitted_names = [name for name in package.record.names if name not in snapshot.names]
    if omitted_names and not was_known:
        examples = ", ".join(map(ascii, omitted_names[:5]))
        message = f"Names that are in use here, or not valid, are left off: {examples}."
        report.add(Note("name-left-off", message, "warning", len(omitted_names)))
    return Imported(
        id=snapshot.id,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        title=snapshot.title,
        new=not was_known,
        workspace=bool(workspace),
        notes=report.notes,
        cwd=package.record.cwd,
    )


def _package_of_document(runtime: Runtime, source: BinaryIO, path: Path) -> SnapshotPackage:
    """Turn an IR document or a trajectory into a snapshot that has an IR and no files.

    It is dated by its last message, so that it is not taken for a later state of its session.
    """
    hint = "Give a file that `dsh export` wrote. For an agent's own file, use `dsh capture --session`."
    if source.seek(0, io.SEEK_END) > _MAX_DOCUMENT_BYTES:
        raise Refused(f"{path} is not a bundle, and is too large for an IR document.", hint=hint)
    source.seek(0)
    data = source.read()
    is_trajectory = atif_read.is_trajectory(data)
    try:
        session = atif_read.read_trajectory(data, runtime.path(path).parent) if is_trajectory else decode_document(data)
    except IRError as error:
        what = "neither a bundle nor a readable IR document"
        if is_trajectory:
            what, hint = (
                "not a readable ATIF trajectory",
                "Correct it there, or write it anew with the tool that made it.",
            )
        hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else hint
        raise Refused(f"{path} is {what}: {error}.", hint=hint) from error
    overview = overview_of(session)
    if not overview.messages:
        raise Refused(f"{path} holds no conversation.", hint=hint)
    head = encode_head(structs.replace(session.head, overview=overview))
    nodes = b"".join(encode_node(node) + b"\n" for node in session.log)
    ir = IRBlobs(reader=0, head=Blob.of([head]), nodes=Blob.of([nodes]))
    now = runtime.now()
    last_message_time = max((node.time for node in session.log.outline if node.time), default=now)
    created = max(0, int(min(now, last_message_time).timestamp() * 1000))
    record = Record(
        id="",
        adapter=session.head.adapter or _DEFAULT_ADAPTER,
        session_id=session.head.session_id or ir.nodes.sha256[:32],
        title=session.head.title or path.stem,
        cwd=session.head.environment.cwd,
        created=created,
        updated=created,
        trigger=MANUAL,
        parent=None,
        names=(),
        observed=Environment(),
        files=(),
        origin=session.head.origin,
        ir=ir,
    )
    return SnapshotPackage(
        structs.replace(record, id=compute_id(record)), lambda blob: io.BytesIO(head if blob == ir.head else nodes)
    )
