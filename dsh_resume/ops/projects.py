"""Finds the folder on this machine in which a session continues. `membership` says which project it belongs to."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import MsgspecError

from dsh_resume.errors import DshError
from dsh_resume.ir import IRError, Note
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.discovery import DiscoveredSession, Survey
from dsh_resume.ops.membership import AGENT_WORKTREE, BY_FOLDER, BY_MOVE, Project, mapped_folder
from dsh_resume.ops.places import Place, place_of_session, place_of_snapshot
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.system.paths import real_path
from dsh_resume.workspace import git, paths
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import remote_identity


class ProjectDir(NamedTuple):
    """A project's folder on this machine. `found_by` says what led to it, unless it is the recorded folder.

    If `is_fallback`, it only stands in for a folder that is gone, such as a removed worktree. `remark` is what a user
    should know of the recorded folder.
    """

    folder: str
    found_by: str | None = None
    is_fallback: bool = False
    remark: Note | None = None

    def notes(self, recorded: str | None) -> Iterator[Note]:
        """Yield a note that says where the session continues and why, unless that is what anyone would expect."""
        if self.is_fallback:
            message = (
                f"The session ran in {recorded}, which is gone. "
                f"It continues in {self.folder}, which may lack the work that was done there."
            )
            yield Note("folder-gone", message, "warning")
        elif self.found_by:
            ran = f" It ran in {recorded}." if recorded else ""
            yield Note("project-found", f"The session continues in {self.folder}, found by {self.found_by}.{ran}")
        elif self.remark:
            yield self.remark


class Projects:
    """Maps the folders that sessions recorded to folders on this machine."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def find(self, snapshot: Snapshot) -> ProjectDir:
        """Return the folder in which the snapshot's session can continue, or raise an error that asks for one."""
        recorded, missing = snapshot.cwd, ""
        place = place_of_snapshot(self._runtime, snapshot)
        for candidate in self._candidates(place):
            if is_folder_here(candidate.folder):
                is_earlier = candidate.found_by is not None and candidate.folder == self._moved_from(snapshot)
                return (
                    candidate._replace(is_fallback=True) if is_earlier and not is_folder_here(recorded) else candidate
                )
            missing += f" Nor is {candidate.folder}, found by {candidate.found_by}."
        if start := self._moved_from(snapshot):
            mapped = mapped_folder(self._runtime, start)
            if is_folder_here(folder := mapped.folder if mapped else start):
                return ProjectDir(folder, "the session's earlier folder", is_fallback=True)
        problem = f"ran in {recorded}, which is not a folder here" if recorded else "does not say where it ran"
        remote = place.facts.remote
        clone = f", run this in a clone of {remote}" if remote_identity(remote) and not missing else ""
        mapping = f", or set `path_map` in {self._runtime.folders.config_file}" if recorded else ""
        raise DshError(
            f"The session {problem}.{missing}", hint=f"Say where the project is now with --cwd DIR{clone}{mapping}."
        )

    def find_for_session(self, session: DiscoveredSession) -> ProjectDir | None:
        """Return the folder in which an agent's own session can continue, if there is one. Nothing is saved."""
        stored = None
        with suppress(DshError):  # A session can be opened whatever state the store is in.
            store, summary = self._runtime.store, session.summary
            for snapshot in store.snapshots(adapter=session.adapter.name, session_id=summary.session_id, limit=1):
                stored = place_of_snapshot(self._runtime, snapshot)
        candidates = self._candidates(place_of_session(session.summary, stored))
        return next((candidate for candidate in candidates if is_folder_here(candidate.folder)), None)

    def in_current_clone(self, recorded: str | None) -> ProjectDir | None:
        """Return the session's place in the current checkout, if it ran in another clone that is on this machine."""
        current = self._current
        if not (current and recorded and is_folder_here(recorded)) or current.holds(recorded):
            return None
        other = current.checkout_of(recorded)
        if other is None or not current.is_clone(other):
            return None
        subfolder = Path(real_path(recorded)).relative_to(other.root)
        if not _stays_inside(Path(current.root), "/".join(subfolder.parts)):
            return None
        return ProjectDir(str(current.root / subfolder), "being the current clone of its project")

    def chosen_before(self, recorded: str | None, copies: Iterable[str | None]) -> str | None:
        """Return the folder of a restored copy in the current checkout, if the session itself ran outside of that.

        The user has brought the conversation here then, by `--cwd` or `--workspace`, and need not say so again.
        """
        current = self._current
        if current is None or (recorded and current.holds(recorded)):
            return None
        return next((folder for folder in copies if folder and is_folder_here(folder) and current.holds(folder)), None)

    def repositories(self, recorded: str) -> list[Path]:
        """Return the local repositories that may have the history of the one that was at `recorded`."""
        mapped = mapped_folder(self._runtime, recorded)
        mapped_root = git.root_of(Path(mapped.folder)) if mapped else None
        current = self._current
        current_root = Path(current.root) if current and os.path.lexists(Path(current.root, ".git")) else None
        return list(dict.fromkeys(root for root in (mapped_root, current_root) if root))

    def _candidates(self, place: Place) -> Iterator[ProjectDir]:
        """Yield the folders in which a session may continue, best first. Not all of them exist."""
        recorded, current = place.cwd, self._current
        if recorded is None:
            return
        if mapped := mapped_folder(self._runtime, recorded):
            is_same = real_path(mapped.folder) == recorded
            yield ProjectDir(mapped.folder, None if is_same else mapped.found_by)
            if current and current.holds(mapped.folder):
                yield from _stand_in(current, mapped.folder)
        if current and current.link(place) != BY_FOLDER:
            place = Survey(self._runtime).completed(place)
        if current and current.link(place):
            yield from self._in_project(current, place)
        elif is_folder_here(recorded):
            is_its_own = Project(self._runtime, recorded).link(place)
            yield ProjectDir(recorded, remark=None if is_its_own else _reused_note(recorded))
        elif Path(recorded).is_absolute() and (former := Project(self._runtime, recorded)).link(place):
            yield from _stand_in(former, recorded)

    def _in_project(self, project: Project, place: Place) -> Iterator[ProjectDir]:
        """Yield the folders for one of the current project's sessions.

        It stays in the worktree or clone in which it ran, as long as that is there, since its uncommitted work is.
        """
        recorded, link = str(place.cwd), project.link(place)
        moved = project.moved_root(place.facts)
        is_in_checkout = link == BY_FOLDER or (not moved and project.is_clone(project.checkout_of(recorded)))
        if is_in_checkout and is_folder_here(recorded):
            yield ProjectDir(recorded, remark=_checkout_note(project, recorded))
            return
        root, subfolder = Path(moved or project.root), project.subfolder_of(place)
        worktree = None if moved else AGENT_WORKTREE.search(recorded.replace("\\", "/"))
        if worktree:  # If the whole repository was moved, the worktree inside it was moved too.
            subfolder = worktree.string[worktree.start() :]
        if not _stays_inside(root, subfolder):
            return
        folder = str(root / subfolder)
        if worktree and is_folder_here(folder):
            yield ProjectDir(folder, "being the same worktree of this project")
        elif is_in_checkout and not moved:
            yield from _stand_in(project, recorded)
        elif worktree or (is_in_checkout and not is_folder_here(folder)):
            yield from _stand_in(project, folder)
        else:
            was_worktree = not moved and project.is_own_repository(place.facts)
            yield ProjectDir(folder, BY_MOVE if moved else link, is_fallback=was_worktree)

    @cached_property
    def _current(self) -> Project | None:
        with suppress(DshError):  # A restore by id needs no current folder.
            return Project(self._runtime, self._runtime.cwd)
        return None

    def _moved_from(self, snapshot: Snapshot) -> str | None:
        """Return the folder that the snapshot's session left for its recorded one, if it moved."""
        with suppress(SnapshotDamaged, MsgspecError, IRError):  # Whatever uses the snapshot reports that.
            if snapshot.reader is not None:
                return (decode_head(self._runtime.store.ir_head(snapshot.id)).meta or {}).get("moved-from")
        return None


def _stand_in(project: Project, gone: str) -> Iterator[ProjectDir]:
    """Yield the nearest folder to one that is gone from a repository. For a worktree, it is in the main checkout."""
    if project.repository is None:
        return
    root, inside, checkout = Path(project.root), Path(), project.checkout_of(gone)
    if checkout and (project.holds(checkout.root) or project.is_clone(checkout)):
        root = Path(checkout.root)
        relative = Path(real_path(gone)).relative_to(root).as_posix()
        worktree = AGENT_WORKTREE.match(relative)
        inside = Path(relative[worktree.end() + 1 :] if worktree else relative)
    for folder in (inside, *inside.parents):
        if is_folder_here(str(root / folder)) and _stays_inside(root, "/".join(folder.parts)):
            yield ProjectDir(str(root / folder), "the repository around it", is_fallback=True)
            return


def _checkout_note(project: Project, recorded: str) -> Note | None:
    """Return a note if the session's folder is in another working tree than the current folder."""
    checkout = project.checkout_of(recorded)
    if checkout is None or checkout.root == project.root:
        return None
    kind = "worktree" if project.holds(recorded) else "clone"
    message = (
        f"The session continues in {recorded}, where it ran, which is another {kind} of this project. "
        "To continue in the current folder, add `--cwd .`."
    )
    return Note("other-checkout", message)


def _reused_note(recorded: str) -> Note:
    message = (
        f"{recorded} holds another project than when the session ran there. "
        "Say where the session's project is now with --cwd DIR."
    )
    return Note("folder-reused", message, "warning")


def _stays_inside(root: Path, subfolder: str | None) -> bool:
    """Return whether the subfolder lies inside `root`. Its snapshot may come from an untrusted source."""
    if not subfolder:
        return True
    return paths.is_safe(subfolder) and Path(real_path(root / subfolder)).is_relative_to(root)
