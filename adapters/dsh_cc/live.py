"""Which sessions a Claude Code process has loaded, from the file that each process keeps in `sessions/`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dsh_cc.settings import load

_SELF = Path("/proc/self")
_START_SLACK = 5  # seconds


class _Process(Struct, rename="camel"):
    pid: int
    session_id: str
    proc_start: str | None = None
    pid_domain: str | None = None
    started_at: float | None = None
    status: object = None


def live(registry: Path, session_ids: Iterable[str]) -> dict[str, bool]:
    """Old releases keep no registry, and a process in another container cannot be seen: then nothing is known."""
    if not registry.is_dir():
        return {}
    processes = [process for path in registry.glob("*.json") if (process := load(path, _Process))]
    unseen = {process.session_id for process in processes if _is_elsewhere(process)}
    running = {process.session_id for process in processes if not _is_elsewhere(process) and _is_running(process)}
    return {key: key in running for key in session_ids if key in running or key not in unseen}


def process_of(registry: Path, session_id: str) -> _Process | None:
    """The running process that has this session loaded."""
    processes = (load(path, _Process) for path in registry.glob("*.json"))
    named = (process for process in processes if process and process.session_id == session_id)
    return next((process for process in named if not _is_elsewhere(process) and _is_running(process)), None)


def _is_elsewhere(process: _Process) -> bool:
    with suppress(OSError):
        return bool(process.pid_domain and not process.pid_domain.endswith(str((_SELF / "ns/pid").readlink())))
    return False


def _is_running(process: _Process) -> bool:
    """A killed process leaves its file behind, and its pid may be given to another."""
    import psutil  # Slow to load, and often there is no process to look at.

    try:
        found = psutil.Process(process.pid)
        if found.status() == psutil.STATUS_ZOMBIE:
            return False
        if process.proc_start and _SELF.exists():
            # The start time is field 22. Field 2, the name, may hold spaces.
            fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            return fields[19].decode() == process.proc_start
        return process.started_at is None or found.create_time() <= process.started_at / 1000 + _START_SLACK
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False
