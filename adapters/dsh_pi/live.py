"""Which sessions are open. pi holds no lock and no descriptor, and its command line is only its name."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsh_pi.locate import describe
from dsh_resume.sdk import Source

PROCESS_NAMES = ("pi", "pi-rpc")


def live(sessions: Mapping[str, Source]) -> dict[str, bool]:
    """Closed if no pi runs in its folder; open if it is the last one written there since such a pi started."""
    started = _running()
    if not started:
        return dict.fromkeys(sessions, False)
    states = {}
    for session_id, source in sessions.items():
        with suppress(OSError):
            summary = describe(source.path)
            if summary is None or summary.cwd is None:
                continue
            if summary.cwd not in started:
                states[session_id] = False
            elif _written_last(source.path, since=started[summary.cwd]):
                states[session_id] = True
    return states


def owner(session_id: str, source: Source) -> int | None:
    """The pid of the oldest pi in the folder of an open session."""
    summary = describe(source.path) if live({session_id: source}).get(session_id) else None
    return next((pid for _, pid, cwd in sorted(_processes()) if cwd == summary.cwd), None) if summary else None


def _running() -> dict[str, float]:
    """When the oldest pi in each folder started."""
    return {cwd: start for start, _, cwd in sorted(_processes(), reverse=True)}


def _processes() -> list[tuple[float, int, str]]:
    """The start, pid and folder of each pi."""
    import psutil  # Slow to import, and most commands never ask.

    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() in PROCESS_NAMES:
                found.append((process.create_time(), process.pid, process.cwd()))
    return found


def _written_last(path: Path, since: float) -> bool:
    written = path.stat().st_mtime
    return written >= since and all(other.stat().st_mtime <= written for other in path.parent.glob("*.jsonl"))
