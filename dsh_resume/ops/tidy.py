"""Finds the sessions that a restore wrote and nobody continued, and removes them."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.convert.round_trip import shared_length
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Report, Session, branch_of
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import read_streams, warning_of
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.snapshot_writer import save_snapshot
from dsh_resume.sdk import Adapter
from dsh_resume.store import WrittenSession
from dsh_resume.store.events import Forgotten

_TRIGGER = "tidy"


class UnusedSession(Struct, frozen=True):
    """A restored session that nobody continued. Restoring the snapshot `origin` would write it again."""

    adapter: str
    session_id: str
    title: str
    path: str
    origin: str
    created: datetime
    removed: bool


class Removable(NamedTuple):
    """A session whose removal loses nothing: the store's record of its restore, and where its adapter finds it."""

    written: WrittenSession
    session: DiscoveredSession

    def describe(self, *, removed: bool) -> UnusedSession:
        written = self.written
        created = datetime.fromtimestamp(written.created / 1000, UTC)
        return UnusedSession(
            written.adapter,
            written.session_id,
            self.session.summary.title,
            written.path,
            written.origin,
            created,
            removed,
        )


def tidy(
    *,
    yes: bool = False,
    confirm: Callable[[list[UnusedSession]], bool] | None = None,
    on_error: Callable[[DshError], None] | None = None,
    runtime: Runtime | None = None,
) -> list[UnusedSession]:
    """List the restored sessions that nobody continued, oldest first, and remove them if told to.

    Each is saved as a snapshot first. They are removed with `yes`, or else if `confirm` returns true for the list.
    One that cannot be removed does not stop the others: its `removed` is false, and its error goes to `on_error`, or
    else becomes a warning.
    """
    with using(runtime) as runtime:
        candidates = find_unused(runtime)
        sessions = [candidate.describe(removed=False) for candidate in candidates]
        if not sessions:
            return []
        if yes or (confirm is not None and confirm(sessions)):
            sessions, failures = remove_unused(runtime, candidates)
            for error in failures:
                if on_error is None:
                    runtime.warnings.add(warning_of(error))
                else:
                    on_error(error)
        return sessions


def find_unused(runtime: Runtime) -> list[Removable]:
    """Return the sessions that can be removed, oldest first. One that cannot be checked stays, with a warning."""
    records = runtime.store.written()
    adapters = {adapter.name: adapter for adapter in runtime.adapters.select(None) if "remove" in adapter.capabilities}
    candidates = []
    for position, written in enumerate(records):
        runtime.progress("Looking at restored sessions", position, len(records))
        with runtime.warn_on_error():
            if written.adapter in adapters and (candidate := _removable(runtime, adapters[written.adapter], written)):
                candidates.append(candidate)
    return candidates


def remove_unused(runtime: Runtime, candidates: Iterable[Removable]) -> tuple[list[UnusedSession], list[DshError]]:
    """Remove the sessions, and return what became of each, and the errors of those that stay."""
    sessions, failures = [], []
    for candidate in candidates:
        try:
            _remove(runtime, candidate.written)
        except DshError as error:
            failures.append(error)
            sessions.append(candidate.describe(removed=False))
        else:
            sessions.append(candidate.describe(removed=True))
    return sessions, failures


def _remove(runtime: Runtime, written: WrittenSession) -> None:
    adapter = runtime.adapters.get(written.adapter)
    candidate = _removable(runtime, adapter, written)  # Check again: the user may have taken a while to confirm.
    if candidate is not None:
        with suppress(Forgotten):  # The user wants no copy of that one.
            save_snapshot(runtime, candidate.session, trigger=_TRIGGER, as_latest=False)
        if not _is_as_found(candidate.session):
            candidate = None
    if candidate is None:
        raise DshError(f"Session {written.session_id} is no longer unused, and stays.", hint="Run `dsh tidy` again.")
    adapter.remove(candidate.session.source, written.session_id, runtime.warnings)
    outputs = runtime.outputs_path(written.session_id)
    if outputs.is_dir():
        with os_errors(f"remove {outputs}"):
            shutil.rmtree(outputs)
    runtime.store.drop_written(written)


def _removable(runtime: Runtime, adapter: Adapter, written: WrittenSession) -> Removable | None:
    """Return the session if it is unchanged, not in use, and can be restored again."""
    path, session_id = Path(written.path), written.session_id
    if not path.is_file():
        return None
    source = adapter.recognise(path, session_id) or adapter.recognise(path, None)
    summary = adapter.describe(source) if source else None
    if source is None or summary is None or summary.session_id != session_id:
        return None
    session = read_streams(adapter, adapter.collect(source), path)
    if not _is_unchanged(session, written) or adapter.in_use(source, session_id):
        return None
    if not _is_restorable(runtime, written.origin):
        return None
    return Removable(written, DiscoveredSession(adapter, source, summary))


def _is_as_found(session: DiscoveredSession) -> bool:
    """Return whether nothing has written to the session, or opened it, since it was checked and saved."""
    adapter, source, summary = session
    return adapter.recognise(source.path, source.thread) == source and not adapter.in_use(source, summary.session_id)


def _is_unchanged(session: Session, written: WrittenSession) -> bool:
    """Return whether the session has the content that we wrote, and only events after our message, on any branch."""
    head = session.head
    if head.origin is None or head.origin.digest != written.digest:
        return False
    if any(note.level != "info" for note in head.notes):  # A record that is damaged or unknown may be a prompt.
        return False
    length = shared_length(branch_of(session, Report()))
    return length is not None and all(node.role == "event" and not node.amends for node in session.log.outline[length:])


def _is_restorable(runtime: Runtime, origin: str) -> bool:
    """Return whether the origin is in the store, and raise if it is damaged.

    It is read to its end: if the origin is damaged, the restored copy may be all that is left.
    """
    store = runtime.store
    if store.get(origin) is None:
        return False
    files = [store.chunks(origin, name) for name, _, _ in store.files(origin)]
    for chunks in files or [store.ir_nodes(origin)]:
        for _ in chunks:
            pass
    return True
