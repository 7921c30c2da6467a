"""Finds the folder here that stands for the one in which a session ran. A folder's name never counts."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import MsgspecError, json

from dsh_resume.convert.paths import below, normal_form
from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, Git, IRError, Note
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.environment import completed, is_among, is_folder_here, project_folders
from dsh_resume.workspace.git import identity


class ProjectDir(NamedTuple):
    """`way` says what led to the folder, unless it is the recorded one."""

    folder: str
    way: str | None = None

    def notes(self, recorded: str | None) -> Iterator[Note]:
        if self.way:
            ran = f" It ran in {recorded}." if recorded else ""
            yield Note("project-found", f"The session continues in {self.folder}, found by {self.way}.{ran}")


class Projects:
    """Asks git about each folder once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._remotes = cache(git.remotes_of)

    def find(self, snapshot: Snapshot) -> ProjectDir:
        recorded, missing = snapshot.cwd, ""
        for place in self._places(recorded, partial(self._repository, snapshot)):
            if is_folder_here(place.folder):
                return place
            missing += f" Nor is {place.folder}, found by {place.way}."
        problem = f"ran in {recorded}, which is not a folder here" if recorded else "does not say where it ran"
        remote = self._repository(snapshot).remote
        clone = f", run this in a clone of {remote}" if identity(remote) and not missing else ""
        mapping = f", or set `path_map` in {self._runtime.folders.config_file}" if recorded else ""
        raise DshError(
            f"The session {problem}.{missing}", hint=f"Say where the project is now with --cwd DIR{clone}{mapping}."
        )

    def repositories(self, recorded: str) -> list[Path]:
        """Those here that may have the history of the one that was at `recorded`."""
        mapped = self._mapped(recorded)
        roots = (mapped and git.root_of(Path(mapped.folder)), self._top)
        return list(dict.fromkeys(root for root in roots if root))

    def recorded_folders(self) -> list[str]:
        """The store's folders that stand for the current project, whichever machine they were on."""
        store, own = (
            self._runtime.store,
            {str(folder) for folder in project_folders(self._runtime.cwd, self._runtime.home)},
        )

        def belongs(recorded: str) -> bool:
            if is_among(recorded, own):
                return True
            places = self._places(recorded, lambda: self._repository(store.latest(cwds=[recorded])))
            place = next((each for each in places if is_folder_here(each.folder)), None)
            if place is None or place.way is None:
                return False
            within = self._top is not None and git.root_of(Path(place.folder).resolve()) == self._top
            return within or is_among(place.folder, own)

        return list(filter(belongs, store.folders()))

    def _places(self, recorded: str | None, repository: Callable[[], Git]) -> Iterator[ProjectDir]:
        """Best first. Not all of them exist."""
        if recorded and (mapped := self._mapped(recorded)):
            yield mapped
        here = recorded if is_folder_here(recorded) else None
        if self._top and not (here and Path(here).is_relative_to(self._top)) and self._remotes(self._top):
            then = repository()
            remote = identity(then.remote)
            cloned = remote in self._remotes(self._top) and _stays_in(self._top, then.subfolder)
            # Containers, and one user's machines, often have different projects at one path.
            if cloned and not (here and remote in self._remotes(Path(here))):
                yield ProjectDir(str(self._top / (then.subfolder or "")), f"the git remote {then.remote}")
        if here:
            yield ProjectDir(here)

    def _mapped(self, recorded: str) -> ProjectDir | None:
        entries = sorted(self._runtime.settings.path_map.items(), key=lambda entry: -len(normal_form(entry[0])))
        for old, new in entries:
            if (rest := below(recorded, old)) is not None:
                return ProjectDir(str(new / rest), f"the `path_map` entry for {old}")
        return None

    @cached_property
    def _top(self) -> Path | None:
        """Of the current folder's repository. One of dotfiles does not make the home one project."""
        with suppress(DshError):  # A restore by id needs no current folder.
            root = git.root_of(self._runtime.cwd)
            return None if root == self._runtime.home != self._runtime.cwd else root
        return None

    def _repository(self, snapshot: Snapshot | None) -> Git:
        """Without reading the session, which for every folder of the store would take long."""
        store, recorded, observed = self._runtime.store, Environment(), Environment()
        if snapshot:
            with suppress(SnapshotDamaged, MsgspecError, IRError):  # Whatever uses the snapshot reports that.
                observed = json.decode(store.observed(snapshot.id) or b"{}", type=Environment)
                if snapshot.reader is not None:
                    recorded = decode_head(store.ir_head(snapshot.id)).environment
        return completed(recorded, observed).git or Git()


def _stays_in(top: Path, subfolder: str | None) -> bool:
    """A snapshot may come from a stranger."""
    return not subfolder or (paths.is_plain(subfolder) and Path(os.path.realpath(top / subfolder)).is_relative_to(top))
