"""`forget`: erases snapshots or a session from the store, and says where copies remain."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note
from dsh_resume.ops.discovery import find_sessions
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.refs import resolve, stored_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import SnapshotDamaged, events
from dsh_resume.store.gc import SessionName
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer import sync_state


class Forgotten(Struct, frozen=True):
    """The ids of the snapshots that are gone. Notes of the kind `copy-remains` say where their content still is."""

    snapshots: list[str]
    notes: tuple[Note, ...]


class Plan(NamedTuple):
    """What would go: a whole `session`, or else just these snapshots."""

    snapshots: list[str]
    session: SessionName | None
    labels: list[str]  # for the user to recognise it by


def plan_snapshots(runtime: Runtime, refs: Sequence[str]) -> Plan:
    labels = dict(_labelled(runtime, ref) for ref in refs)
    return Plan(list(labels), None, [f"{key[:SHORT_ID]}  {label}" for key, label in labels.items()])


def _labelled(runtime: Runtime, ref: str) -> tuple[str, str]:
    try:
        snapshot = resolve(runtime, ref)
    except SnapshotDamaged:
        if len(ids := collector_of(runtime).ids_starting(ref)) != 1:
            raise
        return ids[0], "(damaged)"
    return snapshot.id, f"{snapshot.adapter}: {snapshot.title}"


def plan_session(runtime: Runtime, adapter: str | None, session: str) -> Plan:
    if adapter is not None and (installed := runtime.adapters.installed(adapter)):
        adapter = installed.name
    upkeep = collector_of(runtime)
    # A whole id needs no snapshot's row, so damage does not stand in the way.
    exact = [each for each in upkeep.sessions() if each.session_id == session and adapter in (None, each.adapter)]
    name = exact[0] if len(exact) == 1 else SessionName(*stored_session(runtime, adapter, session))
    labels = [f"{name.adapter} {name.session_id}"]
    with suppress(SnapshotDamaged):
        labels += (each.title for each in runtime.store.snapshots(adapter=name[0], session_id=name[1], limit=1))
    return Plan(upkeep.ids(name), name, labels)


def forget(runtime: Runtime, plan: Plan) -> Forgotten:
    upkeep = collector_of(runtime)
    runtime.progress("Erasing", 0, 0)
    notes = list(_session_copies(runtime, plan.session) if plan.session else _snapshot_copies(runtime, plan.snapshots))
    with suppress(SnapshotDamaged):
        notes += _restored_copies(runtime, plan.snapshots)
    notes += _remote_copies(runtime, plan)
    try:
        if plan.session:
            return Forgotten(upkeep.forget_session(plan.session), tuple(notes))
        upkeep.forget(plan.snapshots)
        return Forgotten(plan.snapshots, tuple(notes))
    finally:
        clear_caches(runtime)


def _copy(message: str) -> Note:
    return Note("copy-remains", message)


def _snapshot_copies(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    sessions = set()
    for key in ids:
        with suppress(SnapshotDamaged):
            if snapshot := runtime.store.get(key):
                sessions.add(SessionName(snapshot.adapter, snapshot.session_id))
    for session in sorted(sessions):
        if set(collector_of(runtime).ids(session)) - set(ids):
            yield _copy(
                f"Other snapshots of {session.adapter} session {session.session_id} may hold the same text."
                " `dsh forget --session` erases them all."
            )


def _session_copies(runtime: Runtime, session: SessionName) -> Iterator[Note]:
    try:
        for each in find_sessions(runtime, session.adapter, everywhere=True, prefix=session.session_id).found:
            if each.summary.session_id == session.session_id:
                yield _copy(f"{each.adapter.title} still has the session itself: {each.selector}")
    except DshError as error:
        yield _copy(f"The agent may still have the session itself. {error.message}")
    try:
        for other in collector_of(runtime).relatives(session):
            yield _copy(f"The stored {other.adapter} session {other.session_id} shares some of its content.")
    except SnapshotDamaged as error:
        yield _copy(f"Other stored sessions may share its content. {error.message}")
    yield from _outputs(runtime, session.session_id)
    yield _copy("Session files in other places, exports, backups and copies on other machines are not touched.")


def _restored_copies(runtime: Runtime, ids: Sequence[str]) -> Iterator[Note]:
    origins = set(ids)
    for written in runtime.store.written():
        if written.origin in origins and os.path.lexists(written.path):
            yield _copy(f"It was restored as {written.adapter} session {written.session_id}: {written.path}")
        if written.origin in origins:
            yield from _outputs(runtime, written.session_id)


def _remote_copies(runtime: Runtime, plan: Plan) -> Iterator[Note]:
    subjects = [events.session_subject(*plan.session).hex()] if plan.session else plan.snapshots
    names = {remote.url: name for name, remote in runtime.settings.remotes.items()}
    try:
        for url in sorted(sync_state.holders(runtime.store_path, subjects)):
            if url in names:
                tell = f"`dsh push {names[url]}` has other machines erase what they pulled."
                yield _copy(f"The remote `{names[url]}` keeps its copy, in {url}. {tell}")
            else:
                yield _copy(f"A former remote keeps its copy, in {url}.")
    except DshError as error:
        yield _copy(f"Remotes may hold copies. {error.message}")


def _outputs(runtime: Runtime, session_id: str) -> Iterator[Note]:
    """They stay: the agent's session refers to them, and no snapshot of it holds them."""
    if os.path.lexists(folder := runtime.outputs_path(session_id)):
        yield _copy(f"Large tool outputs of the restored session {session_id} are in {folder}")


def clear_caches(runtime: Runtime) -> None:
    """Last, because looking for copies fills them."""
    cache, store = runtime.folders.cache, runtime.store_path.resolve()
    with os_errors(f"clear the cache {cache}"):
        for folder, _, names in os.walk(cache.resolve()):
            if Path(folder) != store:  # storage.path may lie here
                for name in names:
                    Path(folder, name).unlink(missing_ok=True)
