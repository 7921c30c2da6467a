"""Commands that check the store, and clear away what restores left behind."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, PROBLEMS, command

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh verify", "dsh verify --json")
def verify(runtime: Runtime, console: Console) -> int:
    """Check every snapshot for damage.

    Exits with 3 if there is any. The next capture of a damaged session stores it anew.
    """
    from dsh_resume.ops.upkeep import verify as ops
    from dsh_resume.render.checks import verified_lines

    verified = ops.verify(runtime)
    console.result(verified, verified_lines(verified))
    return PROBLEMS if verified.findings else 0


@command("dsh tidy", "dsh tidy --yes")
@click.option("--yes", is_flag=True, help="Remove them without asking.")
def tidy(runtime: Runtime, console: Console, yes: bool) -> int:
    """Remove restored sessions that nobody continued.

    It lists them and asks first. With --json or without a terminal it only lists, unless --yes is given.
    """
    from dsh_resume.ops.upkeep import tidy as ops
    from dsh_resume.render.checks import leftover_lines, tidied_line

    unused = ops.find_unused(runtime)
    listed = [each.describe(removed=False) for each in unused]
    if not console.as_json:
        console.result(listed, leftover_lines(listed, console.width))
    agreed = bool(unused) and (yes or console.confirm("Remove them?"))
    done, failures = ops.remove_unused(runtime, unused) if agreed else (listed, [])
    console.result(done, [tidied_line(done, attempted=agreed)])
    for error in failures:
        console.fail(error, as_result=False)
    return FAILED if failures else 0
