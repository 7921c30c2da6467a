"""Which threads are open. A process holds its project's database open, but nothing tells at which thread."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsh_resume.sdk import Source

_PROCESSES = Path("/proc")


def live(sessions: Mapping[str, Source]) -> dict[str, bool]:
    """Closed if no process has the database open. Only Linux can tell."""
    if not (_PROCESSES / "self/fd").is_dir():
        return {}
    held = _open_files()
    closed = {path for path in {source.path for source in sessions.values()} if os.path.realpath(path) not in held}
    return {key: False for key, source in sessions.items() if source.path in closed}


def holder(database: Path) -> int | None:
    """The pid of a process that has it open."""
    return _open_files().get(os.path.realpath(database)) if _PROCESSES.is_dir() else None


def _open_files() -> dict[str, int]:
    """Each with the pid of a process that has it open."""
    held = {}
    for process in _PROCESSES.iterdir():
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir() if process.name.isdigit() else ():
                with suppress(OSError):
                    held[str(descriptor.readlink())] = int(process.name)
    return held
