"""What `doctor --log` found, and what `repair --log` did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsh_resume.render.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.ops.health.host_log import LogDiagnosis, LogRepair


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
