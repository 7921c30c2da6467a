"""Defines `dsh browse`, which runs the screens of `tui` and then restores what the user chose."""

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


@command("dsh browse")
def browse(runtime: Runtime, console: Console) -> int:
    """Search, read and restore sessions on a full screen.

    It lists the sessions of every agent and project, and all snapshots. Type to search; the keys are on the last line.
    """
    if console.as_json:
        raise click.UsageError("`browse` has no JSON result. Use `dsh sessions --all --json` or `dsh list --json`.")
    if not _has_terminal():
        hint = "In a script, use `dsh sessions --all`, `dsh list`, `dsh search` and `dsh restore`."
        raise DshError("`dsh browse` needs a terminal that can show a full screen.", hint=hint)

    from dsh_resume.cli.restore import show_and_launch
    from dsh_resume.term.text import styled
    from dsh_resume.tui.app import Browser, responsive

    browser = Browser()
    with responsive():
        choice = browser.run()
    if choice is None:
        return FAILED if browser.return_code else 0
    console.aside(styled(f"$ {choice.command()}", "dim"))
    return show_and_launch(runtime, console, choice.restore(runtime), strict=False, launch=choice.launch)


def _has_terminal() -> bool:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"
