"""The commands of the daemon."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh daemon run")
def run(runtime: Runtime, console: Console) -> None:
    """Run it in this terminal, until Ctrl-C."""
    from dsh_resume.auto.daemon import loop

    if console.as_json:
        raise click.UsageError("`daemon run` has no result. `dsh daemon status --json` has.")
    runtime.progress = lambda _doing, _done, _total: None
    loop.run(runtime, console.aside)


@command("dsh daemon start")
def start(runtime: Runtime, console: Console) -> None:
    """Run it in the background, until the machine restarts."""
    from dsh_resume.auto.daemon import control

    done = control.start(runtime)
    console.result(done, [f"The daemon {'runs' if done.changed else 'already runs'}, as process {done.pid}."])


@command("dsh daemon stop")
@click.option("--timeout", type=click.IntRange(1, 86400), default=20, metavar="SECONDS", help="How long to wait (20).")
def stop(runtime: Runtime, console: Console, timeout: int) -> None:
    """End it, and wait until it has exited."""
    from dsh_resume.auto.daemon import control

    done = control.stop(runtime, timeout)
    console.result(done, ["The daemon has stopped." if done.changed else "The daemon was not running."])


@command("dsh daemon status")
def status(runtime: Runtime, console: Console) -> None:
    """Say whether it runs, and show its recent errors."""
    from dsh_resume.auto.daemon import control, service
    from dsh_resume.render.automatic import daemon_lines

    found = control.status(runtime, service.installed_file())
    console.result(found, daemon_lines(found))


@command("dsh daemon install")
def install(runtime: Runtime, console: Console) -> None:
    """Run it now and at every login, with systemd or launchd."""
    from dsh_resume.auto.daemon import service

    done = service.install(runtime)
    console.result(
        done, [f"Installed {done.path}.", "The daemon starts now and at every login: see `dsh daemon status`."]
    )


@command("dsh daemon uninstall")
def uninstall(runtime: Runtime, console: Console) -> None:
    """Undo `install`. The snapshots stay."""
    from dsh_resume.auto.daemon import service

    done = service.uninstall(runtime)
    console.result(done, [f"Removed {done.path}." if done.changed else "The daemon was not installed."])


daemon = click.Group(
    "daemon",
    [run, start, stop, status, install, uninstall],
    help="Keep every session automatically, in the background.",
    epilog="\b\nExamples:\n  dsh daemon install\n  dsh daemon status",
)
