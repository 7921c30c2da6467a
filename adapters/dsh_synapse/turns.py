"""Whether a thread's last turn is over."""

from dsh_resume.sdk import Source
from dsh_synapse import rows
from dsh_synapse.database import reading
from dsh_synapse.replay import BRANCH_TO


def turn_finished(source: Source) -> bool:
    """A graph has run to its end when its head leaves no node due."""
    if source.thread is None:
        return False
    with reading(source.path) as db:
        ends = rows.ends(db, source.thread)
    match ends[-1].content() if ends else None:
        case {"channel_values": dict(channels)}:
            due = any(name == "__start__" or name.startswith(BRANCH_TO) for name in channels)
            return not due and not channels.get("__pregel_tasks")
    return False
