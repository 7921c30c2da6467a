"""Commands about the agents' hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, command

if TYPE_CHECKING:
    from dsh_resume.auto.hook_setup import Action
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh hooks install", "dsh hooks status", "dsh hooks uninstall --adapter codex")
@click.argument("action", type=click.Choice(["install", "uninstall", "status"]))
@adapter_option("Only this agent.")
def hooks(runtime: Runtime, console: Console, action: Action, adapter: str | None) -> int:
    """Have the agents keep their sessions as they work.

    A snapshot is taken after tool calls, at the end of a turn, before compaction and at exit. All else in an agent's
    settings stays as it is. `status` also shows the errors of the last day.
    """
    from dsh_resume.auto.hook_setup import set_up_hooks
    from dsh_resume.render.automatic import hook_lines

    results = set_up_hooks(runtime, action, adapter)
    console.result(results, hook_lines(results, action))
    return FAILED if any(each.state == "failed" for each in results) else 0


@click.command(epilog="\b\nExamples:\n  dsh hook cc < event.json")
@click.argument("agent")
@click.argument("variables", nargs=-1, metavar="[NAME=VALUE]...")
def hook(agent: str, variables: tuple[str, ...]) -> None:
    """Take an event from AGENT, which is what its hooks run.

    It returns at once and prints nothing: a detached process keeps the session, with these variables set.
    """
    # An agent's call is dispatched before the command line is loaded.
    raise click.UsageError("It reads an agent's event from a pipe. To set that up, run `dsh hooks install`.")
