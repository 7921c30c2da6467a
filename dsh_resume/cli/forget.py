"""`dsh forget`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, asking, command, complete_ref, session_option
from dsh_resume.errors import DshError
from dsh_resume.ops.forget import Forgotten, Plan
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh forget 3f9a1c before-refactor", "dsh forget --session 7b27 --yes")
@click.argument("refs", metavar="[REF]...", nargs=-1, shell_complete=complete_ref)
@session_option
@adapter_option("With --session: look only at this agent's sessions.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even on a terminal.")
def forget(
    runtime: Runtime, console: Console, refs: tuple[str, ...], session: str | None, adapter: str | None, yes: bool
) -> None:
    """Erase snapshots, or a whole session, from the store.

    This cannot be undone. Automatic capture does not bring them back, but `dsh capture` does. The agent's own files
    are never touched.
    """
    from dsh_resume.ops.forget import forget, plan_session, plan_snapshots

    if bool(refs) == (session is not None):
        raise click.UsageError("Give either snapshots or --session.")
    if refs and adapter is not None:
        raise click.UsageError("--adapter goes with --session.")
    if refs:
        plan = plan_snapshots(runtime, refs)
    else:
        plan = asking(console, lambda which: plan_session(runtime, adapter, which), session)
    if not yes and console.can_ask:
        console.aside(*plan_lines(plan, console.width))
        if not console.confirm("This cannot be undone. Go on?"):
            raise DshError("Nothing was forgotten.")
    forgotten = forget(runtime, plan)
    console.result(forgotten, forgotten_lines(forgotten, plan, console.width))


def plan_lines(plan: Plan, width: int) -> Iterator[str]:
    count = counted(len(plan.snapshots), "snapshot")
    yield f"This erases a session and its {count}:" if plan.session else f"This erases {count}:"
    yield from (f"  {cut(label, width - 2)}" for label in plan.labels)


def forgotten_lines(forgotten: Forgotten, plan: Plan, width: int) -> Iterator[str]:
    count = counted(len(forgotten.snapshots), "snapshot")
    if plan.session:
        yield f"Forgot {plan.session.adapter} session {plan.session.session_id} and its {count}."
        yield "Only `dsh capture` or `dsh switch` will keep it again."
    else:
        yield f"Forgot {count}."
    yield from note_lines(forgotten.notes, width)
