"""Defines `dsh doctor`, and prints its findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import PROBLEMS, adapter_option, ask_if_ambiguous, command, session_option
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.diagnosis import SessionDiagnosis
    from dsh_resume.ops.doctor import Checkup
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.sdk.health import Finding

_STATE_COLOURS = {"healthy": "green", "running": "cyan", "waiting": "yellow"}

_LEVEL_PREFIXES = {"problem": styled("Problem: ", "red"), "warning": styled("Warning: ", "yellow"), "info": ""}


@command("dsh doctor", "dsh doctor --session 3f2a", "dsh doctor --port 3000")
@adapter_option("Check only this agent.")
@session_option
@click.option("--all", "everywhere", is_flag=True, help="Diagnose the sessions of every project.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Show whether this process is an agent's task.")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="Show the same for the process that listens on PORT."
)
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
    """Diagnose each session, and show what to do next.

    It also checks the set-up. It only reads, and exits with 3 if it finds a problem.
    """
    from dsh_resume.ops import doctor as ops

    if log:
        return host_log.run_doctor(runtime, console, log)
    if [session is not None, everywhere, pid is not None, port is not None].count(True) > 1:
        raise click.UsageError("Give only one of --session, --all, --pid and --port.")

    def check(selector: str | None) -> Checkup:
        return ops.doctor(adapter=adapter, session=selector, everywhere=everywhere, pid=pid, port=port, runtime=runtime)

    checkup = check(None) if session is None else ask_if_ambiguous(console, check, session)
    console.result(checkup, _checkup_lines(checkup, console.width))
    return PROBLEMS if checkup.has_problems else 0


def _checkup_lines(checkup: Checkup, width: int) -> Iterator[str]:
    for finding in checkup.findings:
        yield from _finding_lines(finding, width)
    for session in checkup.sessions:
        # Among many sessions, those with nothing to report are only counted.
        if len(checkup.sessions) == 1 or _is_notable(session):
            yield ""
            yield from _session_lines(session, width)
    if len(checkup.sessions) > 1:
        counts = Counter(session.state for session in checkup.sessions)
        by_state = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
        yield ""
        yield f"{len(checkup.sessions):,} sessions: {by_state}."


def _finding_lines(finding: Finding, width: int, indent: str = "") -> Iterator[str]:
    yield joined(indent, _LEVEL_PREFIXES[finding.level], one_line(finding.message))
    pieces = (f"line {finding.line}" if finding.line else "", local_time(finding.time), finding.text)
    if evidence := ", ".join(one_line(piece) for piece in pieces if piece):
        yield styled(f"{indent}  {cut(evidence, width - len(indent) - 2)}", "dim")
    if finding.next:
        yield f"{indent}  Next: {finding.next}"


def _is_notable(session: SessionDiagnosis) -> bool:
    has_warnings = any(finding.level != "info" for finding in session.findings)
    return session.state != "healthy" or bool(session.live) or has_warnings


def _session_lines(session: SessionDiagnosis, width: int) -> Iterator[str]:
    label = cut(one_line(f"{session.adapter} {session.session_id} {session.title}"), width - len(session.state) - 2)
    yield joined(styled(session.state, _STATE_COLOURS.get(session.state, "red")), f"  {label}")
    for finding in session.findings:
        yield from _finding_lines(finding, width, "  ")
    if session.processes:
        yield "  Process: " + " < ".join(f"{one_line(process.name)} ({process.pid})" for process in session.processes)
    if session.next:
        yield f"  Next: {session.next}"
