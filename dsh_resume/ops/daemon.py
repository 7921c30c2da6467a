"""Implements `daemon start`, `stop`, `status`, `install` and `uninstall`.

A store has at most one daemon: the process that holds the lock in its folder.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from msgspec import Struct

from dsh_resume import __version__
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.autosave_log import HeldBackPush, daemon_log, held_back_pushes
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.system.detach import spawn
from dsh_resume.system.locks import file_lock, is_locked
from dsh_resume.system.processes import HAS_SIGNALS
from dsh_resume.system.service import DAEMON_COMMAND, service_manager, with_cause

_LOCK_FILE = "daemon.lock"
_PID_FILE = "daemon.pid"
_RELEASE_FILE = "daemon.release"  # Release 0.1.0 takes all of the pid file for a number.
_STOP_FILE = "daemon.stop"

OUTDATED = "The daemon is still that of another release, so it may miss some agents' sessions."

_PROBE_SECONDS = 0.1  # `_is_running` itself holds the lock for a moment.
_START_SECONDS = 55  # A first start on Windows is slow, as a virus scanner reads each module.
_POLL_SECONDS = 0.02

_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")


class DaemonChange(Struct, frozen=True):
    """The result of starting or stopping the daemon. `changed` is false if it was already running, or stopped."""

    changed: bool
    pid: int | None


class ServiceChange(Struct, frozen=True):
    """The result of installing or uninstalling the daemon. `changed` says whether the service's file changed."""

    path: str
    changed: bool


class DaemonLogEntry(Struct, frozen=True):
    """An error that the daemon logged. `time` is ISO 8601 in UTC."""

    time: str
    message: str


class DaemonStatus(Struct, frozen=True):
    """The state of a store's daemon.

    `service` is the file that starts it at login, if that is installed. `errors` are the latest of the last day.
    An `outdated` daemon was started by another release than the one that is installed.
    """

    running: bool
    pid: int | None
    store: str
    service: str | None
    log: str
    errors: tuple[DaemonLogEntry, ...]
    held_back: tuple[HeldBackPush, ...]
    outdated: bool = False

    @property
    def restart_command(self) -> str:
        """The command that replaces the running daemon by one of this release."""
        return "dsh daemon install" if self.service else "dsh daemon stop && dsh daemon start"


def start_daemon(*, runtime: Runtime | None = None) -> DaemonChange:
    """Start the daemon, which saves every session automatically, and return once it is running.

    It outlives this process, and runs until it is stopped or the machine restarts.
    """
    with using(runtime) as runtime:
        runtime.adapters.select(None)  # A mistake in the config is raised here, where somebody sees it.
        if _is_running(runtime.store_path):
            return DaemonChange(changed=False, pid=_recorded_pid(runtime.store_path))
        return _spawn(runtime)


def stop_daemon(*, timeout: float = 20, runtime: Runtime | None = None) -> DaemonChange:
    """Stop the daemon, and return once it has finished its current write and exited.

    Raises `DshError` if that takes more than `timeout` seconds.
    """
    if not timeout > 0:
        raise DshError(f"{timeout!r} is not a timeout.", hint="Give a positive number of seconds.")
    with using(runtime) as runtime:
        store = runtime.store_path
    if not _is_running(store):
        return DaemonChange(changed=False, pid=None)
    if not HAS_SIGNALS:
        return _stop_by_file(store, timeout)
    process = _daemon_process(store)
    deadline = time.monotonic() + timeout
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise DshError(
                    f"The daemon, process {process.pid}, has not exited after {timeout:g} seconds.",
                    hint=f"It may be in a large write. Wait, or `kill -9 {process.pid}`: that harms no snapshot.",
                )
            time.sleep(_POLL_SECONDS)
    return DaemonChange(changed=True, pid=process.pid)


def is_asked_to_stop(store: Path) -> bool:
    """Return whether `stop_daemon` has left its request in a file, as it does where no signal lets a write finish."""
    return not HAS_SIGNALS and (store / _STOP_FILE).exists()


def _stop_by_file(store: Path, timeout: float) -> DaemonChange:
    pid, deadline = _recorded_pid(store), time.monotonic() + timeout
    with os_errors(f"write {store / _STOP_FILE}"):
        (store / _STOP_FILE).touch(0o600)
    while _is_running(store):
        if time.monotonic() > deadline:
            raise DshError(
                f"The daemon, process {pid}, has not exited after {timeout:g} seconds.",
                hint=f"It may be in a large write. Wait, or `taskkill /f /pid {pid}`: that harms no snapshot.",
            )
    return DaemonChange(changed=True, pid=pid)


def daemon_status(*, runtime: Runtime | None = None) -> DaemonStatus:
    """Return whether the daemon is running and starts at login, with its recent errors and held-back pushes."""
    with using(runtime) as runtime:
        store, log, service = runtime.store_path, daemon_log(runtime), service_manager(runtime.user).file
        running = _is_running(store)
        pid = _recorded_pid(store) if running else None
        return DaemonStatus(
            running=running,
            pid=pid,
            store=str(store),
            service=str(service) if os.path.lexists(service) else None,
            log=str(log.file),
            errors=tuple(DaemonLogEntry(entry.time, with_cause(entry.message)) for entry in log.recent_errors()),
            held_back=held_back_pushes(runtime),
            outdated=pid is not None and not _is_of_this_release(store, pid),
        )


def install_daemon(*, runtime: Runtime | None = None) -> ServiceChange:
    """Run the daemon now and at every login, by systemd, launchd or Windows's Startup folder.

    Calling it again rewrites the service's file, and restarts the daemon.
    """
    with using(runtime) as runtime:
        manager = service_manager(runtime.user)
        content = manager.render(location_variables(runtime))
        previous = manager.read_file()
        if not runtime.user.which(manager.program):
            hint = "Have `dsh daemon start` run when you log in."
            raise DshError(f"There is no `{manager.program}` here.", hint=hint)
        if previous is not None:
            with suppress(DshError):  # The service may not be loaded.
                manager.disable()
        manager.write_file(content)
        was_running = False
        try:
            was_running = stop_daemon(runtime=runtime).changed  # A daemon that was started by hand holds the lock.
            manager.enable()
        except DshError:
            if previous is None:
                manager.file.unlink(missing_ok=True)
            if was_running:
                start_daemon(runtime=runtime)
            raise
        return ServiceChange(str(manager.file), changed=content != previous)


def uninstall_daemon(*, runtime: Runtime | None = None) -> ServiceChange:
    """Stop and remove the service that `install_daemon` added. The snapshots stay."""
    with using(runtime) as runtime:
        manager = service_manager(runtime.user)
        if manager.read_file() is None:
            return ServiceChange(str(manager.file), changed=False)
        with runtime.warn_on_error():
            manager.disable()
        with os_errors(f"remove {manager.file}"):
            manager.file.unlink()
        return ServiceChange(str(manager.file), changed=True)


@contextmanager
def daemon_lock(store: Path) -> Iterator[Path]:
    """Make this process the store's daemon. Give its pid file, which vanishes if the store's folder is removed."""
    pid_file = store / _PID_FILE
    with ExitStack() as stack:
        with os_errors(f"lock the store {store}"):
            store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            store.mkdir(mode=0o700, exist_ok=True)
            try:
                stack.enter_context(file_lock(store / _LOCK_FILE, timeout=5 * _PROBE_SECONDS))
            except TimeoutError:
                hint = "`dsh daemon stop` stops it."
                raise DshError(f"A daemon is already running for {store}.", hint=hint) from None
        try:
            with os_errors(f"write {pid_file}"):
                (store / _STOP_FILE).unlink(missing_ok=True)
                (store / _RELEASE_FILE).touch(0o600)
                (store / _RELEASE_FILE).write_text(f"{os.getpid()} {__version__}")
                pid_file.touch(0o600)
                pid_file.write_text(str(os.getpid()))
            yield pid_file
        finally:
            with suppress(OSError):
                if _recorded_pid(store) == os.getpid():
                    pid_file.unlink()
                    (store / _RELEASE_FILE).unlink()


def _is_running(store: Path) -> bool:
    with os_errors(f"look at {store / _LOCK_FILE}"):
        return is_locked(store / _LOCK_FILE, patience=_PROBE_SECONDS)


def _recorded_pid(store: Path) -> int | None:
    """Return the id in the pid file. It may be stale, since a killed daemon leaves the file behind."""
    with suppress(OSError, ValueError):
        return int((store / _PID_FILE).read_text())
    return None


def _is_of_this_release(store: Path, pid: int) -> bool:
    with suppress(OSError):
        return (store / _RELEASE_FILE).read_bytes() == f"{pid} {__version__}".encode()
    return False


def _spawn(runtime: Runtime) -> DaemonChange:
    """Start a daemon, and wait until it holds its lock. If it fails, raise the end of its error output."""
    store = runtime.store_path
    read_end, write_end = os.pipe()  # Unlike a file, a pipe cannot grow for as long as the daemon runs.
    with os_errors("start the daemon"), os.fdopen(read_end, "rb") as errors, os.fdopen(write_end, "wb") as stderr:
        stale = _recorded_pid(store)
        env = {**runtime.env, **_absolute_home_variable(runtime)}
        process = spawn(DAEMON_COMMAND, stderr=stderr, cwd=os.sep, env=env)
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            # On Windows, the python.exe of a virtual environment runs the real one as its child.
            if (pid := _recorded_pid(store)) == process.pid or (not HAS_SIGNALS and pid not in (None, stale)):
                return DaemonChange(changed=True, pid=pid)
            time.sleep(_POLL_SECONDS)
        if _is_running(store):  # Two were started at once, and the other got the lock.
            return DaemonChange(changed=False, pid=_recorded_pid(store))
        process.kill()
        stderr.close()
        reason = " ".join(errors.read().decode(errors="replace").removeprefix("Error: ").splitlines()[-2:])
    raise DshError(f"The daemon did not start. {reason}".strip(), hint="`dsh daemon run` runs it in this terminal.")


def _daemon_process(store: Path) -> psutil.Process:
    """Return the daemon's process, after a check: the recorded id may be one of another machine or a container."""
    with suppress(psutil.Error, ValueError):
        if (pid := _recorded_pid(store)) and {"daemon", "run"} <= set(psutil.Process(pid).cmdline()):
            return psutil.Process(pid)
    raise DshError(f"The process of the daemon for {store} cannot be seen from here.", hint="Stop it where it runs.")


def location_variables(runtime: Runtime) -> dict[str, str]:
    """Return the variables that say where files are, for a program that does not get the shell's."""
    names = [*_FOLDER_VARIABLES, *(name for adapter in runtime.adapters.select(None) for name in adapter.variables)]
    return {name: runtime.env[name] for name in names if runtime.env.get(name)} | _absolute_home_variable(runtime)


def _absolute_home_variable(runtime: Runtime) -> dict[str, str]:
    """Return `DSH_RESUME_HOME`, if it is set, as an absolute path for a process that starts in another folder."""
    return {"DSH_RESUME_HOME": str(runtime.folders.data)} if runtime.env.get("DSH_RESUME_HOME") else {}
