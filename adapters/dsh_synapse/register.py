"""Synapse's two databases beside the checkpoints: its list of sessions, and the transcript that its TUI paints."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Any

from msgspec import json

from dsh_resume.ir import Node, Note, Reasoning, Report, text_of
from dsh_resume.sdk import Source, Target
from dsh_synapse import side_files
from dsh_synapse.database import columns, writing
from dsh_synapse.read import Nodes
from dsh_synapse.records import Checkpoint
from dsh_synapse.replay import Replay

_SESSIONS = """CREATE TABLE IF NOT EXISTS sessions (
    thread_id TEXT PRIMARY KEY, title TEXT NOT NULL, model TEXT, created_at TEXT NOT NULL, updated_at TEXT NOT NULL,
    tags_json TEXT NOT NULL DEFAULT '[]', summary TEXT)"""

_VERSION = "2"

_PROJECTION = (
    """CREATE TABLE IF NOT EXISTS transcript_events (
        thread_id TEXT NOT NULL, event_seq INTEGER NOT NULL, turn_seq INTEGER NOT NULL, kind TEXT NOT NULL,
        payload_json TEXT NOT NULL, PRIMARY KEY (thread_id, event_seq))""",
    """CREATE TABLE IF NOT EXISTS transcript_meta (
        thread_id TEXT PRIMARY KEY, total_turns INTEGER NOT NULL DEFAULT 0, total_events INTEGER NOT NULL DEFAULT 0,
        source_message_count INTEGER NOT NULL DEFAULT 0, source_checkpoint_id TEXT,
        updated_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    "CREATE TABLE IF NOT EXISTS transcript_projection_meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"INSERT OR IGNORE INTO transcript_projection_meta VALUES ('schema_version', '{_VERSION}')",
)

_PREVIEW = 2000


@contextmanager
def registered(sessions: Path, head: Checkpoint, title: str, target: Target, report: Report) -> Iterator[None]:
    """Both are committed only after the block, which saves the thread itself."""
    now = target.now.astimezone(UTC).isoformat(timespec="seconds")
    with writing(sessions, [_SESSIONS], wal=False) as listed, projected(sessions, target.session_id, report, head):
        listed.execute(
            "INSERT OR IGNORE INTO sessions (thread_id, title, created_at, updated_at) VALUES (?, ?, ?, ?)",
            [target.session_id, _listed_title(title), now, now],
        )
        yield


@contextmanager
def projected(sessions: Path, thread: str, report: Report, head: Checkpoint) -> Iterator[None]:
    """Replaces the thread's transcript, when the block ends, by that of a head which holds all messages."""
    transcript = sessions.with_name("transcript.sqlite")
    with writing(transcript, _PROJECTION, wal=True) as painted:
        version = painted.execute("SELECT value FROM transcript_projection_meta WHERE key = 'schema_version'")
        if version.fetchone() == (_VERSION,):
            painted.execute("DELETE FROM transcript_events WHERE thread_id = ?", [thread])
            _project(painted, thread, head)
        else:
            message = f"{transcript} has an unknown format. Open the thread in the TUI before any `synapse run`."
            report.add(Note("transcript-not-written", message, "warning"))
        yield


def _listed_title(title: str) -> str:
    """Synapse takes a title that starts with `session ` for a placeholder, and does not list the thread."""
    return f"Restored: {title}" if title.lower().startswith("session ") else title


def _project(db: sqlite3.Connection, thread: str, head: Checkpoint) -> None:
    """Without this, a `synapse run` on the thread would hide all earlier turns from the TUI for good."""
    links = [link for link in Replay(Report()).links([head]) if link.kind == "message"]
    events, turn = list(_events(map(Nodes(None, ()), links))), 0
    for number, event in enumerate(events):
        turn += event["kind"] == "user"
        db.execute(
            "INSERT OR REPLACE INTO transcript_events (thread_id, event_seq, turn_seq, kind, payload_json)"
            " VALUES (?, ?, ?, ?, ?)",
            [thread, number, max(turn, 1), event["kind"], json.encode(event).decode()],
        )
    db.execute(
        "INSERT OR REPLACE INTO transcript_meta"
        " (thread_id, total_turns, total_events, source_message_count, source_checkpoint_id) VALUES (?, ?, ?, ?, ?)",
        [thread, max(turn, 1), len(events), len(links), head.checkpoint_id],
    )


def _events(nodes: Iterable[Node]) -> Iterator[dict[str, Any]]:
    """A `tools` event is filled with its results after it is yielded."""
    results: list[dict[str, Any]] = []
    names: dict[str, str] = {}
    for node in nodes:
        yield from ({"kind": "thought", "text": p.text} for p in node.parts if isinstance(p, Reasoning) and p.text)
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
                "content": text_of(result.content)[:_PREVIEW],
                "status": "error" if result.is_error else "ok",
            }
            for result in node.results
        )


def remove_thread(source: Source, thread: str) -> None:
    _delete(source.path, thread, "checkpoints", "writes")


def remove_listing(sessions: Path, workspace: Path | None, thread: str) -> None:
    """Files in `conversation_history` stay: the thread that this one was made from names them too."""
    _delete(sessions, thread, "sessions")
    _delete(sessions.with_name("transcript.sqlite"), thread, "transcript_events", "transcript_meta")
    if workspace and thread.isalnum() and (outputs := workspace / side_files.FOLDER / thread).is_dir():
        shutil.rmtree(outputs)


def _delete(path: Path, thread: str, *tables: str) -> None:
    if path.is_file():
        with writing(path, (), wal=False) as db:
            for table in (table for table in tables if columns(db, table)):
                db.execute(f"DELETE FROM {table} WHERE thread_id = ?", [thread])
