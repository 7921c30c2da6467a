"""Finds the workspace state that was kept nearest before a point of a conversation.

Snapshots are placed by the messages that they hold, not by their times: clocks differ, and a hook may run late.
"""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from typing import NamedTuple

from dsh_resume.ir import Note, Session, branch_of, turns_of
from dsh_resume.ir.branch import MESSAGES
from dsh_resume.ir.notes import Level
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.times import local_time
from dsh_resume.ops.workspaces import KeptWorkspace, kept_workspace
from dsh_resume.passes.splice import leaf_in_origin, shared_length
from dsh_resume.passes.wording import counted
from dsh_resume.store import Snapshot
from dsh_resume.workspace.layer import LAYER


class Nearest(NamedTuple):
    """The state is `behind` the point by so many messages. If `late`, it was read after the session had gone on."""

    workspace: KeptWorkspace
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


def nearest_state(runtime: Runtime, kept: Kept, leaf: str | None) -> Nearest | None:
    """Among the session's snapshots up to `kept`, and then those of its origins. No `leaf` is the snapshot's end."""
    if leaf is None and (own := kept_workspace(runtime, kept.snapshot)):
        return Nearest(own, len(turns_of(kept.session())), 0)
    return _search(runtime, kept, leaf, set())


def _search(runtime: Runtime, kept: Kept, leaf: str | None, visited: set[str]) -> Nearest | None:
    session, origin = kept.session(), kept.head.origin
    visited = visited | {kept.snapshot.id}
    source = runtime.store.get(origin.snapshot) if origin and origin.snapshot not in visited else None
    if origin is None or source is None:
        return _in_session(runtime, kept, session, leaf)
    earlier, branch = Kept(runtime, source), branch_of(session, leaf=leaf)
    shared = shared_length(branch)
    if shared is None:
        there = leaf_in_origin(branch, earlier.session())
        found = _search(runtime, earlier, there, visited) if there else None
        return found or _in_session(runtime, kept, session, leaf)
    if found := _in_session(runtime, kept, session, leaf):
        return found
    found = _search(runtime, earlier, origin.leaf, visited)
    added = sum(index >= shared for index in _messages(session, leaf))
    return found and found._replace(behind=found.behind + added)


def _in_session(runtime: Runtime, kept: Kept, session: Session, leaf: str | None) -> Nearest | None:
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
        held = session if snapshot.id == own.id else Kept(runtime, snapshot).session()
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
    if best is None or (workspace := kept_workspace(runtime, best[0])) is None:
        return None
    behind, turn = best[1]
    went_on: datetime | None = next(iter(later.values()), None)
    return Nearest(workspace, turn, behind, late=went_on is not None and went_on < workspace.read_at)


def _messages(session: Session, leaf: str | None) -> dict[int, int]:
    """The turn of each message up to `leaf`, by its index in the log and in that order."""
    found = ((index, turn.number) for turn in turns_of(session, leaf) for step in turn.steps for index in step)
    return {index: turn for index, turn in sorted(found) if session.log.outline[index].role in MESSAGES}
