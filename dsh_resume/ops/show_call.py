"""Finds a call and all of its result, wherever that is: in the session, in a spill, or in an ancestor's snapshot."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from dsh_resume.convert.call_text import call_line
from dsh_resume.convert.pairing import renamed_id
from dsh_resume.errors import Ambiguous, DshError, NotFound, os_errors, with_hint
from dsh_resume.ir import Log, Note, Report, Text, ToolCall, ToolResult, dead_branches
from dsh_resume.ir.node import text_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.traces import is_redacted
from dsh_resume.sdk import Stream
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transcript_view.model import CallPlace, TranscriptView, is_clipped

_RENAMED = re.compile("call_[0-9a-f]{24}")


class Record(NamedTuple):
    """A branch of a session, and the files that it was read from. An ancestor that `is_withheld` counts as absent."""

    view: TranscriptView
    streams: Sequence[Stream]
    is_withheld: Callable[[Snapshot], bool] = lambda _: False


class WholeCall(NamedTuple):
    turn: int | None
    call: ToolCall
    result: ToolResult


def whole_call(runtime: Runtime, record: Record, label: str, turns: Container[int] | None, report: Report) -> WholeCall:
    """Return the call with this label or id. Unless it must be in `turns`, dead branches and ancestors count too."""
    for candidate in _searched(runtime, record) if turns is None else [record]:
        if place := _only_place(candidate.view, label, turns):
            call, result = _completed(runtime, candidate, place, report)
            return WholeCall(
                place.turn if candidate is record else None,
                structs.replace(call, id=place.label),
                structs.replace(result, call_id=place.label),
            )
    where = "this conversation" if turns is None else "these turns"
    raise NotFound(f"There is no call `{label}` in {where}.", hint="Without --call, each call is shown with its id.")


def ancestors_of(runtime: Runtime, record: Record) -> Iterator[tuple[str, Record]]:
    """Yield the snapshots that a session was restored from, nearest first, each up to where it was cut.

    It raises `NotFound` at one that the store lacks. A redacted copy has none, since they hold its secrets.
    """
    seen, head = set(), record.view.head
    while (origin := head.origin) and origin.snapshot not in seen:
        if is_redacted(head):
            return
        seen.add(origin.snapshot)
        snapshot = runtime.store.get(origin.snapshot)
        if snapshot is None:
            raise NotFound(
                f"The session was restored from snapshot {origin.snapshot[:SHORT_ID]}, which is not in the store.",
                hint="If another machine has it, `dsh pull` gets it.",
            )
        if record.is_withheld(snapshot):
            raise NotFound("The session was restored from one that is not served.", hint="Ask the user for the rest.")
        reader = SnapshotReader(runtime, snapshot)
        head = reader.head
        yield snapshot.id, record._replace(view=TranscriptView(reader.session(), origin.leaf), streams=reader.streams)


def copied_length(log: Log) -> int:
    """Return how many nodes of a restored session's log come before our notice. Without one, all may be copies."""
    ours = (index for index, node in enumerate(log.outline) if node.ours and node.role == "context")
    return max(ours, default=len(log))


def _searched(runtime: Runtime, record: Record) -> Iterator[Record]:
    yield record
    session = record.view.session
    for branch in reversed(dead_branches(session)):
        if any(session.log.outline[index].calls for index in branch.own):
            yield record._replace(view=TranscriptView(session, branch.leaf))
    with runtime.warn_on_error():
        yield from (ancestor for _, ancestor in ancestors_of(runtime, record))


def _only_place(view: TranscriptView, label: str, turns: Container[int] | None) -> CallPlace | None:
    places = [place for place in view.calls() if turns is None or place.turn in turns]
    matches = [place for place in places if place.label == label] or [place for place in places if place.id == label]
    if any(place.label == label and not place.nested for place in matches):
        matches = [place for place in matches if not place.nested]
    if not matches:  # The agent may have given a script's call an id of its own.
        matches = [place for place in places if place.nested and view.call_at(place)[0].id == label]
    if len(matches) > 1:
        candidates = [(place.label, f"turn {place.turn}: {call_line(view.call_at(place)[0])}") for place in matches]
        raise Ambiguous(f"{len(matches)} calls have the id `{label}`.", candidates, hint="Give --call one of these.")
    return matches[0] if matches else None


def _completed(runtime: Runtime, record: Record, place: CallPlace, report: Report) -> tuple[ToolCall, ToolResult]:
    """Return the call with what its agent spilled and a restore clipped, or warn that this is not all of it."""
    call, result = _with_spill(runtime, record, place)
    if not _has_more_in_origin(record, place, call, result):
        return call, result
    reason = "Its original was not found."
    try:
        for _, ancestor in ancestors_of(runtime, record):
            # After a round trip, the call may be missing from the agents in between, or have another id there.
            if original := _original_place(record.view, place, ancestor.view):
                record, place = ancestor, original
                original_call, result = _with_spill(runtime, record, place)
                if is_clipped(call, ToolResult("")):
                    call = original_call
                if not _has_more_in_origin(record, place, original_call, result):
                    return call, result
    except DshError as error:
        reason = with_hint(error)
    message = f"This may not be all of it: a restore clipped the call, or its output is in a file. {reason}"
    report.add(Note("result-incomplete", message, "warning"))
    return call, result


def _has_more_in_origin(record: Record, place: CallPlace, call: ToolCall, result: ToolResult) -> bool:
    """Return whether a restore wrote this call, and clipped it or pointed it at a copy of its spill."""
    head, log = record.view.session
    if head.origin is None or place.step[0] >= copied_length(log):
        return False
    is_whole_spill = result.spill is not None
    names_copy = not is_whole_spill and re.search(rf"[/\\]{re.escape(head.session_id)}[/\\]", text_of(result.content))
    return bool(names_copy) or is_clipped(call, result)


def _with_spill(runtime: Runtime, record: Record, place: CallPlace) -> tuple[ToolCall, ToolResult]:
    """Return the call with its spill in place of the result's text. If the file is gone, a snapshot may have it."""
    call, result = record.view.call_at(place)
    if result.spill is None and (saved := _saved_with_file(runtime, record, text_of(result.content))):
        twin = next((other for other in saved.view.calls() if other.label == place.label), None)
        if twin and (earlier := saved.view.call_at(twin))[0] == call:
            record, result = saved, earlier[1]
    stream = next((stream for stream in record.streams if result.spill and stream.name == result.spill.stream), None)
    if stream is None:
        return call, structs.replace(result, spill=None)
    with os_errors(f"read {stream.name}"), stream.open() as file:
        text = Text(file.read().decode(errors="replace"))
    return call, structs.replace(
        result, content=(text, *(part for part in result.content if not isinstance(part, Text)))
    )


def _saved_with_file(runtime: Runtime, record: Record, text: str) -> Record | None:
    """Return the session's newest snapshot with a side file that the text names, and that the record lacks."""
    head, present = record.view.head, {stream.name for stream in record.streams}
    with runtime.warn_on_error():
        for snapshot in runtime.store.snapshots(adapter=head.adapter, session_id=head.session_id):
            names = (name for name, _, _ in runtime.store.files(snapshot.id)[1:] if name not in present)
            if any(name.rpartition("/")[2] in text for name in names):
                reader = SnapshotReader(runtime, snapshot)
                return record._replace(view=TranscriptView(reader.session()), streams=reader.streams)
    return None


def _original_place(copy: TranscriptView, place: CallPlace, origin: TranscriptView) -> CallPlace | None:
    """Return the call that a restore copied to `place`."""
    length = copied_length(copy.session.log)
    copies = [other for other in copy.calls() if other.step[0] < length and not other.nested]
    originals = list(origin.calls())
    outer = _original_among(originals, copies, next(other for other in copies if _is_same_call(other, place)))
    if outer is None or not place.nested:
        return outer
    steps = [other for other in originals if other.nested and _is_same_call(other, outer)]
    if outer.nested or not steps:  # For some agents, a restore writes each call as a script of one step.
        return outer
    return next((step for step in steps if step.nested == place.nested), None)


def _is_same_call(one: CallPlace, other: CallPlace) -> bool:
    """Return whether both are the same call of the model, or steps of it."""
    return (one.step, one.position) == (other.step, other.position)


def _original_among(originals: list[CallPlace], copies: list[CallPlace], place: CallPlace) -> CallPlace | None:
    """Return the call that has the copy's id, or one that `renamed_id` turns into it."""
    positions = range(2 * max(len(copies), len(originals)) + 100)  # One patch may have become many calls.

    def aliases(call_id: str) -> set[str]:
        return {call_id, *(renamed_id(call_id, position) for position in positions)}

    original_id = next((other.id for other in originals if other.id == place.id), None)
    if original_id is None and _RENAMED.fullmatch(place.id):
        expected = len(originals) - len(copies) + copies.index(place)
        nearest_first = sorted(range(len(originals)), key=lambda index: abs(index - expected))
        ids = dict.fromkeys(originals[index].id for index in nearest_first)
        original_id = next((call_id for call_id in ids if place.id in aliases(call_id)), None)
    namesakes = [other for other in originals if other.id == original_id]
    if len(namesakes) <= 1:
        return namesakes[0] if namesakes else None
    # Calls that shared an id are told apart by their order. If the copy has fewer, it lacks the oldest.
    known = aliases(namesakes[0].id)
    copied = [other for other in copies if other.id in known]
    rank = copied.index(place) + max(len(namesakes) - len(copied), 0)
    return namesakes[rank] if rank < len(namesakes) else None
