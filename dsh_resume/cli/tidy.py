"""Defines `dsh tidy`, which lists the unused sessions and asks before it removes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, command
from dsh_resume.term.table import table
from dsh_resume.term.wording import SHORT_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.errors import DshError
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.tidy import UnusedSession


@command("dsh tidy", "dsh tidy --yes")
@click.option("--yes", is_flag=True, help="Remove them without asking.")
def tidy(runtime: Runtime, console: Console, yes: bool) -> int:
    """Remove restored sessions that nobody continued.

    It lists them and asks first. With --json or without a terminal it only lists, unless --yes is given.
    """
    from dsh_resume.ops import tidy as ops

    failures: list[DshError] = []

    def confirm(sessions: list[UnusedSession]) -> bool:
        if not console.as_json:
            console.result(sessions, _table_lines(sessions, console.width))
        return yes or console.confirm("Remove them?")

    sessions = ops.tidy(confirm=confirm, on_error=failures.append, runtime=runtime)
    console.result(sessions, [_outcome(sessions, failures)])
    for error in failures:
        console.fail(error, as_result=False)
    return FAILED if failures else 0


def _table_lines(sessions: Sequence[UnusedSession], width: int) -> Iterator[str]:
    rows = [
        (session.adapter, session.session_id, local_time(session.created), session.origin[:SHORT_ID], session.title)
        for session in sessions
    ]
    yield from table(("AGENT", "SESSION", "WRITTEN", "FROM", "TITLE"), rows, width, elastic=("TITLE", "SESSION"))


def _outcome(sessions: Sequence[UnusedSession], failures: Sequence[DshError]) -> str:
    if not sessions:
        return "No restored session is left unused."
    removed = [session for session in sessions if session.removed]
    if removed or failures:
        return f"Removed {counted(len(removed), 'session')}. The snapshots stay."
    return f"Nothing was removed. `dsh tidy --yes` removes {counted(len(sessions), 'session')}."
