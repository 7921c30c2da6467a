"""Defines `dsh daemon` and its subcommands."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import fields
from dsh_resume.term.wording import local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.daemon import DaemonStatus
    from dsh_resume.ops.runtime import Runtime


@command("dsh daemon run")
def run(runtime: Runtime, console: Console) -> None:
    """Run the daemon in this terminal, until Ctrl-C."""
    from dsh_resume.autosave.daemon import run_daemon

    if console.as_json:
        raise click.UsageError("`daemon run` has no result. Use `dsh daemon status --json` instead.")
    runtime.progress = lambda _doing, _done, _total: None
    run_daemon(runtime, console.aside)


@command("dsh daemon start")
def start(runtime: Runtime, console: Console) -> None:
    """Run the daemon in the background, until the machine restarts."""
    from dsh_resume.ops.daemon import start_daemon

    result = start_daemon(runtime=runtime)
    state = "running" if result.changed else "already running"
    console.result(result, [f"The daemon is {state}, as process {result.pid}."])


@command("dsh daemon stop")
@click.option("--timeout", type=click.IntRange(1, 86400), default=20, metavar="SECONDS", help="How long to wait (20).")
def stop(runtime: Runtime, console: Console, timeout: int) -> None:
    """Stop the daemon, and wait until it has exited."""
    from dsh_resume.ops.daemon import stop_daemon

    result = stop_daemon(timeout=timeout, runtime=runtime)
    console.result(result, ["The daemon has stopped." if result.changed else "The daemon was not running."])


@command("dsh daemon status")
def status(runtime: Runtime, console: Console) -> None:
    """Show whether the daemon is running, and its recent errors."""
    from dsh_resume.ops.daemon import daemon_status

    result = daemon_status(runtime=runtime)
    console.result(result, _status_lines(result))


@command("dsh daemon install")
def install(runtime: Runtime, console: Console) -> None:
    """Run the daemon now and at every login."""
    from dsh_resume.ops.daemon import install_daemon

    result = install_daemon(runtime=runtime)
    lines = [f"Installed {result.path}.", "The daemon starts now and at every login: see `dsh daemon status`."]
    console.result(result, lines)


@command("dsh daemon uninstall")
def uninstall(runtime: Runtime, console: Console) -> None:
    """Undo `install`. The snapshots stay."""
    from dsh_resume.ops.daemon import uninstall_daemon

    result = uninstall_daemon(runtime=runtime)
    console.result(result, [f"Removed {result.path}." if result.changed else "The daemon was not installed."])


daemon = click.Group(
    "daemon",
    [run, start, stop, status, install, uninstall],
    help="Save every session automatically, in the background.",
    epilog="\b\nExamples:\n  dsh daemon install\n  dsh daemon status",
)


def _status_lines(status: DaemonStatus) -> Iterator[str]:
    state = f"running, as process {status.pid}" if status.running else "not running; `dsh daemon start` starts it"
    if status.outdated:
        state += f", but of another release; `{status.restart_command}` restarts it"
    pairs = [
        ("daemon", state),
        ("at login", status.service or "no; `dsh daemon install` sets that up"),
        ("store", status.store),
        ("log", status.log),
    ]
    for error in status.errors:
        pairs.append(("error", f"{local_time(datetime.fromisoformat(error.time))}  {error.message}"))
    for push in status.held_back:
        pairs += [("push", f"{push.remote}: {line.strip()}") for line in push.message.splitlines()]
        pairs.append(("push", f"`dsh push {push.remote}` with --redact or --allow-secrets sends the rest."))
    return fields(pairs)
