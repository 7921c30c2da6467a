"""`dsh hooks` and `dsh hook`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, command

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.hooks import Action, HookStatus
    from dsh_resume.ops.runtime import Runtime


@command("dsh hooks install", "dsh hooks status", "dsh hooks uninstall --adapter codex")
@click.argument("action", type=click.Choice(["install", "uninstall", "status"]))
@adapter_option("Only this agent.")
def hooks(runtime: Runtime, console: Console, action: Action, adapter: str | None) -> int:
    """Have the agents keep their sessions as they work.

    A snapshot is taken after tool calls, at the end of a turn, before compaction and at exit. All else in an agent's
    settings stays as it is. `status` also shows the errors of the last day.
    """
    from dsh_resume.ops.hooks import set_up_hooks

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


def hook_lines(results: Sequence[HookStatus], action: Action) -> Iterator[str]:
    room = max((len(each.adapter) for each in results), default=0)
    for each in results:
        state = "removed" if each.changed and action == "uninstall" else each.state
        yield f"{each.adapter:{room}}  {state:9}  {each.file}"
        yield from (f"{'':{room}}  {note.message}" for note in each.notes)
    if action == "install" and any(each.changed for each in results):
        yield ""
        yield "Restart any agent that is open. `dsh capture --all` keeps the sessions from before."
