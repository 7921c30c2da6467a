"""Tells which sessions a process has open, in the four ways that agents show it.

Each function answers `Adapter.owners`: it takes and returns values by session id, and leaves out what is unknown.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dsh_resume.sdk.types import Owner
from dsh_resume.system import processes
from dsh_resume.system.host import is_linux, is_windows
from dsh_resume.system.paths import is_absolute, real_path

__all__ = ["by_folder", "by_lock", "by_open_file", "by_pid"]

_CLOSED = Owner(is_open=False)
_PROCESSES = Path("/proc")


def by_lock(locks: Mapping[str, Path]) -> dict[str, Owner]:
    """A session is open while a process holds an exclusive `flock` on its lock file, and closed if there is no file.

    The locks are read from the kernel's list, which only Linux has: even trying one could keep it from the agent.
    On macOS, a lock file that no process has open is not held. Windows tells nothing, and agents lock otherwise there.
    """
    if is_windows():
        return {}
    owners, inodes = {}, {}
    for session_id, lock in locks.items():
        try:
            inodes[session_id] = str(lock.stat().st_ino)
        except FileNotFoundError:
            owners[session_id] = _CLOSED
        except (OSError, ValueError):  # The id may be no valid name.
            continue
    if not is_linux():
        unheld = by_open_file({key: locks[key] for key in inodes}) if inodes else {}
        return owners | {key: owner for key, owner in unheld.items() if owner == _CLOSED}
    with suppress(OSError):
        held = _lock_holders() if inodes else {}
        owners |= {key: Owner(inode in held, held.get(inode) or None) for key, inode in inodes.items()}
    return owners


def by_open_file(files: Mapping[str, Path]) -> dict[str, Owner]:
    """A session is closed if no process has its file open, which Windows cannot tell.

    A database holds other sessions too, so one in an open file is not known to be open, although it has a pid.
    """
    held = processes.open_files()
    if held is None:
        return {}
    pids = {path: held.get(real_path(path)) for path in set(files.values())}
    return {key: Owner(None, pids[path]) if pids[path] else _CLOSED for key, path in files.items()}


def by_pid(session_ids: Iterable[str], claims: Iterable[tuple[str, int, float | None]]) -> dict[str, Owner]:
    """A session is open while a process that claimed it runs. A claim is a session's id, a pid and a Unix time.

    A killed process leaves its claim behind, and a process that started after that time has only been given its pid.
    """
    owners = dict.fromkeys(session_ids, _CLOSED)
    unknown = set()
    for session_id, pid, claimed_at in claims:
        has_run = session_id in owners and processes.has_run_since(pid, claimed_at)
        if has_run:
            owners[session_id] = Owner(True, pid)
        elif has_run is None:
            unknown.add(session_id)
    return {key: owner for key, owner in owners.items() if owner.is_open or key not in unknown}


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

    Outside Linux an agent keeps its interpreter's name, so nothing is known of a folder in which any interpreter runs.
    """
    found = processes.agent_processes(names, scripts)
    if found is None:
        return {}
    oldest = {process.cwd: process for process in sorted(found, reverse=True) if process.is_certain}
    busy = {process.cwd for process in found}
    if not busy:
        return dict.fromkeys(files, _CLOSED)
    owners = {}
    for session_id, path in files.items():
        with suppress(OSError, ValueError):
            if (cwd := cwd_of(path)) is None:
                continue
            if cwd not in busy and is_absolute(cwd):
                cwd = real_path(cwd)
            if cwd not in busy:
                owners[session_id] = _CLOSED
            elif cwd in oldest and _was_written_last(path, since=oldest[cwd].started):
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


def _was_written_last(path: Path, since: float) -> bool:
    written = path.stat().st_mtime
    return written >= since and all(other.stat().st_mtime <= written for other in path.parent.glob(f"*{path.suffix}"))
