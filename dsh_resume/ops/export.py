"""Writes snapshots out as files."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from dsh_resume.config import expanded
from dsh_resume.errors import DshError, explained, suggestion
from dsh_resume.ir.codec import encode_document
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import resolve
from dsh_resume.sdk.files import NewFiles
from dsh_resume.store import Snapshot

Format = Literal["native", "ir"]


class Exported(Struct, frozen=True):
    """The snapshots' ids, and the files that were written."""

    path: str
    format: str
    snapshots: tuple[str, ...]
    files: tuple[str, ...]


def export(runtime: Runtime, refs: Sequence[str], path: Path, format: Format) -> Exported:  # noqa: A002 (the flag's name)
    """All files or none; none is overwritten. Several snapshots make `path` a folder with an entry for each."""
    if format not in ("native", "ir"):
        raise DshError(f"There is no format `{format}`.", hint=suggestion(format, ("native", "ir")))
    snapshots = list({snapshot.id: snapshot for snapshot in (resolve(runtime, ref) for ref in refs)}.values())
    written = []
    with explained(f"export to {path}"), NewFiles.all_or_none() as files:
        path = expanded(path).absolute()
        for done, snapshot in enumerate(snapshots):
            runtime.progress("Exporting", done, len(snapshots))
            own = path / snapshot.id[:SHORT_ID]
            if format == "ir":
                written.append(own.with_suffix(".json") if len(snapshots) > 1 or path.is_dir() else path)
                files.write(written[-1], encode_document(Kept(runtime, snapshot).session()))
                continue
            for name in _native_names(runtime, snapshot):
                written.append((own if len(snapshots) > 1 else path) / name)
                files.write(written[-1], runtime.store.chunks(snapshot.id, name))
    return Exported(str(path), format, tuple(snapshot.id for snapshot in snapshots), tuple(map(str, written)))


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
