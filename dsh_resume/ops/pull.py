"""`pull`: receives what other machines have pushed. None of it is trusted before it is verified."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec import Struct, structs

from dsh_resume.errors import DshError, with_hint
from dsh_resume.ir import Note, Report
from dsh_resume.ops.conversations import Conversations, conversation_id
from dsh_resume.ops.membership import Project
from dsh_resume.ops.packages import oldest_first, receive_package
from dsh_resume.ops.places import place_of
from dsh_resume.ops.pull_events import ReceivedEvent, apply_events
from dsh_resume.ops.refs import select
from dsh_resume.ops.remote import Connection, TransferProgress, choose_remote, open_remote, session_key, stamp_store
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.states import SessionKey
from dsh_resume.store.events import DELETION_KINDS, Forgotten
from dsh_resume.store.receive import Event
from dsh_resume.term.wording import counted, without_suffix
from dsh_resume.transfer.age import DecryptionFailed, identity_files
from dsh_resume.transfer.backend import UnusableObject
from dsh_resume.transfer.fetch import Fetcher
from dsh_resume.transfer.record import Blob, Record, Refused, SnapshotPackage, decode_record
from dsh_resume.transfer.remote_format import EntryAddress, Slot, slots_of

NOT_PULLED = "not-pulled"
"""The kind of note about something that was skipped, and that the next pull tries again."""


class Pulled(Struct, frozen=True):
    """The result of `pull`.

    `snapshots` are the ids that are new here, and `erased` those that another machine's deletion erased. `events`
    counts the new names and deletions, and `bytes` what was read from the remote. `healed` are the ids that `verify`
    had found damaged, and that are intact again.
    """

    remote: str
    snapshots: list[str]
    erased: list[str]
    events: int
    bytes: int
    notes: tuple[Note, ...]
    healed: tuple[str, ...] = ()


class _Offer(NamedTuple):
    """A snapshot that a log entry announces. It is `for_our_readers` if it was pushed with our own recipients."""

    record: Record
    last_pieces: tuple[str, ...]
    address: EntryAddress
    for_our_readers: bool

    @property
    def files(self) -> list[tuple[Slot, str]]:
        """Each of its blobs, with its last piece."""
        return list(zip(slots_of(self.record), self.last_pieces, strict=True))


def pull(
    name: str | None = None,
    *,
    project: StrPath | None = None,
    session: str | None = None,
    identity: StrPath | Sequence[StrPath] | None = None,
    again: bool = False,
    runtime: Runtime | None = None,
) -> Pulled:
    """Add the snapshots, names and deletions that other machines have pushed to the store. No session is touched.

    `name` may be left out if there is only one remote. `project`, a folder, and `session`, any id or the start of one,
    limit the pull to those sessions and the snapshots that they were restored from. `identity` is the file of a private
    key, or several such files. With `again`, snapshots that were pruned here come back too. Those that `verify`
    has found damaged are always fetched again.

    What cannot be read or verified is skipped with a note of the kind "not-pulled", and is tried again next time.
    """
    with using(runtime) as runtime:
        name, remote = choose_remote(runtime, name)
        folder = None if project is None else runtime.path(project)

        def wanted(records: Sequence[Record]) -> set[str]:
            ids = _with_id(runtime, records, session) if session else {record.id for record in records}
            return ids & _of_project(runtime, records, folder, os.fspath(project or "")) if folder else ids

        key_files = identity_files(identity) + identity_files(remote.identity)
        with open_remote(runtime, remote, key_files) as connection:
            if again:
                connection.state.mark_logs_unread()
            puller = _Puller(runtime, connection, again=again)
            puller.read_logs(name, remote.url)
            puller.receive_snapshots(wanted)
        return Pulled(
            remote=name,
            snapshots=puller.pulled_ids,
            erased=puller.erased_ids,
            events=puller.event_count,
            bytes=connection.objects.bytes_received,
            notes=puller.report.notes,
            healed=puller.healed_ids,
        )


def pull_sessions(runtime: Runtime, name: str, sessions: Collection[tuple[str, str]]) -> list[Note]:
    """Pull only these sessions, each given by its adapter and id. Return the notes that tell of a problem."""
    remote = runtime.settings.remotes[name]
    with open_remote(runtime, remote, identity_files(remote.identity)) as connection:
        puller = _Puller(runtime, connection, again=False)
        puller.read_logs(name, remote.url)
        puller.receive_snapshots(
            lambda records: {each.id for each in records if (each.adapter, each.session_id) in sessions}
        )
    return [note for note in puller.report.notes if note.level != "info"]


def _with_id(runtime: Runtime, records: Sequence[Record], ref: str) -> set[str]:
    """Return the ids of the snapshots of the sessions that any id selects.

    What continues a session is known only once it is read. So a conversation's id takes all that have its title.
    """
    keys = {record.id: SessionKey(record.adapter, record.session_id) for record in records}
    sessions = {key for key in keys.values() if key.session_id.startswith(ref)}
    sessions = sessions or {key for snapshot_id, key in keys.items() if snapshot_id.startswith(ref)}
    titles = set()
    if not sessions and (known := select(runtime, Conversations(runtime), ref)):
        states = [state for state in known.conversation.states if known.session in (None, state.key)]
        sessions = {state.key for state in states}
        titles = set() if known.session else {state.title for state in states}
    elif not sessions:
        titles = {record.title for record in records if conversation_id(keys[record.id]).startswith(ref)}
    titles = set(map(without_suffix, titles))
    sessions.update(keys[record.id] for record in records if without_suffix(record.title) in titles)
    return {snapshot_id for snapshot_id, key in keys.items() if key in sessions}


def _of_project(runtime: Runtime, records: Sequence[Record], folder: Path, typed: str) -> set[str]:
    """Return the ids of the snapshots that belong to the project in `folder`, which the user spelled as `typed`."""
    places = {
        record.id: place_of(
            record.cwd, None, record.observed, received=True, updated=record.updated, saved=record.created
        )
        for record in records
    }
    return Project(runtime, folder).named_members(places, typed)


class _Puller:
    """Carries out one pull, in two steps: `read_logs` and `receive_snapshots`."""

    def __init__(self, runtime: Runtime, connection: Connection, *, again: bool) -> None:
        self.pulled_ids: list[str] = []
        self.erased_ids: list[str] = []
        self.healed_ids: tuple[str, ...] = ()
        self.event_count = 0
        self.report = Report()
        self._runtime = runtime
        self._objects, self._logs, self._state = connection
        self._again = again
        self._sharing = runtime.store.sharing()
        self._progress = TransferProgress(runtime, "Pulling")
        self._fetcher = Fetcher(self._objects, self._state, self._sharing.content, self._progress.advance)
        self._read_entries: list[EntryAddress] = []
        self._unfinished_entries: set[EntryAddress] = set()
        self._offers: list[_Offer] = []
        self._events: list[ReceivedEvent] = []
        self._failures: list[DshError] = []
        self._deleted: set[str] = set()
        self._pruned: set[str] = set()
        self._damaged = runtime.store.damaged_ids()

    def read_logs(self, name: str, url: str) -> None:
        """Collect the snapshots that the unread log entries offer, and apply their events."""
        writers = self._logs.writers()
        if not writers and self._state.writers():
            raise DshError(
                f"The remote `{name}` had snapshots, and is empty now: {url}",
                hint=f"If it is a drive, mount it. If it was emptied on purpose, `dsh push {name}` fills it again.",
            )
        if not writers:
            self.report.add(Note("remote-empty", f"No machine has pushed to {url} before."))
        elif not self._state.writers() and self._logs.has_lost_pieces():  # It was emptied after an interrupted push.
            self._state.reset()
        if self._damaged and not self._damaged.isdisjoint(self._state.ever_transferred()):
            self._state.mark_logs_unread()
        self._find_absent()
        self._read_entries_of(writers)
        if self._find_absent():
            self._read_entries_of(writers)
            self._find_absent()

    def receive_snapshots(self, wanted: Callable[[Sequence[Record]], set[str]]) -> None:
        """Receive the wanted snapshots and then their origins, and mark the entries that leave nothing to do."""
        remaining = oldest_first(self._offers, lambda offer: offer.record)
        wanted_ids = wanted([offer.record for offer in remaining])
        with closing(self._fetcher):
            while offers := [offer for offer in remaining if offer.record.id in wanted_ids]:
                remaining = [offer for offer in remaining if offer.record.id not in wanted_ids]
                self._receive_all(offers)
                wanted_ids = set(self._origin_ids(offers)) if remaining else set()
        if self._damaged:  # One snapshot's bytes may have healed others.
            self.healed_ids = tuple(
                sorted((self._damaged - self._runtime.store.verify_damaged()) - set(self.erased_ids))
            )
        self._unfinished_entries.update(offer.address for offer in remaining)
        if absent_ids := {offer.record.id for offer in remaining if self._is_lacking(offer.record)}:
            message = f"Snapshots of other projects or sessions were left on the remote: {len(absent_ids):,}."
            self.report.add(Note("left-on-remote", message, "info", len(absent_ids)))
            self._warn_of_continuations([offer.record for offer in remaining if offer.record.id in absent_ids])
        if self.pulled_ids or self.event_count:
            stamp_store(self._runtime, self._state)
        with self._state.transaction():
            for address in self._read_entries:
                if address not in self._unfinished_entries:
                    self._logs.mark_done(address)
            if not self._failures and not absent_ids:
                self._state.set_fact("pulled", int(self._runtime.now().timestamp() * 1000))

    def _read_entries_of(self, writers: Sequence[str]) -> None:
        """Read the unread entries that this pull has not tried yet, and apply all events.

        If no entry of this remote could ever be decrypted, that is an error rather than a note.
        """
        self._runtime.progress("Reading the remote's logs", 0, 0)
        tried = self._unfinished_entries.union(self._read_entries)
        addresses = [address for address in self._logs.unread(writers) if address not in tried]
        with self._objects.expecting((address.name, 0) for address in addresses):
            for index, address in enumerate(addresses):
                self._runtime.progress("Reading the remote's logs", index, len(addresses))
                with self._skip_on_error(address):
                    self._read_entry(address)
        never_read = not self._read_entries and not self._state.writers()
        if never_read and self._failures and all(isinstance(error, DecryptionFailed) for error in self._failures):
            raise self._failures[0]
        if self._offers or self._events:
            stamp_store(self._runtime, self._state)
        applied = apply_events(self._runtime, self._state, self._events, self.report)
        self.event_count += applied.new
        self.erased_ids += applied.erased

    def _find_absent(self) -> bool:
        """Work out why the store lacks what the remote has. Return whether the logs must be read again for any of it.

        A snapshot that was pruned stays away until another machine names it. One that was forgotten stays away until
        it is recalled, and then the names that it was given meanwhile are needed too.
        """
        sessions, absent, deleted = self._state.ever_transferred(), self._state.absent(), self._sharing.deleted()
        self._deleted = {*deleted, *(each for each, session in sessions.items() if session in deleted)}
        if newly_deleted := [each for each in self._deleted if each not in absent or absent[each]]:
            self._state.mark_deleted(newly_deleted)
        self._pruned = sessions.keys() - self._sharing.ids() - absent.keys() - self._deleted
        wanted = {each for each, is_wanted in absent.items() if not is_wanted} - self._deleted
        wanted.update(filter(self._sharing.is_named, self._pruned & {each.event.subject for each in self._events}))
        if wanted:
            self._state.mark_wanted(wanted)
            self._pruned -= wanted
        return bool(wanted)

    def _warn_of_continuations(self, left: Sequence[Record]) -> None:
        pulled = set(self.pulled_ids)
        titles = {without_suffix(offer.record.title) for offer in self._offers if offer.record.id in pulled}
        if sessions := {session_key(record) for record in left if without_suffix(record.title) in titles}:
            message = f"What was pulled may go on in {counted(len(sessions), 'session')} with the same title."
            self.report.add(Note("newer-on-remote", f"{message} `dsh pull` brings all.", "warning", len(sessions)))

    def _read_entry(self, address: EntryAddress) -> None:
        entry = self._logs.read(address)
        self._read_entries.append(address)
        for event in entry.events:
            name = (
                "" if event.kind in DELETION_KINDS else event.name
            )  # A deletion has no name, whatever its writer says.
            self._events.append(ReceivedEvent(address.writer, Event(event.subject, event.kind, name, event.at)))
        for_our_readers = entry.readers == self._objects.readers
        for announcement in entry.snapshots:
            with self._skip_on_error(address):
                record = decode_record(announcement.record.encode(), f"The remote's object {address.name}")
                if len(announcement.pieces) != len(record.blobs):
                    raise UnusableObject(address.name, "lacks a piece for a file")
                record = structs.replace(record, names=())  # Names come only as events.
                self._offers.append(_Offer(record, announcement.pieces, address, for_our_readers))

    def _is_deleted(self, record: Record) -> bool:
        return record.id in self._deleted or session_key(record) in self._deleted

    def _is_lacking(self, record: Record) -> bool:
        """Return whether the store should have a snapshot, and does not have it intact."""
        if self._is_deleted(record) or (record.id in self._pruned and not self._again):
            return False
        store = self._runtime.store
        return (record.id in self._damaged and record.id in store.damaged_ids()) or store.get(record.id) is None

    def _receive_all(self, offers: Sequence[_Offer]) -> None:
        files = (file for offer in offers if self._is_lacking(offer.record) for file in offer.files)
        with self._objects.expecting(self._fetcher.plan(files)):
            for index, offer in enumerate(offers):
                self._progress.start_snapshot(index, len(offers), sum(blob.size for blob in offer.record.blobs))
                with self._skip_on_error(offer.address):
                    self._receive(offer)

    def _receive(self, offer: _Offer) -> None:
        """Store an offered snapshot if it is lacking, and record that the remote has it."""
        record, session = offer.record, session_key(offer.record)
        is_deleted = self._is_deleted(record)
        if self._is_lacking(record):
            try:
                receive_package(self._runtime, self._package_of(offer))
                if record.id not in self._damaged:
                    self.pulled_ids.append(record.id)
            except Forgotten:  # It has been forgotten since the pull began.
                is_deleted = True
        if is_deleted:
            self._state.mark_deleted([record.id])
        else:
            self._state.mark_present(record.id)
        # What our recipients may be unable to decrypt is left for the next push to send again, but never unencrypted.
        if offer.for_our_readers or not self._objects.encrypts:
            self._state.mark_transferred(record.id, session)
        else:
            self._state.mark_known(record.id, session)

    def _package_of(self, offer: _Offer) -> SnapshotPackage:
        """Return an offered snapshot as a package, which fetches each blob when it is opened."""
        sources = {slot.blob.sha256: (slot, last_piece) for slot, last_piece in reversed(offer.files)}

        def open_blob(blob: Blob) -> BinaryIO:
            return self._fetcher.open(*sources[blob.sha256], reusable=offer.for_our_readers)

        return SnapshotPackage(offer.record, open_blob)

    def _origin_ids(self, offers: Sequence[_Offer]) -> Iterator[str]:
        """Yield the ids of the snapshots that these sessions were restored from, reading the last of each session."""
        for record in {session_key(offer.record): offer.record for offer in offers}.values():
            with suppress(DshError):  # A snapshot that cannot be read shows no origin.
                snapshot = self._runtime.store.get(record.id)
                if snapshot and (origin := SnapshotReader(self._runtime, snapshot).head.origin):
                    yield origin.snapshot

    @contextmanager
    def _skip_on_error(self, address: EntryAddress) -> Iterator[None]:
        """Turn a bad object into a note, and leave its entry for the next pull, so that it blocks nothing else."""
        try:
            yield
        except (UnusableObject, Refused, DecryptionFailed) as error:
            self._unfinished_entries.add(address)
            self._failures.append(error)
            self.report.add(Note(NOT_PULLED, with_hint(error), "warning"))
