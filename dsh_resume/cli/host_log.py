"""The `--log` form of `doctor` and `repair`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from dsh_resume.cli.common import PROBLEMS

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console


def diagnose(console: Console, log: Path) -> int:
    from dsh_resume.ops.health.host_log import diagnose_log
    from dsh_resume.render.host_log import log_diagnosis_lines

    _refuse_other_options()
    found = diagnose_log(log)
    console.result(found, log_diagnosis_lines(found))
    return PROBLEMS if found.findings else 0


def set_aside(console: Console, log: Path, *, dry_run: bool) -> None:
    from dsh_resume.ops.health.host_log import repair_log
    from dsh_resume.render.host_log import log_repair_lines

    _refuse_other_options()
    done = repair_log(log, dry_run=dry_run)
    console.result(done, log_repair_lines(done))


def _refuse_other_options() -> None:
    context = click.get_current_context()
    for each in context.command.params:
        given = context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        if given and each.name not in ("log", "as_json", "dry_run"):
            raise click.UsageError(f"--log does not go with {each.opts[0]}.")
