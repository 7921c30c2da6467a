"""The workspace state that a snapshot keeps, and building it in a folder."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ir.workspace import WORKSPACE_VERSION, Workspace
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot
from dsh_resume.workspace import layer


class _Versioned(Struct):
    version: int


class KeptWorkspace:
    """`read_at` is when the state was first read, which is when its snapshot was made."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot, state: Workspace) -> None:
        self.snapshot, self.state = snapshot, state
        self.read_at = datetime.fromtimestamp(snapshot.created / 1000, UTC)
        self.received = runtime.store.is_received(snapshot.id)
        self._runtime = runtime
        self._chunks = partial(runtime.store.chunks, snapshot.id, layer=layer.LAYER)
        self._kept = {change.path for change in state.changes if change.file and not change.file.reference}

    def content(self, path: str) -> bytes | None:
        """A changed file's bytes, or a link's target. `None` if it is unchanged, deleted, skipped or a reference."""
        return b"".join(self._chunks(layer.file_name(path))) if path in self._kept else None

    def build(self, folder: Path, nearby: Sequence[Path] = (), *, fetch: bool = False) -> tuple[Note, ...]:
        """In a new or empty folder, as a clone, perhaps of one `nearby`. If it raises, the folder is as it was."""
        from dsh_resume.workspace.building import build

        self._runtime.progress("Building the workspace", 0, 0)
        return build(self.state, self._chunks, folder, nearby, trusted=fetch or not self.received)


def kept_workspace(runtime: Runtime, snapshot: Snapshot) -> KeptWorkspace | None:
    """`None` if the workspace was not read for this snapshot."""
    if not runtime.store.files(snapshot.id, layer.LAYER):
        return None
    data = b"".join(runtime.store.chunks(snapshot.id, layer.STATE, layer.LAYER))
    problem = f"The workspace of snapshot {snapshot.id} cannot be read"
    try:
        if json.decode(data, type=_Versioned).version > WORKSPACE_VERSION:
            raise DshError(f"{problem}: a newer release kept it.", hint="Upgrade DSH-Resume.")
        return KeptWorkspace(runtime, snapshot, json.decode(data, type=Workspace))
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise DshError(f"{problem}: {error}.", hint="Use another snapshot.") from error
