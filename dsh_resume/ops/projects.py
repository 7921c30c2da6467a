"""Finds the local folder that corresponds to the one in which a session ran. A matching name alone never counts."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import MsgspecError, json

from dsh_resume.convert.paths import normal_form, path_below
from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, Git, IRError, Note
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.environment import fill_gaps, is_among, is_folder_here, project_folders
from dsh_resume.workspace.git import remote_identity


class ProjectDir(NamedTuple):
    """A project's folder on this machine. `found_by` says what led to it, unless it is the recorded folder.

    If `is_fallback`, it is where the session was before it moved to a folder that is gone.
    """

    folder: str
    found_by: str | None = None
    is_fallback: bool = False

    def notes(self, recorded: str | None) -> Iterator[Note]:
        """Yield a note that says how the folder was found, unless it is the recorded one."""
        if self.is_fallback:
            message = (
                f"The session had moved to {recorded}, which is gone. "
                f"It continues in {self.folder}, which may lack the work that was done there."
            )
            yield Note("folder-gone", message, "warning")
        elif self.found_by:
            ran = f" It ran in {recorded}." if recorded else ""
            yield Note("project-found", f"The session continues in {self.folder}, found by {self.found_by}.{ran}")


class Projects:
    """Maps the folders that snapshots recorded to folders on this machine. It asks git about each folder once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._remotes = cache(git.remotes_of)

    def find(self, snapshot: Snapshot) -> ProjectDir:
        """Return the folder in which the snapshot's session can continue, or raise an error that asks for one."""
        recorded, missing = snapshot.cwd, ""
        for candidate in self._candidates(recorded, partial(self._recorded_git, snapshot)):
            if is_folder_here(candidate.folder):
                is_fallback = candidate.found_by is not None and candidate.folder == self._moved_from(snapshot)
                return candidate._replace(is_fallback=is_fallback and not is_folder_here(recorded))
            missing += f" Nor is {candidate.folder}, found by {candidate.found_by}."
        if start := self._moved_from(snapshot):
            mapped = self._from_path_map(start)
            if is_folder_here(folder := mapped.folder if mapped else start):
                return ProjectDir(folder, "the session's earlier folder", is_fallback=True)
        problem = f"ran in {recorded}, which is not a folder here" if recorded else "does not say where it ran"
        remote = self._recorded_git(snapshot).remote
        clone = f", run this in a clone of {remote}" if remote_identity(remote) and not missing else ""
        mapping = f", or set `path_map` in {self._runtime.folders.config_file}" if recorded else ""
        raise DshError(
            f"The session {problem}.{missing}", hint=f"Say where the project is now with --cwd DIR{clone}{mapping}."
        )

    def repositories(self, recorded: str) -> list[Path]:
        """Return the local repositories that may have the history of the one that was at `recorded`."""
        mapped = self._from_path_map(recorded)
        mapped_root = git.root_of(Path(mapped.folder)) if mapped else None
        return list(dict.fromkeys(root for root in (mapped_root, self._current_root) if root))

    def recorded_folders(self) -> list[str]:
        """Return the folders in the store that belong to the current project, whichever machine they were on."""
        store = self._runtime.store
        project = {str(folder) for folder in project_folders(self._runtime.cwd, self._runtime.home)}

        def belongs(recorded: str) -> bool:
            if is_among(recorded, project):
                return True
            candidates = self._candidates(recorded, lambda: self._recorded_git(store.latest(cwds=[recorded])))
            local = next((candidate for candidate in candidates if is_folder_here(candidate.folder)), None)
            if local is None or local.found_by is None:
                return False
            root = self._current_root
            in_repository = root is not None and git.root_of(Path(local.folder).resolve()) == root
            return in_repository or is_among(local.folder, project)

        return list(filter(belongs, store.folders()))

    def _candidates(self, recorded: str | None, recorded_git: Callable[[], Git]) -> Iterator[ProjectDir]:
        """Yield the folders that may correspond to the recorded one, best first. Not all of them exist."""
        if recorded and (mapped := self._from_path_map(recorded)):
            yield mapped
        existing = recorded if is_folder_here(recorded) else None
        if clone := self._from_remote(existing, recorded_git):
            yield clone
        if existing:
            yield ProjectDir(existing)

    def _from_path_map(self, recorded: str) -> ProjectDir | None:
        """Return the folder that the longest matching entry of `path_map` gives."""
        entries = sorted(self._runtime.settings.path_map.items(), key=lambda entry: -len(normal_form(entry[0])))
        for old, new in entries:
            if (relative := path_below(recorded, old)) is not None:
                return ProjectDir(str(new / relative), f"the `path_map` entry for {old}")
        return None

    def _from_remote(self, existing: str | None, recorded_git: Callable[[], Git]) -> ProjectDir | None:
        """Return the session's folder in the current repository, if that is a clone of the recorded remote.

        `existing` is the recorded folder if this machine has it. It wins only if it is in this repository or has that
        remote too, because containers, and one user's machines, often have different projects at one path.
        """
        root = self._current_root
        if root is None or (existing and Path(existing).is_relative_to(root)) or not self._remotes(root):
            return None
        recorded = recorded_git()
        remote = remote_identity(recorded.remote)
        if remote not in self._remotes(root) or not _stays_inside(root, recorded.subfolder):
            return None
        if existing and remote in self._remotes(Path(existing)):
            return None
        return ProjectDir(str(root / (recorded.subfolder or "")), f"the git remote {recorded.remote}")

    @cached_property
    def _current_root(self) -> Path | None:
        """Return the root of the current repository. A repository of dotfiles does not make the home one project."""
        with suppress(DshError):  # A restore by id needs no current folder.
            cwd, home = self._runtime.cwd, self._runtime.home
            root = git.root_of(cwd)
            return None if root == home and cwd != home else root
        return None

    def _moved_from(self, snapshot: Snapshot) -> str | None:
        """Return the folder that the snapshot's session left for its recorded one, if it moved."""
        with suppress(SnapshotDamaged, MsgspecError, IRError):  # Whatever uses the snapshot reports that.
            if snapshot.reader is not None:
                return (decode_head(self._runtime.store.ir_head(snapshot.id)).meta or {}).get("moved-from")
        return None

    def _recorded_git(self, snapshot: Snapshot | None) -> Git:
        """Return the snapshot's git facts without reading its session, which would be slow for every stored folder."""
        store, recorded, observed = self._runtime.store, Environment(), Environment()
        if snapshot:
            with suppress(SnapshotDamaged, MsgspecError, IRError):  # Whatever uses the snapshot reports that.
                observed = json.decode(store.observed(snapshot.id) or b"{}", type=Environment)
                if snapshot.reader is not None:
                    recorded = decode_head(store.ir_head(snapshot.id)).environment
        return fill_gaps(recorded, observed).git or Git()


def _stays_inside(root: Path, subfolder: str | None) -> bool:
    """Return whether the subfolder lies inside `root`. Its snapshot may come from an untrusted source."""
    if not subfolder:
        return True
    return paths.is_safe(subfolder) and Path(os.path.realpath(root / subfolder)).is_relative_to(root)
