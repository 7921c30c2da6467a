"""Other machines' names and deletions. A deletion erases copies, and never what was captured on this machine."""

from collections.abc import Sequence

from dsh_resume.ir import Note, Report
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import is_name
from dsh_resume.ops.upkeep.cleanup import upkeep_of
from dsh_resume.ops.upkeep.forgetting import clear_caches
from dsh_resume.store import deletions
from dsh_resume.store.ledger import Ledger
from dsh_resume.store.sharing import Event
from dsh_resume.transfer.remotes.logs import Told


def apply_events(
    runtime: Runtime, ledger: Ledger, events: Sequence[tuple[str, Told]], report: Report
) -> tuple[int, list[str]]:
    """Each comes with its writer. Returns how many were new, and the ids that were erased. Repeating it is harmless."""
    store, sharing, upkeep = runtime.store, runtime.store.sharing(), upkeep_of(runtime)
    sessions = {deletions.session_subject(*name).hex(): name for name in (upkeep.sessions() if events else ())}
    new, doomed = 0, dict[str, list[str]]()
    for writer, told in sorted(events, key=lambda each: each[1].at):
        event = Event(told.subject, told.kind, "" if told.kind in deletions.KINDS else told.name, told.at)
        if event.kind in (deletions.SNAPSHOT, deletions.SESSION):
            session = sessions.get(event.subject)
            ids = upkeep.ids(session) if session else upkeep.ids_starting(event.subject)
            if not all(map(store.is_received, ids)):
                if not ledger.has_seen(key := f"declined {event.subject} {event.at}"):
                    what = f"--session {session.session_id}" if session else event.subject[:SHORT_ID]
                    message = f"Another machine forgot what was captured here. It stays until `dsh forget {what}`."
                    report.add(Note("deletion-declined", message, "warning"))
                    ledger.see(key)
                continue
            doomed[event.subject] = ids
        elif event.kind != deletions.RECALL and not is_name(event.name):
            report.add(Note("name-left-out", f"A name of {event.subject[:SHORT_ID]} is not valid.", "warning"))
            continue
        if sharing.merge(event, writer):
            new += 1
            if event.kind == deletions.RECALL:
                ledger.release(event.subject)
    erased = sorted({key for subject, ids in doomed.items() if sharing.is_forgotten(subject) for key in ids})
    if erased:
        upkeep.forget(erased, as_event=False)
        clear_caches(runtime)
    return new, erased
