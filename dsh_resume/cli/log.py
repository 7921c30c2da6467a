"""`dsh log`, which draws snapshots as a graph with the latest of each line at its top."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref
from dsh_resume.ops.log import Lineage, LogNode
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh log", "dsh log before-refactor --all")
@click.argument("ref", default="latest", shell_complete=complete_ref)
@click.option("--all", "unfolded", is_flag=True, help="Show each automatic snapshot, where runs of them are folded.")
def log(runtime: Runtime, console: Console, ref: str, unfolded: bool) -> None:
    """Draw a session's snapshots across forks, rewinds and agents.

    REF is any snapshot of it, by default this project's newest, and is drawn as `@`.
    """
    from dsh_resume.ops import log as ops

    found = asking(console, lambda which: ops.log(runtime, which), ref)
    console.result(found, graph_lines(found, console.width, fold=not unfolded))


_FOLD_FROM = 3

_UNKEPT = ""  # Stands for the start that several lines share, of which there is no snapshot.


def graph_lines(lineage: Lineage, width: int, *, fold: bool) -> Iterator[str]:
    nodes = lineage.nodes
    children = Counter(_parent(node) for node in nodes)
    landmarks = {lineage.id, *(node.origin for node in nodes)}

    def plain(node: LogNode) -> bool:
        automatic = node.trigger != "manual" and not node.names
        return fold and automatic and node.link == "continued" and children[node.id] == 1 and node.id not in landmarks

    lanes: list[str] = []  # The snapshot that each column leads down to.
    session = None
    for folded, group in groupby(nodes, plain):
        run = list(group)
        if folded and len(run) >= _FOLD_FROM:
            yield joined("| " * (len(lanes) - 1), ": ", styled(_run_text(run), "dim"))
            lanes[-1] = _parent(run[-1])
            continue
        for node in run:
            yield from _join(lanes, node.id)
            if not children[node.id]:
                lanes.append(node.id)
            rails = "| " * (len(lanes) - 1)
            if session != (session := (node.adapter, node.session_id)):
                heading = cut(
                    f"{node.adapter} {node.session_id[:SHORT_SESSION_ID]}: {node.title}", width - len(rails) - 2
                )
                yield joined(rails, "| " if children[node.id] else "  ", styled(heading, "cyan"))
            yield joined(rails, "@ " if node.id == lineage.id else "* ", _node_text(node))
            if node.link in ("forked", "restored"):
                yield joined(rails, "| ", styled(_link_text(node), "dim"))
            lanes[-1] = _parent(node)
    if len(lanes) > 1:
        yield from _join(lanes, _UNKEPT)
        yield joined("o ", styled("no snapshot is common to them", "dim"))
    yield from note_lines(lineage.notes, width)


def _parent(node: LogNode) -> str:
    return node.parents[0] if node.parents else _UNKEPT


def _join(lanes: list[str], key: str) -> Iterator[str]:
    """A line of descent is listed in one piece, so the lanes that meet are always the last."""
    while lanes[-2:] == [key, key]:
        lanes.pop()
        yield "| " * (len(lanes) - 1) + "|/"


def _node_text(node: LogNode) -> str:
    facts = [local_time(node.created), "" if node.turns is None else counted(node.turns, "turn"), node.trigger]
    text = "  ".join(map(one_line, filter(None, facts)))
    names = [styled(f"  ({one_line(', '.join(node.names))})", "green")] if node.names else []
    return joined(styled(node.id[:SHORT_ID], "yellow"), f"  {text}", "  workspace" if node.workspace else "", *names)


def _link_text(node: LogNode) -> str:
    source = f" from {one_line(node.origin[:SHORT_ID])}" if node.origin else ""
    return f"{node.link}{source}{f' at turn {node.from_turn}' if node.from_turn else ''}"


def _run_text(run: Sequence[LogNode]) -> str:
    parts = [counted(len(run), "automatic snapshot")]
    if turns := [node.turns for node in run if node.turns]:
        parts.append(f"turn {turns[0]}" if min(turns) == max(turns) else f"turns {min(turns)} to {max(turns)}")
    if kept := sum(node.workspace for node in run):
        parts.append(f"{kept:,} with a workspace")
    return ", ".join(parts)
