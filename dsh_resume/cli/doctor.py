"""The command that tells what happened to a session."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import PROBLEMS, adapter_option, asking, command, session_option

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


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
    from dsh_resume.auto.checkup import check_keeping
    from dsh_resume.ops.health import doctor as ops
    from dsh_resume.render.doctor import checkup_lines

    if sum((session is not None, everywhere, pid is not None, port is not None)) > 1:
        raise click.UsageError("Give only one of --session, --all, --pid and --port.")
    if pid or port:
        checkup = ops.check_process(runtime, adapter, pid=pid, port=port)
    elif session is not None:
        checkup = asking(console, lambda chosen: ops.check_session(runtime, adapter, chosen), session)
    else:
        checkup = ops.check_sessions(runtime, adapter, everywhere=everywhere)
        checkup = ops.Checkup(checkup.sessions, (*checkup.findings, *check_keeping(runtime, adapter)))
    console.result(checkup, checkup_lines(checkup, console.width))
    return PROBLEMS if checkup.has_problems else 0
