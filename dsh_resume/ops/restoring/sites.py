"""Where a restored session will run, a folder that exists or one that is built, and what to say about its files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh_resume.config import expanded
from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.projects import Place, Projects
from dsh_resume.ops.restoring.drift import drift_from_environment, drift_from_state, failed_references
from dsh_resume.ops.restoring.nearest import nearest_state
from dsh_resume.ops.restoring.points import Point
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.workspaces import kept_workspace
from dsh_resume.passes.notice import Pending
from dsh_resume.passes.wording import counted
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.notes import shortcomings
from dsh_resume.workspace.paths import checksum
from dsh_resume.workspace.settings_files import files_in, settings_among

_UNDECODED = re.compile("[\udc80-\udcff]")
_LEFT_AS_IT_IS = Note(
    "files-not-rewound", "The files stay as they are now. --workspace DIR builds those of that turn, if they were kept."
)


class Existing:
    """The folder that `--cwd` names, or else the session's own as this machine has it."""

    def __init__(self, runtime: Runtime, kept: Kept, point: Point | None, chosen: Path | None) -> None:
        self._runtime, self._kept, self._point = runtime, kept, point
        if chosen is not None:
            folder = str(_absolute(runtime, chosen))
            if not is_folder_here(folder):
                raise DshError(f"{folder} is not a folder.", hint="Give --cwd the project's folder on this machine.")
            self._place = Place(str(_real(folder)), None if folder == kept.snapshot.cwd else "--cwd")
        else:
            self._place = Projects(runtime).find(kept.snapshot)
        self.cwd = _real(self._place.folder)

    def remarks(self, pending: Pending, report: Report) -> Iterator[str]:
        """Sentences for the model; the user gets them as notes."""
        report.add(*self._place.notes(self._kept.snapshot.cwd))
        if self._point and self._point.is_past:
            report.add(_LEFT_AS_IT_IS)
            yield "It was rewound but the files were not: they may hold changes from turns that are left out."
        drift = self._drift(pending)
        report.add(*drift)
        yield from (note.message for note in drift)

    def _drift(self, pending: Pending) -> list[Note]:
        runtime, kept = self._runtime, self._kept
        with runtime.agents.tolerated():  # A state that cannot be read must not keep the conversation from moving.
            if self._point and self._point.is_past:
                nearest = nearest_state(runtime, kept, self._point.leaf)
                state = nearest.workspace if nearest and not nearest.behind else None
            else:
                state = kept_workspace(runtime, kept.snapshot)
            if state:
                return [*drift_from_state(state, self.cwd, pending.files), *self._left_behind(state.state)]
        return list(drift_from_environment(kept.head.environment.git, self.cwd, pending.files, pending.last_active))

    def _left_behind(self, state: Workspace) -> Iterator[Note]:
        """Changes that commands made are among no session's touched files, so the drift does not show them."""
        root = root_of(self.cwd)
        if self._place.way and state.git and root:
            absent = sum(checksum(root, each.path) != (each.file and each.file.sha256) for each in state.changes)
            if absent:
                message = (
                    f"This folder lacks the session's uncommitted changes to {counted(absent, 'file')}. "
                    "A restore with --workspace DIR brings them."
                )
                yield Note("changes-left-behind", message, "warning", absent)


class Rebuilt:
    """The folder that `--workspace` names. Nothing is in it until `built`."""

    def __init__(self, runtime: Runtime, kept: Kept, point: Point | None, chosen: Path, *, fetch: bool) -> None:
        from dsh_resume.workspace.building import check_target

        self.root = _real(str(_absolute(runtime, chosen)))
        check_target(self.root)
        nearest = nearest_state(runtime, kept, point and point.leaf)
        if nearest is None:
            until = f"the end of turn {point.turn:,} of " if point else ""
            raise DshError(
                f"No workspace was kept up to {until}snapshot {kept.snapshot.id[:SHORT_ID]}.",
                hint="Restore it without --workspace. From now on, `dsh hooks install` keeps one at each turn's end.",
            )
        self._nearest, self._state = nearest, nearest.workspace.state
        self.cwd = self.root / self._state.cwd
        self._nearby = Projects(runtime).repositories(self._state.root)
        self._fetch = fetch
        self._notes: tuple[Note, ...] | None = None

    @contextmanager
    def built(self) -> Iterator[None]:
        """If the block raises, the folder is as it was before."""
        missing = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        self._notes = self._nearest.workspace.build(self.root, self._nearby, fetch=self._fetch)
        entries = [self.root] if missing else list(self.root.iterdir())
        try:
            yield
        except BaseException:
            with suppress(OSError):
                for entry in entries:
                    if entry.is_dir() and not entry.is_symlink():
                        shutil.rmtree(entry)
                    else:
                        entry.unlink()
                for folder in missing[1:]:
                    folder.rmdir()
            raise

    def remarks(self, _pending: Pending, report: Report) -> Iterator[str]:
        """Sentences for the model; the user gets them as notes."""
        state, notes = self._state, self._notes
        if notes is None:
            notes = (*shortcomings(state).notes, *failed_references(state, Path(state.root)))
        notes = (self._nearest.note(), *notes)
        report.add(*notes)
        if self._nearest.workspace.received:
            changed = (change.path for change in state.changes if change.file)
            report.add(*settings_among(changed if self._notes is None else files_in(self.root)))
        yield (
            f"The files of {state.root} were rebuilt in {self.root}, without those that git ignores, "
            "such as installed dependencies. Work only in the new folder."
        )
        yield from (note.message for note in notes if note.level != "info")


def _absolute(runtime: Runtime, chosen: Path) -> Path:
    chosen = expanded(chosen)
    return chosen if chosen.is_absolute() else runtime.cwd / chosen


def _real(folder: str) -> Path:
    """Without links, as an agent that is started there sees it."""
    folder = os.path.realpath(folder)
    if _UNDECODED.search(folder):
        raise DshError(f"The name of {folder} is not UTF-8, so no session can record it.", hint="Rename the folder.")
    return Path(folder)
