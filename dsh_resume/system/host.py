"""Names the operating system. Each call asks anew, so that a test can stage the facts of another."""

import io
import sys

NAME = sys.platform


def is_linux() -> bool:
    return NAME == "linux"


def is_macos() -> bool:
    return NAME == "darwin"


def is_windows() -> bool:
    return NAME == "win32"


def prepare_streams() -> None:
    """Have output never fail on a character, and make pipes UTF-8 on Windows, which gives them an old code page."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            errors = stream.errors if stream is sys.stdin else "backslashreplace"
            stream.reconfigure(encoding="utf-8" if is_windows() else None, errors=errors)
