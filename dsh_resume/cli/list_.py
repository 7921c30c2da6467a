"""`dsh list`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, asking, command, session_option
from dsh_resume.term.table import table
from dsh_resume.term.wording import SHORT_ID, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.refs import SnapshotInfo
    from dsh_resume.ops.runtime import Runtime

_PAGE = 30


@command("dsh list", "dsh list --session 3f9a --limit 100", name="list")
@adapter_option("Only this agent's.")
@session_option
@click.option("--limit", type=click.IntRange(1, 2**62), metavar="N", help=f"At most N (the table's default: {_PAGE}).")
def list_snapshots(
    runtime: Runtime, console: Console, adapter: str | None, session: str | None, limit: int | None
) -> None:
    """List the snapshots in the store, newest first."""
    from dsh_resume.ops import list_

    paged = limit is None and not console.as_json
    most = _PAGE + 1 if paged else limit
    if paged and session is None:
        found, folded = list_.overview(runtime, adapter=adapter, limit=_PAGE + 1)
    else:
        found = asking(
            console, lambda which: list_.list_snapshots(runtime, adapter=adapter, session=which, limit=most), session
        )
        folded = False
    shown = found[:_PAGE] if paged else found
    console.result(found, snapshot_table(shown, console.width) if found else ["No snapshots. `dsh capture` makes one."])
    if len(shown) < len(found):
        console.aside("There are older ones: raise --limit.")
    if folded:
        console.aside("Earlier automatic snapshots are left out: --session or --limit shows them.")


def snapshot_table(snapshots: Sequence[SnapshotInfo], width: int) -> Iterator[str]:
    rows = [
        (
            each.id[:SHORT_ID],
            each.adapter,
            local_time(each.created),
            "" if each.trigger == "manual" else each.trigger,
            each.name or "",
            each.title,
        )
        for each in snapshots
    ]
    return table(("SNAPSHOT", "AGENT", "KEPT", "AUTO", "NAME", "TITLE"), rows, width, elastic=["NAME", "TITLE"])
