"""The command that mends a session."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import adapter_option, asking, command, session_option

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh repair --dry-run", "dsh repair --adapter cc --strip-thinking", "dsh repair --session 3f2a --undo")
@adapter_option("The agent that has the session.")
@session_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change no session.")
@click.option("--strip-thinking", is_flag=True, help="Leave the model's thinking out, and nothing else.")
@click.option("--max-tokens", type=int, metavar="N", help="Trim the context to fit a window of N tokens.")
@click.option("--cwd", type=click.Path(path_type=Path), metavar="DIR", help="A new session's folder, if it has moved.")
@click.option("--undo", is_flag=True, help="Take back a repair in place, if no turn has followed.")
@click.option("--log", type=click.Path(path_type=Path), metavar="FILE", help="Rename a host's capped log aside.")
def repair(runtime: Runtime, console: Console, adapter: str | None, session: str | None, **given: Any) -> None:
    """Mend a crashed or damaged session.

    Without --session, that is this project's latest. A snapshot comes first, and no pending tool is run. A Synapse or
    LangGraph thread is sealed in place; any other session is written anew, beside the original.
    """
    if log := given.pop("log"):
        host_log.set_aside(console, log, dry_run=given["dry_run"])
        return
    from dsh_resume.ops.health import repair as ops
    from dsh_resume.render.repair import repaired_lines

    wishes = ops.Wishes(**given)
    if wishes.undo and wishes.slimming:
        raise click.UsageError("--undo goes with neither --strip-thinking nor --max-tokens.")
    repaired = asking(console, lambda which: ops.repair(runtime, adapter, which, wishes), session)
    console.result(repaired, repaired_lines(repaired, console.width, undo=wishes.undo))
