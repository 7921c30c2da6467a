"""Tells `dsh doctor` how Kimi Code ends a turn, and what makes it overlook a session."""

from collections.abc import Iterator

from dsh_kimi.records import STATE, WIRE, State, last_mark
from dsh_resume.ir import Branch, Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Finding, Health
from dsh_resume.sdk.settings import load_settings


class KimiHealth(Health):
    """Diagnoses the sessions of Kimi Code."""

    programs = ("kimi", "kimi-code")

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        mark = last_mark(source.path)
        if mark.type == "turn.ended":
            return "failed" if mark.reason == "failed" else "closed"
        return "approval" if mark.type == "interaction.request" else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        if source.path.match(f"*/{WIRE}") and load_settings(source.path.parents[2] / STATE, State) is None:
            yield Finding("state-missing", "problem", f"Its {STATE} is missing or damaged, so it is not listed.")
