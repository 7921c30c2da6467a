"""`dsh doctor`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import PROBLEMS, adapter_option, asking, command, session_option
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.diagnosis import Diagnosis
    from dsh_resume.ops.doctor import Checkup
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.sdk.health import Finding


@command("dsh doctor", "dsh doctor --session 3f2a", "dsh doctor --port 3000")
@adapter_option("Only this agent.")
@session_option
@click.option("--all", "everywhere", is_flag=True, help="The sessions of every project.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Tell whether this process is an agent's task.")
@click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="The same, for whatever listens there.")
@click.option("--log", type=click.Path(path_type=Path), metavar="FILE", help="Read an agent host's log instead.")
def doctor(
    runtime: Runtime,
    console: Console,
    *,
    adapter: str | None,
    session: str | None,
    everywhere: bool,
    pid: int | None,
    port: int | None,
    log: Path | None,
) -> int:
    """Tell what state each session is in, and what to do next.

    It also checks the set-up. It only reads, and exits with 3 if it finds a problem.
    """
    if log:
        return host_log.diagnose(console, log)
    from dsh_resume.ops import doctor as ops
    from dsh_resume.ops.doctor_autosave import check_autosave

    if sum((session is not None, everywhere, pid is not None, port is not None)) > 1:
        raise click.UsageError("Give only one of --session, --all, --pid and --port.")
    if pid or port:
        checkup = ops.check_process(runtime, adapter, pid=pid, port=port)
    elif session is not None:
        checkup = asking(console, lambda chosen: ops.check_session(runtime, adapter, chosen), session)
    else:
        checkup = ops.check_sessions(runtime, adapter, everywhere=everywhere)
        checkup = ops.Checkup(checkup.sessions, (*checkup.findings, *check_autosave(runtime, adapter)))
    console.result(checkup, checkup_lines(checkup, console.width))
    return PROBLEMS if checkup.has_problems else 0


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
