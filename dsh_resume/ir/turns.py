"""Turns: the one division of a branch that every command's numbers come from. It reads only the log's outline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dsh_resume.ir.branch import MESSAGES, Step, branch_of
from dsh_resume.ir.node import Node, Text
from dsh_resume.ir.session import Session


class Turn(NamedTuple):
    """A prompt and all that follows it up to the next, without compactions. `leaf` is the node that ends it."""

    number: int
    steps: list[Step]
    leaf: str

    @property
    def prompt(self) -> int:
        """The prompt's index in the log."""
        return self.steps[0][0]


class DeadBranch(NamedTuple):
    """It ends at `leaf`, in its turn `turns`, and leaves the live branch in or after turn `shared`.

    `own` are the log's indexes of its messages that neither the live branch nor a later dead one has.
    """

    leaf: str
    turns: int
    shared: int
    own: list[int]


def turns_of(session: Session, leaf: str | None = None) -> list[Turn]:
    """Those of the branch that ends at `leaf`, by default the live one, from 1 and in the order that they happened.

    What comes before the first prompt is in no turn.
    """
    outline = session.log.outline
    # A compaction moves what it keeps behind itself, so it is left out here, and looked at only for a turn's end.
    steps = branch_of(session, leaf=leaf, undo=lambda _: True).steps
    starts = [at for at, step in enumerate(steps) if outline[step[0]].role == "user"]
    compactions = {node.id for node in outline if node.role == "compaction"}
    return [
        Turn(number, steps[start:end], _end_of(outline, steps[start:end], compactions))
        for number, (start, end) in enumerate(pairwise([*starts, len(steps)]), 1)
    ]


def _end_of(outline: Sequence[Node], steps: list[Step], compactions: set[str]) -> str:
    """What follows the last answer only to prepare the next turn is left out: injected text, and a compaction."""
    indexes = sorted(index for step in steps for index in step)
    end = max(index for index in indexes if outline[index].role in MESSAGES or outline[index].error)
    for index in (each for each in indexes if each > end):
        node = outline[index]
        if node.parent in compactions:
            break
        if node.role == "context" and not node.ours and not all(isinstance(p, Text) and p.injected for p in node.parts):
            end = index
    return outline[end].id


def dead_branches(session: Session) -> list[DeadBranch]:
    """Those that hold a prompt or an answer of their own, the oldest first."""
    outline = session.log.outline
    places = {node.id: index for index, node in reversed(list(enumerate(outline))) if node.thread is None}
    hidden = {node.amends for node in outline if node.amends}
    depths: dict[int, tuple[int, int]] = {}  # For each node placed so far: its turn, and the last live turn above it.
    turn = 0
    for step in branch_of(session, undo=lambda _: True).steps:
        turn += outline[step[0]].role == "user"
        depths.update(dict.fromkeys(step, (turn, turn)))
    replies, found = {outline[index].reply for index in depths} - {None}, []
    for end in sorted(places.values(), reverse=True):
        if end in depths or outline[end].role not in MESSAGES or outline[end].id in hidden:
            continue
        path: dict[int, None] = {}
        index: int | None = end
        while index is not None and index not in depths and index not in path:
            path[index] = None
            index = places.get(outline[index].parent or "")
        turn, shared = (0, 0) if index is None else depths.get(index, (0, 0))
        for at in reversed(path):
            turn += outline[at].role == "user"
            depths[at] = turn, shared
        own = [at for at in reversed(path) if outline[at].role in MESSAGES]
        # Parallel calls and their results hang beside a branch without being one.
        if any(outline[at].role != "tool" and outline[at].reply not in replies for at in own):
            found.append(DeadBranch(outline[end].id, turn, shared, own))
        replies.update(filter(None, (outline[at].reply for at in own)))
    return found[::-1]
