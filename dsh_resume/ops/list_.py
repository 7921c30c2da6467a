"""`list`: the snapshots in the store."""

from dsh_resume.errors import NotFound, suggestion
from dsh_resume.ops.refs import SnapshotInfo, describe, stored_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store.model import MANUAL


def list_snapshots(
    runtime: Runtime, *, adapter: str | None = None, session: str | None = None, limit: int | None = None
) -> list[SnapshotInfo]:
    """Newest first."""
    session_id = None
    if adapter is not None:
        adapter = _stored_adapter(runtime, adapter)
    if session is not None:
        adapter, session_id = stored_session(runtime, adapter, session)
    return [describe(each) for each in runtime.store.snapshots(adapter=adapter, session_id=session_id, limit=limit)]


def overview(runtime: Runtime, *, adapter: str | None, limit: int) -> tuple[list[SnapshotInfo], bool]:
    """As `list_snapshots`, but an unnamed automatic one only if it is its session's newest; and whether any is not."""
    fetched = limit
    while True:
        found, shown = list_snapshots(runtime, adapter=adapter, limit=fetched), []
        sessions: set[tuple[str, str]] = set()
        for each in found:
            if each.trigger == MANUAL or each.name or (each.adapter, each.session_id) not in sessions:
                shown.append(each)
            sessions.add((each.adapter, each.session_id))
        if len(shown) >= limit or len(found) < fetched:
            return shown[:limit], len(shown) < len(found)
        fetched *= 4


def _stored_adapter(runtime: Runtime, name: str) -> str:
    """Snapshots outlive their adapter, so a name may be known to the store alone."""
    if runtime.store.snapshots(adapter=name, limit=1):
        return name
    if adapter := runtime.adapters.installed(name):
        return adapter.name
    names = [each.name for each in runtime.adapters.describe()]
    raise NotFound(f"There is no adapter `{name}`.", hint=suggestion(name, names))
