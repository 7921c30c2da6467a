"""Joins what an agent added to a restored session to the history that the session was made from."""

from collections.abc import Sequence

from dsh_resume.ir import Branch, branch_of
from dsh_resume.passes.digest import ContentDigest
from dsh_resume.passes.prepare import Segment


def shared_length(branch: Branch) -> int | None:
    """How many nodes of its log a restore wrote. `None` if they no longer say what was written."""
    session = branch.session
    if session.head.origin is None:
        return None
    whole, digest = branch_of(session, leaf=branch.leaf, undo=lambda _: True), ContentDigest()
    for step in whole.steps:
        nodes = whole.load(step)
        if nodes[0].ours and digest.hex() == session.head.origin.digest:
            return step[0] + 1
        for node in nodes:
            digest.add(node)
    return None


def joined(earlier: Sequence[Segment], later: Segment, shared: int) -> list[Segment]:
    """`earlier` stands for the first `shared` nodes of `later`."""
    branch = later.branch
    past, context = branch.steps[: branch.start], branch.steps[branch.start :]
    past = [step for step in past if step[0] >= shared]
    if context and context[0][0] >= shared and branch.session.log.outline[context[0][0]].role == "compaction":
        # The agent has compacted since: all before is past, and what the compaction kept is as that agent has it.
        earlier = [each._replace(branch=each.branch._replace(start=len(each.branch.steps))) for each in earlier]
    else:
        context = [step for step in context if step[0] >= shared]
    return [*earlier, later._replace(branch=branch._replace(steps=past + context, start=len(past)))]
