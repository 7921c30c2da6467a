"""Tells `dsh doctor` how the program ends a turn."""

from dsh_opencode.database import turn_finished
from dsh_resume.ir import Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Health
from dsh_resume.sdk.liveness import by_open_file


class OpenCodeHealth(Health):
    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return how the last turn ended. A cancel or a user's command ends in a result, and a kill may end in text."""
        last = next((node for node in reversed(session.log.outline) if node.role != "event"), None)
        if guess == "failed" or source.thread is None or last is None or last.ours:
            return guess
        return "closed" if turn_finished(source) else "open"

    def owner(self, source: Source, session_id: str) -> int | None:
        owner = by_open_file({session_id: source.path}).get(session_id)
        return owner.pid if owner else None
