"""Chooses or rebuilds the folder in which a restored session runs, and says what is known of its files."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.round_trip import leaf_in_origin, shared_length
from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report, Session, branch_of, turns_of
from dsh_resume.ir.branch import MESSAGE_ROLES
from dsh_resume.ir.notes import Level
from dsh_resume.ops.drift import (
    APPLY_HINT,
    changed_digests,
    drift_from_environment,
    drift_from_workspace,
    drift_of_references,
    lacks_changes,
)
from dsh_resume.ops.projects import ProjectDir, Projects
from dsh_resume.ops.restore_history import Point
from dsh_resume.ops.runtime import Runtime, StrPath
from dsh_resume.ops.snapshot_reader import Ancestor, SavedWorkspace, SnapshotReader, is_redacted, saved_workspace
from dsh_resume.ops.traces import ends_at_notice, trace_of
from dsh_resume.store import Snapshot
from dsh_resume.store.model import Shape
from dsh_resume.system.files import remove_tree
from dsh_resume.system.paths import real_path
from dsh_resume.term.wording import SHORT_ID, counted, local_time
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of
from dsh_resume.workspace.notes import agent_settings_notes, files_in, report_omissions
from dsh_resume.workspace.paths import LAYER, checksum

_UNDECODED = re.compile("[\udc80-\udcff]")

_FILES_NOT_REWOUND = Note(
    "files-not-rewound",
    "The files stay as they are now. If those of that turn were saved, --apply puts them back here, and "
    "--workspace DIR builds them in a new folder.",
)


class NearestWorkspace(NamedTuple):
    """A workspace that was saved in `turn`, `behind` messages before the point that is restored.

    If `late`, its files were read after the session had gone on from that point.
    """

    workspace: SavedWorkspace
    turn: int
    behind: int
    late: bool = False

    def note(self) -> Note:
        """Return the note that tells the user how well the files match the restored session."""
        if self.behind:
            turn = f"in turn {self.turn:,}" if self.turn else "before the first turn"
            when = f"{turn}, {counted(self.behind, 'message')} before the session's end: later changes are missing"
        else:
            when = f"where the session ends, in turn {self.turn:,}"
        source = f"snapshot {self.workspace.snapshot.id[:SHORT_ID]}, read {local_time(self.workspace.read_at)}"
        late = " The session had gone on by then, so they may hold some later changes." if self.late else ""
        level: Level = "warning" if self.behind or self.late else "info"
        return Note("workspace-state", f"The files are those saved {when} ({source}).{late}", level)


class _Position(NamedTuple):
    """Where a message lies on the restored branch: how many messages follow it, and its turn."""

    behind: int
    turn: int


class _Extent(NamedTuple):
    """How far a snapshot goes. `end` is the position of its last message, unless that is off the restored branch."""

    beyond_point: bool
    end: _Position | None


class ExistingFolder:
    """The folder that `--cwd` names, or else the session's own folder on this machine."""

    def __init__(
        self,
        runtime: Runtime,
        reader: SnapshotReader,
        point: Point | None,
        cwd: StrPath | None,
        *,
        apply: bool = False,
        chosen_by: str = "--cwd",
    ) -> None:
        self._runtime, self._reader, self._point = runtime, reader, point
        self._has_other_files = False
        if cwd is not None:
            folder = str(runtime.path(cwd))
            if not is_folder_here(folder):
                raise DshError(f"{folder} is not a folder.", hint="Give --cwd the project's folder on this machine.")
            found_by = None if folder == reader.snapshot.cwd else chosen_by
            self._project = ProjectDir(str(_real_path(folder)), found_by)
        else:
            here = Projects(runtime).in_current_clone(reader.snapshot.cwd) if apply else None
            self._project = here or Projects(runtime).find(reader.snapshot)
        self.cwd = _real_path(self._project.folder)
        self.notes = list(self._project.notes(reader.snapshot.cwd))
        # Finding it may load the ancestors, so that is over before the converted history takes its share of memory.
        self._workspace = None if apply else self._workspace_at_point()

    def remarks(self, open_work: OpenWork, report: Report) -> Iterator[str]:
        """Yield sentences about the folder for the model, and add them to `report` as notes for the user."""
        report.add(*self.notes)
        if self._point and self._point.is_past:
            report.add(_FILES_NOT_REWOUND)
            yield "It was rewound but the files were not: they may hold changes from turns that are left out."
        drift = self._drift(open_work)
        report.add(*drift)
        yield from (note.message for note in drift)
        if self._has_other_files and not (self._point and self._point.is_past):
            report.add(APPLY_HINT)

    def _workspace_at_point(self) -> SavedWorkspace | None:
        runtime, reader = self._runtime, self._reader
        with runtime.warn_on_error():  # An unreadable workspace must not stop the restore of the conversation.
            if not _has_any_workspace(runtime, reader):
                return None
            if (self._point and self._point.is_past) or not _ran_where_saved(runtime, reader):
                nearest = _nearest_in_lineage(
                    runtime, reader, self._point.leaf if self._point else None, reader.ancestors()
                )
                return nearest.workspace if nearest and not nearest.behind else None
            return saved_workspace(runtime, reader.snapshot)
        return None

    def _drift(self, open_work: OpenWork) -> list[Note]:
        """Compare the folder with the workspace that was saved at the point, or else with the recorded environment."""
        reader, workspace, touched = self._reader, self._workspace, open_work.files
        with self._runtime.warn_on_error():
            if workspace:
                drift = [*drift_from_workspace(workspace, self.cwd, touched), *self._missing_changes(workspace)]
                self._has_other_files = bool(drift) or lacks_changes(workspace.state, self.cwd)
                return drift
        return list(drift_from_environment(reader.head.environment.git, self.cwd, touched, open_work.last_active))

    def _missing_changes(self, workspace: SavedWorkspace) -> Iterator[Note]:
        """Yield a warning if this is another checkout, which lacks the session's uncommitted changes.

        The drift does not show those that commands made, because they are not among the session's touched files.
        """
        state, root = workspace.state, root_of(self.cwd)
        if not ((self._project.found_by or workspace.received) and state.git and root):
            return
        missing = [path for path, digest in changed_digests(state).items() if checksum(root, path) != digest]
        if missing:
            message = f"This folder lacks the session's uncommitted changes to {counted(len(missing), 'file')}."
            yield Note("changes-left-behind", message, "warning", len(missing))


class RebuiltFolder:
    """The folder that `--workspace` names. It stays untouched until `built` is entered."""

    def __init__(
        self, runtime: Runtime, reader: SnapshotReader, point: Point | None, root: StrPath, *, fetch: bool
    ) -> None:
        from dsh_resume.workspace.rebuild import check_target

        self.root = _real_path(str(runtime.path(root)))
        check_target(self.root)
        nearest = nearest_workspace(runtime, reader, point.leaf if point else None)
        if nearest is None:
            raise no_workspace_error(reader, point, "--workspace")
        self._nearest, self._state = nearest, nearest.workspace.state
        self.cwd = self.root / self._state.cwd
        self._nearby = Projects(runtime).repositories(self._state.root)
        self._fetch = fetch
        self._build_notes: tuple[Note, ...] | None = None  # It is `None` until the folder is built.

    @contextmanager
    def built(self) -> Iterator[None]:
        """Build the folder. If the block raises, remove all that was built."""
        new_folders = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        self._build_notes = self._nearest.workspace.build(self.root, self._nearby, fetch=self._fetch)
        new_entries = [self.root] if new_folders else list(self.root.iterdir())
        try:
            yield
        except BaseException:
            with suppress(OSError):
                for entry in new_entries:
                    if entry.is_dir() and not entry.is_symlink():
                        remove_tree(entry)
                    else:
                        entry.unlink()
                for parent in new_folders[1:]:
                    parent.rmdir()
            raise

    def remarks(self, _open_work: OpenWork, report: Report) -> Iterator[str]:
        """Yield sentences about the folder for the model, and add them to `report` as notes for the user."""
        state, notes = self._state, self._build_notes
        if notes is None:  # A dry run predicts the notes of the build.
            notes = (*report_omissions(state).notes, *drift_of_references(state, Path(state.root)))
        notes = (self._nearest.note(), *notes)
        report.add(*notes)
        if self._nearest.workspace.received:
            changed = (change.path for change in state.changes if change.file)
            report.add(*agent_settings_notes(changed if self._build_notes is None else files_in(self.root)))
        yield (
            f"The files of {state.root} were rebuilt in {self.root}, without those that git ignores, "
            "such as installed dependencies. Work only in the new folder."
        )
        yield from (note.message for note in notes if note.level != "info")


def no_workspace_error(reader: SnapshotReader, point: Point | None, flag: str) -> DshError:
    until = f"the end of turn {point.turn:,} of " if point else ""
    return DshError(
        f"No workspace was stored up to {until}snapshot {reader.snapshot.id[:SHORT_ID]}.",
        hint=f"Restore it without {flag}. Only the turns since `dsh daemon install` or `dsh hooks install` have one.",
    )


def nearest_workspace(runtime: Runtime, reader: SnapshotReader, leaf: str | None) -> NearestWorkspace | None:
    """Return the workspace that was saved nearest before `leaf`, by default the snapshot's end.

    It is looked for in the session's snapshots up to this one, and then in those of its ancestors.
    """
    if leaf is None and _ran_where_saved(runtime, reader) and (workspace := saved_workspace(runtime, reader.snapshot)):
        return NearestWorkspace(workspace, turn=len(turns_of(reader.session())), behind=0)
    return _nearest_in_lineage(runtime, reader, leaf, reader.ancestors())


def _has_any_workspace(runtime: Runtime, reader: SnapshotReader) -> bool:
    """Return whether the session or an ancestor's ever saved a workspace. No history is read for that."""
    snapshots = (each.snapshot for each in chain([reader], (ancestor for _, ancestor in reader.ancestors())) if each)
    shapes = (runtime.store.shapes(snapshot.adapter, snapshot.session_id) for snapshot in snapshots)
    return any(LAYER in shape.layers for of_session in shapes for shape in of_session.values())


def _nearest_in_lineage(
    runtime: Runtime, reader: SnapshotReader, leaf: str | None, ancestors: Iterator[Ancestor]
) -> NearestWorkspace | None:
    session = reader.session()
    origin, ancestor = next(ancestors, (None, None))
    if origin is None or ancestor is None:
        return None if _is_untouched_copy(reader) else _nearest_in_session(runtime, reader, session, leaf)
    branch = branch_of(session, leaf=leaf)
    shared = shared_length(branch)
    if shared is None:  # The leaf may lie in the past that the ancestor shares, and then its workspaces come first.
        ancestor_leaf = leaf_in_origin(branch, ancestor.session())
        nearest = _nearest_in_lineage(runtime, ancestor, ancestor_leaf, ancestors) if ancestor_leaf else None
        return nearest or _nearest_in_session(runtime, reader, session, leaf)
    # Until a turn has run in the copy, the files of its folder have nothing to do with the conversation.
    added = [index for index in _message_turns(session, leaf) if index >= shared]
    nearest = _nearest_in_session(runtime, reader, session, leaf) if added else None
    if nearest and nearest.behind < len(added):
        return nearest
    del session, branch
    reader.unload()
    nearest = _nearest_in_lineage(runtime, ancestor, origin.leaf, ancestors)
    return nearest._replace(behind=nearest.behind + len(added)) if nearest else None


def _ran_where_saved(runtime: Runtime, reader: SnapshotReader) -> bool:
    """Return whether the snapshot's last turn ran on the machine and in the session that it was saved from.

    It did not if nobody has continued a restored copy, or if another machine saved the same turn's workspace before.
    """
    if _is_untouched_copy(reader):
        return False
    store, own = runtime.store, reader.snapshot
    shapes = store.shapes(own.adapter, own.session_id)
    earlier = (key for key in takewhile(own.id.__ne__, shapes) if LAYER in shapes[key].layers)
    last = next((key for key in reversed(list(earlier)) if store.is_received(key) != reader.received), None)
    if last is None or (other := store.get(last)) is None:
        return True
    with suppress(DshError):  # Another snapshot's damage must not stop this restore.
        return trace_of(SnapshotReader(runtime, other).session()).tip != trace_of(reader.session()).tip
    return True


def _is_untouched_copy(reader: SnapshotReader) -> bool:
    return reader.head.origin is not None and ends_at_notice(reader.session().log)


def _nearest_in_session(
    runtime: Runtime, reader: SnapshotReader, session: Session, leaf: str | None
) -> NearestWorkspace | None:
    """Return the nearest workspace among the snapshots of this one session, up to the reader's."""
    store, outline, restored = runtime.store, session.log.outline, reader.snapshot
    message_turns = _message_turns(session, leaf)
    total = len(message_turns)
    positions = {
        outline[index].id: _Position(total - number, turn)
        for number, (index, turn) in enumerate(message_turns.items(), 1)
    }
    later_times = {
        node.id: node.time
        for node in outline[max(message_turns, default=-1) + 1 :]
        if node.role in MESSAGE_ROLES and not node.thread and node.id not in positions
    }
    shapes = store.shapes(restored.adapter, restored.session_id)
    length = shapes.get(restored.id, Shape()).length
    candidates = [
        snapshot
        for snapshot in reversed(store.snapshots(adapter=restored.adapter, session_id=restored.session_id))
        if LAYER in (shape := shapes.get(snapshot.id, Shape())).layers
        and (shape.length < length or snapshot.created <= restored.created)
    ]
    if is_redacted(restored):  # The copy of a late turn may have been made before that of an early one.
        candidates.sort(key=lambda snapshot: shapes[snapshot.id].length)

    @cache
    def extent_of(snapshot: Snapshot) -> _Extent:
        loaded = session if snapshot.id == restored.id else SnapshotReader(runtime, snapshot).session()
        last = max(_message_turns(loaded, None), default=None)
        end = _Position(behind=total, turn=0) if last is None else positions.get(loaded.log.outline[last].id)
        return _Extent(beyond_point=any(node.id in later_times for node in loaded.log.outline), end=end)

    # Sessions only grow, so a binary search reads few snapshots.
    first_beyond = bisect_left(candidates, True, key=lambda snapshot: extent_of(snapshot).beyond_point)
    best: Snapshot | None = None
    best_end: _Position | None = None
    for snapshot in reversed(candidates[:first_beyond]):  # Of those with the same end, the oldest is nearest to it.
        end = extent_of(snapshot).end
        if best is not None and end != best_end:
            break
        if end is not None:
            best, best_end = snapshot, end
    workspace = saved_workspace(runtime, best) if best else None
    if workspace is None or best_end is None:
        return None
    continued_at = next(iter(later_times.values()), None)
    late = continued_at is not None and continued_at < workspace.read_at
    return NearestWorkspace(workspace, best_end.turn, best_end.behind, late)


def _message_turns(session: Session, leaf: str | None) -> dict[int, int]:
    """Map the log index of each message up to `leaf` to its turn, in the order of the log."""
    pairs = ((index, turn.number) for turn in turns_of(session, leaf) for step in turn.steps for index in step)
    return {index: turn for index, turn in sorted(pairs) if session.log.outline[index].role in MESSAGE_ROLES}


def _real_path(folder: str) -> Path:
    """Return the folder without links, as an agent that is started there sees it."""
    folder = real_path(folder)
    if _UNDECODED.search(folder):
        raise DshError(f"The name of {folder} is not UTF-8, so no session can record it.", hint="Rename the folder.")
    return Path(folder)
