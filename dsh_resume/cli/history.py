"""Commands that relate snapshots to each other, and name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref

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
    from dsh_resume.ops.comparing import lineage as ops
    from dsh_resume.render.graph import graph_lines

    found = asking(console, lambda which: ops.log(runtime, which), ref)
    console.result(found, graph_lines(found, console.width, fold=not unfolded))


@command("dsh diff before-refactor latest", "dsh diff 3f9a 77c0 --json")
@click.argument("a", metavar="REF", shell_complete=complete_ref)
@click.argument("b", metavar="REF", shell_complete=complete_ref)
def diff(runtime: Runtime, console: Console, a: str, b: str) -> None:
    """Show the turns and file changes between two snapshots.

    They may be of different sessions and agents.
    """
    from dsh_resume.ops.comparing import comparison as ops
    from dsh_resume.ops.snapshots import resolve
    from dsh_resume.render.comparison import comparison_lines

    old, new = (asking(console, lambda which: resolve(runtime, which), ref) for ref in (a, b))
    found = ops.diff(runtime, old, new)
    console.result(found, comparison_lines(found, console.width))


@command("dsh tag latest before-refactor", "dsh tag 3f9a good --move", "dsh tag --delete good")
@click.argument("words", nargs=-1, metavar="REF NAME", shell_complete=complete_ref)
@click.option("--move", is_flag=True, help="Take the name from the snapshot that has it.")
@click.option("--delete", "-d", is_flag=True, help="Remove the name. REF may be left out.")
def tag(runtime: Runtime, console: Console, words: tuple[str, ...], move: bool, delete: bool) -> None:
    """Name a snapshot, which keeps it from being pruned."""
    from dsh_resume.ops import SHORT_ID, tagging

    if move and delete:
        raise click.UsageError("Give --move or --delete, not both.")
    if len(words) != 2 and not (delete and len(words) == 1):
        raise click.UsageError("Give REF and NAME, or --delete and NAME.")
    ref, name = words[0] if len(words) == 2 else None, words[-1]
    if delete:
        done = asking(console, lambda which: tagging.untag(runtime, name, which), ref)
    else:
        done = asking(console, lambda which: tagging.tag(runtime, which, name, move=move), ref)
    lines = [f"Snapshot {key[:SHORT_ID]} is no longer named `{name}`." for key in done.removed_from]
    console.result(done, [*lines, f"Snapshot {done.id[:SHORT_ID]} is named `{name}`."] if done.id else lines)
