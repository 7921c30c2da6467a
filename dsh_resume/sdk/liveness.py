"""Tells which sessions a process has open, in the four ways that agents show it.

Each function answers `Adapter.owners`: it takes and returns values by session id, and leaves out what is unknown.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh_resume.sdk.types import Owner

__all__ = ["by_folder", "by_lock", "by_open_file", "by_pid"]

_CLOSED = Owner(is_open=False)
_PROCESSES = Path("/proc")
_START_SLACK_SECONDS = 5


class _Process(NamedTuple):
    started: float
    pid: int
    cwd: str


def by_lock(locks: Mapping[str, Path]) -> dict[str, Owner]:
    """A session is open while a process holds an exclusive `flock` on its lock file, and closed if there is no file.

    The locks are read from the kernel's list, which only Linux has: even trying one could keep it from the agent.
    """
    owners, inodes = {}, {}
    for session_id, lock in locks.items():
        try:
            inodes[session_id] = str(lock.stat().st_ino)
        except FileNotFoundError:
            owners[session_id] = _CLOSED
        except (OSError, ValueError):  # The id may be no valid name.
            continue
    with suppress(OSError):
        held = _lock_holders() if inodes else {}
        owners |= {key: Owner(inode in held, held.get(inode) or None) for key, inode in inodes.items()}
    return owners


def by_open_file(files: Mapping[str, Path]) -> dict[str, Owner]:
    """A session is closed if no process has its file open, which only Linux can tell.

    A database holds other sessions too, so one in an open file is not known to be open, although it has a pid.
    """
    if not (_PROCESSES / "self/fd").is_dir():
        return {}
    held = _open_files()
    pids = {path: held.get(os.path.realpath(path)) for path in set(files.values())}
    return {key: Owner(None, pids[path]) if pids[path] else _CLOSED for key, path in files.items()}


def by_pid(session_ids: Iterable[str], claims: Iterable[tuple[str, int, float | None]]) -> dict[str, Owner]:
    """A session is open while a process that claimed it runs. A claim is a session's id, a pid and a Unix time.

    A killed process leaves its claim behind, and a process that started after that time has only been given its pid.
    """
    owners = dict.fromkeys(session_ids, _CLOSED)
    for session_id, pid, claimed_at in claims:
        if session_id in owners and _has_run_since(pid, claimed_at):
            owners[session_id] = Owner(True, pid)
    return owners


def by_folder(
    files: Mapping[str, Path],
    cwd_of: Callable[[Path], str | None],
    *,
    names: Collection[str] = (),
    scripts: Collection[str] = (),
) -> dict[str, Owner]:
    """A session is closed if the agent does not run in its folder. For an agent that leaves no other trace.

    It is open if its file is the last of its kind that was written since the agent started there. The agent is a
    process with one of the `names`, or an interpreter that runs one of the `scripts`. `cwd_of` gives a session's folder
    for its file, and is called only if the agent runs at all.
    """
    oldest = {process.cwd: process for process in sorted(_processes(names, scripts), reverse=True)}
    if not oldest:
        return dict.fromkeys(files, _CLOSED)
    owners = {}
    for session_id, path in files.items():
        with suppress(OSError):
            if (cwd := cwd_of(path)) is None:
                continue
            if cwd not in oldest:
                owners[session_id] = _CLOSED
            elif _was_written_last(path, since=oldest[cwd].started):
                owners[session_id] = Owner(True, oldest[cwd].pid)
    return owners


def _lock_holders() -> dict[str, int]:
    """Return the pid that holds each exclusive lock, by inode.

    The device is ignored: on overlays and btrfs, the kernel's list names a different one than `stat` does.
    """
    holders = {}
    for line in (_PROCESSES / "locks").read_text("ascii").splitlines():
        match line.split():
            case [_, "FLOCK", _, "WRITE", pid, device_and_inode, *_]:
                holders[device_and_inode.rpartition(":")[2]] = max(0, int(pid))
    return holders


def _open_files() -> dict[str, int]:
    """Return each open file's path, with the pid of a process that has it open."""
    holders = {}
    for process in _PROCESSES.iterdir():
        if not process.name.isdigit():
            continue
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    holders[str(descriptor.readlink())] = int(process.name)
    return holders


def _has_run_since(pid: int, time: float | None) -> bool:
    import psutil  # It is slow to import, and often there is no process to look at.

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return time is None or process.create_time() <= time + _START_SLACK_SECONDS
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False


def _processes(names: Collection[str], scripts: Collection[str]) -> Iterator[_Process]:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() in names or (scripts and _script_of(process.cmdline()) in scripts):
                yield _Process(process.create_time(), process.pid, process.cwd())


def _script_of(command: list[str]) -> str:
    """Return the name, without a suffix, of the first argument that is not an option."""
    return next((Path(word).stem for word in command[1:] if not word.startswith("-")), "")


def _was_written_last(path: Path, since: float) -> bool:
    written = path.stat().st_mtime
    return written >= since and all(other.stat().st_mtime <= written for other in path.parent.glob(f"*{path.suffix}"))
