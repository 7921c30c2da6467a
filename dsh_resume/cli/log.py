"""Defines `dsh log`, which draws snapshots as a graph with the latest of each line at its top."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, complete_ref
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.log import Lineage, LogNode
    from dsh_resume.ops.runtime import Runtime

_SHORTEST_COLLAPSED_RUN = 3

_NO_SNAPSHOT = ""  # It stands for the start that several lines share, of which there is no snapshot.


@command("dsh log", "dsh log before-refactor --all")
@click.argument("ref", default="latest", shell_complete=complete_ref)
@click.option("--all", "show_all", is_flag=True, help="Show every automatic snapshot, and collapse no runs of them.")
def log(runtime: Runtime, console: Console, ref: str, show_all: bool) -> None:
    """Draw a session's snapshots across forks, rewinds and agents.

    REF is any snapshot of it, by default this project's newest, and is drawn as `@`.
    """
    from dsh_resume.ops import log as ops

    lineage = ask_if_ambiguous(console, lambda selector: ops.log(selector, runtime=runtime), ref)
    console.result(lineage, _graph_lines(lineage, console.width, collapse=not show_all))


def _graph_lines(lineage: Lineage, width: int, *, collapse: bool) -> Iterator[str]:
    """Yield the graph. With `collapse`, a run of unremarkable automatic snapshots takes one line."""
    nodes = lineage.nodes
    child_counts = Counter(_parent_id(node) for node in nodes)
    always_shown = {lineage.id, *(node.origin for node in nodes)}

    def is_collapsible(node: LogNode) -> bool:
        is_automatic = node.trigger != "manual" and not node.names
        is_mid_line = node.link == "continued" and child_counts[node.id] == 1
        return collapse and is_automatic and is_mid_line and node.id not in always_shown

    lanes: list[str] = []  # Each column has the id of the snapshot that it leads down to.
    previous_session = None
    for collapsible, group in groupby(nodes, is_collapsible):
        run = list(group)
        if collapsible and len(run) >= _SHORTEST_COLLAPSED_RUN:
            yield joined("| " * (len(lanes) - 1), ": ", styled(_run_text(run), "dim"))
            lanes[-1] = _parent_id(run[-1])
            continue
        for node in run:
            yield from _merge_lanes(lanes, node.id)
            if not child_counts[node.id]:
                lanes.append(node.id)
            margin = "| " * (len(lanes) - 1)
            if (node.adapter, node.session_id) != previous_session:
                previous_session = node.adapter, node.session_id
                heading = cut(
                    f"{node.adapter} {node.session_id[:SHORT_SESSION_ID]}: {node.title}", width - len(margin) - 2
                )
                yield joined(margin, "| " if child_counts[node.id] else "  ", styled(heading, "cyan"))
            yield joined(margin, "@ " if node.id == lineage.id else "* ", _node_text(node))
            if node.link in ("forked", "restored"):
                yield joined(margin, "| ", styled(_link_text(node), "dim"))
            lanes[-1] = _parent_id(node)
    if len(lanes) > 1:
        yield from _merge_lanes(lanes, _NO_SNAPSHOT)
        yield joined("o ", styled("no snapshot is common to them", "dim"))
    yield from note_lines(lineage.notes, width)


def _parent_id(node: LogNode) -> str:
    return node.parents[0] if node.parents else _NO_SNAPSHOT


def _merge_lanes(lanes: list[str], snapshot_id: str) -> Iterator[str]:
    """Merge the lanes that lead to this snapshot, and yield a line for each merge.

    A line of descent is listed in one piece, so the lanes that meet are always the last ones.
    """
    while lanes[-2:] == [snapshot_id, snapshot_id]:
        lanes.pop()
        yield "| " * (len(lanes) - 1) + "|/"


def _node_text(node: LogNode) -> str:
    facts = [local_time(node.created), "" if node.turns is None else counted(node.turns, "turn"), node.trigger]
    text = "  ".join(map(one_line, filter(None, facts)))
    names = [styled(f"  ({one_line(', '.join(node.names))})", "green")] if node.names else []
    return joined(styled(node.id[:SHORT_ID], "yellow"), f"  {text}", "  workspace" if node.workspace else "", *names)


def _link_text(node: LogNode) -> str:
    source = f" from {one_line(node.origin[:SHORT_ID])}" if node.origin else ""
    turn = f" at turn {node.from_turn}" if node.from_turn else ""
    return f"{node.link}{source}{turn}"


def _run_text(run: Sequence[LogNode]) -> str:
    parts = [counted(len(run), "automatic snapshot")]
    if turns := [node.turns for node in run if node.turns]:
        parts.append(f"turn {turns[0]}" if min(turns) == max(turns) else f"turns {min(turns)} to {max(turns)}")
    if with_workspace := [node for node in run if node.workspace]:
        parts.append(f"{len(with_workspace):,} with a workspace")
    return ", ".join(parts)
