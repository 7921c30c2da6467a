"""Turns: the one division of a branch that every command's numbers come from. It reads only the log's outline."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dsh_resume.ir.base import Text
from dsh_resume.ir.branch import branch_of
from dsh_resume.ir.node import Node
from dsh_resume.ir.session import Session
from dsh_resume.ir.steps import Step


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
    """`turns` are all from the root to `leaf`. The first `shared` have their prompt on the live branch too."""

    leaf: str
    turns: list[Turn]
    shared: int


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
    end = max(
        index for index in indexes if outline[index].role in ("user", "assistant", "tool") or outline[index].error
    )
    for index in (each for each in indexes if each > end):
        node = outline[index]
        if node.parent in compactions:
            break
        if node.role == "context" and not node.ours and not all(isinstance(p, Text) and p.injected for p in node.parts):
            end = index
    return outline[end].id


def dead_branches(session: Session) -> Iterator[DeadBranch]:
    """Those that hold a prompt or an answer which the live branch lacks; the one that was left last comes first."""
    outline = session.log.outline
    live = {index for step in branch_of(session, undo=lambda _: True).steps for index in step}
    seen = {outline[index].id for index in live} | {node.amends for node in outline if node.amends}
    for index in reversed(range(len(outline))):
        node = outline[index]
        if node.thread is None and node.role in ("user", "assistant", "tool") and node.id not in seen:
            turns = turns_of(session, node.id)
            own = [outline[at] for turn in turns for step in turn.steps for at in step if outline[at].id not in seen]
            seen.update(each.id for each in (node, *own))
            if any(each.role != "tool" for each in own):
                yield DeadBranch(node.id, turns, sum(turn.prompt in live for turn in turns))
