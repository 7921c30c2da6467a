"""Finds the snapshot or the stored session that a user means."""

from datetime import UTC, datetime

from msgspec import Struct

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_ID, local_time

LATEST = "latest"


class SnapshotInfo(Struct, frozen=True):
    """A line in the list of snapshots. `name` is its newest name. `created` is when it was kept."""

    id: str
    adapter: str
    session_id: str
    name: str | None
    title: str
    created: datetime
    cwd: str | None
    parent: str | None
    trigger: str


def describe(snapshot: Snapshot) -> SnapshotInfo:
    return SnapshotInfo(
        id=snapshot.id,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        name=snapshot.names[-1] if snapshot.names else None,
        title=snapshot.title,
        created=datetime.fromtimestamp(snapshot.created / 1000, UTC),
        cwd=snapshot.cwd,
        parent=snapshot.parent,
        trigger=snapshot.trigger,
    )


def stored_session(runtime: Runtime, adapter: str | None, session: str) -> tuple[str, str]:
    """The adapter and id that SESSION means. The store is asked first: the agent may have deleted the session."""
    heads = [each for each in runtime.store.sessions(session) if adapter in (None, each.adapter)]
    fitting = [each for each in heads if each.session_id == session] or [
        each for each in heads if session and each.session_id.startswith(session)
    ]
    if len(fitting) > 1:
        candidates = [(each.session_id, f"{each.adapter}: {each.title}") for each in fitting]
        raise Ambiguous(
            f"{len(fitting)} sessions fit `{session}`.", candidates, hint="Give more of the id, or --adapter."
        )
    if fitting:
        return fitting[0].adapter, fitting[0].session_id
    found = choose_session(runtime, adapter, session)
    return found.adapter.name, found.summary.session_id


def resolve(runtime: Runtime, ref: str) -> Snapshot:
    """The snapshot that REF means."""
    if ref == LATEST:
        return _latest(runtime)
    fitting = runtime.store.matching(ref) if ref and ref.isprintable() else []
    if len(fitting) > 1:
        candidates = [
            (each.id, f"{each.adapter}, kept {local_time(describe(each).created)}: {each.title}") for each in fitting
        ]
        raise Ambiguous(f"{len(fitting)} snapshots fit `{ref}`.", candidates, hint="Name one by its id.")
    if not fitting:
        raise NotFound(
            f"No snapshot in {runtime.store_path} has the id or name `{ref}`.",
            hint="`dsh list` shows the snapshots, and `dsh capture` makes one.",
        )
    return fitting[0]


def _latest(runtime: Runtime) -> Snapshot:
    if snapshot := runtime.store.latest(cwds=Projects(runtime).recorded_folders()):
        return snapshot
    hint = "Run `dsh capture` first."
    if other := runtime.store.latest():
        hint = f"The newest of any project is {other.id[:SHORT_ID]}: give that id, or pick one from `dsh list`."
    raise NotFound(f"The project {runtime.cwd} has no snapshot.", hint=hint)


def is_name(name: str) -> bool:
    return name != LATEST and bool(name.strip()) and name.isprintable()


def check_name(name: str) -> None:
    if not is_name(name):
        raise DshError(f"{name!r} cannot name a snapshot.", hint=f"Use printable text, other than `{LATEST}`.")
