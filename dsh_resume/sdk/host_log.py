"""Defines what an adapter finds in the log of its agent's host: see `Health.diagnose_log`."""

from msgspec import Struct

from dsh_resume.ir import Note

__all__ = ["LOG_CAPPED", "HostLogDiagnosis", "HostLogEvidence", "HostLogFinding"]

LOG_CAPPED = "log-capped"
"""The kind of finding for which `dsh repair --log` renames a log, and its older part `LOG.1`."""


class HostLogEvidence(Struct, frozen=True):
    """A line that supports a finding. A negative `line` counts from the file's end. `time` is the host's local time."""

    file: str
    line: int
    time: str
    text: str


class HostLogFinding(Struct, frozen=True):
    """A known cause of trouble that a host's log shows."""

    kind: str
    session_id: str | None
    message: str
    evidence: list[HostLogEvidence]
    advice: str


class HostLogDiagnosis(Struct, frozen=True):
    """The result of `diagnose_log`. `lines` counts the lines that were examined."""

    log: str
    lines: int
    findings: list[HostLogFinding]
    notes: list[Note]
