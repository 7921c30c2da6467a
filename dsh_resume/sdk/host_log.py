"""Defines what an adapter finds in the log of its agent's host: see `Health.diagnose_log`."""

from typing import Literal

from msgspec import Struct

from dsh_resume.ir import Note

__all__ = ["Cause", "HostLogDiagnosis", "HostLogEvidence", "HostLogFinding", "notes_on_reading"]

Cause = Literal["parked", "undelivered", "looping", "log-capped"]
"""The kinds of finding that scripts know. For `log-capped`, `dsh repair --log` renames the log and its `LOG.1`."""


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


def notes_on_reading(*, is_whole: bool, skipped: int, is_full: bool) -> list[Note]:
    """Return the notes on a log of which at most 2 MiB were read. `is_full` is for one that is not also capped."""
    notes = [] if is_whole else [Note("log-tail", "Only the log's last 2 MiB were read.")]
    if skipped:
        message = f"Lines that echo a tool's output or have no time are not evidence: {skipped:,} were skipped."
        notes.append(Note("log-skipped", message))
    if is_full:
        message = "The log and its older part are full, but no recent write is known to have failed."
        notes.append(Note("log-full", message))
    return notes
