"""Times as people are shown them."""

from datetime import datetime


def local_time(time: datetime | None) -> str:
    try:
        return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else ""
    except (OverflowError, ValueError, OSError):
        return ""
