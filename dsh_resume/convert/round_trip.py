"""Joins what an agent added to a restored session to the history that the session was made from."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dsh_resume.ir import Branch, Node, Session, Text, ToolCall, ToolResult, Turn, branch_of, turns_of
from dsh_resume.sdk import Stream


class Segment(NamedTuple):
    """A stretch of history from one snapshot. If `native`, its nodes carry records of the target's own agent.

    If `intact` too, its context is the very one that this agent last sent. If `received`, it is from elsewhere.
    """

    branch: Branch
    native: bool
    streams: Mapping[str, Stream]
    intact: bool = False
    received: bool = False


class ContentDigest:
    """Covers what survives every format: what was said, which calls were made, and what they returned."""

    def __init__(self) -> None:
        # Apart, since some formats hold a response's text in one piece, before its calls.
        self._said, self._done = hashlib.sha256(), hashlib.sha256()

    def add(self, node: Node) -> None:
        if node.role in ("event", "compaction") or node.ours:
            return
        for part in node.parts:
            if isinstance(part, Text) and not part.injected:
                self._said.update("".join(part.text.split()).encode())
            elif isinstance(part, ToolCall):
                self._done.update(part.id.encode())
            elif isinstance(part, ToolResult):
                # A format that holds one text for a result puts line ends between its parts.
                text = "".join(each.text for each in part.content if isinstance(each, Text))
                self._done.update(text.replace("\n", "").strip().encode())

    def copy(self) -> "ContentDigest":
        other = ContentDigest()
        other._said, other._done = self._said.copy(), self._done.copy()
        return other

    def hex(self) -> str:
        return hashlib.sha256(self._said.digest() + self._done.digest()).hexdigest()[:32]


_OPENING = 40  # A long prompt may have been clipped.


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


def leaf_in_origin(branch: Branch, origin: Session) -> str | None:
    """Where the origin has the turn that ends `branch`. `None` unless that turn lies in their unchanged shared past."""
    session = branch.session
    shared, cut = shared_length(branch_of(session)), turns_of(session, branch.leaf)
    if shared is None or session.head.origin is None or not cut or any(at >= shared for at in cut[-1].steps[-1]):
        return None
    # Counted from the end, since a restore may have left out the oldest turns.
    ours = [turn for turn in turns_of(session) if cut[-1].prompt <= turn.prompt < shared]
    theirs = turns_of(origin, session.head.origin.leaf)[-len(ours) :]
    return theirs[0].leaf if ours and _openings(session, ours) == _openings(origin, theirs) else None


def _openings(session: Session, turns: list[Turn]) -> list[str]:
    return ["".join(session.log[turn.prompt].text.split())[:_OPENING] for turn in turns]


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
