"""Names the operating system. Each call asks anew, so that a test can stage the facts of another."""

import errno
import io
import sys

NAME = sys.platform

_SHARING_VIOLATION = 32


def is_linux() -> bool:
    return NAME == "linux"


def is_macos() -> bool:
    return NAME == "darwin"


def is_windows() -> bool:
    return NAME == "win32"


def is_closed_pipe(error: OSError) -> bool:
    """Return whether a write failed because its reader has left, which Windows calls an invalid argument."""
    return isinstance(error, BrokenPipeError) or (is_windows() and error.errno == errno.EINVAL)


def is_in_use(error: OSError) -> bool:
    """Return whether Windows refused because another process has the file open, which Python calls a denial."""
    return getattr(error, "winerror", None) == _SHARING_VIOLATION


def prepare_streams() -> None:
    """Have output never fail on a character, and make pipes UTF-8 on Windows, which gives them an old code page."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            errors = stream.errors if stream is sys.stdin else "backslashreplace"
            stream.reconfigure(encoding="utf-8" if is_windows() else None, errors=errors)
