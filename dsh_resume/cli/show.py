"""Defines `dsh show`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, complete_ref
from dsh_resume.errors import DshError, with_hint
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import counted, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.show import Reading


@command("dsh show", "dsh show 7c1e --turn 2:5", "dsh show --turn -3:", "dsh show 7c1e --call toolu_01Ab | grep FAILED")
@click.argument("ref", metavar="[ID]", required=False, shell_complete=complete_ref)
@click.option("--turn", metavar="N[:M]", help="Only turn N, or N to M. -1 is the last; an end may be left open.")
@click.option("--call", metavar="CALL_ID", help="Only this tool call, with its whole result.")
@click.option("--branch", type=int, metavar="N", help="Read this dead branch, as `dsh inspect` numbers them.")
def show(
    runtime: Runtime, console: Console, ref: str | None, turn: str | None, call: str | None, branch: int | None
) -> None:
    """Read a conversation, some of its turns, or one whole result.

    A conversation's ID means its newest state, and a session's or a snapshot's that very state. Without one, it is the
    session of the agent that runs this, or else this project's last active conversation. Nothing is captured.
    """
    from dsh_resume.ops import show as ops
    from dsh_resume.ops.discovery import calling_agents
    from dsh_resume.transcript_view.model import call_block
    from dsh_resume.transcript_view.terminal import whole_call_lines

    try:
        ops.parse_turns(":" if turn is None else turn)
    except DshError as error:
        raise click.UsageError(one_line(with_hint(error))) from error
    # An agent may give its commands a terminal too, and would wait for the pager to end.
    use_pager = sys.stdout.isatty() and not calling_agents(runtime)
    if call is None and not console.as_json:  # The text is made a step at a time, so a huge session fits in memory.
        reading = ask_if_ambiguous(console, lambda selector: ops.read_state(runtime, selector, branch), ref)
        numbers = reading.turns(turn)
        reading.report_omissions(numbers)
        runtime.warnings.add(*reading.report.notes)
        console.page(None, _lines(reading, numbers, console.width if use_pager else None), use_pager=use_pager)
        return
    shown = ops.show(ref, turn=turn, call=call, branch=branch, runtime=runtime)
    runtime.warnings.add(*shown.notes)
    lines: Iterator[str] = iter(())
    if shown.call and shown.result:
        lines = whole_call_lines(call_block(shown.call.id, shown.call, shown.result, shown.cwd))
    console.page(shown, lines, use_pager=use_pager)


def _lines(reading: Reading, turns: Sequence[int], width: int | None) -> Iterator[str]:
    from dsh_resume.transcript_view.model import title_of
    from dsh_resume.transcript_view.terminal import turn_lines

    view = reading.view
    facts = [
        view.head.adapter,
        reading.id,
        counted(view.turn_count, "turn"),
        from_home(view.head.environment.cwd or ""),
    ]
    yield styled(one_line(title_of(view)), "bold")
    yield styled(one_line(" · ".join(filter(None, facts))), "dim")
    yield from turn_lines(view, turns, reading.call_command, width)
