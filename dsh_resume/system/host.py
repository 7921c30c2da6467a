"""Names the operating system. Each call asks anew, so that a test can stage the facts of another."""

import sys

NAME = sys.platform


def is_linux() -> bool:
    return NAME == "linux"


def is_macos() -> bool:
    return NAME == "darwin"


def is_windows() -> bool:
    return NAME == "win32"
