"""`dsh init`, `dsh adapters` and `dsh completion`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import table
from dsh_resume.term.wording import from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.registry import AdapterInfo
    from dsh_resume.ops.runtime import Runtime


@command("dsh init")
def init(runtime: Runtime, console: Console) -> None:
    """Write a config file, and look for sessions.

    No command needs this first. An existing config is left as it is.
    """
    from dsh_resume.ops import init as ops
    from dsh_resume.term.table import fields
    from dsh_resume.term.wording import counted

    done = ops.init(runtime)
    found = [(name, counted(count, "session")) for name, count in done.sessions.items()]
    places = [("config", f"{done.config} ({'new' if done.created else 'unchanged'})"), ("store", done.store)]
    total = sum(done.sessions.values())
    ending = [
        f"Found {counted(total, 'session')}. To keep every session from now on, run one of:",
        "  dsh daemon install   watches all agents in the background, and keeps the past too",
        "  dsh hooks install    has the agents call dsh; `dsh capture --all` keeps the past",
    ]
    console.result(done, [*fields([*places, *found]), "", *ending])


@command("dsh adapters")
def adapters(runtime: Runtime, console: Console) -> None:
    """List the agents that can be read and written."""

    found = runtime.adapters.describe()
    console.result(found, adapter_table(found, console.width))


@command('eval "$(dsh completion bash)"', "dsh completion fish > ~/.config/fish/completions/dsh.fish")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(_runtime: Runtime, console: Console, shell: str) -> None:
    """Print the script that completes commands in a shell."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    root = click.get_current_context().find_root()
    name = root.info_name or "dsh"
    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(root.command, {}, name, f"_{name.replace('-', '_').upper()}_COMPLETE").source()
    console.result({"script": script}, [script])


def adapter_table(adapters: Sequence[AdapterInfo], width: int) -> Iterator[str]:
    rows = [
        (
            each.name,
            each.title,
            "disabled" if not each.enabled else "installed" if each.program else "not on PATH",
            each.tested_version or "",
            from_home(each.session_dir),
        )
        for each in adapters
    ]
    return table(("ADAPTER", "AGENT", "STATE", "TESTED", "SESSIONS IN"), rows, width, elastic=["SESSIONS IN"])
