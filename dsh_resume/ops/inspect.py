"""Implements `dsh inspect`: describes one snapshot, and outlines its turns, changed files, plan and dead branches."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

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
from dsh_resume.ops.refs import resolve_and_check, snapshot_info
from dsh_resume.ops.registry import newer_agent_notes
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.snapshot_reader import SnapshotReader, overview_of, saved_workspace
from dsh_resume.term.wording import shortened
from dsh_resume.workspace.notes import report_omissions

_EXCERPT_LENGTH = 200

_MAX_OUTLINED_BYTES = 100_000_000


class TurnInfo(Struct, frozen=True):
    """A turn. `prompt` is an excerpt. `files` are those that file tools changed; what commands changed is not known."""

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
    """The structure of a conversation. Paths are relative to the session's folder, if they lie in it."""

    turns: tuple[TurnInfo, ...]
    touched: tuple[str, ...]
    plan: tuple[PlanItem, ...]
    dead_branches: tuple[BranchInfo, ...]


class FileInfo(Struct, frozen=True):
    """A native file of a snapshot."""

    name: str
    size: int
    sha256: str


class WorkspaceInfo(Struct, frozen=True):
    """The saved state of the project's files. `changes` counts those that differ from the commit."""

    read_at: datetime
    root: str
    commit: str | None
    changes: int


class Inspection(Struct, frozen=True):
    """What a snapshot holds.

    `messages` and `turns` count along the live branch. `origin` is set if DSH-Resume wrote the session. `outline`
    requires reading the whole conversation, so a huge one has it only on request.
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


class TranscriptEntry(NamedTuple):
    """A node of the IR, and the number of its turn. A compaction, or what precedes the first prompt, is in no turn."""

    turn: int | None
    node: Node


def inspect(ref: str, *, whole: bool = False, runtime: Runtime | None = None) -> Inspection:
    """Describe what a snapshot holds.

    `ref` is an id, a unique prefix, a name or `latest`. With `whole`, even a huge conversation is outlined.
    """
    with using(runtime) as runtime:
        reader = SnapshotReader(runtime, resolve_and_check(runtime, ref))
        head, info = reader.head, snapshot_info(reader.snapshot)
        overview = head.overview or overview_of(reader.session())
        files = tuple(FileInfo(name, size, digest) for name, size, digest in runtime.store.files(info.id))
        with_outline = whole or sum(file.size for file in files) <= _MAX_OUTLINED_BYTES
        workspace, workspace_report = None, Report()
        with runtime.warn_on_error():
            if saved := saved_workspace(runtime, reader.snapshot):
                state, workspace_report = saved.state, report_omissions(saved.state)
                commit = state.git.commit if state.git else None
                workspace = WorkspaceInfo(saved.read_at, state.root, commit, len(state.changes))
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
            outline=outline_of(reader.session()) if with_outline else None,
            notes=(*head.notes, *newer_agent_notes(reader.adapter, head), *overview.notes, *workspace_report.notes),
        )


def transcript(ref: str, *, runtime: Runtime | None = None) -> Iterator[TranscriptEntry]:
    """Return the nodes of a snapshot's live branch from its start, including the turns that were compacted.

    The snapshot is read by the call itself. The iterator then loads one node at a time, and needs no open runtime.
    """
    with using(runtime) as runtime:
        session = SnapshotReader(runtime, resolve_and_check(runtime, ref)).session()
    turn_numbers = {index: turn.number for turn in turns_of(session) for step in turn.steps for index in step}
    branch = branch_of(session)
    return (TranscriptEntry(turn_numbers.get(step[0]), node) for step in branch.steps for node in branch.load(step))


def outline_of(session: Session) -> Outline:
    """Return the turns, changed files, last plan and dead branches of a session."""
    log, paths, ignored_notes = session.log, PathMap(session.head.environment.cwd, Path()), Report()
    turns: list[TurnInfo] = []
    plan: tuple[PlanItem, ...] = ()
    for turn in turns_of(session):
        work, calls = OpenWork(), 0
        for step in turn.steps:
            step_calls = sum(len(log.outline[index].calls) for index in step if log.outline[index].role == "assistant")
            if step_calls:
                calls += step_calls
                work.observe(pair_calls([log[index] for index in step], ignored_notes), paths)
        if work.plan:
            plan = work.plan.items
        prompt = log[turn.prompt]
        excerpt = shortened(prompt.text, _EXCERPT_LENGTH)
        turns.append(TurnInfo(turn.number, prompt.time, excerpt, calls, tuple(work.files)))
    numbered_branches = enumerate(dead_branches(session), 1)
    return Outline(
        turns=tuple(turns),
        touched=tuple(dict.fromkeys(file for turn in turns for file in turn.files)),
        plan=plan,
        dead_branches=tuple(_branch_info(session, number, branch) for number, branch in numbered_branches),
    )


def _branch_info(session: Session, number: int, branch: DeadBranch) -> BranchInfo:
    first_text = next(filter(None, (session.log[index].text for index in branch.own)), "")
    started = session.log.outline[branch.own[0]].time
    return BranchInfo(number, started, shortened(first_text, _EXCERPT_LENGTH), branch.shared, branch.turns)
