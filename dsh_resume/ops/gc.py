"""Prunes automatic snapshots, repacks the store, and returns its free space to the file system."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import IRError, Note, Report
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.store import SnapshotDamaged
from dsh_resume.store.gc import Collector, SessionName


class Collected(Struct, frozen=True):
    """The result of `gc`: how many snapshots were pruned, and the store's size. `notes` name any damage it met."""

    pruned: int
    bytes_before: int
    bytes_after: int
    notes: tuple[Note, ...]


def gc(*, runtime: Runtime | None = None) -> Collected:
    """Prune automatic snapshots, repack, and give the space back.

    Manual and named snapshots are never pruned. A step that meets damage is skipped with a note, and the damage is
    left as it is.
    """
    with using(runtime) as runtime:
        collector, settings, report = collector_of(runtime), runtime.settings, Report()
        bytes_before, sessions = collector.size(), collector.sessions()
        if not bytes_before:
            return Collected(pruned=0, bytes_before=0, bytes_after=0, notes=())
        pruned = 0
        for position, session in enumerate(sessions):
            runtime.progress("Pruning", position, len(sessions))
            with _skip_if_damaged(report, f"Session {session.session_id} was not pruned"):
                pruned += _prune(runtime, collector, session, thorough=True)
        with _skip_if_damaged(report, "Unused bytes were not freed"):
            collector.sweep()
        if settings.storage.compression:
            for position, session in enumerate(sessions):
                runtime.progress("Repacking", position, len(sessions))
                with _skip_if_damaged(report, f"Session {session.session_id} was not fully repacked"):
                    for stream in collector.hasty(session):
                        collector.recompress(stream)
                    for block in collector.pending(session, thorough=True):
                        collector.repack(block)
        runtime.progress("Giving space back", 0, 0)
        collector.shrink()
        return Collected(pruned, bytes_before, collector.size(), report.notes)


def maintenance_steps(runtime: Runtime, collector: Collector, session: SessionName) -> Iterator[None]:
    """Prune and repack one session, and yield after each step.

    The caller may stop iterating at any point: the next call does only what is left.
    """
    if _prune(runtime, collector, session, thorough=False):
        collector.sweep()
        yield
    if runtime.settings.storage.compression:
        for stream in collector.hasty(session):
            collector.recompress(stream)
            yield
        for block in collector.pending(session, thorough=False):
            collector.repack(block)
            yield


def collector_of(runtime: Runtime) -> Collector:
    """Return the store's collector, with the means to tell which snapshot a session was restored from."""
    return runtime.store.collector(_origin_of)


def _prune(runtime: Runtime, collector: Collector, session: SessionName, *, thorough: bool) -> int:
    def heads() -> list[str]:
        """Return the session's heads. It has several if two machines have each gone on in it, or after an undo."""
        from dsh_resume.ops.ancestry import Ancestry
        from dsh_resume.ops.states import SessionKey, SessionStates

        stored = runtime.store.stored_sessions().get(session)
        states = SessionStates(runtime, SessionKey(*session), None, stored.stamp if stored else "").states
        with suppress(DshError):  # What cannot be read is not known to be continued.
            states = Ancestry(states, revisions=False).heads(states)
        return [state.snapshot for state in states if state.snapshot]

    limit, days = runtime.settings.storage.max_snapshots, runtime.settings.workspace.keep_days
    return collector.prune(session, limit, thorough=thorough, workspace_days=days, heads=heads)


def _origin_of(head: bytes) -> str | None:
    """Return the id of the origin snapshot that an encoded IR head names. Most name none, and are not decoded."""
    if b'"origin"' in head:
        with suppress(IRError):
            origin = decode_head(head).origin
            return origin.snapshot if origin else None
    return None


@contextmanager
def _skip_if_damaged(report: Report, consequence: str) -> Iterator[None]:
    try:
        yield
    except SnapshotDamaged as error:
        report.add(Note(error.kind, f"{consequence}. {error.message} Run `dsh verify --repair`.", "warning"))
