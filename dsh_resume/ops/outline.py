"""A conversation at a glance: its turns, the files that it changed, its plan and its dead branches."""

from datetime import datetime
from pathlib import Path

from msgspec import Struct

from dsh_resume.ir import DeadBranch, PlanItem, Report, Session, dead_branches, turns_of
from dsh_resume.passes.notice import Pending
from dsh_resume.passes.pairs import pair_calls
from dsh_resume.passes.paths import PathMap
from dsh_resume.passes.wording import shortened

_OPENING = 200


class TurnInfo(Struct, frozen=True):
    """`prompt` is only the opening. `files` are those that its file tools changed; a command's are not known."""

    number: int
    time: datetime | None
    prompt: str
    calls: int
    files: tuple[str, ...]


class BranchInfo(Struct, frozen=True):
    """A dead branch. It leaves the live one in or after turn `shared`, and ends in its own turn `turns`."""

    number: int
    time: datetime | None
    opening: str
    shared: int
    turns: int


class Outline(Struct, frozen=True):
    """Paths are relative to the session's folder, if they lie in it."""

    turns: tuple[TurnInfo, ...]
    touched: tuple[str, ...]
    plan: tuple[PlanItem, ...]
    dead_branches: tuple[BranchInfo, ...]


def outline_of(session: Session) -> Outline:
    log, paths, unheard = session.log, PathMap(session.head.environment.cwd, Path()), Report()
    turns: list[TurnInfo] = []
    plan: tuple[PlanItem, ...] = ()
    for turn in turns_of(session):
        done, calls = Pending(), 0
        for step in turn.steps:
            if made := sum(len(log.outline[index].calls) for index in step if log.outline[index].role == "assistant"):
                calls += made
                done.see(pair_calls([log[index] for index in step], unheard), paths)
        plan = done.plan.items if done.plan else plan
        prompt = log[turn.prompt]
        turns.append(TurnInfo(turn.number, prompt.time, shortened(prompt.text, _OPENING), calls, tuple(done.files)))
    return Outline(
        tuple(turns),
        tuple(dict.fromkeys(file for turn in turns for file in turn.files)),
        plan,
        tuple(_described(session, number, dead) for number, dead in enumerate(dead_branches(session), 1)),
    )


def _described(session: Session, number: int, dead: DeadBranch) -> BranchInfo:
    said = next(filter(None, (session.log[index].text for index in dead.own)), "")
    return BranchInfo(number, session.log.outline[dead.own[0]].time, shortened(said, _OPENING), dead.shared, dead.turns)
