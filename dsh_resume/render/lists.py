"""The tables of adapters, sessions and snapshots."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from dsh_resume.ops import SHORT_ID, SHORT_SESSION_ID
from dsh_resume.ops.times import local_time
from dsh_resume.render.table import table

if TYPE_CHECKING:
    from dsh_resume.ops.agents import AdapterInfo
    from dsh_resume.ops.session_list import SessionInfo
    from dsh_resume.ops.snapshots import SnapshotInfo


def adapter_table(adapters: Sequence["AdapterInfo"], width: int) -> Iterator[str]:
    rows = [
        (
            each.name,
            each.title,
            "disabled" if not each.enabled else "installed" if each.program else "not on PATH",
            each.tested_version or "",
            from_home(each.session_dir),
        )
        for each in adapters
    ]
    return table(("ADAPTER", "AGENT", "STATE", "TESTED", "SESSIONS IN"), rows, width, elastic=["SESSIONS IN"])


def session_table(sessions: Sequence["SessionInfo"], width: int, *, projects: bool) -> Iterator[str]:
    short = _prefixes([each.session_id for each in sessions])
    # It splits at either kind of slash.
    project = {cwd: PureWindowsPath(cwd).name for cwd in {each.cwd for each in sessions} if projects and cwd}
    rows = [
        (
            short[each.session_id],
            each.adapter,
            local_time(each.updated),
            "only in store" if each.only_in_store else "live" if each.live else "",
            project.get(each.cwd or "", ""),
            each.title,
        )
        for each in sessions
    ]
    return table(
        ("SESSION", "AGENT", "LAST ACTIVE", "NOW", "PROJECT", "TITLE"), rows, width, elastic=["PROJECT", "TITLE"]
    )


def snapshot_table(snapshots: Sequence["SnapshotInfo"], width: int) -> Iterator[str]:
    rows = [
        (
            each.id[:SHORT_ID],
            each.adapter,
            local_time(each.created),
            "" if each.trigger == "manual" else each.trigger,
            each.name or "",
            each.title,
        )
        for each in snapshots
    ]
    return table(("SNAPSHOT", "AGENT", "KEPT", "AUTO", "NAME", "TITLE"), rows, width, elastic=["NAME", "TITLE"])


def from_home(path: str) -> str:
    home = str(Path.home())
    return "~" + path.removeprefix(home) if path.startswith(home.rstrip("/") + "/") and home != "/" else path


def _prefixes(ids: Sequence[str]) -> dict[str, str]:
    """Short, but long enough to tell each from the others: ids that begin with a time share their start."""
    ordered = sorted(set(ids))
    lengths = dict.fromkeys(ordered, SHORT_SESSION_ID)
    for before, after in pairwise(ordered):
        needed = 1 + next((at for at, letter in enumerate(before) if letter != after[at]), len(before))
        lengths[before], lengths[after] = max(lengths[before], needed), max(lengths[after], needed)
    return {key: key[:length] for key, length in lengths.items()}
