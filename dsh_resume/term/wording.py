"""Puts counts, times and ids into words."""

from datetime import datetime, timedelta
from pathlib import Path

SHORT_ID = 12
"""How much of a snapshot id people are shown."""

SHORT_SESSION_ID = 13
"""And of a session's: the first two groups of a UUID."""

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def shortened(text: str, width: int) -> str:
    """On one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def ago(elapsed: timedelta) -> str:
    seconds = elapsed.total_seconds()
    return next((f"{counted(int(seconds // size), unit)} ago" for unit, size in _UNITS if seconds >= size), "just now")


def local_time(time: datetime | None) -> str:
    try:
        return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else ""
    except (OverflowError, ValueError, OSError):
        return ""


def from_home(path: str) -> str:
    home = str(Path.home())
    return "~" + path.removeprefix(home) if path.startswith(home.rstrip("/") + "/") and home != "/" else path
