"""Chooses the history that a restore writes.

That is a branch of the snapshot up to `--turn`, or on a round trip the records of its origin.
"""

from typing import NamedTuple

from dsh_resume.convert.pipeline import Destination
from dsh_resume.convert.round_trip import Segment, joined, leaf_in_origin, shared_length
from dsh_resume.errors import DshError, NoConversation, NotFound
from dsh_resume.ir import Node, Note, Report, Session, Tally, branch_of, dead_branches, turns_of
from dsh_resume.ir.branch import OFF_BRANCH
from dsh_resume.ops.registry import newer_agent
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.term.wording import SHORT_ID, counted


class Point(NamedTuple):
    """The end of turn `turn` of a branch that has `turns`. `branch` is the number of a dead one."""

    leaf: str
    turn: int
    turns: int
    branch: int | None

    @property
    def is_past(self) -> bool:
        """Whether the session went on from here, or elsewhere."""
        return self.turn < self.turns or self.branch is not None

    def note(self) -> Note:
        where = "" if self.branch is None else f" on dead branch {self.branch}"
        rest = "; the rest stays in the snapshot" if self.is_past else ""
        return Note("rewound", f"The session ends with turn {self.turn:,} of {self.turns:,}{where}{rest}.")


def point_in(kept: SnapshotReader, turn: int | None, branch: int | None) -> Point | None:
    """`None` if neither is given. A negative turn counts from the end."""
    if turn is None and branch is None:
        return None
    session, name = kept.session(), kept.snapshot.id[:SHORT_ID]
    turns = turns_of(session, None if branch is None else dead_leaf(session, name, branch))
    turn = -1 if turn is None else turn
    if not 0 < abs(turn) <= len(turns):
        what = f"Snapshot {name}" if branch is None else f"Dead branch {branch} of snapshot {name}"
        raise NotFound(
            f"{what} has {counted(len(turns), 'turn')}, so there is no turn {turn}.",
            hint=f"Turns count from 1, or back from -1. `dsh inspect {name}` lists them.",
        )
    chosen = turns[turn - 1 if turn > 0 else turn]
    return Point(chosen.leaf, chosen.number, len(turns), branch)


def dead_leaf(session: Session, name: str, number: int) -> str:
    dead = dead_branches(session)
    if not 0 < number <= len(dead):
        raise NotFound(
            f"Snapshot {name} has no dead branch {number}.",
            hint=f"It has {len(dead):,}, counted from 1. `dsh inspect {name}` lists them.",
        )
    return dead[number - 1].leaf


UNSEALED = Tally(
    "compaction-undone",
    "info",
    "1 summary is encrypted for another provider; the messages that it replaced are sent instead.",
    "{n} summaries are encrypted for another provider; the messages that they replaced are sent instead.",
)


class _Hop(NamedTuple):
    """A snapshot on the way from the target's own session to the one that is restored, and where it was left."""

    kept: SnapshotReader
    leaf: str | None


def history_of(
    runtime: Runtime, kept: SnapshotReader, leaf: str | None, to: Destination, report: Report
) -> list[Segment]:
    """Up to `leaf`, by default the live one. Oldest first, and only the first can be native."""
    found = Report()
    try:
        segments = _way_back(runtime, _Hop(kept, leaf), to, found)
    except DshError as error:
        message = f"All turns are translated, also those that {to.adapter.title} made itself. {error.message}"
        report.add(Note("origin-unusable", message, "warning"))
        segments = None
    if segments:
        report.add(*found.notes)
        return segments
    segment = _segment(_Hop(kept, leaf), _session(kept, to), to, report)
    if not segment.branch.count("user", "assistant", "tool", "context", "compaction"):
        raise NoConversation(
            f"Snapshot {kept.snapshot.id} holds no conversation.", hint="Pick another from `dsh list`."
        )
    return [segment]


def _way_back(runtime: Runtime, start: _Hop, to: Destination, report: Report) -> list[Segment] | None:
    """`None` unless the session descends from one of the target's."""
    hops = _hops(runtime, start, to)
    if hops is None:
        return None
    added: list[tuple[Segment, int]] = []
    hop, session = start, _session(start.kept, to)
    for origin in hops[1:]:
        earlier, branch = _session(origin.kept, to), branch_of(session, leaf=hop.leaf)
        if (shared := shared_length(branch)) is not None:
            added.append((_segment(hop, session, to, report), shared))
            hop = origin
        elif leaf := leaf_in_origin(branch, earlier):  # The cut lies in the shared past, so this session adds nothing.
            hop = origin._replace(leaf=leaf)
        else:
            raise DshError(f"The past of session {hop.kept.snapshot.session_id} has changed since it was restored.")
        session = earlier
    segments = [_segment(hop, session, to, report)]
    for later, shared in reversed(added):
        segments = joined(segments, later, shared)
    which = hops[-1].kept.snapshot.id[:SHORT_ID]
    report.add(
        Note("original-records", f"The turns from {to.adapter.title} are its own records, from snapshot {which}.")
    )
    return segments


def _hops(runtime: Runtime, start: _Hop, to: Destination) -> list[_Hop] | None:
    """From `start` along its origins, to the nearest snapshot of the target."""
    if "native" not in to.capabilities or start.kept.snapshot.adapter == to.adapter.name:
        return None
    hops = [start]
    for origin, reader in start.kept.ancestors():
        if reader is None:
            if origin.adapter == to.adapter.name:
                raise DshError(f"Their snapshot, {origin.snapshot[:SHORT_ID]}, is not in the store.")
            return None
        hops.append(_Hop(reader, origin.leaf))
        if reader.snapshot.adapter == to.adapter.name:
            return hops if _is_native(reader, to) else None
    return None


def _is_native(kept: SnapshotReader, to: Destination) -> bool:
    return kept.snapshot.adapter == to.adapter.name and "native" in to.capabilities and bool(kept.streams)


def _session(kept: SnapshotReader, to: Destination) -> Session:
    """As native records if the target is the snapshot's own agent, else from the IR."""
    return kept.native_session(to.adapter) if _is_native(kept, to) else kept.session()


def _segment(hop: _Hop, session: Session, to: Destination, report: Report) -> Segment:
    kept, native = hop.kept, _is_native(hop.kept, to)
    report.add(*session.head.notes, *newer_agent(kept.adapter, session.head))
    undone = []

    def undo(compaction: Node) -> bool:
        if compaction.sealed_by is not None and not (native and to.target.verifies(compaction.sealed_by)):
            undone.append(compaction)
            return True
        return compaction.ours and not native  # It was made for another window.

    found = Report()
    branch = branch_of(session, found, leaf=hop.leaf, undo=undo)
    # What lies beyond a chosen leaf was not abandoned.
    report.add(*(note for note in found.notes if hop.leaf is None or note.kind != OFF_BRANCH.kind))
    report.count(UNSEALED, n=len(undone))
    streams = {stream.name: stream for stream in kept.streams}
    return Segment(branch, native, streams, native and not undone, kept.received)
