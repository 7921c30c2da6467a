"""`pull`: takes in what others have pushed. None of it is trusted before it is proven."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from msgspec import Struct, structs

from dsh_resume.convert.paths import below
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ir import Note, Report
from dsh_resume.ops.forget import clear_caches
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.packages import receive
from dsh_resume.ops.push import session_key
from dsh_resume.ops.refs import is_name
from dsh_resume.ops.remote import Connection, Meter, choose, open_remote
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store.events import KINDS, RECALL, SESSION, SNAPSHOT, Forgotten, session_subject
from dsh_resume.store.receive import Event
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.age import Locked
from dsh_resume.transfer.backend import Unusable
from dsh_resume.transfer.record import Blob, Record, Refused, SnapshotPackage, decode_record
from dsh_resume.transfer.remote_format import Address, Pieces, RemoteEvent, slots
from dsh_resume.transfer.sync_state import SyncState
from dsh_resume.workspace import git
from dsh_resume.workspace.git import identity

SKIPPED = "not-pulled"
"""The kind of note about something that the next pull tries again."""


class Pulled(Struct, frozen=True):
    """The ids that are new here, those that a deletion erased, how many events were new, and the bytes read."""

    remote: str
    snapshots: list[str]
    erased: list[str]
    events: int
    bytes: int
    notes: tuple[Note, ...]


class _Offer(NamedTuple):
    record: Record
    pieces: tuple[str, ...]
    address: Address
    for_our_readers: bool


def pull(
    runtime: Runtime,
    name: str | None = None,
    *,
    project: str | None = None,
    session: str | None = None,
    identities: Sequence[Path] = (),
    again: bool = False,
) -> Pulled:
    """`session` is an id or the start of one. What a chosen session was restored from comes too."""
    name, remote = choose(runtime, name)
    in_project = _project(runtime, project) if project is not None else None

    def wanted(record: Record) -> bool:
        return record.session_id.startswith(session or "") and (in_project is None or in_project(record))

    with open_remote(runtime, remote, [*identities, *filter(None, [remote.identity])], again=False) as line:
        if again:
            line.ledger.reread()
        run = _Pull(runtime, line, again)
        run.read_logs()
        events, erased = apply_events(runtime, line.ledger, run.events, run.report)
        run.take(wanted)
    return Pulled(name, run.new, erased, events, line.objects.received, run.report.notes)


def _project(runtime: Runtime, folder: str) -> Callable[[Record], bool]:
    """By its path here or there, by `path_map`, or by its git remote."""
    here = Path(os.path.normpath(runtime.path(folder)))
    top = git.root_of(here) if here.is_dir() else None
    addresses = git.remotes_of(top) if top else ()

    def belongs(record: Record) -> bool:
        if record.observed.git and identity(record.observed.git.remote) in addresses:
            return True
        if not record.cwd:
            return False
        mapped = runtime.settings.path_map.items()
        paths = [record.cwd, *(str(new / rest) for old, new in mapped if (rest := below(record.cwd, old)) is not None)]
        return any(below(path, root) is not None for path in paths for root in (folder, str(here)))

    return belongs


class _Pull:
    def __init__(self, runtime: Runtime, line: Connection, again: bool) -> None:
        self._runtime, self._line, self._ledger, self._again = runtime, line, line.ledger, again
        self._sharing, self._meter = runtime.store.sharing(), Meter(runtime, "Pulling")
        self._pieces = Pieces(line.objects, line.ledger, self._sharing.content, self._meter.moved)
        self._read: list[Address] = []
        self._offers: list[_Offer] = []
        self._unfinished: set[Address] = set()
        self._failures: list[DshError] = []
        self.events: list[tuple[str, RemoteEvent]] = []
        self.new: list[str] = []
        self.report = Report()

    def read_logs(self) -> None:
        logs = self._line.logs
        writers = logs.writers()
        for done, writer in enumerate(writers):
            self._runtime.progress("Looking for news", done, len(writers))
            for address in logs.unread(writer):
                with self._or_later(address):
                    entry = logs.read(address)
                    self._read.append(address)
                    self.events += ((writer, event) for event in entry.events)
                    for each in entry.snapshots:
                        with self._or_later(address):
                            record = decode_record(each.record.encode(), f"The remote's object {address.name}")
                            if len(each.pieces) != len(record.blobs):
                                raise Unusable(address.name, "lacks a piece for a file")
                            ours = entry.readers == self._line.objects.readers
                            self._offers.append(_Offer(structs.replace(record, names=()), each.pieces, address, ours))
        never_opened = not self._read and not self._ledger.writers()
        if never_opened and self._failures and all(isinstance(each, Locked) for each in self._failures):
            raise self._failures[0]

    def take(self, wanted: Callable[[Record], bool]) -> None:
        left = sorted(self._offers, key=lambda offer: offer.record.created)
        chosen = {offer.record.id for offer in left if wanted(offer.record)}
        while now := [offer for offer in left if offer.record.id in chosen]:
            left = [offer for offer in left if offer.record.id not in chosen]
            for done, offer in enumerate(now):
                self._meter.start(done, len(now), sum(blob.size for blob in offer.record.blobs))
                with self._or_later(offer.address):
                    self._take(offer)
            chosen = set(self._origins(now)) if left else set()
        self._unfinished.update(offer.address for offer in left)
        if outside := {offer.record.id for offer in left if not self._runtime.store.get(offer.record.id)}:
            message = f"Snapshots of other projects or sessions, left on the remote: {len(outside):,}."
            self.report.add(Note("left-on-remote", message, "info", len(outside)))
        with self._ledger.at_once():
            for address in self._read:
                if address not in self._unfinished:
                    self._line.logs.done(address)

    def _take(self, offer: _Offer) -> None:
        """One that has travelled before and is not here was pruned, and stays away."""
        record, session = offer.record, session_key(offer.record)
        if not self._again and self._ledger.holds(record.id):
            return
        if not (self._runtime.store.get(record.id) or any(map(self._sharing.is_forgotten, (record.id, session)))):
            ends = {slot.blob.sha256: (slot, piece) for slot, piece in zip(slots(record), offer.pieces, strict=True)}

            def open_blob(blob: Blob) -> BinaryIO:
                file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it; pieces fill it from the end)
                self._pieces.fetch(*ends[blob.sha256], file, reusable=offer.for_our_readers)
                file.seek(0)
                return cast(BinaryIO, file)

            with suppress(Forgotten):
                receive(self._runtime, SnapshotPackage(record, open_blob))
                self.new.append(record.id)
        # What our recipients may be unable to open is left for the next push to send anew; but never as plain text.
        if offer.for_our_readers or not self._line.objects.encrypts:
            self._ledger.hold(record.id, session)

    def _origins(self, offers: Sequence[_Offer]) -> Iterator[str]:
        for record in {session_key(offer.record): offer.record for offer in offers}.values():
            with suppress(DshError):  # what cannot be read leads back nowhere
                snapshot = self._runtime.store.get(record.id)
                if snapshot and (origin := SnapshotReader(self._runtime, snapshot).head.origin):
                    yield origin.snapshot

    @contextmanager
    def _or_later(self, address: Address) -> Iterator[None]:
        """One bad object must not keep the rest of a team's work away."""
        try:
            yield
        except (Unusable, Refused, Locked) as error:
            self._unfinished.add(address)
            self._failures.append(error)
            self.report.add(Note(SKIPPED, with_hint(error), "warning"))


def apply_events(
    runtime: Runtime, ledger: SyncState, events: Sequence[tuple[str, RemoteEvent]], report: Report
) -> tuple[int, list[str]]:
    """Each comes with its writer. Returns how many were new, and the ids that were erased. Repeating it is harmless."""
    store, sharing, upkeep = runtime.store, runtime.store.sharing(), collector_of(runtime)
    sessions = {session_subject(*name).hex(): name for name in (upkeep.sessions() if events else ())}
    new, doomed = 0, dict[str, list[str]]()
    for writer, told in sorted(events, key=lambda each: each[1].at):
        event = Event(told.subject, told.kind, "" if told.kind in KINDS else told.name, told.at)
        if event.kind in (SNAPSHOT, SESSION):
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
        elif event.kind != RECALL and not is_name(event.name):
            report.add(Note("name-left-out", f"A name of {event.subject[:SHORT_ID]} is not valid.", "warning"))
            continue
        if sharing.merge(event, writer):
            new += 1
            if event.kind == RECALL:
                ledger.release(event.subject)
    erased = sorted({key for subject, ids in doomed.items() if sharing.is_forgotten(subject) for key in ids})
    if erased:
        upkeep.forget(erased, as_event=False)
        clear_caches(runtime)
    return new, erased
