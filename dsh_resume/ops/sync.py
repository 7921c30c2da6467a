"""Implements `dsh sync`: saves what changed, pulls, pushes, and says which conversations moved."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from msgspec import Struct

from dsh_resume.errors import DshError, with_hint
from dsh_resume.ir import Note, Report
from dsh_resume.ops.capture_workspace import has_changed_since_saved
from dsh_resume.ops.conversations import ConversationInfo, Conversations
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.pull import Pulled, pull
from dsh_resume.ops.pull_events import declined_deletions
from dsh_resume.ops.push import Pushed, push_what_passes
from dsh_resume.ops.remote import choose_remote
from dsh_resume.ops.resume_files import received_equal
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.secret_scan import SecretPolicy, validate_policy
from dsh_resume.ops.snapshot_writer import save_snapshot, trigger_of, workspace_is_current
from dsh_resume.ops.states import SessionKey, SessionStates, State
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.store.events import Forgotten
from dsh_resume.store.gc import SessionName
from dsh_resume.system.shell import command_line

NOT_SAVED, HELD_BACK = "not-saved", "held-back"
"""The kinds of notes about a session that could not be saved, and about those that were not pushed for a secret."""

_SAME_DAY = timedelta(hours=24)  # For this long, a folder's files count as those of its last active session.


class Synced(Struct, frozen=True):
    """The result of `sync`: the ids of the snapshots that it `saved`, and the results of its pull and its push.

    `received` and `sent` are the conversations that gained snapshots here and on the remote, as they are now.
    `notes` has those of all three steps.
    """

    remote: str
    saved: list[str]
    pulled: Pulled
    pushed: Pushed
    received: tuple[ConversationInfo, ...]
    sent: tuple[ConversationInfo, ...]
    notes: tuple[Note, ...]


def sync(
    name: str | None = None,
    *,
    redact: bool = False,
    allow_secrets: bool = False,
    allow_findings: str | Sequence[str] = (),
    secret_patterns: str | Sequence[str] = (),
    mask_home: bool = False,
    mask_emails: bool = False,
    runtime: Runtime | None = None,
) -> Synced:
    """Save every session that has changed, in any project, and then pull from a remote and push to it.

    `name` may be left out if there is only one remote. Like autosave, it skips excluded and forgotten sessions.
    The other options are those of `push`, but a session that is held back for a secret gives a note and no error.
    """
    policy = SecretPolicy(redact, allow_secrets, secret_patterns, mask_home, mask_emails, allow_findings)
    with using(runtime) as runtime:
        name, _ = choose_remote(runtime, name)
        validate_policy(runtime, policy)
        report = Report()
        saved = list(_save_changed(runtime, report))
        pulled = pull(name, runtime=runtime)
        pushed, held_back = push_what_passes(runtime, name, policy, skip_excluded=True)
        report.add(*pulled.notes, *pushed.notes, *(each.note for each in declined_deletions(runtime)))
        if held_back:
            report.add(Note(HELD_BACK, f"{held_back.message}\n{held_back.hint}", "warning"))
        finder = Conversations(runtime)
        received, sent = (_conversations_of(runtime, finder, ids) for ids in (pulled.snapshots, pushed.snapshots))
        return Synced(name, saved, pulled, pushed, received, sent, report.notes)


def _save_changed(runtime: Runtime, report: Report) -> Iterator[str]:
    """Save the sessions that no snapshot has whole, the last active last, and yield the ids of the new snapshots."""
    sessions, failures = find_sessions(runtime, None, everywhere=True)
    stored, collector = runtime.store.stored_sessions(), collector_of(runtime)
    changed: list[tuple[DiscoveredSession, bool]] = []
    taken_folders: set[str | None] = set()
    seen_folders: set[str | None] = set()
    for index, session in enumerate(sessions):
        runtime.progress("Looking for changes", index, len(sessions))
        key, folder = SessionKey(session.adapter.name, session.summary.session_id), session.summary.cwd
        try:
            state = SessionStates(runtime, key, session, stored[key].stamp if key in stored else "").states[0]
            is_last_active = folder not in seen_folders
            seen_folders.add(folder)
            if _only_arrived(state):
                continue
            has_the_files = folder not in taken_folders and workspace_is_current(runtime, session, _SAME_DAY)
            taken_folders.add(folder)
            if is_excluded(folder, runtime.settings.exclude) or collector.is_forgotten(SessionName(*key)):
                continue
            if not state.is_saved:
                changed.append((session, has_the_files and not received_equal(runtime, state)))
            elif has_the_files and is_last_active:
                report.add(*_later_edits(runtime, session))
        except DshError as error:
            failures.append(error)
    yield from _save(runtime, reversed(changed), failures)
    for failure in failures:
        if not isinstance(failure.__cause__, FileNotFoundError):  # Agents move and delete their files.
            report.add(Note(NOT_SAVED, f"Not saved: {with_hint(failure)}", "warning"))


def _save(
    runtime: Runtime, sessions: Iterable[tuple[DiscoveredSession, bool]], failures: list[DshError]
) -> Iterator[str]:
    """Save each session, with or without its workspace, and yield the ids of the new snapshots."""
    for session, with_workspace in sessions:
        try:
            snapshot, existed = save_snapshot(
                runtime, session, trigger=trigger_of(session), with_workspace=with_workspace
            )
            if not existed:
                yield snapshot.id
        except Forgotten:
            pass
        except DshError as error:
            failures.append(error)


def _later_edits(runtime: Runtime, session: DiscoveredSession) -> Iterator[Note]:
    """Yield a warning if files have changed since the session's last turn was saved. They may be another task's."""
    if has_changed_since_saved(runtime, session):
        command = command_line(["dsh", "capture", "--session", session.summary.session_id, "--with-workspace"])
        message = (
            f"Files in {session.summary.cwd} have changed since the last turn there, and those changes are not sent. "
            f"To send them, run `{command}` and sync again."
        )
        yield Note("files-not-sent", message, "warning")


def _only_arrived(state: State) -> bool:
    """Return whether a session's file is as a restore wrote it, so that none of its turns ran here."""
    if state.is_saved:
        return state.received
    with suppress(DshError):  # What cannot be read is saved all the same.
        return state.trace.is_untouched_copy
    return False


def _conversations_of(runtime: Runtime, finder: Conversations, ids: Sequence[str]) -> tuple[ConversationInfo, ...]:
    snapshots = filter(None, map(runtime.store.get, ids))
    keys = {SessionKey(snapshot.adapter, snapshot.session_id) for snapshot in snapshots}
    return tuple(conversation.describe() for conversation in finder.of_sessions(keys))
