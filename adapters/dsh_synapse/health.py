"""How a graph's last turn ended, which its head checkpoint tells."""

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
    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        return _ENDINGS.get((session.head.meta or {}).get("state", ""), guess)

    def owner(self, source: Source, session_id: str) -> int | None:
        return locate.holder(source.path)


class SynapseHealth(GraphHealth):
    programs = ("synapse",)
