"""Defines `dsh mcp` and its subcommands."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, command
from dsh_resume.cli.hooks import status_lines

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.mcp_install import McpStatus
    from dsh_resume.ops.runtime import Runtime


@click.group(invoke_without_command=True, epilog="\b\nExamples:\n  dsh mcp install\n  dsh mcp status")
@click.option("--env", "variables", multiple=True, metavar="NAME=VALUE", help="Serve with this variable set.")
@click.pass_context
def mcp(context: click.Context, variables: tuple[str, ...]) -> None:
    """Let agents look up earlier conversations.

    Without a subcommand, this is the MCP server that an agent starts. It gives the model `find` and `show` for the
    current project, with likely secrets redacted.
    """
    if context.invoked_subcommand:
        return
    from dsh_resume.system.shell import with_own_command

    if sys.stdin.isatty():
        raise click.UsageError(with_own_command("An agent starts this server. To set that up, run `dsh mcp install`."))
    if not all(name and equals for name, equals, _ in (each.partition("=") for each in variables)):
        raise click.UsageError("--env takes NAME=VALUE.")
    from dsh_resume.mcp.server import serve

    serve(dict(os.environ) | dict(each.split("=", 1) for each in variables))


@command("dsh mcp install", "dsh mcp install --adapter codex")
@adapter_option("Only this agent.")
def install(runtime: Runtime, console: Console, adapter: str | None) -> int:
    """Register the server in each agent. One without MCP gets a skill.

    The rest of an agent's settings stays as it is, and no trust is granted.
    """
    from dsh_resume.ops.mcp_install import install_mcp

    statuses = install_mcp(adapter=adapter, runtime=runtime)
    restart = ["", "Restart any agent that is open."] if any(each.changed for each in statuses) else []
    return _report(console, statuses, restart)


@command("dsh mcp uninstall")
@adapter_option("Only this agent.")
def uninstall(runtime: Runtime, console: Console, adapter: str | None) -> int:
    """Undo `install`."""
    from dsh_resume.ops.mcp_install import uninstall_mcp

    return _report(console, uninstall_mcp(adapter=adapter, runtime=runtime))


@command("dsh mcp status")
@adapter_option("Only this agent.")
def status(runtime: Runtime, console: Console, adapter: str | None) -> int:
    """Show which agents have the server."""
    from dsh_resume.ops.mcp_install import mcp_status

    return _report(console, mcp_status(adapter=adapter, runtime=runtime))


for subcommand in (install, uninstall, status):
    mcp.add_command(subcommand)


def _report(console: Console, statuses: Sequence[McpStatus], closing: Sequence[str] = ()) -> int:
    console.result(statuses, [*status_lines(statuses), *closing])
    return FAILED if any(each.state == "failed" for each in statuses) else 0
