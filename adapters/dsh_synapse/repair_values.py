"""The channels of a sealed thread: finished work kept, every call answered, and nothing due."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.sdk import derived_uuid
from dsh_synapse.messages import Message, calls_of, open_calls, section, serialized
from dsh_synapse.records import Checkpoint
from dsh_synapse.replay import BRANCH_TO, SUMMARY_CHANNEL, Replay

SEALED = Tally(
    "call-sealed",
    "warning",
    "1 call is closed, not run; check its outcome before repeating it: {which}.",
    "{n} calls are closed, not run; check their outcome before repeating them: {which}.",
)

_CANCELLED = "[cancelled] The session stopped before this call returned. It may have run in part or in full."
_BOUNDARY = "[The turn was cut short here. Nothing of it is still pending.]"
_TRIGGERS = ("__pregel_tasks", "__start__", "jump_to")
_LAST_VALUE = ("todos", SUMMARY_CHANNEL)  # Another channel may have a reducer, which only the application knows.


def sealed_values(head: Checkpoint, replay: Replay, report: Report) -> tuple[dict[str, Any], list[str]]:
    """The values, and the channels that have changed."""
    kept = {key: value for key, value in section(head.content(), "channel_values").items() if not _is_trigger(key)}
    new = {write.channel: write.content() for write in replay.pending if write.channel in _LAST_VALUE}
    gaps = open_calls(replay.messages)
    messages = list(_answered(replay.messages, gaps, report))
    event = section(kept | new, SUMMARY_CHANNEL)
    if isinstance(cutoff := event.get("cutoff_index"), int):
        shift = sum(len(ids) for at, ids in gaps.items() if at < cutoff)
        new[SUMMARY_CHANNEL] = event | {"cutoff_index": cutoff + shift}
    if messages and messages[-1]["type"] != "ai":
        boundary = {"synapse_cancel_boundary": True, "synapse_cancel_reason": "crash"}
        messages.append({"type": "ai", "content": _BOUNDARY, "additional_kwargs": boundary})
        report.add(Note("turn-closed", "A short message ends the unfinished turn."))
    if due := ", ".join(dict.fromkeys(replay.status["next"].split())):
        report.add(Note("tasks-dropped", f"These steps of the graph are no longer due: {due}."))
    named = (each | {"id": each.get("id") or derived_uuid(head.checkpoint_id, at)} for at, each in enumerate(messages))
    new |= holding(named)
    return kept | new, list(new)


def holding(messages: Iterable[Message]) -> dict[str, Any]:
    """As a whole list, which ends the replay of older writes."""
    return {"messages": [serialized(message) for message in messages]}


def _is_trigger(channel: str) -> bool:
    return channel in _TRIGGERS or channel.startswith(BRANCH_TO)


def _answered(messages: list[Message], gaps: dict[int, list[str]], report: Report) -> Iterator[Message]:
    """Each seal goes behind the results that its response does have."""
    owed: list[Message] = []
    for at, message in enumerate(messages):
        if message["type"] != "tool":
            yield from owed
            owed = [_seal(call, report) for call in calls_of(message) if call["id"] in gaps.get(at, ())]
        yield message
    yield from owed


def _seal(call: dict[str, Any], report: Report) -> Message:
    report.count(SEALED, f"{call.get('name')} ({call['id']})")
    answer = {"type": "tool", "content": _CANCELLED, "status": "error"}
    return answer | {"tool_call_id": call["id"], "name": call.get("name")}
