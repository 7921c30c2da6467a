"""Defines `dsh diff`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, complete_ref
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.diff import Comparison, TurnDiff
    from dsh_resume.ops.runtime import Runtime

_FILES_FROM = {
    "workspaces": "from the saved workspaces",
    "edits": "from the edits in these turns; what commands changed is not known",
}

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@command("dsh diff before-refactor latest", "dsh diff 3f9a 77c0 --json")
@click.argument("a", metavar="REF", shell_complete=complete_ref)
@click.argument("b", metavar="REF", shell_complete=complete_ref)
def diff(runtime: Runtime, console: Console, a: str, b: str) -> None:
    """Show the turns and file changes between two snapshots.

    They may be of different sessions and agents.
    """
    from dsh_resume.ops import diff as ops
    from dsh_resume.ops.refs import resolve

    # Each ref is resolved first, as the user may have to be asked about either.
    old, new = (ask_if_ambiguous(console, lambda selector: resolve(runtime, selector), ref) for ref in (a, b))
    comparison = ops.diff(old.id, new.id, runtime=runtime)
    console.result(comparison, _comparison_lines(comparison, console.width), verbatim=True)


def _comparison_lines(comparison: Comparison, width: int) -> Iterator[str]:
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        yield f"{letter}  {side.id[:SHORT_ID]}  {one_line(side.adapter)}, {counted(side.turns, 'turn')}"
    yield _divergence(comparison)
    for sign, turns in (("-", comparison.removed), ("+", comparison.added)):
        for turn in turns:
            yield from _turn_lines(sign, turn, width)
    yield ""
    paths = {file.path for file in comparison.files}
    changed = counted(len(paths), "file") if paths else "No file"
    yield styled(f"{changed} changed ({_FILES_FROM[comparison.files_from]})", "bold")
    yield from note_lines(comparison.notes, width)
    for file in comparison.files:
        yield from _patch_lines(file.patch)


def _divergence(comparison: Comparison) -> str:
    """Return the sentence that says where the two snapshots part."""
    differing, shared = (*comparison.removed, *comparison.added), comparison.shared_turns
    if not differing:
        return "They hold the same turns."
    if differing[0].partial:
        where = f"within turn {shared + 1:,}"
    elif shared:
        where = f"after turn {shared:,}"
    else:
        return "They share no turn."
    if comparison.removed and comparison.added:
        return f"They diverge {where}."
    return f"b goes on from a {where}." if comparison.added else f"a goes on from b {where}."


def _turn_lines(sign: str, turn: TurnDiff, width: int) -> Iterator[str]:
    name = f"turn {turn.number:,}" if turn.number else "a turn before the restore"
    if turn.partial:
        name = f"rest of {name}"
    yield styled(cut(f"{sign} {name}: {turn.prompt}", width), _COLOURS[sign])
    calls = counted(turn.calls, "call") if turn.calls else ""
    if outcome := "; ".join(filter(None, (calls, turn.answer))):
        yield styled(f"    {cut(outcome, width - 4)}", "dim")


def _patch_lines(patch: str) -> Iterator[str]:
    in_hunks = False
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith("@@"):
            in_hunks = True
        style = _COLOURS.get(line[:1]) if in_hunks else "bold"
        yield styled(line, style) if style else line
