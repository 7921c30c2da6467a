"""The last lines of an agent host's log, without those that echo a tool's output."""

import codecs
import os
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError, explained
from dsh_resume.ops.health.host_signs import ECHO, HEAD, SESSION, SIGNS

TAIL = 2 << 20
_HEAD, _SESSION = re.compile(HEAD), re.compile(SESSION)
_SIGNS = {name: [re.compile(each) for each in patterns] for name, patterns in SIGNS.items()}
_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SKEW = timedelta(seconds=1)


class Line(NamedTuple):
    """`number` counts back from -1 if the file's start was not read."""

    file: Path
    number: int
    time: datetime
    pid: str | None
    session: str | None
    signs: frozenset[str]
    text: str


class Tail(NamedTuple):
    """`skipped` counts echoes, and lines that do not begin with a time. With `echoes`, the log ends in one."""

    lines: list[Line]
    skipped: int
    whole: bool
    echoes: bool


def read_tail(file: Path) -> Tail:
    texts, whole = _texts(file)
    lines, skipped, echoed = [], 0, None
    for number, text in enumerate(texts, 1 if whole else -len(texts)):
        head = _HEAD.match(text)
        time = _time(head["time"]) if head else None
        # A tool that prints a log spills lines which look like the host's own, but are older than the echo.
        if not head or not time or (echoed and time < echoed - _SKEW):
            skipped += bool(text)
        elif ECHO[1] in text.partition(ECHO[0])[2]:
            skipped, echoed = skipped + 1, time
        else:
            echoed = None
            signs = frozenset(name for name, patterns in _SIGNS.items() if all(p.search(text) for p in patterns))
            named = _SESSION.search(text)
            lines.append(Line(file, number, time, head["pid"], named[1] if named else None, signs, text))
    return Tail(lines, skipped, whole, echoed is not None)


def _texts(file: Path) -> tuple[list[str], bool]:
    with explained(f"read {file}"):
        file.stat()
        if not file.is_file():
            raise DshError(f"{file} is not a file.", hint="Name the host's log file itself.")
        with file.open("rb") as source:
            encoding = _MARKS.get(source.read(2), "utf-8")
            start = source.seek(max(0, source.seek(0, os.SEEK_END) - TAIL) & ~1)
            text = source.read(TAIL + 1).decode(encoding, errors="replace").removeprefix("\ufeff")
    texts = re.split(r"\r*\n|\r", text.rstrip("\r\n"))
    return [_COLOUR.sub("", each).replace("\xa0", " ").strip() for each in texts[bool(start) :]], not start


def _time(text: str) -> datetime | None:
    """In the host's own zone, which the log does not name."""
    whole, _, fraction = text.partition(".")
    year, month, day, hour, minute, second = map(int, re.findall(r"\d+", whole))
    try:
        return datetime(year, month, day, hour, minute, second, int(fraction[:6].ljust(6, "0")))  # noqa: DTZ001
    except ValueError:
        return None
