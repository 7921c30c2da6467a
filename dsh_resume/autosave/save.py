"""The one way in which the daemon and the hooks keep a session."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import PurePath

from dsh_resume.ops.capture import is_current, save_snapshot
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot
from dsh_resume.store.events import Forgotten
from dsh_resume.store.model import MID_TURN, TURN_END

__all__ = ["MID_TURN", "TURN_END", "autosave"]

_JUST_ENDED = timedelta(minutes=1)  # The daemon also meets turns that ended long ago.


def autosave(
    runtime: Runtime, found: DiscoveredSession, trigger: str, environ: Mapping[str, str] | None = None
) -> Snapshot | None:
    """Keeps the bytes, and leaves the IR for later. `None` if the session is excluded, or was forgotten.

    `trigger` says why; retention prunes `MID_TURN` snapshots before all others. Raises `DshError`.
    `environ` is the agent's environment, which a hook has and the daemon has not.
    """
    if _is_excluded(found.summary.cwd, runtime.settings.exclude):
        return None
    with_workspace = trigger == TURN_END and is_current(runtime, found, _JUST_ENDED)
    try:
        return save_snapshot(runtime, found, trigger=trigger, with_workspace=with_workspace, environ=environ or {})[0]
    except Forgotten:
        return None


def _is_excluded(cwd: str | None, patterns: Sequence[str]) -> bool:
    """A pattern fits the project's folder or one above it, by its whole path or by its name."""
    if not cwd:
        return False
    folders = [PurePath(cwd), *PurePath(cwd).parents]
    texts = [text for folder in folders for text in (str(folder), folder.name)]
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns for text in texts)
