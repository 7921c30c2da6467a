"""`dsh daemon` and its subcommands."""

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
    from dsh_resume.ops.daemon import Status
    from dsh_resume.ops.runtime import Runtime


@command("dsh daemon run")
def run(runtime: Runtime, console: Console) -> None:
    """Run it in this terminal, until Ctrl-C."""
    from dsh_resume.autosave.daemon import run

    if console.as_json:
        raise click.UsageError("`daemon run` has no result. `dsh daemon status --json` has.")
    runtime.progress = lambda _doing, _done, _total: None
    run(runtime, console.aside)


@command("dsh daemon start")
def start(runtime: Runtime, console: Console) -> None:
    """Run it in the background, until the machine restarts."""
    from dsh_resume.ops.daemon import start

    done = start(runtime)
    console.result(done, [f"The daemon {'runs' if done.changed else 'already runs'}, as process {done.pid}."])


@command("dsh daemon stop")
@click.option("--timeout", type=click.IntRange(1, 86400), default=20, metavar="SECONDS", help="How long to wait (20).")
def stop(runtime: Runtime, console: Console, timeout: int) -> None:
    """End it, and wait until it has exited."""
    from dsh_resume.ops.daemon import stop

    done = stop(runtime, timeout)
    console.result(done, ["The daemon has stopped." if done.changed else "The daemon was not running."])


@command("dsh daemon status")
def status(runtime: Runtime, console: Console) -> None:
    """Say whether it runs, and show its recent errors."""
    from dsh_resume.ops import daemon_service
    from dsh_resume.ops.daemon import status

    found = status(runtime, daemon_service.installed_file(runtime))
    console.result(found, daemon_lines(found))


@command("dsh daemon install")
def install(runtime: Runtime, console: Console) -> None:
    """Run it now and at every login, with systemd or launchd."""
    from dsh_resume.ops import daemon_service

    done = daemon_service.install(runtime)
    console.result(
        done, [f"Installed {done.path}.", "The daemon starts now and at every login: see `dsh daemon status`."]
    )


@command("dsh daemon uninstall")
def uninstall(runtime: Runtime, console: Console) -> None:
    """Undo `install`. The snapshots stay."""
    from dsh_resume.ops import daemon_service

    done = daemon_service.uninstall(runtime)
    console.result(done, [f"Removed {done.path}." if done.changed else "The daemon was not installed."])


daemon = click.Group(
    "daemon",
    [run, start, stop, status, install, uninstall],
    help="Keep every session automatically, in the background.",
    epilog="\b\nExamples:\n  dsh daemon install\n  dsh daemon status",
)


def daemon_lines(found: Status) -> Iterator[str]:
    state = f"running, as process {found.pid}" if found.running else "not running; `dsh daemon start` starts it"
    pairs = [
        ("daemon", state),
        ("at login", found.service or "no; `dsh daemon install` sets that up"),
        ("store", found.store),
        ("log", found.log),
        *(("error", f"{local_time(datetime.fromisoformat(each.time))}  {each.message}") for each in found.errors),
    ]
    for each in found.held_back:
        pairs += (("push", f"{each.remote}: {line.strip()}") for line in each.message.splitlines())
        pairs.append(("push", f"`dsh push {each.remote}` with --redact or --allow-secrets sends the rest."))
    return fields(pairs)
