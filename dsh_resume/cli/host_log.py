"""The `--log` form of `doctor` and `repair`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from dsh_resume.cli.common import PROBLEMS
from dsh_resume.term.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.host_log import LogDiagnosis, LogRepair


def diagnose(console: Console, log: Path) -> int:
    from dsh_resume.ops.host_log import diagnose_log

    _refuse_other_options()
    found = diagnose_log(log)
    console.result(found, log_diagnosis_lines(found))
    return PROBLEMS if found.findings else 0


def set_aside(console: Console, log: Path, *, dry_run: bool) -> None:
    from dsh_resume.ops.host_log import repair_log

    _refuse_other_options()
    done = repair_log(log, dry_run=dry_run)
    console.result(done, log_repair_lines(done))


def _refuse_other_options() -> None:
    context = click.get_current_context()
    for each in context.command.params:
        given = context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        if given and each.name not in ("log", "as_json", "dry_run"):
            raise click.UsageError(f"--log does not go with {each.opts[0]}.")


def log_diagnosis_lines(found: LogDiagnosis) -> Iterator[str]:
    for finding in found.findings:
        yield joined(styled(finding.kind, "yellow"), f"  session {finding.session_id}" if finding.session_id else "")
        yield f"  {finding.message}"
        for each in finding.evidence:
            place = f"line {each.line}" if each.line > 0 else f"line {-each.line} from the end"
            file = "" if each.file == found.log else f"{each.file}, "
            yield styled(f"    {file}{place}: {one_line(each.text)}", "dim")
        yield f"  Next: {finding.advice}"
        yield ""
    yield f"{found.log}: {len(found.findings) or 'no'} known cause{'s' * (len(found.findings) > 1)} found."
    yield from (f"  note  {note.message}" for note in found.notes)


def log_repair_lines(repair: LogRepair) -> Iterator[str]:
    if not repair.renamed:
        yield f"{repair.log} is not capped, and is left alone."
    for each in repair.renamed:
        yield f"{'Renamed' if repair.changed else 'Would rename'} {each.old} to {each.new}"
    if repair.changed:
        yield "Nothing was deleted. If no new log appears, restart the host."
