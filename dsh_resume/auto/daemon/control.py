"""`daemon start`, `stop` and `status`."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from dsh_resume.auto.daemon import instance
from dsh_resume.auto.log import Log
from dsh_resume.errors import DshError, explained
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.syncing.held_back import HeldBack, held_back

COMMAND = (sys.executable, "-P", "-m", "dsh_resume", "daemon", "run")
"""With -P, no module is taken from the current folder."""
_PATIENCE = 20


class Outcome(Struct, frozen=True):
    """`changed` is false if the daemon was already running, or already stopped."""

    changed: bool
    pid: int | None


class LoggedError(Struct, frozen=True):
    time: str
    message: str


class Status(Struct, frozen=True):
    """`service` is the file that starts it at login, if that is installed. `errors` are of the last day."""

    running: bool
    pid: int | None
    store: str
    service: str | None
    log: str
    errors: tuple[LoggedError, ...]
    held_back: tuple[HeldBack, ...]


def status(runtime: Runtime, service: Path | None) -> Status:
    store, log = runtime.store_path, Log(runtime.folders.data, instance.SOURCE)
    running = instance.is_running(store)
    return Status(
        running=running,
        pid=instance.recorded_pid(store) if running else None,
        store=str(store),
        service=str(service) if service else None,
        log=str(log.file),
        errors=tuple(LoggedError(entry.time, entry.message) for entry in log.recent_errors()),
        held_back=held_back(runtime),
    )


def start(runtime: Runtime) -> Outcome:
    """Returns once the daemon holds its lock."""
    store = runtime.store_path
    runtime.agents.chosen(None)  # a mistake in the config is shown here, where somebody looks
    if instance.is_running(store):
        return Outcome(False, instance.recorded_pid(store))
    reading, writing = os.pipe()  # unlike a file, it cannot grow for as long as the daemon runs
    with explained("start the daemon"), os.fdopen(reading, "rb") as said, os.fdopen(writing, "wb") as stderr:
        process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd=os.sep,
            env={**os.environ, **own_variables(runtime)},
            start_new_session=True,
        )
        deadline = time.monotonic() + _PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            if instance.recorded_pid(store) == process.pid:
                return Outcome(True, process.pid)
            time.sleep(0.02)
        if instance.is_running(store):  # two were started at once
            return Outcome(False, instance.recorded_pid(store))
        process.kill()
        stderr.close()
        reason = " ".join(said.read().decode(errors="replace").removeprefix("Error: ").splitlines()[-2:])
    raise DshError(f"The daemon did not start. {reason}".strip(), hint="`dsh daemon run` runs it in this terminal.")


def own_variables(runtime: Runtime) -> dict[str, str]:
    """For a process that starts in another folder."""
    return {"DSH_RESUME_HOME": str(runtime.folders.data)} if os.environ.get("DSH_RESUME_HOME") else {}


def stop(runtime: Runtime, timeout: float = _PATIENCE) -> Outcome:
    """Returns once the process has exited."""
    store = runtime.store_path
    if not instance.is_running(store):
        return Outcome(False, None)
    process = _daemon(store)
    deadline = time.monotonic() + timeout
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise DshError(
                    f"The daemon, process {process.pid}, has not exited after {timeout:g} seconds.",
                    hint=f"It may be in a large write. Wait, or `kill -9 {process.pid}`: that harms no snapshot.",
                )
            time.sleep(0.02)
    return Outcome(True, process.pid)


def _daemon(store: Path) -> psutil.Process:
    """The id may be that of a process on another machine, or in a container."""
    with suppress(psutil.Error, ValueError):
        if (pid := instance.recorded_pid(store)) and {"daemon", "run"} <= set(psutil.Process(pid).cmdline()):
            return psutil.Process(pid)
    raise DshError(f"The daemon of {store} is no process that can be seen from here.", hint="Stop it where it runs.")
