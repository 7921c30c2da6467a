"""Registers a new thread with Codex, and removes one that was never continued.

Codex's picker lists what its database has, and only Codex itself writes there.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsh_codex.app_server import RequestFailed, request
from dsh_codex.locate import Folder
from dsh_codex.rollout import base_of, header_of, stream_of
from dsh_resume.ir import Note, Report


def register(program: str, env: Mapping[str, str], folder: Path, thread: str, title: str) -> None:
    """Name the thread through `codex app-server`, which adds it to the database. No model is called."""
    request(program, env, folder, "thread/name/set", {"threadId": thread, "name": title})


def remove(program: str | None, env: Mapping[str, str], path: Path, thread: str, report: Report) -> None:
    """Delete a thread's file, and have Codex take the thread out of its database and its index of titles."""
    try:
        if program:
            request(program, env, path.parent, "thread/delete", {"threadId": thread})
    except RequestFailed as reason:
        report.add(Note("still-registered", f"Codex's picker may still list {thread} ({reason}).", "warning"))
    path.unlink(missing_ok=True)


def has_fork(folder: Folder, thread: str) -> bool:
    """Return whether another thread reads its past from this thread's file.

    A fork's file may hold only its own turns.
    """
    for _, path in folder.rollouts():
        with suppress(FileNotFoundError):
            base = base_of(header_of(stream_of(path)))
            if base and base.thread_id == thread:
                return True
    return False
