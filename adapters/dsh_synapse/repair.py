"""Seals a thread in place by adding two checkpoints, and takes them back. See docs/agents/langgraph.md."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.sdk import DshError, Source, derived_uuid
from dsh_synapse import database, locate
from dsh_synapse.database import reading, writing
from dsh_synapse.messages import MARK, Message, calls_of, open_calls, section, serialized
from dsh_synapse.records import FORMAT, Checkpoint, checkpoint_id, pack, ticks_at, ticks_in
from dsh_synapse.replay import BRANCH_TO, SUMMARY_CHANNEL, Replay

Repaint = Callable[[Checkpoint], AbstractContextManager[None]]
"""Takes a head that holds all messages, and commits what is derived from it when the block ends."""

# Synapse's transcript loader reads the head's ancestors first, so after one row it would still show the crash.
_ROWS = 2


def _no_transcript(_head: Checkpoint) -> AbstractContextManager[None]:
    return nullcontext()


def repair(source: Source, now: datetime, report: Report, dry_run: bool, repaint: Repaint = _no_transcript) -> bool:
    thread = source.thread or ""
    with _opened(source, dry_run) as db:
        head, replay = _head(db, source), _replayed(db, thread)
        if replay.status["state"] in ("idle", "sealed") and not open_calls(replay.messages):
            return False
        content = _sealed(head, replay, report)
        if dry_run:
            return True
        for _ in range(_ROWS):
            head = _child(head, content, now)
            database.add_checkpoint(db, thread, head)
        with repaint(head):
            db.execute("COMMIT")
    return True


def undo(source: Source, report: Report, dry_run: bool, repaint: Repaint = _no_transcript) -> None:
    thread = source.thread or ""
    with _opened(source, dry_run) as db:
        head = _head(db, source)
        if not section(head.metadata, MARK).get("repair") or database.marker(db, thread) != f"{head.checkpoint_id}+0":
            raise DshError(
                f"Thread {thread} does not end with a repair: it had none, or a turn has followed.",
                hint="`dsh log` shows its earlier states, and `dsh restore` writes one as a new thread.",
            )
        report.add(Note("repair-undone", "The checkpoints of the repair are removed. What was due is due again."))
        if dry_run:
            return
        query = "DELETE FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = '' AND checkpoint_id IN (?, ?)"
        db.execute(query, [thread, head.checkpoint_id, head.parent_checkpoint_id])
        whole = {"v": FORMAT, "channel_values": holding(_replayed(db, thread).messages)}
        with repaint(structs.replace(_head(db, source), type="msgpack", value=whole, blob=None)):
            db.execute("COMMIT")


@contextmanager
def _opened(source: Source, dry_run: bool) -> Iterator[sqlite3.Connection]:
    if not dry_run and locate.holder(source.path) is not None:
        raise DshError(
            f"A process has {source.path} open, and a turn that is running looks like one that crashed.",
            hint="Close the agent in this project, and repair again. `dsh restore latest` writes a mended copy now.",
        )
    with reading(source.path) if dry_run else writing(source.path, (), wal=False, alone=True) as db:
        yield db


def _head(db: sqlite3.Connection, source: Source) -> Checkpoint:
    if not (ends := database.ends(db, source.thread or "")):
        raise database.no_thread(source.path, source.thread or "")
    return ends[-1]


def _replayed(db: sqlite3.Connection, thread: str) -> Replay:
    replay = Replay(Report())
    for _ in replay.links(database.records(db, thread)):
        pass
    return replay


def _sealed(head: Checkpoint, replay: Replay, report: Report) -> dict[str, Any]:
    content = head.content()
    values, changed = sealed_values(head, replay, report)
    versions = section(content, "channel_versions")
    counter = max((int(str(version).partition(".")[0]) for version in versions.values()), default=0)
    raised = dict.fromkeys(changed, f"{counter + 1:032}.0.5")
    return {**content, "channel_values": values, "channel_versions": versions | raised, "updated_channels": None}


def _child(parent: Checkpoint, content: dict[str, Any], now: datetime) -> Checkpoint:
    """The greatest id is the head, so it must pass the parent's even if the clock has been set back."""
    key = checkpoint_id(max(ticks_at(now), ticks_in(parent.checkpoint_id) + 1), parent.checkpoint_id)
    step = parent.metadata.get("step")
    metadata = parent.metadata | {
        "source": "update",
        "step": step + 1 if isinstance(step, int) else 0,
        MARK: section(parent.metadata, MARK) | {"repair": True},
    }
    blob = pack(content | {"id": key, "ts": now.astimezone(UTC).isoformat()})
    return Checkpoint(
        checkpoint_id=key, parent_checkpoint_id=parent.checkpoint_id, metadata=metadata, type="msgpack", blob=blob
    )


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
