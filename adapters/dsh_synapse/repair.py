"""Seals a thread in place by adding two checkpoints, and takes them back. See docs/agents/langgraph.md."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from dsh_resume.ir import Note, Report
from dsh_resume.sdk import DshError, Source
from dsh_synapse import live, rows
from dsh_synapse.database import reading, writing
from dsh_synapse.ids import checkpoint_id, ticks_at, ticks_in
from dsh_synapse.messages import MARK, open_calls, section
from dsh_synapse.records import FORMAT, Checkpoint
from dsh_synapse.repair_values import holding, sealed_values
from dsh_synapse.replay import Replay
from dsh_synapse.values import pack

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
            rows.add_checkpoint(db, thread, head)
        with repaint(head):
            db.execute("COMMIT")
    return True


def undo(source: Source, report: Report, dry_run: bool, repaint: Repaint = _no_transcript) -> None:
    thread = source.thread or ""
    with _opened(source, dry_run) as db:
        head = _head(db, source)
        if not section(head.metadata, MARK).get("repair") or rows.marker(db, thread) != f"{head.checkpoint_id}+0":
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
    if not dry_run and live.holder(source.path) is not None:
        raise DshError(
            f"A process has {source.path} open, and a turn that is running looks like one that crashed.",
            hint="Close the agent in this project, and repair again. `dsh restore latest` writes a mended copy now.",
        )
    with reading(source.path) if dry_run else writing(source.path, (), wal=False, alone=True) as db:
        yield db


def _head(db: sqlite3.Connection, source: Source) -> Checkpoint:
    if not (ends := rows.ends(db, source.thread or "")):
        raise rows.no_thread(source.path, source.thread or "")
    return ends[-1]


def _replayed(db: sqlite3.Connection, thread: str) -> Replay:
    replay = Replay(Report())
    for _ in replay.links(rows.records(db, thread)):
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
