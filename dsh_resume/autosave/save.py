"""Saves a session for the daemon and the hooks, which both go through `autosave`."""

from collections.abc import Mapping
from datetime import timedelta

from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import save_snapshot, workspace_is_current
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.store import Snapshot
from dsh_resume.store.events import Forgotten
from dsh_resume.store.model import TURN_END

_JUST_ENDED = timedelta(minutes=1)  # The daemon also finds turns that ended long ago.


def autosave(
    runtime: Runtime, session: DiscoveredSession, trigger: str, env: Mapping[str, str] | None = None
) -> Snapshot | None:
    """Save the session's bytes, and leave its IR for later. Return `None` if it is excluded, or was forgotten.

    `trigger` says why it is saved; `MID_TURN` snapshots are pruned before all others. `env` is the agent's
    environment, which a hook has and the daemon has not. Raises `DshError`.
    """
    if is_excluded(session.summary.cwd, runtime.settings.exclude):
        return None
    with_workspace = trigger == TURN_END and workspace_is_current(runtime, session, _JUST_ENDED)
    try:
        snapshot, _ = save_snapshot(runtime, session, trigger=trigger, with_workspace=with_workspace, env=env or {})
    except Forgotten:
        return None
    return snapshot
