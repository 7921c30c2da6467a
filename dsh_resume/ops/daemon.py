"""`daemon start`, `stop` and `status`. Each store has one daemon: whoever holds the lock in its folder."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.autosave_log import AutosaveLog, HeldBack, held_back
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.locks import file_lock, is_locked

SOURCE = "daemon"
"""Its name in the log."""

_LOCK, _PID = "daemon.lock", "daemon.pid"

_PROBE_SECONDS = 0.1  # `is_running` holds the lock for a moment itself


@contextmanager
def holding(store: Path) -> Iterator[Path]:
    """Gives a file that is there for as long as the store's folder is."""
    pid = store / _PID
    with ExitStack() as stack:
        with os_errors(f"lock the store {store}"):
            store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            store.mkdir(mode=0o700, exist_ok=True)
            try:
                stack.enter_context(file_lock(store / _LOCK, timeout=5 * _PROBE_SECONDS))
            except TimeoutError:
                raise DshError(f"A daemon already runs for {store}.", hint="`dsh daemon stop` ends it.") from None
        try:
            with os_errors(f"write {pid}"):
                pid.touch(0o600)
                pid.write_text(str(os.getpid()))
            yield pid
        finally:
            with suppress(OSError):
                if recorded_pid(store) == os.getpid():
                    pid.unlink()


def is_running(store: Path) -> bool:
    with os_errors(f"look at {store / _LOCK}"):
        return is_locked(store / _LOCK, patience=_PROBE_SECONDS)


def recorded_pid(store: Path) -> int | None:
    """A killed daemon leaves its own behind."""
    with suppress(OSError, ValueError):
        return int((store / _PID).read_text())
    return None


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
    store, log = runtime.store_path, AutosaveLog(runtime.folders.data, SOURCE)
    running = is_running(store)
    return Status(
        running=running,
        pid=recorded_pid(store) if running else None,
        store=str(store),
        service=str(service) if service else None,
        log=str(log.file),
        errors=tuple(LoggedError(entry.time, entry.message) for entry in log.recent_errors()),
        held_back=held_back(runtime),
    )


def start(runtime: Runtime) -> Outcome:
    """Returns once the daemon holds its lock."""
    store = runtime.store_path
    runtime.adapters.chosen(None)  # a mistake in the config is shown here, where somebody looks
    if is_running(store):
        return Outcome(False, recorded_pid(store))
    reading, writing = os.pipe()  # unlike a file, it cannot grow for as long as the daemon runs
    with os_errors("start the daemon"), os.fdopen(reading, "rb") as said, os.fdopen(writing, "wb") as stderr:
        process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd=os.sep,
            env={**runtime.env, **own_variables(runtime)},
            start_new_session=True,
        )
        deadline = time.monotonic() + _PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            if recorded_pid(store) == process.pid:
                return Outcome(True, process.pid)
            time.sleep(0.02)
        if is_running(store):  # two were started at once
            return Outcome(False, recorded_pid(store))
        process.kill()
        stderr.close()
        reason = " ".join(said.read().decode(errors="replace").removeprefix("Error: ").splitlines()[-2:])
    raise DshError(f"The daemon did not start. {reason}".strip(), hint="`dsh daemon run` runs it in this terminal.")


def own_variables(runtime: Runtime) -> dict[str, str]:
    """For a process that starts in another folder."""
    return {"DSH_RESUME_HOME": str(runtime.folders.data)} if runtime.env.get("DSH_RESUME_HOME") else {}


def stop(runtime: Runtime, timeout: float = _PATIENCE) -> Outcome:
    """Returns once the process has exited."""
    store = runtime.store_path
    if not is_running(store):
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
        if (pid := recorded_pid(store)) and {"daemon", "run"} <= set(psutil.Process(pid).cmdline()):
            return psutil.Process(pid)
    raise DshError(f"The daemon of {store} is no process that can be seen from here.", hint="Stop it where it runs.")
