"""Which threads a Codex process has loaded."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def loaded(home: Path, threads: Iterable[str]) -> dict[str, bool]:
    """Empty if it cannot be known, as with releases that keep no locks. A lock file outlives a killed holder.

    The kernel's list is read, because even trying a lock for a moment could make Codex fail to get it.
    """
    folder = home / "thread-writer-locks"
    try:
        held = _held()
        names = {file.name for file in folder.iterdir()}
    except OSError:
        return {}
    found = dict.fromkeys(threads, False)
    for thread in (thread for thread in found if f"{thread}.lock" in names):
        with suppress(FileNotFoundError):
            found[thread] = str((folder / f"{thread}.lock").stat().st_ino) in held
    return found


def holder(home: Path, thread: str) -> int | None:
    """The pid of the process that has this thread loaded."""
    with suppress(OSError):
        inode = (home / "thread-writer-locks" / f"{thread}.lock").stat().st_ino
        return _held().get(str(inode)) or None
    return None


def _held() -> dict[str, int]:
    """Pids by inode. The device is left out: on overlays and btrfs the list has another than `stat` gives."""
    locks = (line.split() for line in Path("/proc/locks").read_text("ascii").splitlines())
    return {f[5].rpartition(":")[2]: max(0, int(f[4])) for f in locks if f[1] == "FLOCK" and f[3] == "WRITE"}
