"""`gc`: retention, repacking, and giving the space back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from dsh_resume.ir import IRError, Note, Report
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import SnapshotDamaged
from dsh_resume.store.gc import Collector, SessionName


class Collected(Struct, frozen=True):
    """How many snapshots were pruned, and the store's size."""

    pruned: int
    bytes_before: int
    bytes_after: int
    notes: tuple[Note, ...]


def collector_of(runtime: Runtime) -> Collector:
    return runtime.store.upkeep(_origin_of)


def _origin_of(head: bytes) -> str | None:
    if b'"origin"' in head:
        with suppress(IRError):
            return origin.snapshot if (origin := decode_head(head).origin) else None
    return None


def gc(runtime: Runtime) -> Collected:
    """Damage costs only the step that meets it, and is left as it is."""
    upkeep, storage, report = collector_of(runtime), runtime.settings.storage, Report()
    before, sessions, pruned = upkeep.size(), upkeep.sessions(), 0
    days = runtime.settings.workspace.keep_days
    if not before:
        return Collected(0, 0, 0, ())
    for done, session in enumerate(sessions):
        runtime.progress("Pruning", done, len(sessions))
        with _skipped_if_damaged(report, f"Session {session.session_id} was not pruned"):
            pruned += upkeep.prune(session, storage.max_snapshots, thorough=True, workspace_days=days)
    with _skipped_if_damaged(report, "Unused bytes were not freed"):
        upkeep.sweep()
    for done, session in enumerate(sessions if storage.compression else ()):
        runtime.progress("Repacking", done, len(sessions))
        with _skipped_if_damaged(report, f"Session {session.session_id} was not fully repacked"):
            for block in upkeep.pending(session, thorough=True):
                upkeep.repack(block)
    runtime.progress("Giving space back", 0, 0)
    upkeep.shrink()
    return Collected(pruned, before, upkeep.size(), report.notes)


def idle_steps(runtime: Runtime, upkeep: Collector, session: SessionName) -> Iterator[None]:
    """One session's share of `gc`. Stop iterating at any point: the next call does only what is left."""
    storage = runtime.settings.storage
    if upkeep.prune(session, storage.max_snapshots, workspace_days=runtime.settings.workspace.keep_days):
        upkeep.sweep()
        yield
    for block in upkeep.pending(session, thorough=False) if storage.compression else ():
        upkeep.repack(block)
        yield


@contextmanager
def _skipped_if_damaged(report: Report, what: str) -> Iterator[None]:
    try:
        yield
    except SnapshotDamaged as error:
        report.add(Note(error.kind, f"{what}. {error.message} Run `dsh verify`.", "warning"))
