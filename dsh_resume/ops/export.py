"""`export`: writes snapshots as a bundle, native files, IR documents, ATIF trajectories or pages."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, get_args

from msgspec import Struct

from dsh_resume.convert.pipeline import Destination
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.errors import DshError, os_errors, suggestion
from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ir.codec import encode_document
from dsh_resume.ops.packages import ALL_PARTS, SnapshotPart, package_of, with_dependencies, with_histories
from dsh_resume.ops.personal import personal_names
from dsh_resume.ops.refs import resolve_and_check
from dsh_resume.ops.restore_history import convert_history
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.secret_scan import SecretPolicy, scan_snapshots
from dsh_resume.ops.snapshot_reader import SnapshotReader, saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.system.files import NewFiles
from dsh_resume.system.paths import is_nameable, stays_inside
from dsh_resume.system.spool import Spool, temporary_file
from dsh_resume.term.wording import SHORT_ID, counted, listed
from dsh_resume.transfer.age import Passphrase, Recipients
from dsh_resume.transfer.atif_write import TrajectoryWriter
from dsh_resume.transfer.bundle import pack
from dsh_resume.workspace.paths import printable

ExportFormat = Literal["bundle", "native", "ir", "atif", "markdown", "html"]

# Only the parts that a format writes are scanned for secrets.
_PARTS_WRITTEN: dict[ExportFormat, tuple[SnapshotPart, ...]] = {
    "bundle": ALL_PARTS,
    "native": ("native",),
    "ir": ("ir",),
    "atif": ("ir",),
    "markdown": ("ir",),
    "html": ("ir",),
}
_DOCUMENT_SUFFIXES: dict[ExportFormat, str] = {"ir": ".json", "atif": ".json", "markdown": ".md", "html": ".html"}
_FORMATS_BY_SUFFIX: dict[str, ExportFormat] = {".md": "markdown", ".html": "html"}

_STREAM = "-"

_SUBAGENT_OMITTED = Tally(
    "subagent-omitted",
    "info",
    "1 subagent's own transcript stays in the snapshot only.",
    "{n} subagents' own transcripts stay in the snapshot only.",
)


_PERSONAL = "This includes your own instructions or memory: {which}. --redact leaves them out."


class Exported(Struct, frozen=True):
    """The result of `export`: the ids of the snapshots, and the files that were written."""

    path: str
    format: str
    snapshots: tuple[str, ...]
    files: tuple[str, ...]
    encrypted: bool
    notes: tuple[Note, ...]


class _OutputFile(NamedTuple):
    path: Path
    chunks: Iterator[bytes]


def export(
    refs: str | Sequence[str],
    path: StrPath | BinaryIO,
    *,
    format: ExportFormat | None = None,  # noqa: A002 (the flag's name)
    history: bool = False,
    recipients: str | Sequence[str] = (),
    passphrase: str | None = None,
    redact: bool = False,
    allow_secrets: bool = False,
    allow_findings: str | Sequence[str] = (),
    secret_patterns: str | Sequence[str] = (),
    mask_home: bool = False,
    mask_emails: bool = False,
    runtime: Runtime | None = None,
) -> Exported:
    """Write snapshots as a bundle, as their exact native files into the folder `path`, or as documents or pages.

    Without `format`, a `path` that ends in .html or .md is a page, and any other a bundle. Outside a bundle, several
    snapshots make `path` a folder. Either all files are written or none, and no file is overwritten.
    If `path` is an open binary file, it gets the bundle, or the one document or page.

    A recipient is an age or SSH public key, or a file of them. A likely secret raises `SecretsFound`, unless `redact`
    or `allow_secrets` is given, or its id is among `allow_findings`.
    """
    refs = [refs] if isinstance(refs, str) else refs
    recipients = [recipients] if isinstance(recipients, str) else recipients
    policy = SecretPolicy(redact, allow_secrets, secret_patterns, mask_home, mask_emails, allow_findings)
    with using(runtime) as runtime:
        output_format = _choose_format(format, Path(path if isinstance(path, str | os.PathLike) else _STREAM))
        encryption = _choose_encryption(runtime, output_format, recipients, passphrase)
        report = Report()
        snapshots = _resolve_all(runtime, refs)
        if history:
            snapshots = with_histories(runtime, snapshots)
        if output_format == "bundle" and not redact:
            snapshots = with_dependencies(runtime, snapshots, report)
        snapshots, notes = scan_snapshots(runtime, snapshots, policy, _PARTS_WRITTEN[output_format])
        report.add(*notes)
        if not redact:
            _report_personal(runtime, snapshots, output_format, report)
        if output_format == "bundle":
            _report_files(runtime, snapshots, report)

        ids = tuple(snapshot.id for snapshot in snapshots)
        if not isinstance(path, str | os.PathLike):
            with os_errors("write the export"):
                path.writelines(_streamed_chunks(runtime, snapshots, output_format, encryption, report))
            return Exported(_STREAM, output_format, ids, (), encryption is not None, report.notes)
        target = runtime.path(path)
        with os_errors(f"export to {target}"):
            if output_format == "bundle":
                if target.is_dir():
                    target /= f"{snapshots[-1].id[:SHORT_ID]}.dsh"
                files = _write_all([_OutputFile(target, _bundle_chunks(runtime, snapshots, encryption))])
            else:
                files = _write_all(_separate_files(runtime, snapshots, target, output_format, report))
        return Exported(str(target), output_format, ids, files, encryption is not None, report.notes)


def _report_personal(
    runtime: Runtime, snapshots: Sequence[Snapshot], output_format: ExportFormat, report: Report
) -> None:
    """Name all of the user's global instructions and memory that the export holds."""
    hidden = output_format not in _FORMATS_BY_SUFFIX.values()
    names = list(dict.fromkeys(name for each in snapshots for name in personal_names(runtime, each, hidden=hidden)))
    if names:
        message = _PERSONAL.format(which=", ".join(names))
        report.add(Note("personal-included", message, "warning", len(names), {"which": names}))


def _report_files(runtime: Runtime, snapshots: Sequence[Snapshot], report: Report) -> None:
    """Name the project's files that a bundle holds. The conversation may never have touched some of them."""
    names: set[str] = set()
    commits = 0
    for snapshot in snapshots:
        with suppress(DshError):  # Packing it reports damage.
            if workspace := saved_workspace(runtime, snapshot):
                state = workspace.state
                names.update(change.path for change in state.changes if change.file and not change.file.reference)
                commits = max(commits, state.git.commits if state.git else 0)
    held = [counted(commits, "unpushed commit")] if commits else []
    if names:
        held.append(f"{counted(len(names), 'uncommitted file')} ({listed(sorted(map(printable, names)))})")
    if held:
        report.add(Note("files-included", f"Of the project, this includes {' and '.join(held)}."))


def _choose_format(requested: ExportFormat | None, path: Path) -> ExportFormat:
    if not requested:
        return _FORMATS_BY_SUFFIX.get(path.suffix.lower(), "bundle")
    if requested not in get_args(ExportFormat):
        raise DshError(f"There is no format `{requested}`.", hint=suggestion(requested, get_args(ExportFormat)))
    return requested


def _choose_encryption(
    runtime: Runtime, output_format: ExportFormat, recipients: Sequence[str], passphrase: str | None
) -> Recipients | Passphrase | None:
    if not recipients and passphrase is None:
        return None
    if output_format != "bundle":
        raise DshError("Only a bundle can be encrypted.", hint="Leave --format out.")
    if recipients and passphrase is not None:
        raise DshError("A bundle is encrypted to keys or with a passphrase, not both.", hint="Choose one.")
    return Recipients(recipients, runtime.path) if passphrase is None else Passphrase(passphrase)


def _resolve_all(runtime: Runtime, refs: Sequence[str]) -> list[Snapshot]:
    """Return the snapshots that the refs name, each once."""
    snapshots = [resolve_and_check(runtime, ref) for ref in refs]
    if not snapshots:
        raise DshError("No snapshot is named.", hint="`dsh list` shows the snapshots.")
    return list({snapshot.id: snapshot for snapshot in snapshots}.values())


def _write_all(outputs: Iterable[_OutputFile]) -> tuple[str, ...]:
    """Write all the files or none, and return their paths."""
    paths = []
    with NewFiles.all_or_none() as files:
        for output in outputs:
            files.write(output.path, output.chunks)
            paths.append(str(output.path))
    return tuple(paths)


def _bundle_chunks(
    runtime: Runtime, snapshots: Sequence[Snapshot], encryption: Recipients | Passphrase | None
) -> Iterator[bytes]:
    packages = []
    for index, snapshot in enumerate(snapshots):
        runtime.progress("Exporting", index, len(snapshots))
        packages.append(package_of(runtime, snapshot))
    runtime.progress("Writing the bundle", 0, 0)
    if encryption is None:
        yield from pack(packages)
        return
    with Spool(pack(packages)).open() as unencrypted, temporary_file() as encrypted:
        encryption.encrypt(unencrypted, encrypted)
        encrypted.seek(0)
        yield from iter(partial(encrypted.read, 1 << 20), b"")


def _streamed_chunks(
    runtime: Runtime,
    snapshots: Sequence[Snapshot],
    output_format: ExportFormat,
    encryption: Recipients | Passphrase | None,
    report: Report,
) -> Iterator[bytes]:
    """Return an export that has no path, and so must be one file."""
    if output_format == "bundle":
        return _bundle_chunks(runtime, snapshots, encryption)
    if output_format == "native" or len(snapshots) > 1:
        what = (
            "An agent's own files" if output_format == "native" else f"{len(snapshots):,} snapshots as {output_format}"
        )
        raise DshError(f"{what} cannot be written to one stream.", hint="Give -o a folder.")
    reader = SnapshotReader(runtime, snapshots[0])
    if output_format == "atif":
        return TrajectoryWriter(report, image_folder=None).chunks(reader.session())
    return _document_chunks(reader, output_format, report)


def _separate_files(
    runtime: Runtime, snapshots: Sequence[Snapshot], path: Path, output_format: ExportFormat, report: Report
) -> Iterator[_OutputFile]:
    """Yield the files of any format but a bundle. Each of several snapshots gets an entry named after its id."""
    are_several = len(snapshots) > 1
    for index, snapshot in enumerate(snapshots):
        runtime.progress("Exporting", index, len(snapshots))
        reader = SnapshotReader(runtime, snapshot)
        entry = path / snapshot.id[:SHORT_ID]
        if output_format == "native":
            yield from _native_files(runtime, reader, entry if are_several else path, report)
        else:
            file = entry.with_suffix(_DOCUMENT_SUFFIXES[output_format]) if are_several or path.is_dir() else path
            if output_format == "atif":
                yield from _trajectory_files(reader, file, report)
            else:
                yield _OutputFile(file, _document_chunks(reader, output_format, report))


def _trajectory_files(reader: SnapshotReader, file: Path, report: Report) -> Iterator[_OutputFile]:
    """Yield a trajectory, and then its images, which are known only once it has been written."""
    writer = TrajectoryWriter(report, image_folder=f"{file.stem}.images")
    yield _OutputFile(file, writer.chunks(reader.session()))
    yield from (_OutputFile(file.parent / name, iter([data])) for name, data in writer.images.items())


def _document_chunks(reader: SnapshotReader, output_format: ExportFormat, report: Report) -> Iterator[bytes]:
    """Return an IR document or a page. It opens no native or spilled file, as only the IR was scanned for secrets."""
    if output_format == "ir":
        return encode_document(reader.session())
    # Only a page needs Pygments and the Markdown parser, which are slow to import.
    from dsh_resume.transcript_view.html import html_page
    from dsh_resume.transcript_view.markdown import markdown_page
    from dsh_resume.transcript_view.model import TranscriptView

    transcript = TranscriptView(reader.session(), report=report)
    report.count(_SUBAGENT_OMITTED, n=len(transcript.head.subagents))
    render = html_page if output_format == "html" else markdown_page
    return (text.encode() for text in render(transcript, report))


def _native_files(runtime: Runtime, reader: SnapshotReader, folder: Path, report: Report) -> Iterator[_OutputFile]:
    """Yield the agent's exact files. A redacted snapshot has none, so its file is written from its IR."""
    if reader.files_are_ir:
        yield _native_file_from_ir(runtime, reader, folder, report)
        return
    snapshot = reader.snapshot
    names = [name for name, _, _ in runtime.store.files(snapshot.id)]
    if not names:
        raise DshError(f"Snapshot {snapshot.id} holds no native files.", hint="Export it with --format ir.")
    for name in names:
        if not (stays_inside(name) and is_nameable(name)):
            problem = "no file on this system can have" if stays_inside(name) else "leads outside the folder"
            raise DshError(
                f"Snapshot {snapshot.id} has a file named {name!r}, which {problem}.",
                hint="Export it with --format ir.",
            )
    for name in names:
        yield _OutputFile(folder / name, runtime.store.chunks(snapshot.id, name))


def _native_file_from_ir(runtime: Runtime, reader: SnapshotReader, folder: Path, report: Report) -> _OutputFile:
    """Return the file that a restore into the snapshot's own agent and recorded project folder would write."""
    adapter, snapshot = reader.adapter, reader.snapshot
    if adapter is None or "write" not in adapter.capabilities:
        message = f"Snapshot {snapshot.id} holds no native files, and no adapter here writes `{snapshot.adapter}`."
        raise DshError(message, hint="Export it with --format ir.")
    cwd = reader.head.environment.cwd or "/"
    target = adapter.target(Path(cwd), runtime.now())
    destination = Destination(adapter, target, adapter.capabilities)
    transcript, _ = convert_history(runtime, reader, destination, ToolOutputs(Path(cwd), list), report)

    def records() -> Iterator[bytes]:
        outputs = adapter.write(transcript._replace(title=transcript.title or "Untitled"), target)
        yield from (output for output in outputs if isinstance(output, bytes))

    name = target.path.name if target.session_id in target.path.name else f"{target.session_id}.jsonl"
    if not (stays_inside(name) and is_nameable(name)):
        raise DshError(f"No file can be named {name!r} here.", hint="Export it with --format ir.")
    return _OutputFile(folder / name, records())
