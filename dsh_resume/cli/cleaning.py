"""Commands that take things out of the store."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import PROBLEMS, adapter_option, asking, command, complete_ref, session_option
from dsh_resume.errors import DshError

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh gc")
def gc(runtime: Runtime, console: Console) -> int:
    """Prune automatic snapshots, repack, and give the space back.

    Each session keeps storage.max_snapshots automatic snapshots. Manual and named ones are never pruned. It is safe to
    run this beside captures and restores, and to interrupt it.
    """
    from dsh_resume.ops.upkeep import cleanup
    from dsh_resume.render.cleaning import collected_lines

    collected = cleanup.gc(runtime)
    console.result(collected, collected_lines(collected, console.width))
    return PROBLEMS if collected.notes else 0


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
    from dsh_resume.ops.upkeep import forgetting
    from dsh_resume.render.cleaning import forgotten_lines, plan_lines

    if bool(refs) == (session is not None):
        raise click.UsageError("Give either snapshots or --session.")
    if refs and adapter is not None:
        raise click.UsageError("--adapter goes with --session.")
    if refs:
        plan = forgetting.plan_snapshots(runtime, refs)
    else:
        plan = asking(console, lambda which: forgetting.plan_session(runtime, adapter, which), session)
    if not yes and console.can_ask:
        console.aside(*plan_lines(plan, console.width))
        if not console.confirm("This cannot be undone. Go on?"):
            raise DshError("Nothing was forgotten.")
    forgotten = forgetting.forget(runtime, plan)
    console.result(forgotten, forgotten_lines(forgotten, plan, console.width))
