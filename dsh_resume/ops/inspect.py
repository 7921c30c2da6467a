"""`inspect`: what one snapshot holds, with an outline of its turns, changed files, plan and dead branches."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.pairing import pair_calls
from dsh_resume.convert.paths import PathMap
from dsh_resume.ir import (
    DeadBranch,
    Environment,
    Node,
    Note,
    Origin,
    PlanItem,
    Report,
    Session,
    branch_of,
    dead_branches,
    turns_of,
)
from dsh_resume.ops.refs import describe, resolve
from dsh_resume.ops.registry import newer_agent
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader, overview_of, saved_workspace
from dsh_resume.term.wording import shortened
from dsh_resume.workspace.notes import shortcomings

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
        done, calls = OpenWork(), 0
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


_OUTLINED_BYTES = 100_000_000


class FileInfo(Struct, frozen=True):
    """A native file of a snapshot."""

    name: str
    size: int
    sha256: str


class WorkspaceInfo(Struct, frozen=True):
    """The state of the project's files that a snapshot keeps. `changes` counts those that differ from the commit."""

    read_at: datetime
    root: str
    commit: str | None
    changes: int


class Inspection(Struct, frozen=True):
    """`messages` and `turns` count along the live branch. `origin` is set if DSH-Resume wrote the session.

    `outline` takes reading the whole conversation, so a huge one has it only on request.
    """

    id: str
    adapter: str
    session_id: str
    parent: str | None
    name: str | None
    title: str
    created: datetime
    trigger: str
    messages: int
    turns: int
    environment: Environment
    origin: Origin | None
    files: tuple[FileInfo, ...]
    workspace: WorkspaceInfo | None
    outline: Outline | None
    notes: tuple[Note, ...]


def inspect(runtime: Runtime, ref: str, *, whole: bool = False) -> Inspection:
    kept = SnapshotReader(runtime, resolve(runtime, ref))
    head, info = kept.head, describe(kept.snapshot)
    overview = head.overview or overview_of(kept.session())
    files = tuple(FileInfo(*file) for file in runtime.store.files(info.id))
    outlined = whole or sum(file.size for file in files) <= _OUTLINED_BYTES
    workspace, lacking = None, Report()
    with runtime.warn_on_error():
        if found := saved_workspace(runtime, kept.snapshot):
            state, lacking = found.state, shortcomings(found.state)
            commit = state.git.commit if state.git else None
            workspace = WorkspaceInfo(found.read_at, state.root, commit, len(state.changes))
    return Inspection(
        id=info.id,
        adapter=info.adapter,
        session_id=info.session_id,
        parent=info.parent,
        name=info.name,
        title=head.title,
        created=info.created,
        trigger=info.trigger,
        messages=overview.messages,
        turns=overview.turns,
        environment=head.environment,
        origin=head.origin,
        files=files,
        workspace=workspace,
        outline=outline_of(kept.session()) if outlined else None,
        notes=(*head.notes, *newer_agent(kept.adapter, head), *overview.notes, *lacking.notes),
    )


def transcript(runtime: Runtime, ref: str) -> Iterator[tuple[int | None, Node]]:
    """The live branch from its start, compacted turns included. Each prompt comes with the number of its turn."""
    session = SnapshotReader(runtime, resolve(runtime, ref)).session()
    numbers = {session.log.outline[turn.prompt].id: turn.number for turn in turns_of(session)}
    return ((numbers.get(node.id), node) for node in branch_of(session).history())
