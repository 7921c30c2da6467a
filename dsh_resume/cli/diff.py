"""`dsh diff`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref
from dsh_resume.ops.diff import Comparison, TurnDiff
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh diff before-refactor latest", "dsh diff 3f9a 77c0 --json")
@click.argument("a", metavar="REF", shell_complete=complete_ref)
@click.argument("b", metavar="REF", shell_complete=complete_ref)
def diff(runtime: Runtime, console: Console, a: str, b: str) -> None:
    """Show the turns and file changes between two snapshots.

    They may be of different sessions and agents.
    """
    from dsh_resume.ops import diff as ops
    from dsh_resume.ops.refs import resolve

    old, new = (asking(console, lambda which: resolve(runtime, which), ref) for ref in (a, b))
    found = ops.diff(runtime, old, new)
    console.result(found, comparison_lines(found, console.width))


_SOURCES = {
    "workspaces": "from the kept workspaces",
    "edits": "from the edits in these turns; what commands changed is not known",
}

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def comparison_lines(found: Comparison, width: int) -> Iterator[str]:
    for letter, side in (("a", found.a), ("b", found.b)):
        yield f"{letter}  {side.id[:SHORT_ID]}  {one_line(side.adapter)}, {counted(side.turns, 'turn')}"
    yield _divergence(found)
    for sign, turns in (("-", found.removed), ("+", found.added)):
        for turn in turns:
            yield from _turn_lines(sign, turn, width)
    yield ""
    changed = counted(len({file.path for file in found.files}), "file") if found.files else "No file"
    yield styled(f"{changed} changed ({_SOURCES[found.files_from]})", "bold")
    yield from note_lines(found.notes, width)
    for file in found.files:
        in_hunks = False
        for line in file.patch.removesuffix("\n").split("\n"):
            in_hunks |= line.startswith("@@")
            style = _COLOURS.get(line[:1]) if in_hunks else "bold"
            yield styled(line, style) if style else line


def _divergence(found: Comparison) -> str:
    differing, shared = (*found.removed, *found.added), found.shared_turns
    if not differing:
        return "They hold the same turns."
    where = f"within turn {shared + 1:,}" if differing[0].partial else f"after turn {shared:,}" if shared else ""
    if not where:
        return "They share no turn."
    if found.removed and found.added:
        return f"They diverge {where}."
    return f"{'b goes on from a' if found.added else 'a goes on from b'} {where}."


def _turn_lines(sign: str, turn: TurnDiff, width: int) -> Iterator[str]:
    name = f"turn {turn.number:,}" if turn.number else "a turn before the restore"
    yield styled(cut(f"{sign} {'rest of ' if turn.partial else ''}{name}: {turn.prompt}", width), _COLOURS[sign])
    if outcome := "; ".join(filter(None, (counted(turn.calls, "call") if turn.calls else "", turn.answer))):
        yield styled(f"    {cut(outcome, width - 4)}", "dim")
