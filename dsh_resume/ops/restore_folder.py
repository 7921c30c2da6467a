"""Chooses or rebuilds the folder in which a restored session runs, and says what is known of its files."""

import os
import re
import shutil
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.round_trip import leaf_in_origin, shared_length
from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report, Session, branch_of, turns_of
from dsh_resume.ir.branch import MESSAGES
from dsh_resume.ir.notes import Level
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops.drift import drift_from_environment, drift_from_state, failed_references
from dsh_resume.ops.projects import ProjectDir, Projects
from dsh_resume.ops.restore_history import Point
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import Ancestor, SavedWorkspace, SnapshotReader, saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID, counted, local_time
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.layer import LAYER
from dsh_resume.workspace.notes import files_in, settings_among, shortcomings
from dsh_resume.workspace.paths import checksum

_UNDECODED = re.compile("[\udc80-\udcff]")

_LEFT_AS_IT_IS = Note(
    "files-not-rewound", "The files stay as they are now. --workspace DIR builds those of that turn, if they were kept."
)


class ExistingFolder:
    """The folder that `--cwd` names, or else the session's own as this machine has it."""

    def __init__(self, runtime: Runtime, kept: SnapshotReader, point: Point | None, chosen: Path | None) -> None:
        self._runtime, self._kept, self._point = runtime, kept, point
        if chosen is not None:
            folder = str(runtime.path(chosen))
            if not is_folder_here(folder):
                raise DshError(f"{folder} is not a folder.", hint="Give --cwd the project's folder on this machine.")
            self._place = ProjectDir(str(_real(folder)), None if folder == kept.snapshot.cwd else "--cwd")
        else:
            self._place = Projects(runtime).find(kept.snapshot)
        self.cwd = _real(self._place.folder)

    def remarks(self, pending: OpenWork, report: Report) -> Iterator[str]:
        """Sentences for the model; the user gets them as notes."""
        report.add(*self._place.notes(self._kept.snapshot.cwd))
        if self._point and self._point.is_past:
            report.add(_LEFT_AS_IT_IS)
            yield "It was rewound but the files were not: they may hold changes from turns that are left out."
        drift = self._drift(pending)
        report.add(*drift)
        yield from (note.message for note in drift)

    def _drift(self, pending: OpenWork) -> list[Note]:
        runtime, kept = self._runtime, self._kept
        with runtime.warn_on_error():  # A state that cannot be read must not keep the conversation from moving.
            if self._point and self._point.is_past:
                nearest = nearest_state(runtime, kept, self._point.leaf)
                state = nearest.workspace if nearest and not nearest.behind else None
            else:
                state = saved_workspace(runtime, kept.snapshot)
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


class RebuiltFolder:
    """The folder that `--workspace` names. Nothing is in it until `built`."""

    def __init__(
        self, runtime: Runtime, kept: SnapshotReader, point: Point | None, chosen: Path, *, fetch: bool
    ) -> None:
        from dsh_resume.workspace.rebuild import check_target

        self.root = _real(str(runtime.path(chosen)))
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

    def remarks(self, _pending: OpenWork, report: Report) -> Iterator[str]:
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


def _real(folder: str) -> Path:
    """Without links, as an agent that is started there sees it."""
    folder = os.path.realpath(folder)
    if _UNDECODED.search(folder):
        raise DshError(f"The name of {folder} is not UTF-8, so no session can record it.", hint="Rename the folder.")
    return Path(folder)


class Nearest(NamedTuple):
    """The state is `behind` the point by so many messages. If `late`, it was read after the session had gone on."""

    workspace: SavedWorkspace
    turn: int
    behind: int
    late: bool = False

    def note(self) -> Note:
        if self.behind:
            when = f"in turn {self.turn:,}" if self.turn else "before the first turn"
            near = f"{when}, {counted(self.behind, 'message')} before the session's end: later changes are missing"
        else:
            near = f"where the session ends, in turn {self.turn:,}"
        source = f"snapshot {self.workspace.snapshot.id[:SHORT_ID]}, read {local_time(self.workspace.read_at)}"
        late = " The session had gone on by then, so they may hold some later changes." if self.late else ""
        level: Level = "warning" if self.behind or self.late else "info"
        return Note("workspace-state", f"The files are those kept {near} ({source}).{late}", level)


def nearest_state(runtime: Runtime, kept: SnapshotReader, leaf: str | None) -> Nearest | None:
    """Among the session's snapshots up to `kept`, and then those of its origins. No `leaf` is the snapshot's end."""
    if leaf is None and (own := saved_workspace(runtime, kept.snapshot)):
        return Nearest(own, len(turns_of(kept.session())), 0)
    return _search(runtime, kept, leaf, kept.ancestors())


def _search(runtime: Runtime, kept: SnapshotReader, leaf: str | None, ancestors: Iterator[Ancestor]) -> Nearest | None:
    session = kept.session()
    origin, earlier = next(ancestors, (None, None))
    if origin is None or earlier is None:
        return _in_session(runtime, kept, session, leaf)
    branch = branch_of(session, leaf=leaf)
    shared = shared_length(branch)
    if shared is None:
        there = leaf_in_origin(branch, earlier.session())
        found = _search(runtime, earlier, there, ancestors) if there else None
        return found or _in_session(runtime, kept, session, leaf)
    if found := _in_session(runtime, kept, session, leaf):
        return found
    found = _search(runtime, earlier, origin.leaf, ancestors)
    added = sum(index >= shared for index in _messages(session, leaf))
    return found and found._replace(behind=found.behind + added)


def _in_session(runtime: Runtime, kept: SnapshotReader, session: Session, leaf: str | None) -> Nearest | None:
    store, outline, own = runtime.store, session.log.outline, kept.snapshot
    turns = _messages(session, leaf)
    places = {outline[index].id: (len(turns) - at, turn) for at, (index, turn) in enumerate(turns.items(), 1)}
    after = outline[max(turns, default=-1) + 1 :]
    later = {node.id: node.time for node in after if node.role in MESSAGES and not (node.thread or node.id in places)}
    listed = reversed(store.snapshots(adapter=own.adapter, session_id=own.session_id))
    candidates = [each for each in listed if each.created <= own.created and store.files(each.id, LAYER)]

    @cache
    def look(snapshot: Snapshot) -> tuple[bool, tuple[int, int] | None]:
        """Whether it goes beyond the point; and how far behind it ends and in which turn, unless on another branch."""
        held = session if snapshot.id == own.id else SnapshotReader(runtime, snapshot).session()
        last = max(_messages(held, None), default=None)
        place = (len(turns), 0) if last is None else places.get(held.log.outline[last].id)
        return any(node.id in later for node in held.log.outline), place

    # Sessions only grow, so few snapshots need reading. Of those that end alike, the first is nearest to that moment.
    best: tuple[Snapshot, tuple[int, int]] | None = None
    for snapshot in reversed(candidates[: bisect_left(candidates, True, key=lambda each: look(each)[0])]):
        place = look(snapshot)[1]
        if best and place != best[1]:
            break
        if place:
            best = snapshot, place
    if best is None or (workspace := saved_workspace(runtime, best[0])) is None:
        return None
    behind, turn = best[1]
    went_on: datetime | None = next(iter(later.values()), None)
    return Nearest(workspace, turn, behind, late=went_on is not None and went_on < workspace.read_at)


def _messages(session: Session, leaf: str | None) -> dict[int, int]:
    """The turn of each message up to `leaf`, by its index in the log and in that order."""
    found = ((index, turn.number) for turn in turns_of(session, leaf) for step in turn.steps for index in step)
    return {index: turn for index, turn in sorted(found) if session.log.outline[index].role in MESSAGES}
