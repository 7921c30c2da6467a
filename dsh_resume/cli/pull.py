"""`dsh pull`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import PROBLEMS, ask_if_ambiguous, command
from dsh_resume.cli.remote import erased_lines, healed_lines, transfer_note_lines, transferred_amount
from dsh_resume.term.text import size

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.pull import Pulled
    from dsh_resume.ops.runtime import Runtime


@command("dsh pull", "dsh pull team --project .")
@click.argument("name", required=False)
@click.option("--project", metavar="DIR", help="Pull only this project's sessions.")
@click.option("--session", metavar="ID", help="Pull only the sessions whose id starts with this.")
@click.option(
    "--identity",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Decrypt with the age or SSH private key in this file. May be repeated.",
)
@click.option("--again", is_flag=True, help="Also bring back what was pruned here.")
def pull(runtime: Runtime, console: Console, name: str | None, **options: Any) -> int:
    """Receive what other machines have pushed.

    It changes only the store. `dsh resume` then continues a conversation here.
    """
    from dsh_resume.ops import pull as ops

    pulled = ask_if_ambiguous(console, partial(ops.pull, **options, runtime=runtime), name)
    failed = any(note.kind == ops.NOT_PULLED for note in pulled.notes)
    console.result(pulled, _pulled_lines(pulled, failed=failed))
    return PROBLEMS if failed else 0


def _pulled_lines(pulled: Pulled, *, failed: bool) -> Iterator[str]:
    yield from erased_lines(pulled.erased)
    yield from healed_lines(pulled.healed)
    yield from transfer_note_lines(pulled.notes)
    if pulled.snapshots or pulled.events:
        amount = transferred_amount(len(pulled.snapshots), pulled.events)
        yield f"Pulled {amount} from {pulled.remote}, in {size(pulled.bytes)}."
    elif not (pulled.healed or failed):
        yield f"Nothing new from {pulled.remote}."
    if failed:
        yield f"The pull from {pulled.remote} is not complete."
    if pulled.snapshots:
        yield "`dsh status --all` shows the conversations, and `dsh resume` continues one."
