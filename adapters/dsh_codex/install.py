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
from dsh_codex.records import Failure
from dsh_codex.rollout import base_of, header_of, stream_of
from dsh_resume.ir import Note, Report
from dsh_resume.sdk import Lines, dump_line

_TIMEOUT_SECONDS = 30


class RequestFailed(Exception):
    """A request to `codex app-server` failed. The message says why."""


class _Response(Struct):
    id: Any = None
    method: str | None = None
    error: Failure | None = None


def register(program: str, env: Mapping[str, str], folder: Path, thread: str, title: str) -> None:
    """Name the thread through `codex app-server`, which adds it to the database. No model is called."""
    _request(program, env, folder, "thread/name/set", {"threadId": thread, "name": title})


def remove(program: str | None, env: Mapping[str, str], path: Path, thread: str, report: Report) -> None:
    """Delete a thread's file, and have Codex take the thread out of its database and its index of titles."""
    try:
        if program:
            _request(program, env, path.parent, "thread/delete", {"threadId": thread})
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


def _request(program: str, env: Mapping[str, str], folder: Path, method: str, params: Mapping[str, str]) -> None:
    """Start `codex app-server`, send it one request, and wait for the answer."""
    pipe = subprocess.PIPE
    try:
        server = subprocess.Popen(
            [program, "app-server"], env=env, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
        )
    except OSError as error:
        raise RequestFailed(f"{program} could not be started: {error.strerror}") from error
    watchdog = threading.Timer(_TIMEOUT_SECONDS, _kill, [server])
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
        for _, _, answer in Lines(_Response).read(server.stdout):  # type: ignore[arg-type]
            if answer.id == messages[-1]["id"] and answer.method is None:
                if answer.error:
                    raise RequestFailed(f"Codex answered: {answer.error.message}")
                return
    raise RequestFailed("`codex app-server` did not answer")


def _kill(server: "subprocess.Popen[bytes]") -> None:
    """Kill the server and its children: npm's `codex` is a wrapper, whose child would keep the pipes open."""
    with suppress(psutil.Error):
        for child in psutil.Process(server.pid).children(recursive=True):
            child.kill()
    server.kill()
