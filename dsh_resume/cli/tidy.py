"""`dsh tidy`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, command
from dsh_resume.term.table import table
from dsh_resume.term.wording import SHORT_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.tidy import Leftover


@command("dsh tidy", "dsh tidy --yes")
@click.option("--yes", is_flag=True, help="Remove them without asking.")
def tidy(runtime: Runtime, console: Console, yes: bool) -> int:
    """Remove restored sessions that nobody continued.

    It lists them and asks first. With --json or without a terminal it only lists, unless --yes is given.
    """
    from dsh_resume.ops import tidy as ops

    unused = ops.find_unused(runtime)
    listed = [each.describe(removed=False) for each in unused]
    if not console.as_json:
        console.result(listed, leftover_lines(listed, console.width))
    agreed = bool(unused) and (yes or console.confirm("Remove them?"))
    done, failures = ops.remove_unused(runtime, unused) if agreed else (listed, [])
    console.result(done, [tidied_line(done, attempted=agreed)])
    for error in failures:
        console.fail(error, as_result=False)
    return FAILED if failures else 0


def leftover_lines(leftovers: Sequence[Leftover], width: int) -> Iterator[str]:
    rows = [(e.adapter, e.session_id, local_time(e.created), e.origin[:SHORT_ID], e.title) for e in leftovers]
    if rows:
        yield from table(("AGENT", "SESSION", "WRITTEN", "FROM", "TITLE"), rows, width, elastic=("TITLE", "SESSION"))


def tidied_line(leftovers: Sequence[Leftover], *, attempted: bool) -> str:
    if not leftovers:
        return "No restored session is left unused."
    if not attempted:
        return f"Nothing was removed. `dsh tidy --yes` removes {counted(len(leftovers), 'session')}."
    return f"Removed {counted(sum(each.removed for each in leftovers), 'session')}. The snapshots stay."
