"""Whether a Codex process has a thread loaded."""

import sys
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def is_loaded(home: Path, thread: str) -> bool | None:
    """`None` if it cannot be known, as with releases that keep no locks. The lock file outlives a killed holder."""
    locks = home / "thread-writer-locks"
    if sys.platform == "win32" or not locks.is_dir() or Path(thread).name != thread:
        return None
    try:
        with (locks / f"{thread}.lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Closing the file releases it at once.
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return None
    return False
