"""The point of a snapshot's history that `--turn` and `--branch` name."""

from typing import NamedTuple

from dsh_resume.errors import NotFound
from dsh_resume.ir import Note, Session, dead_branches, turns_of
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.passes.wording import counted


class Point(NamedTuple):
    """The end of turn `turn` of a branch that has `turns`. `branch` is the number of a dead one."""

    leaf: str
    turn: int
    turns: int
    branch: int | None

    @property
    def is_past(self) -> bool:
        """Whether the session went on from here, or elsewhere."""
        return self.turn < self.turns or self.branch is not None

    def note(self) -> Note:
        where = "" if self.branch is None else f" on dead branch {self.branch}"
        rest = "; the rest stays in the snapshot" if self.is_past else ""
        return Note("rewound", f"The session ends with turn {self.turn:,} of {self.turns:,}{where}{rest}.")


def point_in(kept: Kept, turn: int | None, branch: int | None) -> Point | None:
    """`None` if neither is given. A negative turn counts from the end."""
    if turn is None and branch is None:
        return None
    session, name = kept.session(), kept.snapshot.id[:SHORT_ID]
    turns = turns_of(session, None if branch is None else dead_leaf(session, name, branch))
    turn = -1 if turn is None else turn
    if not 0 < abs(turn) <= len(turns):
        what = f"Snapshot {name}" if branch is None else f"Dead branch {branch} of snapshot {name}"
        raise NotFound(
            f"{what} has {counted(len(turns), 'turn')}, so there is no turn {turn}.",
            hint=f"Turns count from 1, or back from -1. `dsh inspect {name}` lists them.",
        )
    chosen = turns[turn - 1 if turn > 0 else turn]
    return Point(chosen.leaf, chosen.number, len(turns), branch)


def dead_leaf(session: Session, name: str, number: int) -> str:
    dead = dead_branches(session)
    if not 0 < number <= len(dead):
        raise NotFound(
            f"Snapshot {name} has no dead branch {number}.",
            hint=f"It has {len(dead):,}, counted from 1. `dsh inspect {name}` lists them.",
        )
    return dead[number - 1].leaf
