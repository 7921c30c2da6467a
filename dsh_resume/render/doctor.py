"""What `doctor` found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsh_resume.ops.times import local_time
from dsh_resume.render.table import cut
from dsh_resume.render.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.ops.health.diagnosis import Diagnosis
    from dsh_resume.ops.health.doctor import Checkup
    from dsh_resume.sdk.health import Finding

_STATES = {"healthy": "green", "running": "cyan", "waiting": "yellow"}
_LEVELS = {"problem": styled("Problem: ", "red"), "warning": styled("Warning: ", "yellow"), "info": ""}


def checkup_lines(checkup: Checkup, width: int) -> Iterator[str]:
    for finding in checkup.findings:
        yield from finding_lines(finding, width)
    for session in checkup.sessions:
        # Among many sessions, those with nothing to tell are only counted.
        if len(checkup.sessions) == 1 or _is_notable(session):
            yield ""
            yield from _session_lines(session, width)
    if len(checkup.sessions) > 1:
        counts = Counter(session.state for session in checkup.sessions)
        yield ""
        yield f"{len(checkup.sessions):,} sessions: {', '.join(f'{n:,} {state}' for state, n in counts.most_common())}."


def finding_lines(finding: Finding, width: int, indent: str = "") -> Iterator[str]:
    yield joined(indent, _LEVELS[finding.level], one_line(finding.message))
    evidence = (finding.line and f"line {finding.line}", finding.time and local_time(finding.time), finding.text)
    if shown := ", ".join(one_line(piece) for piece in evidence if piece):
        yield styled(f"{indent}  {cut(shown, width - len(indent) - 2)}", "dim")
    if finding.next:
        yield f"{indent}  Next: {finding.next}"


def _is_notable(session: Diagnosis) -> bool:
    return session.state != "healthy" or bool(session.live) or any(each.level != "info" for each in session.findings)


def _session_lines(session: Diagnosis, width: int) -> Iterator[str]:
    about = cut(one_line(f"{session.adapter} {session.session_id} {session.title}"), width - len(session.state) - 2)
    yield joined(styled(session.state, _STATES.get(session.state, "red")), f"  {about}")
    for finding in session.findings:
        yield from finding_lines(finding, width, "  ")
    if session.processes:
        yield "  Process: " + " < ".join(f"{one_line(each.name)} ({each.pid})" for each in session.processes)
    if session.next:
        yield f"  Next: {session.next}"
