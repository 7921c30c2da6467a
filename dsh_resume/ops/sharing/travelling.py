"""Chooses the snapshots that go along with those that a user names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.restoring.nearest import nearest_state
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot
from dsh_resume.workspace.layer import LAYER

_ORIGINS = Tally(
    "origins-included",
    "info",
    "The snapshot that it was restored from goes along whole, also any turns that were rewound ({which}).",
    "The {n} snapshots that it was restored from go along whole, also any turns that were rewound ({which}).",
)


def histories(runtime: Runtime, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Every snapshot of their sessions, each session's oldest first."""
    sessions = dict.fromkeys((each.adapter, each.session_id) for each in snapshots)
    return [
        snapshot
        for adapter, session_id in sessions
        for snapshot in reversed(runtime.store.snapshots(adapter=adapter, session_id=session_id))
    ]


def with_companions(runtime: Runtime, snapshots: Sequence[Snapshot], report: Report) -> list[Snapshot]:
    """With what their restore reads: origins, and the last kept workspace. Oldest first."""
    found = {each.id: each for each in snapshots}
    for snapshot in snapshots:
        kept = Kept(runtime, snapshot)
        with suppress(DshError):  # What cannot be read leads nowhere, and travels alone.
            for origin in _origins(runtime, kept, set(found), report):
                found[origin.id] = origin
                report.count(_ORIGINS, origin.id[:SHORT_ID])
            alone = snapshot.parent not in found and not runtime.store.files(snapshot.id, LAYER)
            if alone and (nearest := nearest_state(runtime, kept, None)):
                found.setdefault(nearest.workspace.snapshot.id, nearest.workspace.snapshot)
    return sorted(found.values(), key=lambda each: each.created)


def _origins(runtime: Runtime, kept: Kept, seen: set[str], report: Report) -> Iterator[Snapshot]:
    while (origin := kept.head.origin) and origin.snapshot not in seen:
        snapshot = runtime.store.get(origin.snapshot)
        if snapshot is None:
            message = f"Its origin, {origin.snapshot[:SHORT_ID]}, is not in the store, and cannot go along."
            report.add(Note("origin-missing", message, "warning"))
            return
        seen.add(snapshot.id)
        yield snapshot
        kept = Kept(runtime, snapshot)
