"""`export`: writes snapshots as a bundle, native files, IR documents or pages."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal, get_args

from msgspec import Struct

from dsh_resume.convert.notice import MoveInfo
from dsh_resume.convert.pipeline import Destination, prepare
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.errors import DshError, os_errors, suggestion
from dsh_resume.ir import Note, Origin, Report, Tally
from dsh_resume.ir.codec import encode_document
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.packages import EVERYTHING, Part, histories, package_of, with_companions
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.restore_history import history_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretPolicy, scan_snapshots
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Transcript
from dsh_resume.store import Snapshot
from dsh_resume.system.files import NewFiles
from dsh_resume.system.spool import Spool
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transcript_view.html import html_page
from dsh_resume.transcript_view.markdown import markdown_page
from dsh_resume.transcript_view.model import TranscriptView
from dsh_resume.transfer.age import Passphrase, Recipients
from dsh_resume.transfer.bundle import pack

Format = Literal["bundle", "native", "ir", "markdown", "html"]

_WRITTEN: dict[Format, tuple[Part, ...]] = {
    "bundle": EVERYTHING,
    "native": ("native",),
    "ir": ("ir",),
    "markdown": ("ir",),
    "html": ("ir",),
}

_SUFFIXES: dict[Format, str] = {"ir": ".json", "markdown": ".md", "html": ".html"}

_IMPLIED: dict[str, Format] = {".md": "markdown", ".html": "html"}


class Exported(Struct, frozen=True):
    """The snapshots' ids, and the files that were written."""

    path: str
    format: str
    snapshots: tuple[str, ...]
    files: tuple[str, ...]
    encrypted: bool
    notes: tuple[Note, ...]


def export(
    runtime: Runtime,
    refs: Sequence[str],
    path: Path,
    format: Format | None,  # noqa: A002 (the flag's name)
    *,
    history: bool = False,
    recipients: Sequence[str] = (),
    passphrase: str | None = None,
    choice: SecretPolicy = SecretPolicy(),  # noqa: B008 (it is immutable)
) -> Exported:
    """All files or none; none is overwritten. Outside a bundle, several snapshots make `path` a folder."""
    format = format or _IMPLIED.get(path.suffix.lower(), "bundle")  # noqa: A001
    if format not in get_args(Format):
        raise DshError(f"There is no format `{format}`.", hint=suggestion(format, get_args(Format)))
    lock, report = _lock(runtime, format, recipients, passphrase), Report()
    snapshots = list({snapshot.id: snapshot for snapshot in (resolve(runtime, ref) for ref in refs)}.values())
    if not snapshots:
        raise DshError("No snapshot is named.", hint="`dsh list` shows them.")
    if history:
        snapshots = histories(runtime, snapshots)
    if format == "bundle" and not choice.redact:
        snapshots = with_companions(runtime, snapshots, report)
    snapshots, notes = scan_snapshots(runtime, snapshots, choice, _WRITTEN[format])
    report.add(*notes)
    written = []
    path = runtime.path(path)
    with os_errors(f"export to {path}"), NewFiles.all_or_none() as files:
        if format == "bundle" and path.is_dir():
            path /= f"{snapshots[-1].id[:SHORT_ID]}.dsh"
        outputs = (
            [(path, _bundle(runtime, snapshots, lock))]
            if format == "bundle"
            else _loose(runtime, snapshots, path, format, report)
        )
        for file, chunks in outputs:
            files.write(file, chunks)
            written.append(str(file))
    ids = tuple(snapshot.id for snapshot in snapshots)
    return Exported(str(path), format, ids, tuple(written), lock is not None, report.notes)


def _lock(
    runtime: Runtime, kind: Format, recipients: Sequence[str], passphrase: str | None
) -> Recipients | Passphrase | None:
    if not recipients and passphrase is None:
        return None
    if kind != "bundle":
        raise DshError("Only a bundle can be encrypted.", hint="Leave --format out.")
    if recipients and passphrase is not None:
        raise DshError("A bundle is encrypted to keys or with a passphrase, not both.", hint="Choose one.")
    return Recipients(recipients, runtime.path) if passphrase is None else Passphrase(passphrase)


def _bundle(runtime: Runtime, snapshots: Sequence[Snapshot], lock: Recipients | Passphrase | None) -> Iterator[bytes]:
    parcels = []
    for done, snapshot in enumerate(snapshots):
        runtime.progress("Exporting", done, len(snapshots))
        parcels.append(package_of(runtime, snapshot))
    runtime.progress("Writing the bundle", 0, 0)
    if lock is None:
        yield from pack(parcels)
        return
    with Spool(pack(parcels)).open() as plain, tempfile.TemporaryFile() as sealed:
        lock.encrypt(plain, sealed)
        sealed.seek(0)
        yield from iter(partial(sealed.read, 1 << 20), b"")


def _loose(
    runtime: Runtime, snapshots: Sequence[Snapshot], path: Path, kind: Format, report: Report
) -> Iterator[tuple[Path, Iterator[bytes]]]:
    for done, snapshot in enumerate(snapshots):
        runtime.progress("Exporting", done, len(snapshots))
        own = path / snapshot.id[:SHORT_ID]
        if kind in _SUFFIXES:
            file = own.with_suffix(_SUFFIXES[kind]) if len(snapshots) > 1 or path.is_dir() else path
            yield file, _document(SnapshotReader(runtime, snapshot), kind, report)
            continue
        folder = own if len(snapshots) > 1 else path
        if (kept := SnapshotReader(runtime, snapshot)).files_are_ir:
            name, records = rewritten(runtime, kept, report)
            yield folder / name, records
            continue
        for name in _native_names(runtime, snapshot):
            yield folder / name, runtime.store.chunks(snapshot.id, name)


def _document(kept: SnapshotReader, kind: Format, report: Report) -> Iterator[bytes]:
    if kind == "ir":
        return encode_document(kept.session())
    # Only a page needs Pygments and the Markdown parser.

    return page_of(kept, kind, report)


def _native_names(runtime: Runtime, snapshot: Snapshot) -> list[str]:
    names = [name for name, _, _ in runtime.store.files(snapshot.id)]
    if not names:
        raise DshError(f"Snapshot {snapshot.id} holds no native files.", hint="Export it with --format ir.")
    for name in names:
        if (relative := PurePosixPath(name)).is_absolute() or ".." in relative.parts or not relative.parts:
            raise DshError(
                f"Snapshot {snapshot.id} has a file named {name!r}, which leads outside the folder.",
                hint="Export it with --format ir.",
            )
    return names


SUBAGENT_OMITTED = Tally(
    "subagent-omitted",
    "info",
    "1 subagent's own transcript stays in the snapshot only.",
    "{n} subagents' own transcripts stay in the snapshot only.",
)

_WRITERS = {"markdown": markdown_page, "html": html_page}


def page_of(kept: SnapshotReader, kind: str, report: Report) -> Iterator[bytes]:
    """Made of the IR alone, which is the part that is screened for it: no native or spilled file is opened."""
    transcript = TranscriptView(kept.session(), report=report)
    report.count(SUBAGENT_OMITTED, n=len(transcript.head.subagents))
    return (piece.encode() for piece in _WRITERS[kind](transcript, report))


def rewritten(runtime: Runtime, kept: SnapshotReader, report: Report) -> tuple[str, Iterator[bytes]]:
    """The file's name and its records: what a restore would write, in the recorded folder."""
    adapter, snapshot = kept.adapter, kept.snapshot
    if adapter is None or "write" not in adapter.capabilities:
        message = f"Snapshot {snapshot.id} holds no native files, and no adapter here writes `{snapshot.adapter}`."
        raise DshError(message, hint="Export it with --format ir.")
    cwd = kept.head.environment.cwd or "/"
    with adapter_errors(adapter.name, f"convert snapshot {snapshot.id}"):
        target = adapter.target(Path(cwd), runtime.now())
        to = Destination(adapter, target, adapter.capabilities, False)
        segments = history_of(runtime, kept, None, to, report)
        move = MoveInfo(adapter.title, adapter.title, (cwd,), cwd)
        prepared = prepare(segments, to, move, ToolOutputs(Path(cwd), list), report)
    origin = Origin(snapshot.adapter, snapshot.session_id, snapshot.id, segments[-1].branch.leaf, prepared.digest)

    def records() -> Iterator[bytes]:
        written = adapter.write(Transcript(kept.head.title or "Untitled", origin, prepared.log), target)
        yield from (each for each in written if isinstance(each, bytes))

    return target.path.name if target.session_id in target.path.name else f"{target.session_id}.jsonl", records()
