"""`dsh push`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import PROBLEMS, ask_if_ambiguous, command, secret_options
from dsh_resume.cli.remote import transfer_note_lines, transferred_amount
from dsh_resume.term.text import size

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.push import Pushed
    from dsh_resume.ops.runtime import Runtime


@command("dsh push", "dsh push team --redact")
@click.argument("name", required=False)
@secret_options
@click.option("--again", is_flag=True, help="Send everything, as if the remote had nothing.")
@click.option("--skip-excluded", is_flag=True, help="Leave out the projects under `exclude`, as sync does.")
def push(
    runtime: Runtime, console: Console, name: str | None, again: bool, skip_excluded: bool, **secret_policy: Any
) -> int:
    """Send a remote the snapshots, names and deletions that it lacks.

    It sends those of every project. Unless the remote has recipients, a session with a likely secret is held back.
    """
    from dsh_resume.ops import push as ops

    push_to = partial(ops.push, **secret_policy, again=again, skip_excluded=skip_excluded, runtime=runtime)
    pushed = ask_if_ambiguous(console, push_to, name)
    failed = any(note.kind == "damaged" for note in pushed.notes)
    console.result(pushed, _pushed_lines(pushed, failed=failed))
    return PROBLEMS if failed else 0


def _pushed_lines(pushed: Pushed, *, failed: bool) -> Iterator[str]:
    yield from transfer_note_lines(pushed.notes)
    if pushed.snapshots or pushed.events:
        amount = transferred_amount(len(pushed.snapshots), pushed.events)
        yield f"Pushed {amount} to {pushed.remote}, in {size(pushed.bytes)}."
    elif not failed:
        yield f"Nothing new for {pushed.remote}."
    if failed:
        yield f"The push to {pushed.remote} is not complete."
