"""Brings the search index up to date with the store, reading as few snapshots as hold all the text."""

from collections.abc import Sequence

from dsh_resume.errors import DshError, with_hint
from dsh_resume.index.database import Index, State
from dsh_resume.index.places import files_of, places_of
from dsh_resume.ir import Note
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.prefixes import held_by
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot

_NOTHING = State(0, frozenset(), frozenset())


def index_name(snapshot: Snapshot) -> str:
    return ascii((snapshot.adapter, snapshot.session_id))


def update(runtime: Runtime, index: Index) -> None:
    """Each session is a transaction, so an interrupted build goes on where it stopped."""
    sessions: dict[str, list[Snapshot]] = {}
    indexed = index.names()
    for snapshot in runtime.store.snapshots():
        sessions.setdefault(index_name(snapshot), []).append(snapshot)
    for name in indexed - set(sessions):
        with index.writing():
            index.remove(name)
    for done, (name, snapshots) in enumerate(sessions.items()):
        adapter = Kept(runtime, snapshots[0]).adapter
        reader, state = adapter.version if adapter else 0, index.state(name)
        if state is None or (state.reader, state.known) != (reader, frozenset(each.id for each in snapshots)):
            runtime.progress("Indexing", done, len(sessions))
            with index.writing():
                _update_session(runtime, index, snapshots, reader)


def _update_session(runtime: Runtime, index: Index, snapshots: Sequence[Snapshot], reader: int) -> None:
    name, ids = index_name(snapshots[0]), frozenset(each.id for each in snapshots)
    before = index.state(name) or _NOTHING
    if before.reader != reader:
        index.remove(name)
    if before.reader != reader or not before.tips <= ids:
        before = _NOTHING
    failed: set[str] = set()

    def leave_out(snapshot: Snapshot, error: DshError) -> None:
        failed.add(snapshot.id)
        message = f"Snapshot {snapshot.id[:SHORT_ID]} was not searched. {with_hint(error)}"
        runtime.warnings.add(Note("not-searched", message.strip(), "warning"))

    pending, files = [], {}
    for snapshot in (each for each in snapshots if each.id in before.tips or each.id not in before.known):
        try:
            files[snapshot.id] = runtime.store.files(snapshot.id)
            pending.append(snapshot)
        except DshError as error:
            leave_out(snapshot, error)
    tips = []
    while pending:
        tip = pending.pop(0)
        try:
            # Two earlier tips were compared when the later of them was new.
            held = set() if tip.id in before.tips else held_by(runtime.store, tip, {s.id: files[s.id] for s in pending})
        except DshError as error:
            leave_out(tip, error)
            continue
        tips.append(tip)
        pending = [each for each in pending if each.id not in held]
    for tip in (each for each in reversed(tips) if each.id not in before.tips):
        try:
            session = Kept(runtime, tip).session()
        except DshError as error:
            leave_out(tip, error)
            if others := [each for each in snapshots if each.id not in failed]:  # They may hold most of its text.
                return _update_session(runtime, index, others, reader)
        else:
            index.add(name, tip.id, places_of(session), files_of(session))
    return index.settle(name, State(reader, ids - failed, frozenset(each.id for each in tips) - failed))
