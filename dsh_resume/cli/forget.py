"""Defines `dsh forget`, which asks before it erases."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, ask_if_ambiguous, command, complete_ref, session_option
from dsh_resume.term.table import cut
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.forget import ForgetPlan, Forgotten
    from dsh_resume.ops.runtime import Runtime


@command("dsh forget 3f9a1c before-refactor", "dsh forget --session 7b27 --yes")
@click.argument("refs", metavar="[REF]...", nargs=-1, shell_complete=complete_ref)
@session_option
@adapter_option("With --session, look only at this agent's sessions.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask, even on a terminal.")
def forget(
    runtime: Runtime, console: Console, refs: tuple[str, ...], session: str | None, adapter: str | None, yes: bool
) -> None:
    """Erase snapshots, or a whole session, from the store.

    This cannot be undone. Autosave does not bring them back, but `dsh capture` does. The agent's own files
    are never touched.
    """
    from dsh_resume.ops import forget as ops

    if (refs and session is not None) or (not refs and session is None):
        raise click.UsageError("Give either snapshots or --session.")
    if refs and adapter is not None:
        raise click.UsageError("--adapter can be used only with --session.")
    plans: list[ForgetPlan] = []  # The output names the session as the plan does.

    def confirm(plan: ForgetPlan) -> bool:
        plans.append(plan)
        if yes or not console.can_ask:
            return True
        console.aside(*_plan_lines(plan, console.width))
        return console.confirm("This cannot be undone. Continue?")

    def attempt(selector: str | None) -> Forgotten:
        return ops.forget(refs, session=selector, adapter=adapter, confirm=confirm, runtime=runtime)

    forgotten = attempt(None) if refs else ask_if_ambiguous(console, attempt, session)
    console.result(forgotten, _forgotten_lines(forgotten, plans[-1], console.width))


def _plan_lines(plan: ForgetPlan, width: int) -> Iterator[str]:
    count = counted(len(plan.snapshots), "snapshot")
    yield f"This erases {count}:" if plan.session_id is None else f"This erases a session and its {count}:"
    yield from (f"  {cut(label, width - 2)}" for label in plan.labels)


def _forgotten_lines(forgotten: Forgotten, plan: ForgetPlan, width: int) -> Iterator[str]:
    from dsh_resume.term.notes import note_lines

    count = counted(len(forgotten.snapshots), "snapshot")
    if plan.session_id is None:
        yield f"Forgot {count}."
    else:
        yield f"Forgot {plan.adapter} session {plan.session_id} and its {count}."
        yield "Autosave and sync skip it. To capture it, or to move it to an agent, saves it again."
    yield from note_lines(forgotten.notes, width)
