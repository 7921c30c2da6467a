"""Defines `dsh undo`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.undo import Undone


@command("dsh undo", "dsh undo 5c1f09ae")
@click.argument("change", metavar="[ID]", required=False)
def undo(runtime: Runtime, console: Console, change: str | None) -> None:
    """Put the files back as they were before --apply.

    ID is the one that --apply printed; by default its last change in this checkout. The index and the branch go back
    too, and the sessions stay. If any of those files has changed again since, nothing is done.
    """
    from dsh_resume.ops import undo as ops

    undone = ops.undo(change, runtime=runtime)
    console.result(undone, _lines(undone))


def _lines(undone: Undone) -> Iterator[str]:
    if not undone.changes:
        yield f"Nothing {'' if undone.undo else 'else '}needs to be put back in {from_home(undone.root)}."
        return
    yield f"Undid change {undone.id} in {from_home(undone.root)}:"
    yield from (f"  {change}" for change in undone.changes)
    yield f"To make it again: {command_line(['dsh', *(undone.undo or ())])}"
