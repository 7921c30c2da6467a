"""Defines `dsh sync`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import PROBLEMS, ask_if_ambiguous, command, secret_options
from dsh_resume.cli.remote import erased_lines, healed_lines, transfer_note_lines, transferred_amount
from dsh_resume.term.table import table
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.sync import Synced

_ROWS = 20


@command("dsh sync", "dsh sync team --redact")
@click.argument("name", required=False)
@secret_options
def sync(runtime: Runtime, console: Console, name: str | None, **secret_policy: Any) -> int:
    """Save what changed, and exchange it with your other machines.

    It saves the sessions of every project, pulls, pushes, and lists the conversations that moved. It changes no
    session and no project: `dsh resume` then continues a conversation here.
    """
    from dsh_resume.ops import sync as ops
    from dsh_resume.ops.pull import NOT_PULLED

    synced = ask_if_ambiguous(console, partial(ops.sync, **secret_policy, runtime=runtime), name)
    failed = any(note.kind in (ops.NOT_SAVED, ops.HELD_BACK, NOT_PULLED, "damaged") for note in synced.notes)
    console.result(synced, _lines(synced, console.width, failed=failed))
    return PROBLEMS if failed else 0


def _lines(synced: Synced, width: int, *, failed: bool) -> Iterator[str]:
    yield from _moved_lines(synced, width)
    yield from erased_lines(synced.pulled.erased)
    yield from healed_lines(synced.pulled.healed)
    yield from transfer_note_lines(synced.notes)
    amounts = [
        f"{verb} {amount}"
        for verb, result in (("pulled", synced.pulled), ("pushed", synced.pushed))
        if (amount := transferred_amount(len(result.snapshots), result.events))
    ]
    if failed:
        yield f"The sync with {synced.remote} is not complete{': ' if amounts else ''}{', '.join(amounts)}."
    else:
        yield f"Synced with {synced.remote}: {', '.join(amounts) or 'nothing new'}."
    if synced.received:
        yield joined("Next: ", styled(f"dsh resume {synced.received[0].id[:SHORT_ID]}", "cyan"))


def _moved_lines(synced: Synced, width: int) -> Iterator[str]:
    received, sent = ({each.id for each in moved} for moved in (synced.received, synced.sent))
    moved = list({conversation.id: conversation for conversation in (*synced.received, *synced.sent)}.values())
    rows = [
        (
            "both" if each.id in received and each.id in sent else "received" if each.id in received else "sent",
            each.id[:SHORT_ID],
            "+".join(dict.fromkeys(head.adapter for head in each.heads)),
            str(each.turns),
            f"{len(each.heads)} heads" if each.heads[1:] else "",
            each.title,
        )
        for each in moved[:_ROWS]
    ]
    if rows:
        yield from table(("MOVED", "ID", "AGENT", "TURNS", "STATE", "TITLE"), rows, width, elastic=["TITLE"])
    if moved[_ROWS:]:
        yield styled(f"… and {counted(len(moved) - _ROWS, 'more conversation')}, which --json lists", "dim")
