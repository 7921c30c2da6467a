"""Implements `dsh capture`: saves a session's bytes first, and parses them second."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ops.capture_stamps import CaptureStamps
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.held import holding
from dsh_resume.ops.runtime import Progress, Runtime, StrPath, using
from dsh_resume.ops.snapshot_writer import (
    Captured,
    capture_session,
    is_backlog,
    main_size,
    read_saved,
    save_snapshot,
    saves_workspace,
)
from dsh_resume.store import Snapshot


class CapturedAll(Struct, frozen=True):
    """The snapshots of all sessions that could be captured, least recently active first, and why others could not."""

    snapshots: tuple[Captured, ...]
    failures: tuple[DshError, ...]


def capture(
    *,
    adapter: str | None = None,
    session: StrPath | None = None,
    name: str | None = None,
    with_workspace: bool = False,
    runtime: Runtime | None = None,
) -> Captured:
    """Save a snapshot of a session: an id, a unique prefix or a file, by default the current project's latest.

    The snapshot becomes the `latest`. The workspace is saved too if the session is live or has just finished,
    or `with_workspace`. A `session` that is named syncs again if another machine has forgotten it.
    """
    from dsh_resume.ops.refs import check_name, continuation_notes, resolve, select_session  # `--all` needs none.

    with using(runtime) as runtime, holding(runtime):
        if name is not None:
            check_name(name)
        discovered = select_session(runtime, adapter, None if session is None else os.fspath(session))
        captured = capture_session(runtime, discovered, name, with_workspace=with_workspace)
        runtime.store.pin(captured.id)
        if session is not None and runtime.settings.remotes:
            from dsh_resume.ops.pull_events import recall_declined

            recall_declined(runtime, captured)
        # Saving costs the same among any number of sessions. Whatever uses the snapshot looks for forks too.
        runtime.warnings.add(*continuation_notes(runtime, resolve(runtime, captured.id), discovered, with_forks=False))
        return captured


def capture_all(
    *, adapter: str | None = None, with_workspace: bool = False, runtime: Runtime | None = None
) -> CapturedAll:
    """Save a snapshot of every session of every project.

    A session that cannot be captured does not stop the others and raises nothing, so check the result's `failures`.
    """
    with using(runtime) as runtime:
        sessions, failures = find_sessions(runtime, adapter, everywhere=True)
        progress, runtime.progress = runtime.progress, lambda _doing, _done, _total: None
        try:  # One bar counts the sessions, not the steps of each.
            snapshots = _capture_each(runtime, sessions[::-1], with_workspace, progress, failures)
        finally:
            runtime.progress = progress
        return CapturedAll(tuple(snapshots), tuple(failures))


def _capture_each(
    runtime: Runtime,
    sessions: Sequence[DiscoveredSession],
    with_workspace: bool,
    progress: Progress,
    failures: list[DshError],
) -> list[Captured]:
    """Capture the sessions that may have changed, and return all in their order. Errors go to `failures`."""
    stamps = CaptureStamps(runtime, sessions, with_workspace=with_workspace)
    results = stamps.unchanged()
    changed = {index: session for index, session in enumerate(sessions) if index not in results}
    is_large = is_backlog(changed.values())

    @contextmanager
    def collecting_errors() -> Iterator[None]:
        try:
            yield
        except DshError as error:
            if all(error.message != failure.message for failure in failures):
                failures.append(error)

    saved: dict[int, tuple[Snapshot, bool]] = {}
    with runtime.store.in_haste(is_large), ExitStack() as stack:
        workers = None
        if is_large and len(changed) > 1:
            from dsh_resume.ops.capture_workers import started_workers

            workers = stack.enter_context(started_workers(runtime))
        for done, (index, session) in enumerate(changed.items()):
            progress("Capturing sessions", done, len(changed))
            with collecting_errors():
                if workers is None or not workers.would_take(main_size(session)):
                    results[index] = capture_session(runtime, session, with_workspace=with_workspace)
                else:
                    with_files = with_workspace or saves_workspace(runtime, session)
                    saved[index] = save_snapshot(runtime, session, with_workspace=with_files)
                    workers.make_ir(saved[index][0])
            gc.collect(1)  # A reader's cycles hold its session's bytes, and the command line collects seldom.
        for done, (index, (snapshot, unchanged)) in enumerate(saved.items()):
            progress("Reading sessions", done, len(saved))
            with collecting_errors():
                snapshot = workers.wait_for(snapshot) if workers else snapshot
                results[index] = read_saved(runtime, sessions[index], snapshot, unchanged)
    snapshots = [results[index] for index in sorted(results)]
    if changed and len(changed) < len(sessions):
        with collecting_errors():  # The session that was last active is the `latest`, changed or not.
            runtime.store.confirm(captured.id for captured in snapshots)
    stamps.remember(results)
    return snapshots
