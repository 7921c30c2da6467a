"""Applies the names and deletions that a pull has read, so that their order of arrival makes no difference."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsh_resume.ir import Note, Report
from dsh_resume.ops.forget import clear_caches, copies_made_from
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.refs import is_valid_name
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import RECALLED, Captured
from dsh_resume.store.events import DECLINED, FORGET_SESSION, FORGET_SNAPSHOT, NAME, UNNAME, session_subject
from dsh_resume.store.gc import SessionName
from dsh_resume.store.receive import Event
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.sync_state import SyncState


class ReceivedEvent(NamedTuple):
    """An event, and the log that it was read from."""

    writer: str
    event: Event


class Applied(NamedTuple):
    """How many events were new, and the ids of the snapshots that they erased."""

    new: int
    erased: list[str]


class DeclinedDeletion(NamedTuple):
    """A deletion by another machine that leaves snapshots here. `command` erases them."""

    message: str
    command: str

    @property
    def note(self) -> Note:
        return Note("deletion-declined", f"{self.message} To erase it here too, run `{self.command}`.", "warning")


def apply_events(runtime: Runtime, state: SyncState, received: Sequence[ReceivedEvent], report: Report) -> Applied:
    """Merge events into the store, and erase what they forget. Repeating this is harmless.

    What was captured here is never erased by another machine. Only a deletion in this store's own log erases it: the
    store made that deletion itself, before it was put back from a backup.
    """
    if not received:
        return Applied(0, [])
    store, collector, sharing = runtime.store, collector_of(runtime), runtime.store.sharing()
    sessions = {session_subject(*session).hex(): session for session in collector.sessions()}
    declined_before, own_log, new = set(declined_deletions(runtime)), state.own_log(), 0
    covered: set[str] = set()  # the ids of the stored snapshots that any of the deletions is about
    for writer, event in sorted(received, key=_merge_order):
        if event.kind in (NAME, UNNAME) and not is_valid_name(event.name):
            report.add(Note("name-left-out", f"A name of {event.subject[:SHORT_ID]} is not valid.", "warning"))
            continue
        declined = False
        if event.kind in (FORGET_SNAPSHOT, FORGET_SESSION):
            session = sessions.get(event.subject)
            ids = collector.ids(session) if session else collector.ids_starting(event.subject)
            covered.update(ids)
            captured_here = any(not store.is_received(each) and not sharing.is_forgotten(each) for each in ids)
            declined = captured_here and (writer != own_log or event.kind == FORGET_SESSION)
        new += sharing.merge(event, writer, declined=declined)
    deleted = sharing.deleted()
    in_deleted_sessions = {each for subject in deleted.keys() & sessions for each in collector.ids(sessions[subject])}
    erased = sorted(
        each
        for each in covered
        if deleted.get(each) == FORGET_SNAPSHOT
        or ((each in deleted or each in in_deleted_sessions) and store.is_received(each))
    )
    if erased:
        report.add(*copies_made_from(runtime, erased))
        collector.forget(erased, as_event=False)
        clear_caches(runtime)
    report.add(*(each.note for each in declined_deletions(runtime) if each not in declined_before))
    return Applied(new, erased)


def _merge_order(received: ReceivedEvent) -> tuple[int, int]:
    """Put the newest deletions first, so that one which was recalled since never erases a name.

    Whether a session's deletion is declined depends on the snapshots that the other deletions leave.
    """
    ranks = {FORGET_SESSION: 1, NAME: 2, UNNAME: 2}
    return ranks.get(received.event.kind, 0), -received.event.at


def declined_deletions(runtime: Runtime) -> Iterator[DeclinedDeletion]:
    """Yield what another machine has forgotten and this store still has, because it was captured here."""
    subjects = {subject for subject, kind in runtime.store.sharing().deleted().items() if kind in DECLINED.values()}
    if not subjects:
        return
    collector = collector_of(runtime)
    message = "Another machine forgot {}, which was captured here and is no longer synced."
    way_back = " `dsh capture --session {}` makes it sync again."
    for session in collector.sessions():
        if session_subject(*session).hex() in subjects:
            subjects.difference_update(collector.ids(session))
            what = f"{session.adapter} session {session.session_id}"
            text = message.format(what) + way_back.format(session.session_id)
            yield DeclinedDeletion(text, f"dsh forget --session {session.session_id}")
    for short_id in sorted(subject[:SHORT_ID] for subject in subjects if collector.ids_starting(subject)):
        yield DeclinedDeletion(message.format(f"snapshot {short_id}"), f"dsh forget {short_id}")


def recall_declined(runtime: Runtime, captured: Captured) -> None:
    """Let a snapshot sync again that another machine has forgotten, and all of its session if it forgot that."""
    sharing, session = runtime.store.sharing(), SessionName(captured.adapter, captured.session_id)
    deleted, subject = sharing.deleted(), session_subject(*session).hex()
    subjects = [subject, *collector_of(runtime).ids(session)] if subject in deleted else [captured.id]
    if not deleted.keys().isdisjoint(subjects):
        sharing.recall_declined(subjects)
        message = f"Another machine had forgotten this. Session {session.session_id} now syncs again."
        runtime.warnings.add(Note(RECALLED, message, "warning"))
