"""Defines `dsh init`, `dsh uninstall`, `dsh adapters` and `dsh completion`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, command, state_lines
from dsh_resume.term.table import fields, table
from dsh_resume.term.wording import counted, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.init import Initialised
    from dsh_resume.ops.init_setup import SetUpChange
    from dsh_resume.ops.registry import AdapterInfo
    from dsh_resume.ops.runtime import Runtime


_ADVICE = (
    "To save every session from now on, run one of:",
    "  dsh daemon install   watches all agents in the background, and saves the past too",
    "  dsh hooks install    has the agents call dsh; `dsh capture --all` saves the past",
    "To let agents look up earlier conversations:",
    "  dsh mcp install",
)


@command("dsh init", "dsh init --yes")
@click.option("--yes", "-y", is_flag=True, help="Turn on autosave and recall without asking.")
def init(runtime: Runtime, console: Console, yes: bool) -> int:
    """Write a config file, look for sessions, and offer autosave and recall.

    No command needs this first. An existing config is left as it is. Only a terminal is offered anything, and only
    what is not set up yet. `dsh uninstall` takes it all out again.
    """
    from msgspec import structs

    from dsh_resume.ops import init as ops

    initialised = ops.init(runtime=runtime)
    if not (yes or console.can_ask):
        console.result(initialised, [*_initialised_lines(initialised), *_ADVICE])
        return 0
    from dsh_resume.ops.init_setup import lacks_autosave, lacks_recall, set_up

    if not console.as_json:
        console.result(None, _initialised_lines(initialised))
    questions = {
        "Save every session automatically, in the background?": lacks_autosave,
        "Let each agent look up its project's earlier conversations, through MCP?": lacks_recall,
    }
    autosave, recall = (
        yes or (lacks(runtime) and console.confirm(question, default=True)) for question, lacks in questions.items()
    )
    changes = set_up(autosave=autosave, recall=recall, runtime=runtime)
    closing = ["", "Restart any agent that is open. `dsh uninstall` takes all this out again."]
    lines = ["", *_change_lines(changes), *closing] if changes else []
    console.result(structs.asdict(initialised) | {"changes": changes}, lines)
    return FAILED if any(change.state == "failed" for change in changes) else 0


@command("dsh uninstall")
def uninstall(runtime: Runtime, console: Console) -> int:
    """Take out the daemon, the hooks, the skills and the MCP server.

    The snapshots, the config and this program stay.
    """
    from dsh_resume.ops import init_setup as ops

    changes = ops.uninstall(runtime=runtime)
    lines = _change_lines(changes) if changes else ["Nothing was installed."]
    console.result(changes, [*lines, "", f"The snapshots stay in {runtime.store_path}."])
    return FAILED if any(change.state == "failed" for change in changes) else 0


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
    counts = [(name, counted(count, "session")) for name, count in initialised.sessions.items() if count]
    total = sum(initialised.sessions.values())
    yield from fields([("config", config), ("store", initialised.store), *counts])
    yield ""
    yield f"Found {counted(total, 'session')}."


def _change_lines(changes: Sequence[SetUpChange]) -> Iterator[str]:
    return state_lines(
        [(f"{each.part} {each.adapter or ''}".rstrip(), each.state, each.path, each.notes) for each in changes]
    )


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
