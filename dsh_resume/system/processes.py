"""Looks at the processes of this machine. psutil is slow to import, so each function does that when it is called."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound
from dsh_resume.system.host import is_linux, is_windows
from dsh_resume.system.paths import real_path

if TYPE_CHECKING:
    import psutil

HAS_SIGNALS = not is_windows()
"""Whether a process can be asked to end. Windows can only kill it."""

_PROCESSES = Path("/proc")
_INTERPRETERS = ("node", "nodejs", "bun", "deno")
_START_SLACK_SECONDS = 5
_CANNOT_TELL = (OSError, RuntimeError)  # psutil raises these where the system lacks a call.


class AgentProcess(NamedTuple):
    """A process in the folder `cwd`. Unless it `is_certain` to be the agent, it is an interpreter that may run it."""

    started: float
    pid: int
    cwd: str
    is_certain: bool = True


def is_running(program: str) -> bool:
    """Whether a process of this program may be running. It is true wherever that cannot be ruled out."""
    import psutil

    try:
        return any(True for _ in _candidates([program], () if is_linux() else [program]))
    except (psutil.Error, *_CANNOT_TELL):
        return True


def agent_processes(names: Collection[str], scripts: Collection[str]) -> list[AgentProcess] | None:
    """Return the processes that may be an agent's, or `None` if one of this user's cannot be looked at."""
    import psutil

    found = []
    try:
        for process, is_certain in _candidates(names, scripts):
            try:
                found.append(AgentProcess(process.create_time(), process.pid, real_path(process.cwd()), is_certain))
            except psutil.NoSuchProcess:
                continue
            except psutil.AccessDenied:
                if _may_be_ours(process):
                    return None
    except (psutil.Error, *_CANNOT_TELL):
        return None
    return found


def has_run_since(pid: int, time: float | None) -> bool | None:
    """Return whether the process that had this id at a Unix time still runs, or `None` if that cannot be told."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return time is None or process.create_time() <= time + _START_SLACK_SECONDS
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return False
    except (psutil.Error, *_CANNOT_TELL):
        return None


def open_files() -> dict[str, int] | None:
    """Return each open file's path with the pid of a process that has it open, or `None` if that cannot be told."""
    if is_windows():  # psutil is known to leave files out there.
        return None
    if is_linux():
        return _open_files_of_linux() if (_PROCESSES / "self/fd").is_dir() else None
    import psutil

    holders: dict[str, int] = {}
    try:
        for process in filter(_may_be_ours, psutil.process_iter()):
            with suppress(psutil.NoSuchProcess):
                holders |= {real_path(file.path): process.pid for file in process.open_files()}
    except (psutil.Error, *_CANNOT_TELL):
        return None
    return holders


def _open_files_of_linux() -> dict[str, int]:
    holders = {}
    for process in _PROCESSES.iterdir():
        if not process.name.isdigit():
            continue
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    holders[str(descriptor.readlink())] = int(process.name)
    return holders


def _candidates(names: Collection[str], scripts: Collection[str]) -> Iterator[tuple["psutil.Process", bool]]:
    """Yield each process that may be the agent, and whether it certainly is.

    A title that a script gives itself becomes its name on Linux, its command line on macOS, and neither on Windows.
    """
    import psutil

    for process in psutil.process_iter():
        name, command = "", []
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            name = process.name().removesuffix(".exe")
            command = process.cmdline()
        script = next((Path(word).stem for word in command[1:] if not word.startswith("-")), "")
        if name in names or script in scripts or (command and Path(command[0].strip()).name in names):
            yield process, True
        elif name in _INTERPRETERS and not is_linux():
            yield process, False


def _may_be_ours(process: "psutil.Process") -> bool:
    """Return whether a process may be this user's. Another's cannot write our sessions."""
    import psutil

    try:
        if sys.platform == "win32":
            return process.username() == psutil.Process().username()
        else:
            return process.uids().effective == os.geteuid()
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


class Process(Struct, frozen=True):
    """Without its command line, which may hold a key."""

    pid: int
    name: str


def chain_of(pid: int) -> tuple[Process, ...]:
    """The process and then its ancestors, as far as they can be seen. Empty if there is no such process."""
    import psutil

    chain = []
    with suppress(psutil.Error, OverflowError, *_CANNOT_TELL):
        process: psutil.Process | None = psutil.Process(pid)
        while process is not None:
            chain.append(Process(process.pid, process.name()))
            process = process.parent()
    return tuple(chain)


def listeners(port: int) -> list[int]:
    """Read from the kernel's table: nothing connects to the port."""
    import psutil

    hint = "Run it as the user who owns the process, or use --pid."
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.AccessDenied as error:
        raise DshError(f"The system does not tell who listens on port {port}.", hint=hint) from error
    pids = {each.pid for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr[1] == port}
    if not pids:
        raise NotFound(f"No process listens on TCP port {port}.", hint="Check the number, or use --pid.")
    if pids == {None}:
        raise DshError(f"The process that listens on port {port} cannot be seen.", hint=hint)
    return sorted(pid for pid in pids if pid is not None)


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
