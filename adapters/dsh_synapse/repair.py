"""Repairs a thread in place by adding two checkpoints, and undoes that. See docs/agents/langgraph.md."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.sdk import DshError, Source, derived_uuid
from dsh_resume.sdk.sqlite import reading
from dsh_synapse import database, locate
from dsh_synapse.blocks import STAND_IN_REASONING
from dsh_synapse.database import writing
from dsh_synapse.messages import OUR_KEY, Message, calls_of, open_calls, section, serialized
from dsh_synapse.records import FORMAT, Checkpoint, checkpoint_id, pack, ticks_at, ticks_in
from dsh_synapse.replay import BRANCH_TO, SUMMARY_CHANNEL, Replay

TranscriptUpdate = Callable[[Checkpoint], AbstractContextManager[None]]
"""Takes a head that holds all messages, and commits the transcript that is made from it when the block ends."""

# Synapse's transcript loader reads the head's ancestors first, so after one row it would still show the crash.
_CHECKPOINTS_ADDED = 2

_CALL_CLOSED = Tally(
    "call-sealed",
    "warning",
    "1 call is closed, not run; check its outcome before repeating it: {which}.",
    "{n} calls are closed, not run; check their outcome before repeating them: {which}.",
)

_CANCELLED = "[cancelled] The session stopped before this call returned. It may have run in part or in full."
_BOUNDARY = "[The turn was cut short here. Nothing of it is still pending.]"
_TRIGGERS = ("__pregel_tasks", "__start__", "jump_to")

# A write replaces the value of these channels. Any other may have a reducer, which only the application knows.
_LAST_VALUE_CHANNELS = ("todos", SUMMARY_CHANNEL)


def _no_transcript(_head: Checkpoint) -> AbstractContextManager[None]:
    return nullcontext()


def repair(
    source: Source, now: datetime, report: Report, dry_run: bool, update_transcript: TranscriptUpdate = _no_transcript
) -> bool:
    """Close a thread's unfinished turn, and return whether it had one."""
    thread = source.thread or ""
    with _opened(source, dry_run) as db:
        head, replay = _head(db, source), _replayed(db, thread)
        if replay.status["state"] in ("idle", "sealed") and not open_calls(replay.messages):
            return False
        content = _closed_content(head, replay, report)
        if dry_run:
            return True
        for _ in range(_CHECKPOINTS_ADDED):
            head = _child(head, content, now)
            database.add_checkpoint(db, thread, head)
        with update_transcript(head):
            db.execute("COMMIT")
    return True


def undo(source: Source, report: Report, dry_run: bool, update_transcript: TranscriptUpdate = _no_transcript) -> None:
    """Delete the checkpoints of a repair. Refuse unless they are still the thread's end."""
    thread = source.thread or ""
    with _opened(source, dry_run) as db:
        head = _head(db, source)
        is_repair = section(head.metadata, OUR_KEY).get("repair")
        has_writes = database.marker(db, thread) != f"{head.checkpoint_id}+0"
        if not is_repair or has_writes:
            raise DshError(
                f"Thread {thread} does not end with a repair: it had none, or a turn has followed.",
                hint="`dsh log` shows its earlier states, and `dsh restore` writes one as a new thread.",
            )
        report.add(Note("repair-undone", "The checkpoints of the repair are removed. What was due is due again."))
        if dry_run:
            return
        query = "DELETE FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = '' AND checkpoint_id IN (?, ?)"
        db.execute(query, [thread, head.checkpoint_id, head.parent_checkpoint_id])
        with update_transcript(whole_head(db, source)):
            db.execute("COMMIT")


def whole_head(db: sqlite3.Connection, source: Source) -> Checkpoint:
    """Return a stand-in for the thread's head that holds all its messages, from which a transcript can be made."""
    whole = {"v": FORMAT, "channel_values": _messages_channel(_replayed(db, source.thread or "").messages)}
    return structs.replace(_head(db, source), type="msgpack", value=whole, blob=None)


@contextmanager
def _opened(source: Source, dry_run: bool) -> Iterator[sqlite3.Connection]:
    """Open the database for a repair, read-only for a dry run. Otherwise refuse while a process may have it open."""
    owners = {} if dry_run else locate.owners({"": source})
    if not (dry_run or owners):
        raise DshError(
            f"This system does not tell whether a process has {source.path} open, so it is not changed in place.",
            hint="`dsh restore latest` writes a repaired copy.",
        )
    if any(owner.pid for owner in owners.values()):
        raise DshError(
            f"A process has {source.path} open, and a turn that is running looks like one that crashed.",
            hint="Close the agent in this project, and repair again. `dsh restore latest` writes a repaired copy now.",
        )
    with reading(source.path) if dry_run else writing(source.path, (), wal=False, exclusive=True) as db:
        yield db


def _head(db: sqlite3.Connection, source: Source) -> Checkpoint:
    if not (ends := database.ends(db, source.thread or "")):
        raise database.no_such_thread(source.path, source.thread or "")
    return ends[-1]


def _replayed(db: sqlite3.Connection, thread: str) -> Replay:
    replay = Replay(Report())
    for _ in replay.nodes(database.records(db, thread)):
        pass
    return replay


def _closed_content(head: Checkpoint, replay: Replay, report: Report) -> dict[str, Any]:
    """Return the head's content with its turn closed, and with a new version for each channel that changed."""
    content = head.content()
    values, changed = _closed_values(head, replay, report)
    versions = section(content, "channel_versions")
    counter = max((int(str(version).partition(".")[0]) for version in versions.values()), default=0)
    new_versions = dict.fromkeys(changed, f"{counter + 1:032}.0.5")
    return {**content, "channel_values": values, "channel_versions": versions | new_versions, "updated_channels": None}


def _child(parent: Checkpoint, content: dict[str, Any], now: datetime) -> Checkpoint:
    """Return a checkpoint with this content that follows `parent`.

    The greatest id is the head, so the new id must exceed the parent's even if the clock has been set back.
    """
    key = checkpoint_id(max(ticks_at(now), ticks_in(parent.checkpoint_id) + 1), parent.checkpoint_id)
    step = parent.metadata.get("step")
    metadata = parent.metadata | {
        "source": "update",
        "step": step + 1 if isinstance(step, int) else 0,
        OUR_KEY: section(parent.metadata, OUR_KEY) | {"repair": True},
    }
    blob = pack(content | {"id": key, "ts": now.astimezone(UTC).isoformat()})
    return Checkpoint(
        checkpoint_id=key, parent_checkpoint_id=parent.checkpoint_id, metadata=metadata, type="msgpack", blob=blob
    )


def _closed_values(head: Checkpoint, replay: Replay, report: Report) -> tuple[dict[str, Any], list[str]]:
    """Return the channels' values with the turn closed, and the names of the channels that changed."""
    old = {key: value for key, value in section(head.content(), "channel_values").items() if not _is_trigger(key)}
    new = {write.channel: write.content() for write in replay.pending if write.channel in _LAST_VALUE_CHANNELS}
    unanswered = open_calls(replay.messages)
    messages = list(_answered(replay.messages, unanswered, report))
    event = section(old | new, SUMMARY_CHANNEL)
    if isinstance(cutoff := event.get("cutoff_index"), int):
        shift = sum(len(ids) for index, ids in unanswered.items() if index < cutoff)
        new[SUMMARY_CHANNEL] = event | {"cutoff_index": cutoff + shift}
    if messages and messages[-1]["type"] != "ai":
        boundary = {"synapse_cancel_boundary": True, "synapse_cancel_reason": "crash"}
        if any(section(message, "additional_kwargs").get("reasoning_content") for message in messages):
            boundary["reasoning_content"] = STAND_IN_REASONING  # This model may demand some of every response.
        messages.append({"type": "ai", "content": _BOUNDARY, "additional_kwargs": boundary})
        report.add(Note("turn-closed", "A short message ends the unfinished turn."))
    if due := ", ".join(dict.fromkeys(replay.status["next"].split())):
        report.add(Note("tasks-dropped", f"These steps of the graph are no longer due: {due}."))
    new |= _messages_channel(
        message | {"id": message.get("id") or derived_uuid(head.checkpoint_id, index)}
        for index, message in enumerate(messages)
    )
    return old | new, list(new)


def _messages_channel(messages: Iterable[Message]) -> dict[str, Any]:
    """Return the `messages` channel as a whole list, which ends the replay of older writes."""
    return {"messages": [serialized(message) for message in messages]}


def _is_trigger(channel: str) -> bool:
    """Return whether a channel makes a node of the graph run."""
    return channel in _TRIGGERS or channel.startswith(BRANCH_TO)


def _answered(messages: list[Message], unanswered: dict[int, list[str]], report: Report) -> Iterator[Message]:
    """Yield the messages with a result for each open call, after the results that its response does have."""
    missing: list[Message] = []
    for index, message in enumerate(messages):
        if message["type"] != "tool":
            yield from missing
            missing = [
                _cancelled_result(call, report) for call in calls_of(message) if call["id"] in unanswered.get(index, ())
            ]
        yield message
    yield from missing


def _cancelled_result(call: dict[str, Any], report: Report) -> Message:
    report.count(_CALL_CLOSED, f"{call.get('name')} ({call['id']})")
    answer = {"type": "tool", "content": _CANCELLED, "status": "error"}
    return answer | {"tool_call_id": call["id"], "name": call.get("name")}
