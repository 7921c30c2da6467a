"""`dsh push`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import PROBLEMS, asking, command, secret_options
from dsh_resume.cli.remote import transfer_note_lines, transferred_amount

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.push import Pushed
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.secret_scan import SecretPolicy


@command("dsh push", "dsh push team --redact")
@click.argument("name", required=False)
@secret_options
@click.option("--again", is_flag=True, help="Send everything, as if the remote had nothing.")
def push(runtime: Runtime, console: Console, name: str | None, choice: SecretPolicy, again: bool) -> int:
    """Send a remote the snapshots, names and deletions that it lacks.

    It sends those of every project. Unless the remote has recipients, a session with a likely secret is held back.
    """
    from dsh_resume.ops import push as ops

    push_to = partial(
        ops.push,
        redact=choice.redact,
        allow_secrets=choice.allow_secrets,
        secret_patterns=choice.patterns,
        mask_home=choice.mask_home,
        mask_emails=choice.mask_emails,
        again=again,
        runtime=runtime,
    )
    pushed = asking(console, push_to, name)
    console.result(pushed, _pushed_lines(pushed))
    return PROBLEMS if any(note.kind == "damaged" for note in pushed.notes) else 0


def _pushed_lines(pushed: Pushed) -> Iterator[str]:
    yield from transfer_note_lines(pushed.notes)
    if pushed.snapshots or pushed.events:
        amount = transferred_amount(len(pushed.snapshots), pushed.events)
        yield f"Pushed {amount} to {pushed.remote}, in {pushed.bytes / 1000:,.1f} kB."
    else:
        yield f"Nothing new for {pushed.remote}."
