"""Defines `dsh list`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, ask_if_ambiguous, command, session_option
from dsh_resume.term.table import table
from dsh_resume.term.wording import SHORT_ID, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.refs import SnapshotInfo
    from dsh_resume.ops.runtime import Runtime

_PAGE = 30


@command("dsh list", "dsh list --session 3f9a --limit 100", name="list")
@adapter_option("List only this agent's snapshots.")
@session_option
@click.option(
    "--limit", type=click.IntRange(1, 2**62), metavar="N", help=f"List at most N (the table's default: {_PAGE})."
)
def list_snapshots(
    runtime: Runtime, console: Console, adapter: str | None, session: str | None, limit: int | None
) -> None:
    """List the snapshots in the store, newest first."""
    from dsh_resume.ops.list_ import snapshots

    def fetch(count: int | None) -> list[SnapshotInfo]:
        return ask_if_ambiguous(
            console,
            lambda selector: snapshots(adapter=adapter, session=selector, limit=count, runtime=runtime),
            session,
        )

    paged, collapsed = limit is None and not console.as_json, False
    if not paged:
        infos = fetch(limit)
    elif session is None:
        infos, collapsed = _collapse_automatic(fetch, _PAGE + 1)
    else:
        infos = fetch(_PAGE + 1)
    shown = infos[:_PAGE] if paged else infos
    lines = _snapshot_table(shown, console.width) if infos else ["No snapshots. `dsh capture` makes one."]
    console.result(infos, lines)
    if len(shown) < len(infos):
        console.aside("There are older ones: raise --limit.")
    if collapsed:
        console.aside("Earlier automatic snapshots are left out: --session or --limit shows them.")


def _collapse_automatic(fetch: Callable[[int], list[SnapshotInfo]], count: int) -> tuple[list[SnapshotInfo], bool]:
    """Return the newest `count` snapshots that are worth a row of the table, and whether any was left out.

    An unnamed automatic snapshot is shown only if it is its session's newest.
    """
    limit = count
    while True:
        infos, shown = fetch(limit), []
        seen_sessions: set[tuple[str, str]] = set()
        for info in infos:
            if info.trigger == "manual" or info.name or (info.adapter, info.session_id) not in seen_sessions:
                shown.append(info)
            seen_sessions.add((info.adapter, info.session_id))
        if len(shown) >= count or len(infos) < limit:
            return shown[:count], len(shown) < len(infos)
        limit *= 4


def _snapshot_table(infos: Sequence[SnapshotInfo], width: int) -> Iterator[str]:
    rows = [
        (
            info.id[:SHORT_ID],
            info.adapter,
            local_time(info.created),
            "" if info.trigger == "manual" else info.trigger,
            info.name or "",
            info.title,
        )
        for info in infos
    ]
    return table(("SNAPSHOT", "AGENT", "SAVED", "AUTO", "NAME", "TITLE"), rows, width, elastic=["NAME", "TITLE"])
