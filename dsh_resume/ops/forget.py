"""Erases snapshots or a whole session from the store, and reports where copies remain."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ir import Note, Report
from dsh_resume.ops.conversations import Conversations
from dsh_resume.ops.discovery import find_sessions
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.refs import UNMISTAKABLE, find_snapshot, select_by_session, stored_session
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.states import SessionKey
from dsh_resume.store import SnapshotDamaged, events
from dsh_resume.store.gc import SessionName
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer import sync_state
from dsh_resume.workspace.journal import saved_copies
from dsh_resume.workspace.paths import LAYER


class ForgetPlan(Struct, frozen=True):
    """What `forget` is about to erase: the ids of the `snapshots`, and `labels` by which a person can recognise them.

    `adapter` and `session_id` are set if a whole session is erased.
    """

    snapshots: list[str]
    labels: list[str]
    adapter: str | None = None
    session_id: str | None = None


class Forgotten(Struct, frozen=True):
    """The ids of the snapshots that were erased. Notes of the kind `copy-remains` say where their content still is."""

    snapshots: list[str]
    notes: tuple[Note, ...]


def forget(
    refs: str | Sequence[str] = (),
    *,
    session: StrPath | None = None,
    adapter: str | None = None,
    confirm: Callable[[ForgetPlan], bool] | None = None,
    runtime: Runtime | None = None,
) -> Forgotten:
    """Erase the snapshots `refs`, or a whole `session`, from the store. This cannot be undone.

    `session` is an id, a unique prefix or a file, and `adapter` narrows it to one agent. The id of a session or of a
    conversation erases all of its snapshots. The agent's own files are never touched.
    `confirm` is called first; unless it returns true, nothing is erased and `DshError` is raised.
    """
    refs = [refs] if isinstance(refs, str) else refs
    if (refs and session is not None) or (not refs and session is None):
        raise DshError("`forget` erases either snapshots or a session.", hint="Give either `refs` or `session`.")
    if refs and adapter is not None:
        raise DshError("`adapter` can be used only with `session`.", hint="Leave it out.")
    with using(runtime) as runtime:
        snapshot_refs, sessions = _split_refs(runtime, refs)
        if session is not None:
            sessions = _find_sessions(runtime, adapter, os.fspath(session))
        plans = [_plan_snapshots(runtime, snapshot_refs)] if snapshot_refs else []
        plans += (_plan_session(runtime, name) for name in sessions)
        ids = list(dict.fromkeys(snapshot_id for plan in plans for snapshot_id in plan.snapshots))
        whole = plans[0] if len(plans) == 1 else ForgetPlan(ids, [label for plan in plans for label in plan.labels])
        if confirm is not None and not confirm(whole):
            raise DshError("Nothing was forgotten.")
        names = [None, *sessions] if snapshot_refs else sessions
        related = list(_related_sessions(runtime, ids, sessions))
        results = [_erase(runtime, plan.snapshots, name) for plan, name in zip(plans, names, strict=True)]
        notes = Report([*related, *(note for result in results for note in result.notes)]).notes
        return Forgotten([snapshot_id for result in results for snapshot_id in result.snapshots], notes)


def clear_caches(runtime: Runtime) -> None:
    """Delete every file in the cache folder, since caches hold text of the erased snapshots."""
    cache, store = runtime.folders.cache, runtime.store_path.resolve()
    with os_errors(f"clear the cache {cache}"):
        for folder, _, names in os.walk(cache.resolve()):
            if Path(folder) != store:  # `storage.path` may be inside the cache folder.
                for name in names:
                    Path(folder, name).unlink(missing_ok=True)


def copies_made_from(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    """Name what on this machine was made from these snapshots, and so still has their text."""
    yield from _own_copies(runtime, ids)
    with suppress(SnapshotDamaged):
        yield from _restored_copies(runtime, ids)
    yield from _related_sessions(runtime, ids, ())


def _split_refs(runtime: Runtime, refs: Sequence[str]) -> tuple[list[str], list[SessionName]]:
    """Return the refs that name a snapshot or nothing, and the sessions that the others name."""
    snapshot_refs, sessions = [], []
    for ref in refs:
        named = []
        with suppress(SnapshotDamaged):  # Forgetting is the way to be rid of a damaged snapshot.
            if find_snapshot(runtime, ref) is None:
                named = _sessions_with_id(runtime, None, ref)
        if named:
            sessions += named
        else:
            snapshot_refs.append(ref)
    return snapshot_refs, list(dict.fromkeys(sessions))


def _sessions_with_id(runtime: Runtime, adapter: str | None, ref: str) -> list[SessionName]:
    """Return the session with this id, or all sessions of the conversation that has it."""
    # A short prefix that was meant for a snapshot that is gone could fit any other id, and nothing undoes this.
    selection = select_by_session(runtime, Conversations(runtime), ref, adapter) if len(ref) >= UNMISTAKABLE else None
    if selection is None:
        return []
    keys = [selection.session] if selection.session else [state.key for state in selection.conversation.states]
    return list(dict.fromkeys(SessionName(*key) for key in keys))


def _plan_snapshots(runtime: Runtime, refs: Sequence[str]) -> ForgetPlan:
    labels = dict(_id_and_label(runtime, ref) for ref in refs)
    return ForgetPlan(list(labels), [f"{snapshot_id[:SHORT_ID]}  {label}" for snapshot_id, label in labels.items()])


def _id_and_label(runtime: Runtime, ref: str) -> tuple[str, str]:
    try:
        snapshot = find_snapshot(runtime, ref)
    except SnapshotDamaged:
        ids = collector_of(runtime).ids_starting(ref)
        if len(ids) != 1:
            raise
        return ids[0], "(damaged)"
    if snapshot is None:
        hint = f"`dsh list` shows the snapshots. Of a session's or a conversation's id, give {UNMISTAKABLE} characters."
        raise NotFound(f"No snapshot in {runtime.store_path} has the id or name `{ref}`.", hint=hint)
    return snapshot.id, f"{snapshot.adapter}: {snapshot.title}"


def _find_sessions(runtime: Runtime, adapter: str | None, selector: str) -> list[SessionName]:
    if adapter is not None and (installed := runtime.adapters.installed(adapter)):
        adapter = installed.name
    # A whole id needs no snapshot's row, so damage does not stand in the way.
    names = collector_of(runtime).sessions()
    exact = [name for name in names if name.session_id == selector and adapter in (None, name.adapter)]
    if len(exact) == 1:
        return exact
    is_long = len(selector) >= UNMISTAKABLE
    is_prefix = any(name.session_id.startswith(selector) for name in names)
    sessions = (
        [] if is_prefix or os.path.lexists(runtime.path(selector)) else _sessions_with_id(runtime, adapter, selector)
    )
    return sessions or [SessionName(*stored_session(runtime, adapter, selector, any_id=is_long))]


def _plan_session(runtime: Runtime, session: SessionName) -> ForgetPlan:
    labels = [f"{session.adapter} {session.session_id}"]
    with suppress(SnapshotDamaged):
        newest = runtime.store.snapshots(adapter=session.adapter, session_id=session.session_id, limit=1)
        labels += (snapshot.title for snapshot in newest)
    return ForgetPlan(collector_of(runtime).ids(session), labels, session.adapter, session.session_id)


def _erase(runtime: Runtime, ids: list[str], session: SessionName | None) -> Forgotten:
    """Erase the whole session if there is one, and otherwise these snapshots."""
    collector = collector_of(runtime)
    runtime.progress("Erasing", 0, 0)
    notes = list(_session_copies(runtime, session) if session else _snapshot_copies(runtime, ids))
    with suppress(SnapshotDamaged):
        notes += _restored_copies(runtime, ids)
    notes += _remote_copies(runtime, [events.session_subject(*session).hex()] if session else ids)
    notes += _own_copies(runtime, ids)
    try:
        if session:
            return Forgotten(collector.forget_session(session, _shared_ids(runtime, session)), tuple(notes))
        collector.forget(ids)
        return Forgotten(ids, tuple(notes))
    finally:
        clear_caches(runtime)  # This comes last, because looking for copies fills the caches.


def _shared_ids(runtime: Runtime, session: SessionName) -> set[str]:
    """Return the ids of the session's snapshots that a remote has, or may have. Some may be pruned here."""
    ids = set(collector_of(runtime).ids(session)) if runtime.settings.remotes else set()
    with suppress(DshError):  # `_remote_copies` reports it.
        ids |= sync_state.transferred_of(runtime.store_path, events.session_subject(*session).hex())
    return ids


def _snapshot_copies(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    sessions = set()
    for snapshot_id in ids:
        with suppress(SnapshotDamaged):
            if snapshot := runtime.store.get(snapshot_id):
                sessions.add(SessionName(snapshot.adapter, snapshot.session_id))
    for session in sorted(sessions):
        if set(collector_of(runtime).ids(session)) - set(ids):
            yield _copy_remains(
                f"Other snapshots of {session.adapter} session {session.session_id} may hold the same text."
                " `dsh forget --session` erases them all."
            )


def _session_copies(runtime: Runtime, session: SessionName) -> Iterator[Note]:
    try:
        for candidate in find_sessions(runtime, session.adapter, everywhere=True, prefix=session.session_id).sessions:
            if candidate.summary.session_id == session.session_id:
                yield _copy_remains(f"{candidate.adapter.title} still has the session itself: {candidate.selector}")
    except DshError as error:
        yield _copy_remains(f"The agent may still have the session itself. {error.message}")
    yield from _output_copies(runtime, session.session_id)
    yield _copy_remains(
        "Session files in other folders, exports, backups and copies on other machines are not touched."
    )


def _related_sessions(runtime: Runtime, ids: Sequence[str], sessions: Sequence[SessionName]) -> Iterator[Note]:
    """Name the other sessions that have text of these snapshots or sessions, and that stay.

    The store knows the origin only of what has been read, and a copy that `tidy` saved or a pull brought has not been.
    """
    collector, finder, owners = collector_of(runtime), Conversations(runtime), set(sessions)
    others: set[SessionName] = set()
    try:
        owners.update(SessionName(each.adapter, each.session_id) for each in filter(None, map(runtime.store.get, ids)))
        for owner in owners:
            conversation = finder.containing(SessionKey(*owner))
            others.update(SessionName(*state.key) for state in (conversation.states if conversation else ()))
            others.update(collector.relatives(owner) if owner in sessions else ())
        written = runtime.store.written()
    except DshError as error:
        yield _copy_remains(f"Other stored sessions may share its content. {error.message}")
        return
    origins = set(ids)
    restored = {SessionName(each.adapter, each.session_id) for each in written if each.origin in origins}
    for other in sorted((others | restored) - owners):
        name = f"{other.adapter} session {other.session_id}"
        if collector.ids(other):
            command = command_line(["dsh", "forget", "--session", other.session_id])
            yield _copy_remains(f"The stored {name} shares some of its content. `{command}` erases it.")
        elif other not in restored:
            yield _copy_remains(f"The agent's own {name} shares some of its content.")


def _own_copies(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    """Name the folders that we keep for a way back. They stay, since they may hold the only copy of other things."""
    for folder in runtime.store.folders_set_aside():
        yield _copy_remains(f"What was left of a damaged or replaced store may hold it too: {folder}")
    digests: set[str] = set()
    for snapshot_id in ids if runtime.undo_path.is_dir() else ():
        with suppress(DshError):
            digests.update(digest for _, length, digest in runtime.store.files(snapshot_id, LAYER) if length)
    for folder in saved_copies(runtime.undo_path, digests) if digests else ():
        yield _copy_remains(f"Some of its files are kept for `dsh undo`. To be rid of them, delete {folder}")


def _restored_copies(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    origins = set(ids)
    for written in runtime.store.written():
        if written.origin not in origins:
            continue
        if os.path.lexists(written.path):
            yield _copy_remains(f"It was restored as {written.adapter} session {written.session_id}: {written.path}")
        yield from _output_copies(runtime, written.session_id)


def _remote_copies(runtime: Runtime, subjects: Sequence[str]) -> Iterator[Note]:
    """Name the remotes that hold any of the `subjects`, which are snapshots' ids or a session's digest."""
    names = {remote.url: name for name, remote in runtime.settings.remotes.items()}
    try:
        for url in sorted(sync_state.remotes_holding(runtime.store_path, subjects)):
            if url in names:
                advice = f"`dsh sync {names[url]}` makes other machines erase what they pulled."
                yield _copy_remains(f"The remote `{names[url]}` keeps its copy, in {url}. {advice}")
            else:
                yield _copy_remains(f"A former remote keeps its copy, in {url}.")
    except DshError as error:
        yield _copy_remains(f"Remotes may hold copies. {error.message}")


def _output_copies(runtime: Runtime, session_id: str) -> Iterator[Note]:
    """Name a restored session's large tool outputs. They stay: the session refers to them, and no snapshot has them."""
    folder = runtime.outputs_path(session_id)
    if os.path.lexists(folder):
        yield _copy_remains(f"Large tool outputs of the restored session {session_id} are in {folder}")


def _copy_remains(message: str) -> Note:
    return Note("copy-remains", message)
