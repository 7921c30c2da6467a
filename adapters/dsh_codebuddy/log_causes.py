"""Finds out from CodeBuddy's log why sessions are stuck. A capped log is full, and the host fails to rotate it.

Only `undelivered` is tested on a real log, of CodeBuddy 2.163. The others are tested on logs that we made, and their
thresholds are our own choice. CodeBuddy Code does not write the lines of `log-capped`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from dsh_codebuddy.log_lines import Line, LogFile, read_tail
from dsh_resume.sdk.host_log import Cause, HostLogDiagnosis, HostLogEvidence, HostLogFinding, notes_on_reading

_FULL_SIZES = range(9 << 20, 11 << 20)
"""The sizes in bytes that count as about 10 MiB."""

_MAX_EVIDENCE_LENGTH = 400

_MAX_SIBLINGS = 8

_RECENT = timedelta(minutes=1)


class _Cause(NamedTuple):
    """A known cause of trouble, and the signs by which it is recognised.

    It is found when at least `times` lines show `sign`, and as many show each other sign as it `needs`.
    Only lines after the last of `reset_by` count, and `sign` counts only after the last of `outdated_by`.
    The signs in `confirmed_by`, and a `counter` that rises, add to the evidence.
    The sign in `preceded_by` must show too, but in any line.
    """

    kind: Cause
    sign: str
    message: str
    advice: str
    times: int = 1
    needs: tuple[tuple[str, int], ...] = ()
    reset_by: tuple[str, ...] = ()
    outdated_by: tuple[str, ...] = ()
    confirmed_by: tuple[tuple[str, int], ...] = ()
    counter: str | None = None
    preceded_by: str | None = None


_UNDELIVERED = _Cause(
    kind="undelivered",
    sign="stop",
    message="The work is done, but the answer was not delivered: the client's connection was closed.",
    advice="Reopen the session in the client to read the answer. Do not send the prompt again.",
    needs=(("closed", 3),),
    reset_by=("taken",),
    outdated_by=("tool-calls",),
)

_SESSION_CAUSES = (
    _Cause(
        kind="parked",
        sign="parked",
        message="Prompts went into a queue that nothing is waiting on.",
        advice="Reopen the session in the client, and send nothing more.",
        reset_by=("taken", "deferred"),
        confirmed_by=(("no-state", 3),),
        counter="queueLen",
    ),
    _UNDELIVERED,
    # Newer releases say only once that a connection is closed, and then that an answer has nowhere to go.
    _UNDELIVERED._replace(needs=(("no-stream", 1),), preceded_by="closed", confirmed_by=(("closed", 1),)),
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


class _LineGroup(NamedTuple):
    """The lines that may concern one session. With `owns_all`, even those that name no session must be its own."""

    session: str | None
    lines: Sequence[Line]
    owns_all: bool


def diagnose(log: LogFile) -> HostLogDiagnosis | None:
    """Return what the end of a log shows, or `None` if it is not CodeBuddy's."""
    tail = read_tail(log)
    if tail.skipped and not tail.lines and not tail.ends_in_echo:
        return None
    matches = (_match(cause, group) for group in _group_by_session(tail.lines) for cause in _SESSION_CAUSES)
    findings = list({(finding.kind, finding.session_id): finding for finding in matches if finding}.values())
    if capped := _match_capped(log, tail.lines):
        findings.append(capped)
    notes = notes_on_reading(is_whole=tail.is_whole, skipped=tail.skipped, is_full=not capped and _is_full(log))
    return HostLogDiagnosis(str(log.typed), len(tail.lines), findings, notes)


def _group_by_session(lines: Sequence[Line]) -> Iterator[_LineGroup]:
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
    if cause.preceded_by and not _showing(group.lines, cause.preceded_by):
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


def _showing(lines: Sequence[Line], sign: str) -> list[Line]:
    return [line for line in lines if sign in line.signs]


def _after_last(lines: Sequence[Line], signs: Sequence[str]) -> Sequence[Line]:
    """Return the lines after the last one that shows any of the signs."""
    start = max((position for position, line in enumerate(lines, 1) if line.signs.intersection(signs)), default=0)
    return lines[start:]


def _evidence(line: Line) -> HostLogEvidence:
    time = line.time.isoformat(timespec="milliseconds")
    return HostLogEvidence(str(line.file), line.number, time, line.text[:_MAX_EVIDENCE_LENGTH])


def _describe_rise(counter: str | None, lines: Sequence[Line]) -> str:
    """Return a sentence to append if the counter rises in these lines and never falls, and otherwise nothing."""
    if not counter:
        return ""
    pattern = re.compile(rf'{counter}"?[=:] ?(\d{{1,15}})')
    matches = (pattern.search(line.text) for line in sorted(lines, key=lambda line: line.time))
    values = [int(match[1]) for match in matches if match]
    if values and values == sorted(values) and values[0] < values[-1]:
        return f" {counter} only rises, from {values[0]:,} to {values[-1]:,}."
    return ""


def _match_capped(log: LogFile, lines: Sequence[Line]) -> HostLogFinding | None:
    """Return a finding if the log is capped.

    Every log is full just before it rotates, so a write must also have failed since about the time of its last line.
    """
    if not lines or not _is_full(log):
        return None
    recent = [line for line in (*lines, *_sibling_lines(log)) if line.signs and lines[-1].time - line.time <= _RECENT]
    return _match(_CAPPED, _LineGroup(None, recent, owns_all=True))


def _sibling_lines(log: LogFile) -> Iterator[Line]:
    """Yield the lines of the newest logs beside this one, except those that are about another log.

    When the host cannot write a log, it reports that in the others.
    """
    folder, name = log.path.parent, log.path.name
    paths = (path for path in folder.glob("*.log") if path.name != name and path.is_file())
    siblings = sorted(paths, key=lambda path: (path.stat().st_mtime, path))
    this_log = re.compile(rf"(?<![\w.-]){re.escape(name)}")
    for sibling in siblings[-_MAX_SIBLINGS:]:
        with suppress(OSError):
            lines = read_tail(log.sibling(sibling.name)).lines
            yield from (line for line in lines if this_log.search(line.text) or ".log" not in line.text)


def _is_full(log: LogFile) -> bool:
    return all(path.is_file() and path.stat().st_size in _FULL_SIZES for path in (log.path, log.older_part().path))
