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
    """A snapshot as `dsh list` shows it. `name` is its newest name. `created` is when it was saved."""

    id: str
    adapter: str
    session_id: str
    name: str | None
    title: str
    created: datetime
    cwd: str | None
    parent: str | None
    trigger: str


def snapshot_info(snapshot: Snapshot) -> SnapshotInfo:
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


def resolve(runtime: Runtime, ref: str) -> Snapshot:
    """Return the snapshot that a ref selects: an id, a name, a unique prefix of an id, or `latest`."""
    if ref == LATEST:
        return _latest_snapshot(runtime)
    matches = runtime.store.matching(ref) if ref and ref.isprintable() else []
    if len(matches) > 1:
        candidates = [
            (info.id, f"{info.adapter}, captured {local_time(info.created)}: {info.title}")
            for info in map(snapshot_info, matches)
        ]
        raise Ambiguous(f"{len(matches)} snapshots match `{ref}`.", candidates, hint="Name one by its id.")
    if not matches:
        raise NotFound(
            f"No snapshot in {runtime.store_path} has the id or name `{ref}`.",
            hint="`dsh list` shows the snapshots, and `dsh capture` makes one.",
        )
    return matches[0]


def stored_session(runtime: Runtime, adapter: str | None, session: str) -> tuple[str, str]:
    """Return the adapter and the id of the session that `session` selects.

    The store is searched first, because the agent may have deleted the session.
    """
    heads = [head for head in runtime.store.sessions(session) if adapter in (None, head.adapter)]
    matches = [head for head in heads if head.session_id == session]
    if session and not matches:
        matches = [head for head in heads if head.session_id.startswith(session)]
    if len(matches) > 1:
        candidates = [(head.session_id, f"{head.adapter}: {head.title}") for head in matches]
        raise Ambiguous(
            f"{len(matches)} sessions match `{session}`.", candidates, hint="Give more of the id, or --adapter."
        )
    if matches:
        return matches[0].adapter, matches[0].session_id
    discovered = choose_session(runtime, adapter, session)
    return discovered.adapter.name, discovered.summary.session_id


def is_valid_name(name: str) -> bool:
    """Return whether the text may be a snapshot's name."""
    return name != LATEST and bool(name.strip()) and name.isprintable()


def check_name(name: str) -> None:
    """Raise `DshError` unless the text may be a snapshot's name."""
    if not is_valid_name(name):
        raise DshError(f"{name!r} cannot name a snapshot.", hint=f"Use printable text, other than `{LATEST}`.")


def _latest_snapshot(runtime: Runtime) -> Snapshot:
    if snapshot := runtime.store.latest(cwds=Projects(runtime).recorded_folders()):
        return snapshot
    hint = "Run `dsh capture` first."
    if other := runtime.store.latest():
        hint = f"The newest of any project is {other.id[:SHORT_ID]}: give that id, or pick one from `dsh list`."
    raise NotFound(f"The project {runtime.cwd} has no snapshot.", hint=hint)
