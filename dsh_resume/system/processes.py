"""Looks at the processes of this machine. psutil is slow to import, so each function does that when it is called."""

import os
from contextlib import suppress

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound


def is_running(program: str) -> bool:
    """Whether any process has this name."""
    import psutil

    return any(process.info["name"] in (program, f"{program}.exe") for process in psutil.process_iter(["name"]))


class Process(Struct, frozen=True):
    """Without its command line, which may hold a key."""

    pid: int
    name: str


def chain_of(pid: int) -> tuple[Process, ...]:
    """The process and then its ancestors, as far as they can be seen. Empty if there is no such process."""
    import psutil

    chain = []
    with suppress(psutil.Error, OverflowError):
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
