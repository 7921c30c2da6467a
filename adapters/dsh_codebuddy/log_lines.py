"""Finds CodeBuddy's logs, and reads their lines with the signs of trouble that each shows."""

import codecs
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from dsh_codebuddy.records import folder_name

_LINE_START = re.compile(r"\[(?P<time>[^\]]{12,60})\](?:\s*\[\w+\]\s*\[pid=(?P<pid>\d+)\])?")

# The time is written as the user's locale has it. These are the words for the halves of a day, where it has any.
_MORNING = re.compile(r"a\.?\s?m\b|a\. m\.|上午|凌晨|午前|오전|π\.μ|ص|\bPG\b", re.IGNORECASE)
_AFTERNOON = re.compile(r"p\.?\s?m\b|p\. m\.|下午|晚上|午後|오후|μ\.μ|م|\bPTG\b", re.IGNORECASE)
_MONTH_FIRST = re.compile(r"\d+/\d+/\d+,? [\d:]+\s[AP]M")
_BUDDHIST_ERA = 543

_SESSION_ID = re.compile(r"""\bsession(?:_?[iI]d)?["']?[=:]\s?["']?([\w-]+)""")

_COLOUR = re.compile(r"\x1b\[[\d;]*m")

_ENCODING_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

_SIGN_PATTERNS: Mapping[str, tuple[str, ...]] = {
    "parked": (r"\broute=parkInQueue\b", r"\bhasWaiter=false\b"),
    "taken": (r"\broute=resolveWaiter\b",),
    "deferred": (r"\broute=deferUntilIdle:resolveWaiter\b",),
    "no-state": (r"No state found for connectionId",),
    "stop": (r"""\bfinish_reason=\\?["']?stop\b(?!.*\bagent=unknown\b)""",),  # That is a request for a title.
    "tool-calls": (r"""\bfinish_reason=\\?["']?tool_calls\b""",),
    "closed": (r"sendToClient:", r"SSE is closed"),
    "no-stream": (r"sendToClient: No stream ID found for request",),
    "write-failed": (r"diagnostic log write failed", r"\bEPERM\b"),
    "dropped": (r"\bdroppedLines\b",),
}
"""A line shows a sign if it matches all of the sign's patterns."""

_SIGNS = {sign: [re.compile(pattern) for pattern in patterns] for sign, patterns in _SIGN_PATTERNS.items()}

_TAIL_BYTES = 2 << 20

_CLOCK_SKEW = timedelta(seconds=1)


class LogFile(NamedTuple):
    """A log's absolute `path`, and the path as the user `typed` it, which results use."""

    path: Path
    typed: Path

    def sibling(self, name: str) -> "LogFile":
        return LogFile(self.path.with_name(name), self.typed.with_name(name))

    def older_part(self) -> "LogFile":
        return self.sibling(f"{self.path.name}.1")


class Line(NamedTuple):
    """A line that the host wrote. `number` counts back from -1 if the file's start was not read."""

    file: Path
    number: int
    time: datetime
    pid: str | None
    session: str | None
    signs: frozenset[str]
    text: str


class _Tail(NamedTuple):
    """The end of a log. `skipped` counts echoes of a tool's output, and lines that do not begin with a time."""

    lines: list[Line]
    skipped: int
    is_whole: bool
    ends_in_echo: bool


def newest_logs(folders: Collection[Path]) -> list[Path]:
    """Return the newest log of the project of each of these folders of sessions. Its first line names the project."""
    newest: dict[Path, Path] = {}
    for projects in {folder.parent for folder in folders}:
        for log in sorted(projects.parent.glob("logs/????-??-??/*.log")):
            with suppress(OSError), log.open(encoding="utf-8-sig", errors="replace") as file:
                label, _, cwd = file.readline(4096).strip().partition(": ")
                if label == "Workspace Path":
                    newest[projects / folder_name(cwd)] = log
    return sorted(newest[folder] for folder in folders if folder in newest)


def read_tail(log: LogFile) -> _Tail:
    texts, is_whole = _read_texts(log.path)
    lines: list[Line] = []
    skipped = 0
    echo_time: datetime | None = None
    for number, text in enumerate(texts, 1 if is_whole else -len(texts)):
        if not text or (number == 1 and text.startswith("Workspace Path: ")):
            continue
        start = _LINE_START.match(text)
        time = _parse_time(start["time"]) if start else None
        # A tool that prints a log adds lines which look like the host's own, but are older than the echo.
        if not start or not time or (echo_time and time < echo_time - _CLOCK_SKEW):
            skipped += 1
        elif _is_echo(text):
            skipped += 1
            echo_time = time
        else:
            echo_time = None
            session = _SESSION_ID.search(text)
            session_id = session[1] if session else None
            lines.append(Line(log.typed, number, time, start["pid"], session_id, _signs_in(text), text))
    return _Tail(lines, skipped, is_whole, ends_in_echo=echo_time is not None)


def _read_texts(path: Path) -> tuple[list[str], bool]:
    """Return the last lines of a file without their colours, and whether they are the whole file."""
    with path.open("rb") as file:
        encoding = _ENCODING_BY_BOM.get(file.read(2), "utf-8")
        size = file.seek(0, os.SEEK_END)
        offset = file.seek(max(0, size - _TAIL_BYTES) & ~1)  # UTF-16 needs an even offset.
        content = file.read(_TAIL_BYTES + 1).decode(encoding, errors="replace").removeprefix("\ufeff")
    texts = re.split(r"\r*\n|\r", content.rstrip("\r\n"))
    if offset > 0:
        del texts[0]  # Its start is cut off.
    return [_COLOUR.sub("", text).replace("\xa0", " ").strip() for text in texts], offset == 0


def _parse_time(text: str) -> datetime | None:
    """Return the time without a zone: it is in the host's own, which the log does not name."""
    fields = re.findall(r"\d+", text)
    year_at = next((at for at in (0, 2, 5) if len(fields) >= 6 and len(fields[at]) == 4), None)
    if year_at is None:
        return None
    numbers = list(map(int, fields[:6]))
    date, (hour, minute, second) = (numbers[3:], numbers[:3]) if year_at == 5 else (numbers[:3], numbers[3:])
    year, month, day = date if year_at == 0 else reversed(date)
    if year_at and (month > 12 or (day <= 12 and _MONTH_FIRST.match(text))):
        month, day = day, month
    if (is_afternoon := _AFTERNOON.search(text)) or _MORNING.search(text):
        hour = hour % 12 + (12 if is_afternoon else 0)
    year -= _BUDDHIST_ERA if year > 2500 else 0
    microseconds = int(fields[6][:6].ljust(6, "0")) if fields[6:] and f".{fields[6]}" in text else 0
    try:
        return datetime(year, month, day, hour, minute, second, microseconds)  # noqa: DTZ001
    except (ValueError, OverflowError):
        return None


def _is_echo(text: str) -> bool:
    """Return whether the line repeats a tool's output."""
    return "content=" in text.partition("ProcessOutput")[2]


def _signs_in(text: str) -> frozenset[str]:
    return frozenset(sign for sign, patterns in _SIGNS.items() if all(pattern.search(text) for pattern in patterns))
