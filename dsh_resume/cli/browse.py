"""Defines `dsh browse`, which runs the screens of `tui` and then resumes or restores what the user chose."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, command
from dsh_resume.errors import DshError

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh browse", "dsh")
def browse(runtime: Runtime, console: Console) -> int:
    """Find, read and resume conversations on a full screen.

    It lists those of every agent, this project's first. Type to search, and press Enter to resume; the other keys are
    on the last line. On a terminal, `dsh` alone opens it too.
    """
    if console.as_json:
        raise click.UsageError("`browse` has no JSON result. Use `dsh status --all --json` or `dsh list --json`.")
    if not has_terminal():
        hint = "In a script, use `dsh status --all`, `dsh find`, `dsh show` and `dsh resume`."
        raise DshError("`dsh browse` needs a terminal that can show a full screen.", hint=hint)

    from dsh_resume.cli.restore import show_and_launch
    from dsh_resume.cli.resume import resume
    from dsh_resume.term.text import styled
    from dsh_resume.tui.app import Browser, responsive
    from dsh_resume.tui.choice import Resume

    browser = Browser()
    with responsive():
        choice = browser.run()
    if choice is None:
        return FAILED if browser.return_code else 0
    console.aside(styled(f"$ {choice.command()}", "dim"))
    if isinstance(choice, Resume):
        click.get_current_context().invoke(resume, words=(choice.id,))  # It exits with its own code.
        return 0
    return show_and_launch(runtime, console, choice.restore(runtime), strict=False, launch=choice.launch)


def has_terminal() -> bool:
    """Return whether all three standard streams are a terminal that can show a full screen."""
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"
