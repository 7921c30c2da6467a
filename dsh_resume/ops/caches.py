"""Files in the cache folder, which may be missing, damaged or unwritable at any time."""

import os
from contextlib import suppress
from pathlib import Path


def write_cache(file: Path, data: bytes) -> bool:
    """Owner-only, and all or nothing. Returns whether it could be written."""
    partial = file.with_suffix(f".{os.getpid()}")
    try:
        file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(mode=0o700, exist_ok=True)
        partial.touch(0o600)
        partial.write_bytes(data)
        partial.replace(file)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True
