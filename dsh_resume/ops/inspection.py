"""What one snapshot holds."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from dsh_resume.ir import Environment, Node, Note, Origin, Report, branch_of, turns_of
from dsh_resume.ops.agents import newer_agent
from dsh_resume.ops.kept import Kept, overview_of
from dsh_resume.ops.outline import Outline, outline_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import describe, resolve
from dsh_resume.ops.workspaces import kept_workspace
from dsh_resume.workspace.notes import shortcomings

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
    kept = Kept(runtime, resolve(runtime, ref))
    head, info = kept.head, describe(kept.snapshot)
    overview = head.overview or overview_of(kept.session())
    files = tuple(FileInfo(*file) for file in runtime.store.files(info.id))
    outlined = whole or sum(file.size for file in files) <= _OUTLINED_BYTES
    workspace, lacking = None, Report()
    with runtime.agents.tolerated():
        if found := kept_workspace(runtime, kept.snapshot):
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
    session = Kept(runtime, resolve(runtime, ref)).session()
    numbers = {session.log.outline[turn.prompt].id: turn.number for turn in turns_of(session)}
    return ((numbers.get(node.id), node) for node in branch_of(session).history())
