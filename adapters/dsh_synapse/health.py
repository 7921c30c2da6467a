"""Tells `dsh doctor` how a graph's last turn ended, which its head checkpoint shows."""

from dsh_resume.ir import Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Health
from dsh_synapse import locate

_ENDINGS: dict[str, Ending] = {
    "idle": "closed",
    "sealed": "closed",
    "approval": "approval",
    "failed": "failed",
    "crashed-in-tool": "open",
    "crashed-in-turn": "open",
}


class GraphHealth(Health):
    """Diagnoses the threads of any LangGraph application."""

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        return _ENDINGS.get((session.head.meta or {}).get("state", ""), guess)

    def owner(self, source: Source, session_id: str) -> int | None:
        return locate.owner_of(source.path)


class SynapseHealth(GraphHealth):
    """Diagnoses Synapse's threads."""

    programs = ("synapse",)
