"""Runs the `--log` forms of `dsh doctor` and `dsh repair`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from dsh_resume.cli.common import PROBLEMS
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.host_log import HostLogRepair
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.sdk.host_log import HostLogDiagnosis


def run_doctor(runtime: Runtime, console: Console, log: Path) -> int:
    """Run `dsh doctor --log`, and return its exit code."""
    from dsh_resume.ops.host_log import diagnose_log

    _refuse_other_options()
    diagnosis = diagnose_log(log, runtime=runtime)
    console.result(diagnosis, _diagnosis_lines(diagnosis))
    return PROBLEMS if diagnosis.findings else 0


def run_repair(runtime: Runtime, console: Console, log: Path, *, dry_run: bool) -> None:
    """Run `dsh repair --log`."""
    from dsh_resume.ops.host_log import repair_log

    _refuse_other_options()
    repair = repair_log(log, dry_run=dry_run, runtime=runtime)
    console.result(repair, _repair_lines(repair))


def _refuse_other_options() -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        was_typed = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if was_typed and parameter.name not in ("log", "as_json", "dry_run"):
            raise click.UsageError(f"--log cannot be used with {parameter.opts[0]}.")


def _diagnosis_lines(diagnosis: HostLogDiagnosis) -> Iterator[str]:
    for finding in diagnosis.findings:
        yield joined(styled(finding.kind, "yellow"), f"  session {finding.session_id}" if finding.session_id else "")
        yield f"  {finding.message}"
        for evidence in finding.evidence:
            line = f"line {evidence.line}" if evidence.line > 0 else f"line {-evidence.line} from the end"
            file = "" if evidence.file == diagnosis.log else f"{evidence.file}, "
            yield styled(f"    {file}{line}: {one_line(evidence.text)}", "dim")
        yield f"  Next: {finding.advice}"
        yield ""
    causes = counted(len(diagnosis.findings), "known cause") if diagnosis.findings else "no known cause"
    yield f"{diagnosis.log}: {causes} found."
    yield from (f"  note  {note.message}" for note in diagnosis.notes)


def _repair_lines(repair: HostLogRepair) -> Iterator[str]:
    if not repair.renamed:
        yield f"{repair.log} is not capped, and is left alone."
    for rename in repair.renamed:
        yield f"{'Renamed' if repair.changed else 'Would rename'} {rename.old} to {rename.new}"
    if repair.changed:
        yield "Nothing was deleted. If no new log appears, restart the host."
