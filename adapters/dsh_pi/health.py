"""Tells `dsh doctor` how pi ends a turn, and what makes it lose a conversation."""

from collections.abc import Iterator

from dsh_pi import locate
from dsh_pi.records import ENTRIES
from dsh_resume.ir import Branch, Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Finding, Health


class PiHealth(Health):
    """Diagnoses pi's sessions."""

    programs = locate.PROCESS_NAMES

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return how the last turn ended. A user's cancel is recorded like an error, but closes the turn."""
        return "closed" if guess == "failed" and locate.turn_finished(source.path) else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        has_links = False
        foreign_line = None  # The last line's number, if that line has no id.
        with source.path.open("rb") as file:
            for line, _, entry in ENTRIES.read(file):
                if entry.type != "session":
                    has_links = has_links or bool(entry.id)
                    foreign_line = None if entry.id else line
        if has_links and foreign_line:
            message = f"The last line has no id: pi would silently lose all {branch.messages:,} messages."
            yield Finding("last-line-foreign", "problem", message, line=foreign_line)
