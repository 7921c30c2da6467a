"""Small tools for the processes that a test starts."""

import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psutil

PATIENCE_SECONDS = 60  # reached only on failure, so it can allow for a very busy machine

T = TypeVar("T")


def wait_until(probe: Callable[[], T], complaint: Callable[[], str], seconds: float = PATIENCE_SECONDS) -> T:
    """Return the first true value of `probe`, or fail with the complaint."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(complaint())
        time.sleep(0.1)
    return value


def kill_tree(pid: int) -> None:
    """Kill a process that we started, and its descendants: launchers leave the real agent running otherwise."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def describe(done: subprocess.CompletedProcess) -> str:
    command = shlex.join(map(str, done.args))
    return f"`{command}` exited {done.returncode}\nstdout: {done.stdout[-2000:]}\nstderr: {done.stderr[-2000:]}"
