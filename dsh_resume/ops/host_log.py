"""Reads an agent host's log to find out why sessions are stuck, and renames a log that is capped.

A capped log is one that is full, and that the host fails to rotate.
"""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note
from dsh_resume.ops.runtime import Runtime, StrPath, using

_LINE_START = re.compile(
    r"\[(?P<time>\d{4}[/-]\d\d?[/-]\d\d?[ T]\d\d?:\d\d:\d\d(?:\.\d+)?)[^\]]*\](?:\s*\[\w+\]\s*\[pid=(?P<pid>\d+)\])?"
)

_SESSION_ID = re.compile(r"""\bsession(?:_?[iI]d)?["']?[=:]\s?["']?([\w-]+)""")

_COLOUR = re.compile(r"\x1b\[[\d;]*m")

_ENCODING_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

_SIGN_PATTERNS: Mapping[str, tuple[str, ...]] = {
    "parked": (r"\broute=parkInQueue\b", r"\bhasWaiter=false\b"),
    "taken": (r"\broute=resolveWaiter\b",),
    "no-state": (r"No state found for connectionId",),
    "stop": (r"""\bfinish_reason=\\?["']?stop\b""",),
    "tool-calls": (r"""\bfinish_reason=\\?["']?tool_calls\b""",),
    "closed": (r"sendToClient:", r"SSE is closed"),
    "write-failed": (r"diagnostic log write failed", r"\bEPERM\b"),
    "dropped": (r"\bdroppedLines\b",),
}
"""A line shows a sign if it matches all of the sign's patterns."""

_SIGNS = {sign: [re.compile(pattern) for pattern in patterns] for sign, patterns in _SIGN_PATTERNS.items()}

_FULL_SIZES = range(9 << 20, 11 << 20)
"""The sizes in bytes that count as about 10 MiB."""

_TAIL_BYTES = 2 << 20

_MAX_EVIDENCE_LENGTH = 400

_MAX_SIBLINGS = 8

_CLOCK_SKEW = timedelta(seconds=1)

_RECENT = timedelta(minutes=1)


class _Cause(NamedTuple):
    """A known cause of trouble, and the signs by which it is recognised.

    It is found when at least `times` lines show `sign`, and as many show each other sign as it `needs`.
    Only lines after the last of `reset_by` count, and `sign` counts only after the last of `outdated_by`.
    The signs in `confirmed_by`, and a `counter` that rises, add to the evidence.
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


_SESSION_CAUSES = (
    _Cause(
        kind="parked",
        sign="parked",
        message="Prompts went into a queue that nothing is waiting on.",
        advice="Reopen the session in the client, and send nothing more.",
        reset_by=("taken",),
        confirmed_by=(("no-state", 3),),
        counter="queueLen",
    ),
    _Cause(
        kind="undelivered",
        sign="stop",
        message="The work is done, but the answer was not delivered: the client's connection was closed.",
        advice="Reopen the session in the client to read the answer. Do not send the prompt again.",
        needs=(("closed", 3),),
        reset_by=("taken",),
        outdated_by=("tool-calls",),
    ),
    _Cause(
        kind="looping",
        sign="tool-calls",
        message="The model asks for tools over and over, and never gives a final answer.",
        advice="Look at the calls in the client, since a long turn logs the same. If they repeat, cancel the turn.",
        times=20,
        reset_by=("stop", "taken"),
    ),
)

_CAPPED = _Cause(
    kind="log-capped",
    sign="write-failed",
    message="The log is full and the host cannot rotate it, so newer lines are lost.",
    advice="Run `dsh repair --log` on this file: it renames the log and its older part.",
    confirmed_by=(("dropped", 1),),
    counter="droppedLines",
)


class HostLogEvidence(Struct, frozen=True):
    """A line that supports a finding. A negative `line` counts from the file's end. `time` is the host's local time."""

    file: str
    line: int
    time: str
    text: str


class HostLogFinding(Struct, frozen=True):
    """A known cause of trouble that a host's log shows."""

    kind: str
    session_id: str | None
    message: str
    evidence: list[HostLogEvidence]
    advice: str


class HostLogDiagnosis(Struct, frozen=True):
    """The result of `diagnose_log`. `lines` counts the lines that were examined."""

    log: str
    lines: int
    findings: list[HostLogFinding]
    notes: list[Note]


class HostLogRename(Struct, frozen=True):
    """The old and the new path of a log file."""

    old: str
    new: str


class HostLogRepair(Struct, frozen=True):
    """The result of `repair_log`. In a dry run, `renamed` is the plan and `changed` is false."""

    log: str
    changed: bool
    renamed: list[HostLogRename]


class _LogFile(NamedTuple):
    """A log's absolute `path`, and the path as the user `typed` it, which results use."""

    path: Path
    typed: Path

    def sibling(self, name: str) -> "_LogFile":
        return _LogFile(self.path.with_name(name), self.typed.with_name(name))

    def older_part(self) -> "_LogFile":
        return self.sibling(f"{self.path.name}.1")


class _Line(NamedTuple):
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

    lines: list[_Line]
    skipped: int
    is_whole: bool
    ends_in_echo: bool


class _LineGroup(NamedTuple):
    """The lines that may concern one session. With `owns_all`, even those that name no session must be its own."""

    session: str | None
    lines: Sequence[_Line]
    owns_all: bool


def diagnose_log(log: StrPath, *, runtime: Runtime | None = None) -> HostLogDiagnosis:
    """Look for known causes of stuck sessions in the last 2 MiB of an agent host's log, as `dsh doctor --log` does."""
    with using(runtime) as runtime:
        return _diagnose(_LogFile(runtime.path(log), Path(log)))


def repair_log(log: StrPath, *, dry_run: bool = False, runtime: Runtime | None = None) -> HostLogRepair:
    """Rename a full log that its host fails to rotate, and its older part, as `dsh repair --log` does.

    Nothing is deleted, and any other log is left alone.
    """
    with using(runtime) as runtime:
        file = _LogFile(runtime.path(log), Path(log))
        if not any(finding.kind == _CAPPED.kind for finding in _diagnose(file).findings):
            return HostLogRepair(str(file.typed), changed=False, renamed=[])
        return HostLogRepair(str(file.typed), changed=not dry_run, renamed=_rename(file, dry_run=dry_run))


def _diagnose(log: _LogFile) -> HostLogDiagnosis:
    tail = _read_tail(log)
    if tail.skipped and not tail.lines and not tail.ends_in_echo:
        hint = "Name a log whose lines begin like `[2026/9/29 22:53:00.208] [Info] [pid=1]`."
        raise DshError(f"{log.path} does not look like an agent host's log.", hint=hint)
    matches = (_match(cause, group) for group in _group_by_session(tail.lines) for cause in _SESSION_CAUSES)
    findings = [finding for finding in matches if finding]
    notes = []
    if not tail.is_whole:
        notes.append(Note("log-tail", "Only the log's last 2 MiB were read."))
    if tail.skipped:
        message = f"Lines that echo a tool's output or have no time are not evidence: {tail.skipped:,} were skipped."
        notes.append(Note("log-skipped", message))
    if capped := _match_capped(log, tail.lines):
        findings.append(capped)
    elif _is_full(log):
        notes.append(
            Note("log-full", "The log and its older part are full, but no recent write is known to have failed.")
        )
    return HostLogDiagnosis(str(log.typed), len(tail.lines), findings, notes)


def _rename(log: _LogFile, *, dry_run: bool) -> list[HostLogRename]:
    """Give the log and its older part the first suffix `.capped-N` that is free for both."""
    # The older part goes first: if the host holds the log open, that alone lets it rotate again.
    files = (log.older_part(), log)
    suffixes = (f".capped-{number}" for number in count(1))
    with os_errors(f"rename {log.path}"):
        suffix = next(end for end in suffixes if not any(os.path.lexists(f"{file.path}{end}") for file in files))
    renames: list[HostLogRename] = []
    for file in files:
        if not dry_run:
            so_far = "".join(f" ({rename.old} is now {rename.new})" for rename in renames)
            with os_errors(f"rename {file.path} to {file.path}{suffix}{so_far}"):
                file.path.rename(f"{file.path}{suffix}")
        renames.append(HostLogRename(str(file.typed), f"{file.typed}{suffix}"))
    return renames


def _read_tail(log: _LogFile) -> _Tail:
    texts, is_whole = _read_texts(log.path)
    lines: list[_Line] = []
    skipped = 0
    echo_time: datetime | None = None
    for number, text in enumerate(texts, 1 if is_whole else -len(texts)):
        if not text:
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
            lines.append(_Line(log.typed, number, time, start["pid"], session_id, _signs_in(text), text))
    return _Tail(lines, skipped, is_whole, ends_in_echo=echo_time is not None)


def _read_texts(path: Path) -> tuple[list[str], bool]:
    """Return the last lines of a file without their colours, and whether they are the whole file."""
    with os_errors(f"read {path}"):
        path.stat()  # This raises the real cause if the file cannot be reached.
        if not path.is_file():
            raise DshError(f"{path} is not a file.", hint="Name the host's log file itself.")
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
    whole, _, fraction = text.partition(".")
    year, month, day, hour, minute, second = map(int, re.findall(r"\d+", whole))
    try:
        return datetime(year, month, day, hour, minute, second, int(fraction[:6].ljust(6, "0")))  # noqa: DTZ001
    except ValueError:
        return None


def _is_echo(text: str) -> bool:
    """Return whether the line repeats a tool's output."""
    return "content=" in text.partition("ProcessOutput")[2]


def _signs_in(text: str) -> frozenset[str]:
    return frozenset(sign for sign, patterns in _SIGNS.items() if all(pattern.search(text) for pattern in patterns))


def _group_by_session(lines: Sequence[_Line]) -> Iterator[_LineGroup]:
    """Group the lines that show a sign: a session gets those that name it, and its processes' lines that name none.

    A process that does not serve exactly one session also gets a group of its own.
    """
    sessions_by_pid: dict[str | None, dict[str, None]] = defaultdict(dict)
    for line in lines:
        if line.session:
            sessions_by_pid[line.pid][line.session] = None
    relevant = [line for line in lines if line.signs]
    for session in dict.fromkeys(session for sessions in sessions_by_pid.values() for session in sessions):
        pids = {pid for pid, sessions in sessions_by_pid.items() if session in sessions}
        group = [line for line in relevant if line.session == session or (not line.session and line.pid in pids)]
        yield _LineGroup(session, group, owns_all=all(len(sessions_by_pid[pid]) == 1 for pid in pids))
    dedicated_pids = {pid for pid, sessions in sessions_by_pid.items() if len(sessions) == 1}
    for pid in dict.fromkeys(line.pid for line in relevant if line.pid not in dedicated_pids):
        yield _LineGroup(None, [line for line in relevant if line.pid == pid], owns_all=False)


def _match(cause: _Cause, group: _LineGroup) -> HostLogFinding | None:
    """Return a finding if the lines show the cause. Its evidence is the first and last line of each sign."""
    lines = _after_last(group.lines, cause.reset_by)
    hits = _showing(_after_last(lines, cause.outdated_by), cause.sign)
    if not group.owns_all:
        hits = [line for line in hits if line.session == group.session]
    if len(hits) < cause.times or any(len(_showing(lines, sign)) < minimum for sign, minimum in cause.needs):
        return None
    lines_by_sign = [hits]
    for sign, minimum in (*cause.needs, *cause.confirmed_by):
        showing = _showing(lines, sign)
        if len(showing) >= minimum:
            lines_by_sign.append(showing)
    quoted = dict.fromkeys(line for showing in lines_by_sign for line in (showing[0], showing[-1]))
    evidence = [_evidence(line) for line in sorted(quoted, key=lambda line: (line.time, line.number))]
    supporting = list(dict.fromkeys(line for showing in lines_by_sign for line in showing))
    message = f"{cause.message} Lines that show it: {len(supporting):,}.{_describe_rise(cause.counter, supporting)}"
    return HostLogFinding(cause.kind, group.session, message, evidence, cause.advice)


def _showing(lines: Sequence[_Line], sign: str) -> list[_Line]:
    return [line for line in lines if sign in line.signs]


def _after_last(lines: Sequence[_Line], signs: Sequence[str]) -> Sequence[_Line]:
    """Return the lines after the last one that shows any of the signs."""
    start = max((position for position, line in enumerate(lines, 1) if line.signs.intersection(signs)), default=0)
    return lines[start:]


def _evidence(line: _Line) -> HostLogEvidence:
    time = line.time.isoformat(timespec="milliseconds")
    return HostLogEvidence(str(line.file), line.number, time, line.text[:_MAX_EVIDENCE_LENGTH])


def _describe_rise(counter: str | None, lines: Sequence[_Line]) -> str:
    """Return a sentence to append if the counter rises in these lines and never falls, and otherwise nothing."""
    if not counter:
        return ""
    pattern = re.compile(rf'{counter}"?[=:] ?(\d{{1,15}})')
    matches = (pattern.search(line.text) for line in sorted(lines, key=lambda line: line.time))
    values = [int(match[1]) for match in matches if match]
    if values and values == sorted(values) and values[0] < values[-1]:
        return f" {counter} only rises, from {values[0]:,} to {values[-1]:,}."
    return ""


def _match_capped(log: _LogFile, lines: Sequence[_Line]) -> HostLogFinding | None:
    """Return a finding if the log is capped.

    Every log is full just before it rotates, so a write must also have failed since about the time of its last line.
    """
    if not lines or not _is_full(log):
        return None
    recent = [line for line in (*lines, *_sibling_lines(log)) if line.signs and lines[-1].time - line.time <= _RECENT]
    return _match(_CAPPED, _LineGroup(None, recent, owns_all=True))


def _sibling_lines(log: _LogFile) -> Iterator[_Line]:
    """Yield the lines of the newest logs beside this one, except those that are about another log.

    When the host cannot write a log, it reports that in the others.
    """
    folder, name = log.path.parent, log.path.name
    with os_errors(f"list {folder}"):
        paths = (path for path in folder.glob("*.log") if path.name != name and path.is_file())
        siblings = sorted(paths, key=lambda path: (path.stat().st_mtime, path))
    this_log = re.compile(rf"(?<![\w.-]){re.escape(name)}")
    for sibling in siblings[-_MAX_SIBLINGS:]:
        with suppress(DshError):
            lines = _read_tail(log.sibling(sibling.name)).lines
            yield from (line for line in lines if this_log.search(line.text) or ".log" not in line.text)


def _is_full(log: _LogFile) -> bool:
    with os_errors(f"read {log.path}"):
        return all(path.is_file() and path.stat().st_size in _FULL_SIZES for path in (log.path, log.older_part().path))
