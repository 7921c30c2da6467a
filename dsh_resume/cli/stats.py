"""`stats`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.errors import DshError, explained

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh stats", "dsh stats --html stats.html")
@click.option(
    "--html", metavar="FILE", type=click.Path(path_type=Path), help="Write a page with plots to this new file."
)
def stats(runtime: "Runtime", console: "Console", html: Path | None) -> None:
    """Count the sessions, turns, tokens and tool calls in the store.

    What snapshots, forks and restored copies share is counted once. `dsh capture --all` brings the store up to date.
    """
    from dsh_resume.config import expanded
    from dsh_resume.ops.stats import stats as count
    from dsh_resume.render.stats.page import stats_page
    from dsh_resume.render.stats.terminal import stats_lines
    from dsh_resume.sdk.files import write_new

    if html is None:
        found = count(runtime)
        console.result(found, stats_lines(found, console.width))
        return
    with explained(f"write {html}"):
        path = expanded(html).absolute()
        if os.path.lexists(path):
            raise DshError(f"{path} exists already.", hint="Name a new file, or remove that one.")
        found = count(runtime)
        write_new(path, (piece.encode() for piece in stats_page(found, runtime.now())))
    runtime.warnings.add(*(note for note in found.notes if note.level != "info"))
    console.result(found, [f"Wrote {path}"])
