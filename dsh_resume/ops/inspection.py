"""What one snapshot holds."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from dsh_resume.ir import Environment, Node, Note, Origin, Overview, Report, branch_of
from dsh_resume.ops.agents import newer_agent
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import describe, resolve


class FileInfo(Struct, frozen=True):
    """A native file of a snapshot."""

    name: str
    size: int
    sha256: str


class Inspection(Struct, frozen=True):
    """`messages` and `turns` count along the live branch. `origin` is set if DSH-Resume wrote the session."""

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
    notes: tuple[Note, ...]


def inspect(runtime: Runtime, ref: str) -> Inspection:
    kept = Kept(runtime, resolve(runtime, ref))
    head, info = kept.head, describe(kept.snapshot)
    overview = head.overview or _overview(kept)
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
        files=tuple(FileInfo(*file) for file in runtime.store.files(info.id)),
        notes=(*head.notes, *newer_agent(kept.adapter, head), *overview.notes),
    )


def transcript(runtime: Runtime, ref: str) -> Iterator[Node]:
    """The live branch from its start, compacted turns included."""
    return branch_of(Kept(runtime, resolve(runtime, ref)).session()).history()


def _overview(kept: Kept) -> Overview:
    report = Report()
    branch = branch_of(kept.session(), report)
    return Overview(branch.messages, branch.turns, report.notes)
