"""Divides a branch into turns, and finds dead branches. Every command takes its turn numbers from here.

Only the log's outline is read, never the bodies of its nodes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dsh_resume.ir.branch import MESSAGE_ROLES, Step, branch_of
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
    """An abandoned branch. It ends at `leaf`, in its turn `turns`, and leaves the live one in or after turn `shared`.

    `own` are the log's indexes of its messages that neither the live branch nor a later dead one has.
    """

    leaf: str
    turns: int
    shared: int
    own: list[int]


def turns_of(session: Session, leaf: str | None = None) -> list[Turn]:
    """Return the turns of the branch that ends at `leaf`, by default the live one.

    They are numbered from 1, in the order that they happened. What comes before the first prompt is in no turn.
    """
    outline = session.log.outline
    # A compaction reorders the nodes that it retains, so it is undone here, and looked at only for a turn's end.
    steps = branch_of(session, leaf=leaf, undo=lambda _: True).steps
    starts = [position for position, step in enumerate(steps) if outline[step[0]].role == "user"]
    compaction_ids = {node.id for node in outline if node.role == "compaction"}
    return [
        Turn(number, steps[start:end], _leaf_of_turn(outline, steps[start:end], compaction_ids))
        for number, (start, end) in enumerate(pairwise([*starts, len(steps)]), 1)
    ]


def dead_branches(session: Session) -> list[DeadBranch]:
    """Return the abandoned branches that hold a prompt or an answer of their own, the oldest first."""
    outline = session.log.outline
    index_by_id = {node.id: index for index, node in reversed(list(enumerate(outline))) if node.thread is None}
    amended_ids = {node.amends for node in outline if node.amends}
    # For each node that is on a branch so far: its turn, and the last turn of the live branch above it.
    depths = {index: (turn, turn) for index, turn in _live_turn_numbers(session).items()}
    seen_replies = {outline[index].reply for index in depths} - {None}
    branches = []
    for end in sorted(index_by_id.values(), reverse=True):
        if end in depths or outline[end].role not in MESSAGE_ROLES or outline[end].id in amended_ids:
            continue
        path: dict[int, None] = {}  # An ordered set, from `end` back to the fork.
        ancestor: int | None = end
        while ancestor is not None and ancestor not in depths and ancestor not in path:
            path[ancestor] = None
            ancestor = index_by_id.get(outline[ancestor].parent or "")
        turn, shared = (0, 0) if ancestor is None else depths.get(ancestor, (0, 0))
        for index in reversed(path):
            if outline[index].role == "user":
                turn += 1
            depths[index] = turn, shared
        own = [index for index in reversed(path) if outline[index].role in MESSAGE_ROLES]
        # Parallel calls and their results hang beside a branch without being one.
        if any(outline[index].role != "tool" and outline[index].reply not in seen_replies for index in own):
            branches.append(DeadBranch(outline[end].id, turn, shared, own))
        seen_replies.update(filter(None, (outline[index].reply for index in own)))
    return branches[::-1]


def _live_turn_numbers(session: Session) -> dict[int, int]:
    """Map the index of each node on the live branch to the number of its turn, which is 0 before the first prompt."""
    numbers: dict[int, int] = {}
    turn = 0
    for step in branch_of(session, undo=lambda _: True).steps:
        if session.log.outline[step[0]].role == "user":
            turn += 1
        numbers.update(dict.fromkeys(step, turn))
    return numbers


def _leaf_of_turn(outline: Sequence[Node], steps: list[Step], compaction_ids: set[str]) -> str:
    """Return the id of the node that ends a turn.

    What follows the last answer only to prepare the next turn is left out: injected text, and a compaction.
    """
    indexes = sorted(index for step in steps for index in step)
    last_message = max(index for index in indexes if outline[index].role in MESSAGE_ROLES or outline[index].error)
    leaf = outline[last_message]
    for node in (outline[index] for index in indexes if index > last_message):
        if node.parent in compaction_ids:
            break
        only_injected = all(isinstance(part, Text) and part.injected for part in node.parts)
        if node.role == "context" and not node.ours and not only_injected:
            leaf = node
    return leaf.id
