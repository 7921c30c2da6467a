"""`dsh sessions`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, command
from dsh_resume.term.table import table
from dsh_resume.term.wording import SHORT_SESSION_ID, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.sessions import SessionInfo


@command("dsh sessions", "dsh sessions --all --adapter codex")
@adapter_option("Only this agent's.")
@click.option("--all", "everywhere", is_flag=True, help="Those of every project.")
def sessions(runtime: Runtime, console: Console, adapter: str | None, everywhere: bool) -> None:
    """List the agents' sessions of this project."""
    from dsh_resume.ops.sessions import list_sessions

    found = list_sessions(runtime, adapter=adapter, everywhere=everywhere, stored=True)
    nothing = "No sessions. `dsh adapters` shows where they are looked for."
    if not everywhere:
        nothing = "No sessions in this project. `dsh sessions --all` lists those of every project."
    console.result(found, session_table(found, console.width, projects=everywhere) if found else [nothing])
    if not console.as_json and any(each.only_in_store for each in found):
        console.aside("For one that is only in the store, `dsh list --session SESSION` shows what can be restored.")


def session_table(sessions: Sequence[SessionInfo], width: int, *, projects: bool) -> Iterator[str]:
    short = _prefixes([each.session_id for each in sessions])
    # It splits at either kind of slash.
    project = {cwd: PureWindowsPath(cwd).name for cwd in {each.cwd for each in sessions} if projects and cwd}
    rows = [
        (
            short[each.session_id],
            each.adapter,
            local_time(each.updated),
            "only in store" if each.only_in_store else "live" if each.live else "",
            project.get(each.cwd or "", ""),
            each.title,
        )
        for each in sessions
    ]
    return table(
        ("SESSION", "AGENT", "LAST ACTIVE", "NOW", "PROJECT", "TITLE"), rows, width, elastic=["PROJECT", "TITLE"]
    )


def _prefixes(ids: Sequence[str]) -> dict[str, str]:
    """Short, but long enough to tell each from the others: ids that begin with a time share their start."""
    ordered = sorted(set(ids))
    lengths = dict.fromkeys(ordered, SHORT_SESSION_ID)
    for before, after in pairwise(ordered):
        needed = 1 + next((at for at, letter in enumerate(before) if letter != after[at]), len(before))
        lengths[before], lengths[after] = max(lengths[before], needed), max(lengths[after], needed)
    return {key: key[:length] for key, length in lengths.items()}
