"""Remove a thread that was restored and never continued."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsh_codex.locate import Folder
from dsh_codex.records import HistoryBase
from dsh_codex.register import NotRegistered, request
from dsh_codex.rollout import header_of, stream_of
from dsh_resume.ir import Note, Report
from dsh_resume.sdk import shaped


def has_fork(folder: Folder, thread: str) -> bool:
    """A fork may hold only its own turns, and read its past from this thread's file."""
    for _, path in folder.rollouts():
        with suppress(FileNotFoundError):
            header = header_of(stream_of(path))
            if header and (base := shaped(header.history_base, HistoryBase)) and base.thread_id == thread:
                return True
    return False


def remove(program: str | None, env: Mapping[str, str], path: Path, thread: str, report: Report) -> None:
    """Codex itself takes it out of its database and its index of titles."""
    try:
        if program:
            request(program, env, path.parent, "thread/delete", {"threadId": thread})
    except NotRegistered as reason:
        report.add(Note("still-registered", f"Codex's picker may still list {thread} ({reason}).", "warning"))
    path.unlink(missing_ok=True)
