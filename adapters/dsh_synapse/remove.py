"""Remove a thread from databases that hold others too."""

import shutil
from pathlib import Path

from dsh_resume.sdk import Source
from dsh_synapse import spills
from dsh_synapse.database import columns, writing


def remove_thread(source: Source, thread: str) -> None:
    _delete(source.path, thread, "checkpoints", "writes")


def remove_listing(sessions: Path, workspace: Path | None, thread: str) -> None:
    """Files in `conversation_history` stay: the thread that this one was made from names them too."""
    _delete(sessions, thread, "sessions")
    _delete(sessions.with_name("transcript.sqlite"), thread, "transcript_events", "transcript_meta")
    if workspace and thread.isalnum() and (outputs := workspace / spills.FOLDER / thread).is_dir():
        shutil.rmtree(outputs)


def _delete(path: Path, thread: str, *tables: str) -> None:
    if path.is_file():
        with writing(path, (), wal=False) as db:
            for table in (table for table in tables if columns(db, table)):
                db.execute(f"DELETE FROM {table} WHERE thread_id = ?", [thread])
