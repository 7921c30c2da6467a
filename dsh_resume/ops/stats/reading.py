"""Reads the facts of one session, from as few of its snapshots as hold them all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dsh_resume.errors import DshError
from dsh_resume.ir import Head, Log, Report, Session, Tally
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.prefixes import held_by
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.stats.facts import Fact, Facts, restored_length
from dsh_resume.ops.stats.ledger import Ledger
from dsh_resume.sdk.reading import read_session
from dsh_resume.store import Snapshot
from dsh_resume.store.model import LAYERS, NATIVE

UNREADABLE = Tally(
    "unreadable",
    "warning",
    "Snapshot {which} cannot be read, so what only it holds is not counted. `dsh inspect` says why.",
    "{n} snapshots ({which}) cannot be read, so what only they hold is not counted. `dsh inspect` says why.",
)
NO_SUBAGENTS = Tally(
    "subagents-unread",
    "info",
    "1 subagent's transcript is missing from a snapshot ({which}) or cannot be read; it adds nothing.",
    "{n} subagents' transcripts are missing from snapshots ({which}) or cannot be read; they add nothing.",
)


def read_facts(runtime: Runtime, number: int, snapshots: Sequence[Snapshot], ledger: Ledger, report: Report) -> int:
    """`snapshots` are of the session `number`, newest first. Returns the size of all their files."""
    size, waiting = 0, {}
    for snapshot in snapshots:
        with _or_noted(report, UNREADABLE, snapshot):
            layers = {layer: runtime.store.files(snapshot.id, layer) for layer in LAYERS}
            size += sum(length for files in layers.values() for _, length, _ in files)
            waiting[snapshot.id] = layers[NATIVE]
    for snapshot in snapshots:
        if waiting.pop(snapshot.id, None) is not None:
            with _or_noted(report, UNREADABLE, snapshot):
                kept = Kept(runtime, snapshot)
                session = None if _is_subagent(kept.head) else number
                ledger.add(session, snapshot.adapter, snapshot.cwd, _facts(runtime, kept, report))
                for held in held_by(runtime.store, snapshot, waiting):
                    del waiting[held]
    return size


@contextmanager
def _or_noted(report: Report, tally: Tally, snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except DshError:
        report.count(tally, snapshot.id[:SHORT_ID])


def _facts(runtime: Runtime, kept: Kept, report: Report) -> Iterator[Fact]:
    session = kept.session()
    head, cwd, restored = session.head, kept.snapshot.cwd, restored_length(session)
    facts = Facts(session.log, cwd, subagent=_is_subagent(head))
    if not (head.origin and runtime.store.get(head.origin.snapshot)):
        yield from facts.between(0, restored, copied=True)
    yield from facts.between(restored, len(session.log), copied=_may_be_copy(session, restored))
    for subagent in head.subagents:
        with _or_noted(report, NO_SUBAGENTS, kept.snapshot):
            log = _subagent_log(kept, subagent.stream)
            yield from Facts(log, cwd, subagent=True).between(0, len(log))


def _is_subagent(head: Head) -> bool:
    return (head.meta or {}).get("kind") == "subagent"


def _may_be_copy(session: Session, restored: int) -> bool:
    """Redaction changes any text. A fork of a restored session may have left before our message about the move."""
    return any(note.kind == "redacted" for note in session.head.notes) or bool(session.head.origin and not restored)


def _subagent_log(kept: Kept, name: str) -> Log:
    streams = [stream for stream in kept.streams if stream.name == name]
    if kept.adapter is None or not streams:
        raise DshError(f"Snapshot {kept.snapshot.id} has no readable {name}.")
    with guarded(kept.adapter.name, f"read {name}"):
        return read_session(kept.adapter, streams).log
