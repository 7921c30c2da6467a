"""Puts counts, times, ids and paths into words."""

import os
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

SHORT_ID = 12
"""How many characters of a snapshot id people are shown."""

SHORT_SESSION_ID = 13
"""How many characters of a session id people are shown: the first two groups of a UUID."""

TITLE_SUFFIX = re.compile(r" \((from [^()]+|repaired)\)$")
"""What a restore adds to a session's title."""

_SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60}


def shortened(text: str, width: int) -> str:
    """Return the text as one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def without_suffix(title: str) -> str:
    return TITLE_SUFFIX.sub("", title)


def counted(n: int, noun: str) -> str:
    """Return a number with its noun, such as `1 turn` or `1,200 turns`."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 10) -> str:
    """Return the first names with commas between them, and the number of the others."""
    more = f", and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def ago(elapsed: timedelta) -> str:
    """Say how long ago something was, in the largest unit that fits, such as `3 hours ago`."""
    seconds = elapsed.total_seconds()
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= unit_seconds:
            return f"{counted(int(seconds // unit_seconds), unit)} ago"
    return "just now"


def local_time(time: datetime | None) -> str:
    """Format a time in this machine's zone, to the minute. The result is empty if the time is unknown or invalid."""
    try:
        return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else ""
    except (OverflowError, ValueError, OSError):
        return ""


def from_home(path: str) -> str:
    """Return the path with `~` for the home folder, if it is inside that."""
    home = str(Path.home())
    if home != os.sep and path.startswith(home.rstrip(os.sep) + os.sep):
        return "~" + path.removeprefix(home)
    return path
