"""Implements `dsh list`: lists the snapshots in the store."""

import os

from dsh_resume.errors import NotFound, suggestion
from dsh_resume.ops.refs import SnapshotInfo, snapshot_info, stored_session
from dsh_resume.ops.runtime import Runtime, StrPath, using


def snapshots(
    *,
    adapter: str | None = None,
    session: StrPath | None = None,
    limit: int | None = None,
    runtime: Runtime | None = None,
) -> list[SnapshotInfo]:
    """List the snapshots in the store, newest first. `session` is an id, a unique prefix or a file."""
    with using(runtime) as runtime:
        session_id = None
        if adapter is not None:
            adapter = _stored_adapter(runtime, adapter)
        if session is not None:
            adapter, session_id = stored_session(runtime, adapter, os.fspath(session))
        return list(map(snapshot_info, runtime.store.snapshots(adapter=adapter, session_id=session_id, limit=limit)))


def _stored_adapter(runtime: Runtime, name: str) -> str:
    """Return the adapter's name as the store has it. Snapshots outlive their adapter, so it need not be installed."""
    if runtime.store.snapshots(adapter=name, limit=1):
        return name
    if adapter := runtime.adapters.installed(name):
        return adapter.name
    names = [info.name for info in runtime.adapters.describe()]
    raise NotFound(f"There is no adapter `{name}`.", hint=suggestion(name, names))
