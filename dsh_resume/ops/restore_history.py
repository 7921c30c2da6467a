"""Chooses the history that a restore writes, and converts it for the target agent.

That history is a branch of the snapshot up to `--turn`. On a round trip, it starts with the native records of the
ancestor that the target agent wrote itself.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import structs

from dsh_resume.convert.notice import MoveInfo, OpenWork
from dsh_resume.convert.pipeline import Destination, prepare
from dsh_resume.convert.round_trip import Segment, join_segments, leaf_in_origin, shared_length
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.errors import DshError, NoConversation, NotFound
from dsh_resume.ir import Node, Note, Origin, Report, Session, Tally, Text, branch_of, dead_branches, turns_of
from dsh_resume.ir.branch import OFF_BRANCH
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.registry import newer_agent_notes
from dsh_resume.ops.restore_look_back import SnapshotArchive
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Stream, Transcript
from dsh_resume.sdk.accounting import UNKNOWN
from dsh_resume.sdk.jsonl import UNFINISHED
from dsh_resume.sdk.reading import origin_line
from dsh_resume.term.wording import SHORT_ID, counted

_COMPACTION_UNDONE = Tally(
    "compaction-undone",
    "info",
    "1 summary is encrypted for another provider; the messages that it replaced are sent instead.",
    "{n} summaries are encrypted for another provider; the messages that they replaced are sent instead.",
)


class Point(NamedTuple):
    """The end of turn `turn` on a branch that has `turns` of them. `branch` is the number of a dead branch."""

    leaf: str
    turn: int
    turns: int
    branch: int | None

    @property
    def is_past(self) -> bool:
        """Return whether the session went on after this point, or on another branch."""
        return self.turn < self.turns or self.branch is not None

    def note(self) -> Note:
        """Return the note that tells the user where the restored session ends."""
        where = "" if self.branch is None else f" on dead branch {self.branch}"
        remainder = "; the rest stays in the snapshot" if self.is_past else ""
        return Note("rewound", f"The session ends with turn {self.turn:,} of {self.turns:,}{where}{remainder}.")


class Converted(NamedTuple):
    """What a writer is given. `native` says that its newest turns are the target agent's own records."""

    transcript: Transcript
    native: bool


class _Cut(NamedTuple):
    """A snapshot, and the node up to which its history is used. `None` is the leaf of its live branch."""

    reader: SnapshotReader
    leaf: str | None


def point_in(reader: SnapshotReader, turn: int | None, branch: int | None) -> Point | None:
    """Return the point that `--turn` and `--branch` select, if either is given. A negative turn counts from the end."""
    if turn is None and branch is None:
        return None
    session, name = reader.session(), reader.snapshot.id[:SHORT_ID]
    turns = turns_of(session, None if branch is None else dead_leaf(session, name, branch))
    turn = -1 if turn is None else turn
    if not 0 < abs(turn) <= len(turns):
        subject = f"Snapshot {name}" if branch is None else f"Dead branch {branch} of snapshot {name}"
        raise NotFound(
            f"{subject} has {counted(len(turns), 'turn')}, so there is no turn {turn}.",
            hint=f"Turns count from 1, or back from -1. `dsh inspect {name}` lists them.",
        )
    last_turn = turns[turn - 1 if turn > 0 else turn]
    return Point(last_turn.leaf, last_turn.number, len(turns), branch)


def dead_leaf(session: Session, name: str, number: int) -> str:
    """Return the leaf of the dead branch with this number. `name` names the snapshot in an error."""
    branches = dead_branches(session)
    if not 0 < number <= len(branches):
        raise NotFound(
            f"Snapshot {name} has no dead branch {number}.",
            hint=f"It has {len(branches):,}, counted from 1. `dsh inspect {name}` lists them.",
        )
    return branches[number - 1].leaf


def convert_history(
    runtime: Runtime,
    reader: SnapshotReader,
    destination: Destination,
    outputs: ToolOutputs,
    report: Report,
    *,
    point: Point | None = None,
    remarks: Callable[[OpenWork], Iterable[str]] = lambda _: (),
    repair: bool = False,
) -> Converted:
    """Convert a snapshot's history up to `point` into a transcript with the session's own title. Nothing is written.

    `remarks` gives further sentences for our message to the model.
    """
    snapshot, adapter = reader.snapshot, destination.adapter
    segments = _history_of(runtime, reader, point.leaf if point else None, destination, report)
    first, last = segments[0], segments[-1]
    old_cwds = tuple(filter(None, (segment.branch.session.head.environment.cwd for segment in segments)))
    move = MoveInfo(reader.agent_title, adapter.title, old_cwds, str(destination.target.cwd), remarks, repair)
    runtime.progress("Converting the conversation", 0, 0)
    with adapter_errors(adapter.name, f"convert snapshot {snapshot.id}"):
        prepared = prepare(segments, destination, move, outputs, report)
    # A point in the shared past leaves only the ancestor's segment, but the title and the origin are this snapshot's.
    head, leaf = (reader.head, point.leaf) if point else (last.branch.session.head, last.branch.leaf)
    origin = Origin(snapshot.adapter, snapshot.session_id, snapshot.id, leaf, prepared.digest)
    if adapter.strips_keys:
        notice = prepared.log[-1]
        prepared.log.truncate(len(prepared.log) - 1)
        prepared.log.append(notice.with_parts([Text(notice.text + origin_line(destination.target.session_id, origin))]))
    transcript = Transcript(
        title=head.title,
        origin=origin,
        nodes=prepared.log,
        streams=_native_streams(first, rewound=point is not None and point.is_past),
        received=first.received,
        plan_mode=prepared.plan_mode,
    )
    return Converted(transcript, last.native)


def _history_of(
    runtime: Runtime, reader: SnapshotReader, leaf: str | None, destination: Destination, report: Report
) -> list[Segment]:
    """Return the history up to `leaf`, by default the live one, oldest first. Only the first segment can be native."""
    cut, round_trip_report = _Cut(reader, leaf), Report()
    try:
        segments = _round_trip(cut, destination, round_trip_report)
    except DshError as error:
        message = f"All turns are translated, also those that {destination.adapter.title} made itself. {error.message}"
        report.add(Note("origin-unusable", message, "warning"))
        segments = None
    if segments:
        report.add(*round_trip_report.notes)
        return segments
    segment = _segment(cut, _load_session(reader, destination), destination, report)
    if not segment.branch.count("user", "assistant", "tool", "context", "compaction"):
        raise NoConversation(
            f"Snapshot {reader.snapshot.id} holds no conversation.", hint="Pick another from `dsh list`."
        )
    return [segment]


def _round_trip(start: _Cut, destination: Destination, report: Report) -> list[Segment] | None:
    """Return the target agent's own records and what each later agent added, or `None` if it is not a round trip."""
    ancestors = _ancestors_up_to_target(start.reader, destination)
    if ancestors is None:
        return None
    additions: list[tuple[Segment, int]] = []  # Each later segment, and how many of its nodes a restore wrote.
    cut, session = start, _load_session(start.reader, destination)
    for ancestor in ancestors:
        ancestor_session, branch = _load_session(ancestor.reader, destination), branch_of(session, leaf=cut.leaf)
        if (shared := shared_length(branch)) is not None:
            additions.append((_segment(cut, session, destination, report), shared))
            cut = ancestor
        elif leaf := leaf_in_origin(branch, ancestor_session):  # The cut is in the shared past: nothing was added.
            cut = _Cut(ancestor.reader, leaf)
        else:
            raise DshError(f"The past of session {cut.reader.snapshot.session_id} has changed since it was restored.")
        session = ancestor_session
    segments = [_segment(cut, session, destination, report)]
    for segment, shared in reversed(additions):
        segments = join_segments(segments, segment, shared)
    agent, short_id = destination.adapter.title, ancestors[-1].reader.snapshot.id[:SHORT_ID]
    report.add(Note("original-records", f"The turns from {agent} are its own records, from snapshot {short_id}."))
    return segments


def _ancestors_up_to_target(start: SnapshotReader, destination: Destination) -> list[_Cut] | None:
    """Return the ancestors, nearest first, up to the first of the target agent; `None` unless that one is native."""
    target = destination.adapter.name
    if "native" not in destination.capabilities or start.snapshot.adapter == target:
        return None
    ancestors = []
    for origin, reader in start.ancestors():
        if reader is None:
            if origin.adapter == target:
                raise DshError(f"Their snapshot, {origin.snapshot[:SHORT_ID]}, is not in the store.")
            return None
        ancestors.append(_Cut(reader, origin.leaf))
        if reader.snapshot.adapter == target:
            return ancestors if _is_native(reader, destination) else None
    return None


def _is_native(reader: SnapshotReader, destination: Destination) -> bool:
    """Return whether the snapshot has native records that the destination takes."""
    is_own_agent = reader.snapshot.adapter == destination.adapter.name
    if not (is_own_agent and "native" in destination.capabilities and reader.streams):
        return False
    generation = destination.target.generation
    return generation is None or generation == (reader.head.meta or {}).get("generation")


def _load_session(reader: SnapshotReader, destination: Destination) -> Session:
    """Load the session with its native records if the destination takes them, and otherwise from the IR."""
    return reader.native_session(destination.adapter) if _is_native(reader, destination) else reader.session()


def _segment(cut: _Cut, session: Session, destination: Destination, report: Report) -> Segment:
    """Return the branch up to the cut, with those compactions undone that the destination cannot use."""
    reader, native = cut.reader, _is_native(cut.reader, destination)
    report.add(*(_as_restore_note(note, at_end=cut.leaf in (None, session.head.leaf)) for note in session.head.notes))
    report.add(*newer_agent_notes(reader.adapter, session.head))
    unverifiable = []

    def should_undo(compaction: Node) -> bool:
        if compaction.sealed_by is not None and not (native and destination.target.verifies(compaction.sealed_by)):
            unverifiable.append(compaction)
            return True
        return compaction.ours and not native  # It was made for another context window.

    branch_report = Report()
    branch = branch_of(session, branch_report, leaf=cut.leaf, undo=should_undo)
    # What lies beyond a chosen leaf was not abandoned.
    report.add(*(note for note in branch_report.notes if cut.leaf is None or note.kind != OFF_BRANCH.kind))
    report.count(_COMPACTION_UNDONE, n=len(unverifiable))
    streams = {stream.name: stream for stream in reader.streams}
    archive = SnapshotArchive(reader.snapshot.id, session, cut.leaf)
    return Segment(branch, native, streams, archive, intact=native and not unverifiable, received=reader.received)


def _as_restore_note(note: Note, *, at_end: bool) -> Note:
    """Return a reader's note as a loss where it is one for this restore. `at_end` means the live branch."""
    if note.kind == UNFINISHED.kind and at_end:  # The next capture may have that record, but this session never will.
        which = ", ".join(note.data.get("which", ["the end"]))
        message = f"The last record is cut off ({which}), and is left out. If the agent was still writing, try again."
        return structs.replace(note, level="loss", message=message)
    if note.kind == UNKNOWN.kind and note.level == "warning" and not at_end:  # It may be on the chosen branch.
        return structs.replace(note, level="loss")
    return note


def _native_streams(segment: Segment, *, rewound: bool) -> tuple[Stream, ...]:
    """Return the native files that the writer may copy from, the main one first.

    Side files, such as a task list, show the session's end. So a rewind takes only those of its own subagents.
    """
    streams = tuple(segment.streams.values()) if segment.native else ()
    if not rewound:
        return streams
    session, steps = segment.branch.session, segment.branch.steps
    call_ids = {call.id for step in steps for index in step for call in session.log.outline[index].calls}
    subagents = (subagent for subagent in session.head.subagents if subagent.call_id in call_ids)
    stems = tuple(f"{subagent.stream.rpartition('.')[0]}." for subagent in subagents)
    return (*streams[:1], *(stream for stream in streams[1:] if stream.name.startswith(stems)))
