"""Tells `dsh doctor` and `dsh status` how CodeBuddy ends a turn, what it forgets or deletes, and what its log shows."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from dsh_codebuddy.read import CANCELLED
from dsh_codebuddy.records import MAX_RECORDS
from dsh_codebuddy.settings import Settings
from dsh_resume.ir import Branch, Session, ToolCall, ToolResult, branch_of
from dsh_resume.sdk import Source, modified_at
from dsh_resume.sdk.health import Ending, Finding, Health
from dsh_resume.sdk.host_log import HostLogDiagnosis


class CodeBuddyHealth(Health):
    """Diagnoses CodeBuddy's sessions."""

    programs = ("codebuddy", "codebuddy-headless")

    def __init__(self, session_dir: Path, settings: Settings) -> None:
        self._session_dir, self._settings = session_dir, settings

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return `closed` if the user cancelled the last turn."""
        steps = branch_of(session).steps
        return "closed" if steps and session.log.outline[steps[-1][0]].meta == CANCELLED else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        outline = branch.session.log.outline
        lines = [outline[index].line or 0 for step in branch.steps[branch.start :] for index in step]
        if lines and max(lines) - lines[0] > MAX_RECORDS:
            message = f"When CodeBuddy resumes, it loads only about the last {MAX_RECORDS:,} records of this session."
            next_step = "Raise CODEBUDDY_SESSION_MAX_ITEMS, or run `dsh restore`, which summarizes the older turns."
            yield Finding("history-cut", "warning", message, next_step)

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        return None if call.name == "TaskOutput" else result.content

    def expires(self, source: Source) -> datetime | None:
        if not source.path.is_relative_to(self._session_dir):
            return None
        return modified_at(source.path) + timedelta(days=self._settings.retention_days)

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        if sessions:
            days, where = self._settings.retention_days, f"`cleanupPeriodDays` in {self._settings.file}"
            yield Finding("retention", "info", f"CodeBuddy deletes a session after {days:g} idle days ({where}).")

    def logs(self, sessions: Mapping[str, Source]) -> list[Path]:
        from dsh_codebuddy.log_lines import newest_logs

        return newest_logs({source.path.parent for source in sessions.values()})

    def diagnose_log(self, path: Path, typed: Path) -> HostLogDiagnosis | None:
        from dsh_codebuddy.log_causes import diagnose
        from dsh_codebuddy.log_lines import LogFile

        return diagnose(LogFile(path, typed))
