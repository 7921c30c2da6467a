"""Sends a request to `codex app-server`. No model is called."""

import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from msgspec import Struct

from dsh_codex.records import Failure
from dsh_resume.sdk import Lines, dump_line

_TIMEOUT_SECONDS = 30


class RequestFailed(Exception):
    """A request to `codex app-server` failed. The message says why."""


class RequestRefused(RequestFailed):
    """The server answered with an error."""


class _Response(Struct):
    id: Any = None
    result: Any = None
    method: str | None = None
    error: Failure | None = None


def request(program: str, env: Mapping[str, str], folder: Path, method: str, params: Mapping[str, str]) -> object:
    """Start `codex app-server` in a folder, send it one request, and return the result."""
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
            return _ask(server, {"method": "initialized"}, {"id": 2, "method": method, "params": params})
    finally:
        watchdog.cancel()


def _ask(server: "subprocess.Popen[bytes]", *messages: dict[str, Any]) -> object:
    """Send the messages, and return the result of the last."""
    assert server.stdin
    assert server.stdout
    with suppress(OSError):
        server.stdin.writelines(map(dump_line, messages))
        for _, _, answer in Lines(_Response).read(server.stdout):  # type: ignore[arg-type]
            if answer.id == messages[-1]["id"] and answer.method is None:
                if answer.error:
                    raise RequestRefused(f"Codex answered: {answer.error.message}")
                return answer.result
    raise RequestFailed("`codex app-server` did not answer")


def _kill(server: "subprocess.Popen[bytes]") -> None:
    """Kill the server and its children: npm's `codex` is a wrapper, whose child would keep the pipes open."""
    with suppress(psutil.Error):
        for child in psutil.Process(server.pid).children(recursive=True):
            child.kill()
    server.kill()
