"""How pi ends a turn, and what makes it forget."""

from collections.abc import Iterator

from dsh_pi import locate
from dsh_pi.records import ENTRIES
from dsh_resume.ir import Branch, Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Finding, Health


class PiHealth(Health):
    programs = locate.PROCESS_NAMES

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """A user's cancel is recorded like an error."""
        return "closed" if guess == "failed" and locate.turn_finished(source.path) else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        linked, foreign = False, None
        with source.path.open("rb") as file:
            for line, _, entry in ENTRIES.read(file):
                if entry.type != "session":
                    linked, foreign = linked or bool(entry.id), None if entry.id else line
        if linked and foreign:
            message = f"The last line has no id: pi would silently lose all {branch.messages:,} messages."
            yield Finding("last-line-foreign", "problem", message, line=foreign)

    def owner(self, source: Source, session_id: str) -> int | None:
        return locate.owner(session_id, source)
