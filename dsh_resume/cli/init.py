"""Defines `dsh init`, `dsh adapters` and `dsh completion`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import fields, table
from dsh_resume.term.wording import counted, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.init import Initialised
    from dsh_resume.ops.registry import AdapterInfo
    from dsh_resume.ops.runtime import Runtime


@command("dsh init")
def init(runtime: Runtime, console: Console) -> None:
    """Write a config file, and look for sessions.

    No command needs this first. An existing config is left as it is.
    """
    from dsh_resume.ops import init as ops

    initialised = ops.init(runtime=runtime)
    console.result(initialised, _initialised_lines(initialised))


@command("dsh adapters")
def adapters(runtime: Runtime, console: Console) -> None:
    """List the agents that can be read and written."""
    from dsh_resume.ops import init as ops

    infos = ops.adapters(runtime=runtime)
    console.result(infos, _adapter_table(infos, console.width))


@command('eval "$(dsh completion bash)"', "dsh completion fish > ~/.config/fish/completions/dsh.fish")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(_runtime: Runtime, console: Console, shell: str) -> None:
    """Print the script that completes commands in a shell."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    root = click.get_current_context().find_root()
    name = root.info_name or "dsh"
    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = completer(root.command, {}, name, f"_{name.replace('-', '_').upper()}_COMPLETE").source()
    console.result({"script": script}, [script])


def _initialised_lines(initialised: Initialised) -> Iterator[str]:
    config = f"{initialised.config} ({'new' if initialised.created else 'unchanged'})"
    counts = [(name, counted(count, "session")) for name, count in initialised.sessions.items()]
    total = sum(initialised.sessions.values())
    yield from fields([("config", config), ("store", initialised.store), *counts])
    yield ""
    yield f"Found {counted(total, 'session')}. To save every session from now on, run one of:"
    yield "  dsh daemon install   watches all agents in the background, and saves the past too"
    yield "  dsh hooks install    has the agents call dsh; `dsh capture --all` saves the past"


def _adapter_table(infos: Sequence[AdapterInfo], width: int) -> Iterator[str]:
    rows = [
        (info.name, info.title, _adapter_state(info), info.tested_version or "", from_home(info.session_dir))
        for info in infos
    ]
    return table(("ADAPTER", "AGENT", "STATE", "TESTED", "SESSIONS IN"), rows, width, elastic=["SESSIONS IN"])


def _adapter_state(info: AdapterInfo) -> str:
    if not info.enabled:
        return "disabled"
    return "installed" if info.program else "not on PATH"
