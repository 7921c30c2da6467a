"""`doctor --log` and `repair --log`: finds in a host's log why sessions are stuck, and moves a capped log aside."""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from os.path import lexists
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note

HEAD = r"\[(?P<time>\d{4}[/-]\d\d?[/-]\d\d?[ T]\d\d?:\d\d:\d\d(?:\.\d+)?)[^\]]*\](?:\s*\[\w+\]\s*\[pid=(?P<pid>\d+)\])?"

SESSION = r"""\bsession(?:_?[iI]d)?["']?[=:]\s?["']?([\w-]+)"""

ECHO = ("ProcessOutput", "content=")

SIGNS: Mapping[str, tuple[str, ...]] = {
    "parked": (r"\broute=parkInQueue\b", r"\bhasWaiter=false\b"),
    "taken": (r"\broute=resolveWaiter\b",),
    "no-state": (r"No state found for connectionId",),
    "stop": (r"""\bfinish_reason=\\?["']?stop\b""",),
    "tool-calls": (r"""\bfinish_reason=\\?["']?tool_calls\b""",),
    "closed": (r"sendToClient:", r"SSE is closed"),
    "write-failed": (r"diagnostic log write failed", r"\bEPERM\b"),
    "dropped": (r"\bdroppedLines\b",),
}
"""A line shows a sign if it matches all of its patterns."""


class Cause(NamedTuple):
    """Found when `sign` stands `times` times, with as many of each other sign as it `needs`.

    Only lines after the last of `reset_by` count, and `sign` only after the last of `outdated_by`.
    The signs of `confirmed_by` and a `counter` that rises add to the evidence.
    """

    kind: str
    sign: str
    message: str
    advice: str
    times: int = 1
    needs: tuple[tuple[str, int], ...] = ()
    reset_by: tuple[str, ...] = ()
    outdated_by: tuple[str, ...] = ()
    confirmed_by: tuple[tuple[str, int], ...] = ()
    counter: str | None = None


CAUSES = (
    Cause(
        "parked",
        "parked",
        "Prompts went into a queue that nothing is waiting on.",
        "Reopen the session in the client, and send nothing more.",
        reset_by=("taken",),
        confirmed_by=(("no-state", 3),),
        counter="queueLen",
    ),
    Cause(
        "undelivered",
        "stop",
        "The work is done, but the answer did not get out: the client's connection was closed.",
        "Reopen the session in the client to read the answer. Do not send the prompt again.",
        needs=(("closed", 3),),
        reset_by=("taken",),
        outdated_by=("tool-calls",),
    ),
    Cause(
        "looping",
        "tool-calls",
        "The model asks for tools over and over, and never gives a final answer.",
        "Look at the calls in the client, since a long turn logs the same. If they repeat, cancel the turn.",
        times=20,
        reset_by=("stop", "taken"),
    ),
)

CAPPED = Cause(
    "log-capped",
    "write-failed",
    "The log is full and the host cannot rotate it, so newer lines are lost.",
    "Run `dsh repair --log` on this file: it renames the log and its older part aside.",
    confirmed_by=(("dropped", 1),),
    counter="droppedLines",
)

FULL = range(9 << 20, 11 << 20)
"""The sizes in bytes that count as about 10 MiB."""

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
    with os_errors(f"read {file}"):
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


_TEXT, _SIBLINGS = 400, 8

_RECENT = timedelta(minutes=1)


class Evidence(Struct, frozen=True):
    """A negative `line` counts from the file's end. `time` is the host's local time."""

    file: str
    line: int
    time: str
    text: str


class LogFinding(Struct, frozen=True):
    kind: str
    session_id: str | None
    message: str
    evidence: list[Evidence]
    advice: str


class LogDiagnosis(Struct, frozen=True):
    """`lines` counts those that were weighed."""

    log: str
    lines: int
    findings: list[LogFinding]
    notes: list[Note]


class Renamed(Struct, frozen=True):
    old: str
    new: str


class LogRepair(Struct, frozen=True):
    """Under a dry run, `renamed` is the plan and `changed` is false."""

    log: str
    changed: bool
    renamed: list[Renamed]


def diagnose_log(log: Path) -> LogDiagnosis:
    tail = read_tail(log)
    if tail.skipped and not tail.lines and not tail.echoes:
        hint = "Name a log whose lines begin like `[2026/9/29 22:53:00.208] [Info] [pid=1]`."
        raise DshError(f"{log} does not look like an agent host's log.", hint=hint)
    findings = [found for group in _by_session(tail.lines) for cause in CAUSES if (found := _match(cause, *group))]
    notes = []
    if not tail.whole:
        notes.append(Note("log-tail", "Only the log's last 2 MiB were read."))
    if tail.skipped:
        message = f"Lines that echo a tool's output or have no time are no evidence: {tail.skipped:,} skipped."
        notes.append(Note("log-skipped", message))
    if capped := _capped(log, tail.lines):
        findings.append(capped)
    elif _is_full(log):
        notes.append(Note("log-full", "The log and its older part are full, but no recent write is seen to fail."))
    return LogDiagnosis(str(log), len(tail.lines), findings, notes)


def repair_log(log: Path, *, dry_run: bool) -> LogRepair:
    if not any(finding.kind == CAPPED.kind for finding in diagnose_log(log).findings):
        return LogRepair(str(log), False, [])
    # The older part goes first: if the host holds the log open, that alone lets it rotate again.
    files = (_older(log), log)
    with os_errors(f"rename {log} aside"):
        suffix = next(f".capped-{n}" for n in count(1) if not any(lexists(f"{file}.capped-{n}") for file in files))
    renamed: list[Renamed] = []
    for file in files:
        if not dry_run:
            done = "".join(f" ({each.old} is now {each.new})" for each in renamed)
            with os_errors(f"rename {file} to {file}{suffix}{done}"):
                file.rename(f"{file}{suffix}")
        renamed.append(Renamed(str(file), f"{file}{suffix}"))
    return LogRepair(str(log), not dry_run, renamed)


def _by_session(lines: Sequence[Line]) -> Iterator[tuple[str | None, list[Line], bool]]:
    """Each session, its lines with its processes' unnamed ones, and whether those can only be its own."""
    sessions: dict[str | None, dict[str, None]] = defaultdict(dict)
    for line in lines:
        if line.session:
            sessions[line.pid][line.session] = None
    signed = [line for line in lines if line.signs]
    for name in dict.fromkeys(name for names in sessions.values() for name in names):
        pids = {pid for pid, names in sessions.items() if name in names}
        own = [line for line in signed if line.session == name or (not line.session and line.pid in pids)]
        yield name, own, all(len(sessions[pid]) == 1 for pid in pids)
    claimed = {pid for pid, names in sessions.items() if len(names) == 1}
    for pid in dict.fromkeys(line.pid for line in signed if line.pid not in claimed):
        yield None, [line for line in signed if line.pid == pid], False


def _match(cause: Cause, session: str | None, lines: Sequence[Line], alone: bool) -> LogFinding | None:
    lines = _after(lines, cause.reset_by)
    hits = [e for e in _showing(_after(lines, cause.outdated_by), cause.sign) if alone or e.session == session]
    if len(hits) < cause.times or any(len(_showing(lines, sign)) < least for sign, least in cause.needs):
        return None
    others = [(_showing(lines, sign), least) for sign, least in (*cause.needs, *cause.confirmed_by)]
    groups = [hits, *(found for found, least in others if len(found) >= least)]
    shown = dict.fromkeys(line for group in groups for line in (group[0], group[-1]))
    evidence = [
        Evidence(str(each.file), each.number, each.time.isoformat(timespec="milliseconds"), each.text[:_TEXT])
        for each in sorted(shown, key=lambda line: (line.time, line.number))
    ]
    behind = dict.fromkeys(line for group in groups for line in group)
    message = f"{cause.message} Lines that show it: {len(behind):,}.{_rise(cause.counter, list(behind))}"
    return LogFinding(cause.kind, session, message, evidence, cause.advice)


def _showing(lines: Sequence[Line], sign: str) -> list[Line]:
    return [line for line in lines if sign in line.signs]


def _after(lines: Sequence[Line], signs: Sequence[str]) -> Sequence[Line]:
    return lines[max((n for n, line in enumerate(lines, 1) if line.signs.intersection(signs)), default=0) :]


def _rise(counter: str | None, lines: Sequence[Line]) -> str:
    if not counter:
        return ""
    pattern = re.compile(rf'{counter}"?[=:] ?(\d{{1,15}})')
    values = [int(found[1]) for line in sorted(lines, key=lambda e: e.time) if (found := pattern.search(line.text))]
    rising = values and values == sorted(values) and values[0] < values[-1]
    return f" {counter} only rises, from {values[0]:,} to {values[-1]:,}." if rising else ""


def _capped(log: Path, own: Sequence[Line]) -> LogFinding | None:
    """Every log is full just before it rotates, so a write must have failed since about its last line."""
    if not own or not _is_full(log):
        return None
    recent = [line for line in (*own, *_sibling_lines(log)) if line.signs and own[-1].time - line.time <= _RECENT]
    return _match(CAPPED, None, recent, True)


def _sibling_lines(log: Path) -> Iterator[Line]:
    """A log that cannot be written has its failures told in those beside it. Lines about another log are left out."""
    with os_errors(f"list {log.parent}"):
        siblings = [(e.stat().st_mtime, e) for e in log.parent.glob("*.log") if e.name != log.name and e.is_file()]
    this = re.compile(rf"(?<![\w.-]){re.escape(log.name)}")
    for _, sibling in sorted(siblings)[-_SIBLINGS:]:
        with suppress(DshError):
            yield from (e for e in read_tail(sibling).lines if this.search(e.text) or ".log" not in e.text)


def _older(log: Path) -> Path:
    return log.with_name(f"{log.name}.1")


def _is_full(log: Path) -> bool:
    with os_errors(f"read {log}"):
        return all(file.is_file() and file.stat().st_size in FULL for file in (log, _older(log)))
