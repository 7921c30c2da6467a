"""Defines `dsh hooks` and `dsh hook`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, command, state_lines

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.hooks import HookStatus
    from dsh_resume.ops.mcp_install import McpStatus
    from dsh_resume.ops.runtime import Runtime


@command("dsh hooks install", "dsh hooks status", "dsh hooks uninstall --adapter codex")
@click.argument("action", type=click.Choice(["install", "uninstall", "status"]))
@adapter_option("Only this agent.")
def hooks(runtime: Runtime, console: Console, action: str, adapter: str | None) -> int:
    """Have the agents save their sessions as they work.

    A snapshot is saved after tool calls, at the end of a turn, before compaction and at exit. The rest of an agent's
    settings stays as it is. `status` also shows the errors of the last day.
    """
    from dsh_resume.ops.hooks import hooks_status, install_hooks, uninstall_hooks

    function = {"install": install_hooks, "uninstall": uninstall_hooks, "status": hooks_status}[action]
    statuses = function(adapter=adapter, runtime=runtime)
    console.result(statuses, _hooks_lines(statuses, action))
    return FAILED if any(status.state == "failed" for status in statuses) else 0


@click.command(epilog="\b\nExamples:\n  dsh hook cc < event.json")
@click.argument("agent")
@click.argument("variables", nargs=-1, metavar="[NAME=VALUE]...")
def hook(agent: str, variables: tuple[str, ...]) -> None:
    """Handle an event from AGENT; this is what its hooks run.

    It returns at once and prints nothing: a detached process saves the session, with these variables set.
    """
    # An agent's call never gets here: `__main__` dispatches it before the command line is loaded.
    from dsh_resume.system.shell import with_own_command

    message = "`dsh hook` reads an agent's event from a pipe. To set that up, run `dsh hooks install`."
    raise click.UsageError(with_own_command(message))


def status_lines(statuses: Sequence[HookStatus | McpStatus]) -> Iterator[str]:
    states = ["removed" if each.changed and each.state == "absent" else each.state for each in statuses]
    return state_lines(
        [(each.adapter, state, each.file, each.notes) for each, state in zip(statuses, states, strict=True)]
    )


def _hooks_lines(statuses: Sequence[HookStatus], action: str) -> Iterator[str]:
    yield from status_lines(statuses)
    if action == "install" and any(status.changed for status in statuses):
        yield ""
        yield "Restart any agent that is open. `dsh capture --all` saves the earlier sessions."
