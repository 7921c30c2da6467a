"""Defines `dsh sessions`."""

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
@adapter_option("List only this agent's sessions.")
@click.option("--all", "everywhere", is_flag=True, help="List the sessions of every project.")
def sessions(runtime: Runtime, console: Console, adapter: str | None, everywhere: bool) -> None:
    """List the agents' sessions of this project."""
    from dsh_resume.ops import sessions as ops

    infos = ops.sessions(adapter=adapter, everywhere=everywhere, runtime=runtime)
    if infos:
        console.result(infos, _session_table(infos, console.width, with_projects=everywhere))
    elif everywhere:
        console.result(infos, ["No sessions. `dsh adapters` shows where they are looked for."])
    else:
        console.result(infos, ["No sessions in this project. `dsh sessions --all` lists those of every project."])
    if not console.as_json and any(info.only_in_store for info in infos):
        console.aside("`dsh resume SESSION` also continues one that is only in the store.")


def _session_table(infos: Sequence[SessionInfo], width: int, *, with_projects: bool) -> Iterator[str]:
    short_ids = _unique_prefixes([info.session_id for info in infos])
    folders = {info.cwd for info in infos if info.cwd} if with_projects else set()
    project_names = {folder: PureWindowsPath(folder).name for folder in folders}  # It splits at either kind of slash.
    rows = [
        (
            short_ids[info.session_id],
            info.adapter,
            local_time(info.updated),
            _state(info),
            project_names.get(info.cwd or "", ""),
            info.title,
        )
        for info in infos
    ]
    return table(
        ("SESSION", "AGENT", "LAST ACTIVE", "NOW", "PROJECT", "TITLE"), rows, width, elastic=["PROJECT", "TITLE"]
    )


def _state(info: SessionInfo) -> str:
    if info.only_in_store:
        return "only in store"
    return "live" if info.live else ""


def _unique_prefixes(ids: Sequence[str]) -> dict[str, str]:
    """Map each id to a short prefix that no other has. Ids that begin with a time need longer ones."""
    ordered = sorted(set(ids))
    lengths = dict.fromkeys(ordered, SHORT_SESSION_ID)
    for before, after in pairwise(ordered):
        common = next((index for index, letter in enumerate(before) if letter != after[index]), len(before))
        lengths[before] = max(lengths[before], common + 1)
        lengths[after] = max(lengths[after], common + 1)
    return {session_id: session_id[:length] for session_id, length in lengths.items()}
