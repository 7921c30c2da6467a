"""Registers a new thread with Codex, and removes one that was never continued.

Codex's picker lists what its database has, and only Codex itself writes there.
"""

import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from msgspec import Struct

from dsh_codex.locate import Folder
from dsh_codex.records import Failure, HistoryBase
from dsh_codex.rollout import header_of, stream_of
from dsh_resume.ir import Note, Report
from dsh_resume.sdk import Lines, dump_line, shaped

PATIENCE_SECONDS = 30


class NotRegistered(Exception):
    """The message says why."""


class _Answer(Struct):
    id: Any = None
    method: str | None = None
    error: Failure | None = None


def register(program: str, env: Mapping[str, str], folder: Path, thread: str, title: str) -> None:
    """Name the thread through `codex app-server`, which adds it to the database. No model is called."""
    request(program, env, folder, "thread/name/set", {"threadId": thread, "name": title})


def request(program: str, env: Mapping[str, str], folder: Path, method: str, params: Mapping[str, str]) -> None:
    pipe = subprocess.PIPE
    try:
        server = subprocess.Popen(
            [program, "app-server"], env=env, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
        )
    except OSError as error:
        raise NotRegistered(f"{program} could not be started: {error.strerror}") from error
    watchdog = threading.Timer(PATIENCE_SECONDS, _kill, [server])
    watchdog.daemon = True
    watchdog.start()
    try:
        with server:  # Leaving closes its input, at which it exits.
            client = {"clientInfo": {"name": "dsh-resume", "version": "1"}}
            _ask(server, {"id": 1, "method": "initialize", "params": client})
            _ask(server, {"method": "initialized"}, {"id": 2, "method": method, "params": params})
    finally:
        watchdog.cancel()


def _ask(server: "subprocess.Popen[bytes]", *messages: dict[str, Any]) -> None:
    """Send the messages, and wait for the answer to the last."""
    assert server.stdin
    assert server.stdout
    with suppress(OSError):
        server.stdin.writelines(map(dump_line, messages))
        for _, _, answer in Lines(_Answer).read(server.stdout):  # type: ignore[arg-type]
            if answer.id == messages[-1]["id"] and answer.method is None:
                if answer.error:
                    raise NotRegistered(f"Codex answered: {answer.error.message}")
                return
    raise NotRegistered("`codex app-server` did not answer")


def _kill(server: "subprocess.Popen[bytes]") -> None:
    """npm's `codex` is a wrapper, whose child would keep the pipes open."""
    with suppress(psutil.Error):
        for child in psutil.Process(server.pid).children(recursive=True):
            child.kill()
    server.kill()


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
