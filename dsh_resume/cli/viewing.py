"""Commands that only show things."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, asking, command, ref_argument, session_option

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime

_PAGE = 30


@command("dsh sessions", "dsh sessions --all --adapter codex")
@adapter_option("Only this agent's.")
@click.option("--all", "everywhere", is_flag=True, help="Those of every project.")
def sessions(runtime: Runtime, console: Console, adapter: str | None, everywhere: bool) -> None:
    """List the agents' sessions of this project."""
    from dsh_resume.ops.session_list import list_sessions
    from dsh_resume.render.lists import session_table

    found = list_sessions(runtime, adapter=adapter, everywhere=everywhere, stored=True)
    nothing = "No sessions. `dsh adapters` shows where they are looked for."
    if not everywhere:
        nothing = "No sessions in this project. `dsh sessions --all` lists those of every project."
    console.result(found, session_table(found, console.width, projects=everywhere) if found else [nothing])
    if not console.as_json and any(each.only_in_store for each in found):
        console.aside("For one that is only in the store, `dsh list --session SESSION` shows what can be restored.")


@command("dsh list", "dsh list --session 3f9a --limit 100", name="list")
@adapter_option("Only this agent's.")
@session_option
@click.option("--limit", type=click.IntRange(1, 2**62), metavar="N", help=f"At most N (the table's default: {_PAGE}).")
def list_snapshots(
    runtime: Runtime, console: Console, adapter: str | None, session: str | None, limit: int | None
) -> None:
    """List the snapshots in the store, newest first."""
    from dsh_resume.ops import snapshots as ops
    from dsh_resume.render.lists import snapshot_table

    paged = limit is None and not console.as_json
    most = _PAGE + 1 if paged else limit
    if paged and session is None:
        found, folded = ops.overview(runtime, adapter=adapter, limit=_PAGE + 1)
    else:
        found = asking(
            console, lambda which: ops.list_snapshots(runtime, adapter=adapter, session=which, limit=most), session
        )
        folded = False
    shown = found[:_PAGE] if paged else found
    console.result(found, snapshot_table(shown, console.width) if found else ["No snapshots. `dsh capture` makes one."])
    if len(shown) < len(found):
        console.aside("There are older ones: raise --limit.")
    if folded:
        console.aside("Earlier automatic snapshots are left out: --session or --limit shows them.")


@command("dsh inspect latest", "dsh inspect before-refactor --transcript")
@ref_argument
@click.option("--transcript", is_flag=True, help="Show the conversation too.")
@click.option("--all", "whole", is_flag=True, help="List every turn, file and dead branch, however many.")
def inspect(runtime: Runtime, console: Console, ref: str, transcript: bool, whole: bool) -> None:
    """Show what a snapshot holds.

    REF is a snapshot's id, a unique prefix, its name, or `latest` for this project's newest.
    """
    from msgspec import structs

    from dsh_resume.ops import inspection as ops
    from dsh_resume.render.inspection import inspection_lines, transcript_lines

    found = asking(console, lambda which: ops.inspect(runtime, which, whole=whole), ref)
    lines = inspection_lines(found, console.width, whole=whole)
    if not transcript:
        console.result(found, lines)
    elif console.as_json:
        nodes = [node for _, node in ops.transcript(runtime, found.id)]
        console.result({**structs.asdict(found), "transcript": nodes}, ())
    else:
        console.result(None, chain(lines, transcript_lines(ops.transcript(runtime, found.id), console.width)))
