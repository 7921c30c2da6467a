"""Implements `dsh capture`: saves a session's bytes first, and parses them second."""

import os

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ops.discovery import find_sessions
from dsh_resume.ops.refs import check_name, continuation_notes, resolve, select_session
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_writer import Captured, capture_session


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
    or `with_workspace`.
    """
    with using(runtime) as runtime:
        if name is not None:
            check_name(name)
        discovered = select_session(runtime, adapter, None if session is None else os.fspath(session))
        captured = capture_session(runtime, discovered, name, with_workspace=with_workspace, feed=True)
        runtime.store.pin(captured.id)
        runtime.warnings.add(*continuation_notes(runtime, resolve(runtime, captured.id), discovered))
        return captured


def capture_all(
    *, adapter: str | None = None, with_workspace: bool = False, runtime: Runtime | None = None
) -> CapturedAll:
    """Save a snapshot of every session of every project.

    A session that cannot be captured does not stop the others and raises nothing, so check the result's `failures`.
    """
    with using(runtime) as runtime:
        sessions, failures = find_sessions(runtime, adapter, everywhere=True)
        snapshots, progress = [], runtime.progress
        runtime.progress = lambda _doing, _done, _total: None  # One bar counts the sessions, not the steps of each.
        try:
            for index, session in enumerate(reversed(sessions)):
                progress("Capturing sessions", index, len(sessions))
                try:
                    snapshots.append(capture_session(runtime, session, with_workspace=with_workspace))
                except DshError as error:
                    if all(error.message != failure.message for failure in failures):
                        failures.append(error)
        finally:
            runtime.progress = progress
        return CapturedAll(tuple(snapshots), tuple(failures))
