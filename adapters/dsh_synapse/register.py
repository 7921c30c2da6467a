"""Writes Synapse's two databases beside the checkpoints: its list of sessions, and the transcript for its TUI."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import json

from dsh_resume.ir import Node, Note, Reasoning, Report, text_of
from dsh_resume.sdk import Target, Transcript
from dsh_resume.sdk.sqlite import columns
from dsh_synapse import goals, side_files
from dsh_synapse.database import delete_rows, writing
from dsh_synapse.read import INFO_STREAM, NodeMaker, read_info
from dsh_synapse.records import Checkpoint, ThreadInfo
from dsh_synapse.replay import Replay
from dsh_synapse.settings import Settings

_SESSIONS_SCHEMA = """CREATE TABLE IF NOT EXISTS sessions (
    thread_id TEXT PRIMARY KEY, title TEXT NOT NULL, model TEXT, created_at TEXT NOT NULL, updated_at TEXT NOT NULL,
    tags_json TEXT NOT NULL DEFAULT '[]', summary TEXT)"""

_TRANSCRIPT_VERSION = "2"

_TRANSCRIPT_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS transcript_events (
        thread_id TEXT NOT NULL, event_seq INTEGER NOT NULL, turn_seq INTEGER NOT NULL, kind TEXT NOT NULL,
        payload_json TEXT NOT NULL, PRIMARY KEY (thread_id, event_seq))""",
    """CREATE TABLE IF NOT EXISTS transcript_meta (
        thread_id TEXT PRIMARY KEY, total_turns INTEGER NOT NULL DEFAULT 0, total_events INTEGER NOT NULL DEFAULT 0,
        source_message_count INTEGER NOT NULL DEFAULT 0, source_checkpoint_id TEXT,
        updated_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    "CREATE TABLE IF NOT EXISTS transcript_projection_meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"INSERT OR IGNORE INTO transcript_projection_meta VALUES ('schema_version', '{_TRANSCRIPT_VERSION}')",
)

_PREVIEW_LENGTH = 2000


@contextmanager
def registering(
    sessions: Path, head: Checkpoint, transcript: Transcript, target: Target, report: Report
) -> Iterator[None]:
    """Add a thread to the list and the transcript. Both commit only after the block, which saves the thread itself."""
    now = target.now.astimezone(UTC).isoformat(timespec="seconds")
    with (
        writing(sessions, [_SESSIONS_SCHEMA], wal=False) as db,
        writing_transcript(sessions, target.session_id, report, head),
    ):
        db.execute(
            "INSERT OR IGNORE INTO sessions (thread_id, title, created_at, updated_at) VALUES (?, ?, ?, ?)",
            [target.session_id, _listed_title(transcript.title), now, now],
        )
        info = read_info(next((stream for stream in transcript.streams if stream.name == INFO_STREAM), None))
        if info.goal and not transcript.received:
            goals.insert(db, info.goal, target, report)
        yield


@contextmanager
def listing_again(
    settings: Settings, info: ThreadInfo, created: datetime, target: Target, report: Report
) -> Iterator[None]:
    """Add a thread that was last active at `target.now` to the list as it was. That commits when the block ends."""
    times = [time.astimezone(UTC).isoformat(timespec="seconds") for time in (created, target.now)]
    with writing(settings.sessions, [_SESSIONS_SCHEMA], wal=False) as db:
        query = "INSERT OR IGNORE INTO sessions (thread_id, title, created_at, updated_at) VALUES (?, ?, ?, ?)"
        is_new = db.execute(query, [target.session_id, info.title or f"session {target.session_id}", *times]).rowcount
        # A model without its profile would be called without that profile's endpoint and key.
        if is_new and info.model and (profile := settings.profile_of(info.model)):
            if "active_model" not in columns(db, "sessions"):
                db.execute("ALTER TABLE sessions ADD COLUMN active_model TEXT")
            query = "UPDATE sessions SET model = ?, active_model = ? WHERE thread_id = ?"
            db.execute(query, [info.model, profile, target.session_id])
        elif is_new and info.model:
            message = f"No profile in models.json has the thread's model {info.model}, so it goes on with yours."
            report.add(Note("model-missing", message, "warning"))
        if info.goal:
            goals.insert(db, info.goal, target, report)
        yield


@contextmanager
def writing_transcript(sessions: Path, thread: str, report: Report, head: Checkpoint) -> Iterator[None]:
    """Replace the thread's transcript with that of a head which holds all messages. It commits when the block ends."""
    transcript = sessions.with_name("transcript.sqlite")
    with writing(transcript, _TRANSCRIPT_SCHEMA, wal=True) as db:
        version = db.execute("SELECT value FROM transcript_projection_meta WHERE key = 'schema_version'")
        if version.fetchone() == (_TRANSCRIPT_VERSION,):
            db.execute("DELETE FROM transcript_events WHERE thread_id = ?", [thread])
            _insert_transcript(db, thread, head)
        else:
            message = f"{transcript} has an unknown format. Open the thread in the TUI before any `synapse run`."
            report.add(Note("transcript-not-written", message, "warning"))
        yield


def remove_listing(sessions: Path, workspace: Path | None, thread: str) -> None:
    """Remove a thread from the list and the transcript, and delete its goal and its spills.

    Files in `conversation_history` stay, since the thread that this one was made from names them too.
    """
    delete_rows(sessions, thread, "sessions", goals.TABLE)
    delete_rows(sessions.with_name("transcript.sqlite"), thread, "transcript_events", "transcript_meta")
    if workspace and thread.isalnum() and (spills := workspace / side_files.FOLDER / thread).is_dir():
        shutil.rmtree(spills)


def _listed_title(title: str) -> str:
    """Return a title that Synapse will list. It takes one that starts with `session ` for a placeholder."""
    return f"Restored: {title}" if title.lower().startswith("session ") else title


def _insert_transcript(db: sqlite3.Connection, thread: str, head: Checkpoint) -> None:
    """Insert the transcript's rows for a head.

    Without them, a `synapse run` on the thread would hide all earlier turns from the TUI for good.
    """
    messages = [item for item in Replay(Report()).nodes([head]) if item.kind == "message"]
    events = list(_events(map(NodeMaker(None, ()), messages)))
    turn = 0
    for number, event in enumerate(events):
        if event["kind"] == "user":
            turn += 1
        db.execute(
            "INSERT OR REPLACE INTO transcript_events (thread_id, event_seq, turn_seq, kind, payload_json)"
            " VALUES (?, ?, ?, ?, ?)",
            [thread, number, max(turn, 1), event["kind"], json.encode(event).decode()],
        )
    db.execute(
        "INSERT OR REPLACE INTO transcript_meta"
        " (thread_id, total_turns, total_events, source_message_count, source_checkpoint_id) VALUES (?, ?, ?, ?, ?)",
        [thread, max(turn, 1), len(events), len(messages), head.checkpoint_id],
    )


def _events(nodes: Iterable[Node]) -> Iterator[dict[str, Any]]:
    """Yield the transcript's events. A `tools` event is filled with its results after it is yielded."""
    results: list[dict[str, Any]] = []
    names: dict[str, str] = {}
    for node in nodes:
        for part in node.parts:
            if isinstance(part, Reasoning) and part.text:
                yield {"kind": "thought", "text": part.text}
        if node.role == "user" or (node.role in ("context", "assistant") and node.text):
            yield {"kind": "answer" if node.role == "assistant" else "user", "text": node.text}
        if node.calls:
            results, names = [], {call.id: call.name for call in node.calls}
            calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in node.calls]
            yield {"kind": "tools", "tool_calls": calls, "tool_results": results}
        results += (
            {
                "id": result.call_id,
                "name": names.get(result.call_id, "tool"),
                "content": text_of(result.content)[:_PREVIEW_LENGTH],
                "status": "error" if result.is_error else "ok",
            }
            for result in node.results
        )
