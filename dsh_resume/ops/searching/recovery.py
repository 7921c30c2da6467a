"""The files that a session wrote: whether each still exists, and getting one back from a snapshot."""

import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import NotFound
from dsh_resume.index.database import FileRow
from dsh_resume.index.places import files_of
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import resolve
from dsh_resume.ops.workspaces import KeptWorkspace, kept_workspace
from dsh_resume.store import Snapshot
from dsh_resume.workspace.layer import LAYER

Source = Literal["workspace", "write", "write-before-edits"]
_WORKSPACES = 50


class SessionFile(Struct, frozen=True):
    """For one that no longer exists, `source` says what holds it, if anything does, and `command` prints it."""

    path: str
    exists: bool
    source: Source | None = None
    command: str | None = None


def session_files(runtime: Runtime, head: Snapshot, rows: Sequence[FileRow]) -> tuple[SessionFile, ...]:
    missing = {row.path for row in rows if not os.path.lexists(row.path)}
    sources: dict[str, tuple[Source, str]] = {
        row.path: ("write-before-edits" if row.edited else "write", row.snapshot) for row in rows if row.recorded
    }
    if unplaced := set(missing):
        with runtime.agents.tolerated():
            for workspace in islice(_workspaces(runtime, head), _WORKSPACES):
                for path in unplaced.intersection(_kept_paths(workspace)):
                    sources[path] = "workspace", workspace.snapshot.id
                    unplaced.remove(path)
                if not unplaced:
                    break

    def described(path: str) -> SessionFile:
        if path not in missing or path not in sources:
            return SessionFile(path, path not in missing)
        source, key = sources[path]
        return SessionFile(path, False, source, shlex.join(["dsh", "search", "--recover", key[:SHORT_ID], path]))

    return tuple(described(row.path) for row in rows)


def recover(runtime: Runtime, ref: str, path: str) -> bytes:
    """The file as the snapshot's workspace holds it, or else as the session last wrote it whole."""
    snapshot = resolve(runtime, ref)
    workspace = kept_workspace(runtime, snapshot)
    if workspace and (inside := _kept_paths(workspace).get(path)):
        return workspace.content(inside) or b""
    written = files_of(Kept(runtime, snapshot).session()).get(path)
    if written is None or written.content is None:
        raise NotFound(
            f"Snapshot {snapshot.id[:SHORT_ID]} does not hold the content of {path}.",
            hint="Give the whole path, as `dsh search` lists it.",
        )
    return written.content.encode(errors="replace")


def _workspaces(runtime: Runtime, head: Snapshot) -> Iterator[KeptWorkspace]:
    """Newest first."""
    for key, shape in reversed(runtime.store.shapes(head.adapter, head.session_id).items()):
        if LAYER in shape.layers and (each := runtime.store.get(key)) and (found := kept_workspace(runtime, each)):
            yield found


def _kept_paths(workspace: KeptWorkspace) -> dict[str, str]:
    state = workspace.state
    return {str(PurePath(state.root, c.path)): c.path for c in state.changes if c.file and not c.file.reference}
