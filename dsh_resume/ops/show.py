"""Implements `dsh show`: reads some turns of a conversation, or one whole call. It captures nothing."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from dsh_resume.convert.fit import is_shortened
from dsh_resume.errors import DshError, NotFound
from dsh_resume.ir import Node, Note, Report, Session, Text, ToolCall, ToolResult, dead_branches, turns_of
from dsh_resume.ops.conversations import Conversations
from dsh_resume.ops.discovery import calling_agents
from dsh_resume.ops.refs import (
    NEWER_STATE,
    Selection,
    continuation_notes,
    find_snapshot,
    head_notes,
    resolve,
    select_by_session,
)
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.show_call import Record, ancestors_of, copied_length, whole_call
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.sdk import Stream
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID, counted
from dsh_resume.transcript_view.model import TranscriptView
from dsh_resume.transcript_view.terminal import call_command

_NUMBER = r"\s*(-?[0-9]{1,9})?\s*"
_TURNS = re.compile(f"{_NUMBER}(?:(:){_NUMBER})?")


class ShownTurn(Struct, frozen=True):
    """A turn as nodes of the IR, without what the agent injected. Turn 0 is what came before the first prompt."""

    turn: int
    messages: tuple[Node, ...]


class Shown(Struct, frozen=True):
    """Some `turns` of a state that has `turn_count`, or else one `call` and its `result`. `id` selects the state.

    `turn` is the call's turn, unless only a dead branch or an ancestor has the call.
    """

    id: str
    adapter: str
    session_id: str
    title: str
    cwd: str | None
    turn_count: int
    turns: tuple[ShownTurn, ...]
    turn: int | None
    call: ToolCall | None
    result: ToolResult | None
    notes: tuple[Note, ...]


class Reading:
    """One state of a conversation, loaded. `id` selects it, and `report` has what its reader should be told."""

    def __init__(
        self, runtime: Runtime, ref: str, record: Record, notes: Sequence[Note], branch: int | None = None
    ) -> None:
        self._runtime, self.id, self.branch = runtime, ref, branch
        self.record, self.view, self.report = record, record.view, Report(notes)

    def call_command(self, label: str) -> str:
        return call_command(self.id, label, self.branch)

    def turns(self, selector: int | str | None) -> list[int]:
        """Return the numbers of the turns that `N` or `N:M` selects. A range is cut to the turns that there are."""
        numbers, count = [heading.number for heading in self.view.headings], self.view.turn_count
        if selector is None:
            return numbers
        first, last = parse_turns(selector)
        start, end = (number + count + 1 if number < 0 else number for number in (first or 0, last or count))
        selected = [number for number in numbers if start <= number <= end and (number or first is None)]
        if not any(selected):
            raise NotFound(
                f"{self.id} has {counted(count, 'turn')}, so `{selector}` selects none.",
                hint="Turns count from 1, or back from -1, and a range names its first turn first.",
            )
        return selected

    def report_omissions(self, turns: Sequence[int]) -> None:
        """Add a warning for what a restore left out of these turns, or before them, that says where it is."""
        origin = self.view.head.origin
        if origin is None:
            return
        if any(turn <= 1 for turn in turns):
            self.report.add(*self._earlier_turns())
        messages = (node for turn in turns for node in self.view.nodes(turn) if node.role in ("user", "assistant"))
        if any(is_shortened(node.text) for node in messages):
            command = command_line(["dsh", "show", origin.snapshot[:SHORT_ID]])
            message = f"A restore clipped some of these messages. `{command}` shows the state that it was made from."
            self.report.add(Note("messages-clipped", message, "warning", data={"id": origin.snapshot}))

    def _earlier_turns(self) -> Iterator[Note]:
        """Yield a note if an ancestor has turns for which this session has only a summary."""
        view = self.view
        has_turn_0 = any(heading.number == 0 for heading in view.headings)
        if not has_turn_0 and all(node.role != "compaction" for node in view.session.log.outline):
            return
        session = view.session
        with self._runtime.warn_on_error():
            for snapshot_id, ancestor in ancestors_of(self._runtime, self.record):
                length = copied_length(session.log)
                missing = ancestor.view.turn_count - sum(1 for turn in turns_of(session) if turn.prompt < length)
                if missing > 0:
                    command = command_line(["dsh", "show", snapshot_id[:SHORT_ID], "--turn", f"1:{missing}"])
                    message = f"A restore left out the first {counted(missing, 'turn')}. `{command}` shows that part."
                    yield Note("turns-left-out", message, "warning", missing, {"id": snapshot_id})
                if missing:
                    return
                session = ancestor.view.session


def show(
    ref: str | None = None,
    *,
    turn: int | str | None = None,
    call: str | None = None,
    branch: int | None = None,
    runtime: Runtime | None = None,
) -> Shown:
    """Return the turns of a conversation, compacted ones included, or with `call` that call and its whole result.

    `ref` is any id; by default it is the calling agent's session, or else the current project's last active
    conversation. `turn` is a number or a range, such as `3`, `-1`, `"2:5"` or `"-3:"`. `branch` is the number of a
    dead branch. It works on a read-only store.
    """
    if turn is not None:
        parse_turns(turn)
    with using(runtime) as runtime:
        reading = read_state(runtime, ref, branch)
        view, numbers = reading.view, reading.turns(turn)
        found = None
        if call is None:
            reading.report_omissions(numbers)
        else:
            found = whole_call(runtime, reading.record, call, None if turn is None else numbers, reading.report)
        return Shown(
            id=reading.id,
            adapter=view.head.adapter,
            session_id=view.head.session_id,
            title=view.head.title,
            cwd=view.head.environment.cwd,
            turn_count=view.turn_count,
            turns=() if found else tuple(ShownTurn(number, tuple(_messages(view, number))) for number in numbers),
            turn=found.turn if found else None,
            call=found.call if found else None,
            result=found.result if found else None,
            notes=reading.report.notes,
        )


def parse_turns(selector: int | str) -> tuple[int | None, int | None]:
    """Return the first and the last turn of `N` or `N:M`. An end that is open is `None`."""
    match = _TURNS.fullmatch(str(selector))
    if match and (match[1] or match[2]):
        first, last = (int(number) if number else None for number in (match[1], match[3] if match[2] else match[1]))
        if 0 not in (first, last):
            return first, last
    raise DshError(
        f"`{selector}` names no turn.", hint="Turns count from 1, or back from -1. Give one, or a range: 2:5, -3:, :4."
    )


def read_state(runtime: Runtime, ref: str | None, branch: int | None = None) -> Reading:
    """Load the snapshot, the session or the conversation's only head that an id names."""
    if ref is None:
        from dsh_resume.ops.resume import select_conversation  # It brings in all that a restore needs.

        return _read_selection(runtime, select_conversation(runtime, ()), branch)
    if snapshot := find_snapshot(runtime, ref):
        reader = SnapshotReader(runtime, snapshot)
        session, notes = reader.session(), continuation_notes(runtime, snapshot)
        return _reading(runtime, snapshot.id[:SHORT_ID], session, reader.streams, notes, branch)
    if selection := select_by_session(runtime, Conversations(runtime), ref):
        return _read_selection(runtime, selection, branch)
    raise NotFound(
        f"No conversation, session or snapshot has the id `{ref}`.", hint="`dsh status --all` lists the conversations."
    )


def _read_selection(runtime: Runtime, selection: Selection, branch: int | None) -> Reading:
    conversation, state = selection.conversation, selection.named(runtime)
    notes = head_notes(runtime, conversation, conversation.tip(state))
    runtime.progress("Reading the conversation", 0, 0)
    session = state.load()
    if state.session:
        ref, streams = state.key.session_id, state.session.adapter.collect(state.session.source)
        session = Session(structs.replace(session.head, session_id=ref), session.log)
    else:
        snapshot = resolve(runtime, str(state.snapshot))
        ref, streams = snapshot.id[:SHORT_ID], SnapshotReader(runtime, snapshot).streams
    return _reading(runtime, ref, session, streams, notes, branch)


def _reading(
    runtime: Runtime, ref: str, session: Session, streams: Sequence[Stream], notes: Sequence[Note], branch: int | None
) -> Reading:
    view, faults = view_of(session, ref, branch)
    # A model that looks back from the newer state must not be advised to resume its own session.
    callers = calling_agents(runtime).values() if notes else ()
    notes = [note for note in notes if note.kind != NEWER_STATE or note.data["session_id"] not in callers]
    return Reading(runtime, ref, Record(view, streams), [*notes, *faults], branch)


def view_of(session: Session, ref: str, branch: int | None) -> tuple[TranscriptView, list[Note]]:
    """Return the live branch, or the dead one with this number, and the warnings about damage in it."""
    leaf, faults = None, Report(session.head.notes)
    if branch is not None:
        branches = dead_branches(session)
        if not 0 < branch <= len(branches):
            raise NotFound(f"{ref} has no dead branch {branch}.", hint=f"It has {len(branches):,}, counted from 1.")
        leaf = branches[branch - 1].leaf
    view = TranscriptView(session, leaf, report=faults)
    return view, [note for note in faults.notes if note.level != "info"]


def _messages(view: TranscriptView, turn: int) -> Iterator[Node]:
    for node in view.nodes(turn):
        parts = [part for part in node.parts if not (isinstance(part, Text) and part.injected)]
        if node.error or node.role == "compaction" or (parts and node.role != "event"):
            yield node.with_parts(parts)
