"""`dsh tag`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import asking, command, complete_ref

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh tag latest before-refactor", "dsh tag 3f9a good --move", "dsh tag --delete good")
@click.argument("words", nargs=-1, metavar="REF NAME", shell_complete=complete_ref)
@click.option("--move", is_flag=True, help="Take the name from the snapshot that has it.")
@click.option("--delete", "-d", is_flag=True, help="Remove the name. REF may be left out.")
def tag(runtime: Runtime, console: Console, words: tuple[str, ...], move: bool, delete: bool) -> None:
    """Name a snapshot, which keeps it from being pruned."""
    from dsh_resume.ops.tag import tag, untag
    from dsh_resume.term.wording import SHORT_ID

    if move and delete:
        raise click.UsageError("Give --move or --delete, not both.")
    if len(words) != 2 and not (delete and len(words) == 1):
        raise click.UsageError("Give REF and NAME, or --delete and NAME.")
    ref, name = words[0] if len(words) == 2 else None, words[-1]
    if delete:
        done = asking(console, lambda which: untag(runtime, name, which), ref)
    else:
        done = asking(console, lambda which: tag(runtime, which, name, move=move), ref)
    lines = [f"Snapshot {key[:SHORT_ID]} is no longer named `{name}`." for key in done.removed_from]
    console.result(done, [*lines, f"Snapshot {done.id[:SHORT_ID]} is named `{name}`."] if done.id else lines)
