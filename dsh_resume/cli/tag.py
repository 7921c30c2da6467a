"""Defines `dsh tag`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, complete_ref
from dsh_resume.term.wording import SHORT_ID

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh tag latest before-refactor", "dsh tag 3f9a good --move", "dsh tag --delete good")
@click.argument("words", nargs=-1, metavar="REF NAME", shell_complete=complete_ref)
@click.option("--move", is_flag=True, help="Take the name from the snapshot that has it.")
@click.option("--delete", "-d", is_flag=True, help="Remove the name. REF may be left out.")
def tag(runtime: Runtime, console: Console, words: tuple[str, ...], move: bool, delete: bool) -> None:
    """Name a snapshot, which protects it from being pruned."""
    from dsh_resume.ops import tag as ops

    if move and delete:
        raise click.UsageError("Give --move or --delete, not both.")
    ref: str | None = None
    if len(words) == 2:
        ref, name = words
    elif delete and len(words) == 1:
        (name,) = words
    else:
        raise click.UsageError("Give REF and NAME, or --delete and NAME.")
    if delete:
        tagged = ask_if_ambiguous(console, lambda selector: ops.untag(name, ref=selector, runtime=runtime), ref)
    else:
        tagged = ask_if_ambiguous(console, lambda selector: ops.tag(selector, name, move=move, runtime=runtime), ref)
    lines = [f"Snapshot {snapshot_id[:SHORT_ID]} is no longer named `{name}`." for snapshot_id in tagged.removed_from]
    if tagged.id:
        lines.append(f"Snapshot {tagged.id[:SHORT_ID]} is named `{name}`.")
    console.result(tagged, lines)
