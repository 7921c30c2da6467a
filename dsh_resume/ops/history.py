"""Chooses the history that a restore writes."""

from dsh_resume.errors import NoConversation
from dsh_resume.ir import Node, Report, Tally, branch_of
from dsh_resume.ops.agents import newer_agent
from dsh_resume.ops.kept import Kept
from dsh_resume.passes.prepare import Destination, Segment

UNSEALED = Tally(
    "compaction-undone",
    "info",
    "1 summary is encrypted for another provider; the messages that it replaced are sent instead.",
    "{n} summaries are encrypted for another provider; the messages that they replaced are sent instead.",
)


def segment_of(kept: Kept, to: Destination, report: Report) -> Segment:
    """The live branch: as native records if the target is the snapshot's own agent, else from the IR."""
    native = kept.snapshot.adapter == to.adapter.name and "native" in to.capabilities and bool(kept.streams)
    session = kept.native_session(to.adapter) if native else kept.session()
    report.add(*session.head.notes, *newer_agent(kept.adapter, session.head))

    def undo(compaction: Node) -> bool:
        unreadable = compaction.sealed_by is not None and not (native and to.target.verifies(compaction.sealed_by))
        report.count(UNSEALED, n=unreadable)
        return unreadable

    branch = branch_of(session, report, undo=undo)
    if not branch.count("user", "assistant", "tool", "context", "compaction"):
        raise NoConversation(
            f"Snapshot {kept.snapshot.id} holds no conversation.", hint="Pick another from `dsh list`."
        )
    return Segment(branch, native, {stream.name: stream for stream in kept.streams})
