"""Finds the private files in a stored workspace. A capture leaves them out, but one by release 0.1.0 did not."""

import re
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir.workspace import Privacy, Workspace
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.workspace import objects
from dsh_resume.workspace.paths import COMMITS, LAYER
from dsh_resume.workspace.private import HOME_FOLDER, PrivateFiles

# Of a longer session, 0.1.0 counted every changed file as one that the session had touched.
_MAX_BYTES_WITH_TRUE_TOUCHED = 16_000_000


class Exposure(NamedTuple):
    """The private files of a workspace at `root`: among its `changes`, and the logins in its unpushed `commits`."""

    root: str
    changes: dict[str, Privacy]
    commits: set[str]

    def subject(self, path: str, privacy: Privacy) -> str:
        """Return what the id of a file's finding is made of. The files of a home folder are one finding."""
        return f"{privacy} {self.root}/{'' if privacy == 'home' else path}"


class WorkspaceChecker:
    """Checks the workspaces of snapshots. What it learns of one repository serves all of its snapshots."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._files: dict[str, PrivateFiles] = {}  # by root
        self._logins: dict[tuple[str, str], set[str]] = {}  # by root and the checksum of the commits

    def exposure(self, snapshot: Snapshot) -> Exposure:
        """Return the private files that a snapshot holds."""
        try:
            workspace = saved_workspace(self._runtime, snapshot)
            return self._exposure(snapshot, workspace.state) if workspace else Exposure("", {}, set())
        except DshError:  # The transfer reports damage. Of a newer format, the capture has left them out.
            return Exposure("", {}, set())

    def _exposure(self, snapshot: Snapshot, state: Workspace) -> Exposure:
        store, root = self._runtime.store, state.root.replace("\\", "/").replace("\0", "")
        if root not in self._files:
            self._files[root] = PrivateFiles(Path("/", root), self._runtime.user)
        files = self._files[root]
        is_foreign_home = store.is_received(snapshot.id) and re.fullmatch(HOME_FOLDER, root)
        is_long = any(size > _MAX_BYTES_WITH_TRUE_TOUCHED for _, size, _ in store.files(snapshot.id)[:1])
        is_screened = any(skipped.private == "home" for skipped in state.skipped)
        home = None if is_screened else "." if is_foreign_home else files.home
        changes = files.held_by(state, home=home, touched=() if is_long else state.touched)
        logins: set[str] = set()
        for name, _, checksum in store.files(snapshot.id, LAYER):
            if name == COMMITS:
                if (root, checksum) not in self._logins:
                    stream = b"".join(store.chunks(snapshot.id, COMMITS, LAYER))
                    self._logins[root, checksum] = files.logins_in(list(objects.parse(stream)))
                logins = self._logins[root, checksum]
        return Exposure(root, changes, logins)
