"""`push`: sends the snapshots and events that a remote lacks."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct, structs

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ir import Note, Report
from dsh_resume.ops.autosave_log import record_held_back
from dsh_resume.ops.packages import ScanInput, package_of, scan_inputs
from dsh_resume.ops.remote import Connection, TransferProgress, choose_remote, open_remote, session_key, stamp_store
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.secret_scan import (
    HINT,
    NOTHING_WRITTEN,
    SecretPolicy,
    SecretsFound,
    covering_snapshots,
    holds_personal_text,
    scan_bytes,
    scan_snapshots,
    scan_workspace,
    validate_policy,
)
from dsh_resume.ops.secret_workspace import WorkspaceChecker
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.store.events import DELETION_KINDS, RECALL
from dsh_resume.store.receive import Event
from dsh_resume.system.spool import Spool
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.record import Blob, Record, SnapshotPackage, encode_record
from dsh_resume.transfer.remote_format import Announcement, Entry, Pieces, RemoteEvent, Slot, read_blocks, slots_of
from dsh_resume.transfer.sync_state import Tip, redacted_key

_BATCH_BYTES = 256 << 10  # Once the records of sent snapshots reach this size, they are announced in a log entry.
_LOOK_BACK_BYTES = 1 << 15  # This is how far a scan of new bytes looks back for the start of their line.


class Pushed(Struct, frozen=True):
    """The result of `push`: the snapshots' ids, the number of names and deletions, and the bytes that were sent."""

    remote: str
    snapshots: list[str]
    events: int
    bytes: int
    notes: tuple[Note, ...]


class _SentSnapshot(NamedTuple):
    """A snapshot whose pieces are on the remote. Others see it only once a log entry announces it."""

    record: Record
    announcement: Announcement


def push(
    name: str | None = None,
    *,
    redact: bool = False,
    allow_secrets: bool = False,
    allow_findings: str | Sequence[str] = (),
    secret_patterns: str | Sequence[str] = (),
    mask_home: bool = False,
    mask_emails: bool = False,
    again: bool = False,
    skip_excluded: bool = False,
    runtime: Runtime | None = None,
) -> Pushed:
    """Send a remote the snapshots, names and deletions that it lacks, of every project in the store.

    `name` may be left out if there is only one remote. With `again`, everything is sent as if the remote had nothing.
    With `skip_excluded`, the projects under `exclude` stay here, as they do in `sync` and the daemon's pushes.

    Unless the remote has recipients, or `redact` or `allow_secrets` is given, a session with a likely secret is held
    back: the others are sent, and then `SecretsFound` is raised. A damaged snapshot is skipped with a note.
    """
    policy = SecretPolicy(redact, allow_secrets, secret_patterns, mask_home, mask_emails, allow_findings)
    with using(runtime) as runtime:
        name, _ = choose_remote(runtime, name)
        validate_policy(runtime, policy)
        pushed, held_back = push_what_passes(runtime, name, policy, again=again, skip_excluded=skip_excluded)
        if held_back:
            raise held_back
        return pushed


def push_what_passes(
    runtime: Runtime, name: str, policy: SecretPolicy, *, again: bool = False, skip_excluded: bool = False
) -> tuple[Pushed, SecretsFound | None]:
    """Push to the remote `name`. Return what was sent, and an error that describes what was held back, if any was."""
    with open_remote(runtime, runtime.settings.remotes[name], any_drive=again) as connection:
        if again:
            connection.state.reset()
        pusher = _Pusher(runtime, connection, policy, runtime.settings.exclude if skip_excluded else ())
        pusher.run()
    causes = "\n".join(error.message.replace(NOTHING_WRITTEN, "Held back", 1) for error in pusher.held_back)
    record_held_back(runtime, name, causes or None)
    pushed = Pushed(name, pusher.pushed_ids, pusher.event_count, connection.objects.bytes_sent, pusher.report.notes)
    if not causes:
        return pushed, None
    return pushed, SecretsFound(
        f"The push to `{name}` is not complete. Snapshots sent: {len(pusher.pushed_ids)}.\n{causes}",
        hint=f"{HINT} A remote with recipients takes secrets, but no private files.",
        findings=(finding for error in pusher.held_back for finding in error.findings),
    )


class _Pusher:
    """Carries out one push: it scans and sends the pieces of snapshots, and then announces them in the log."""

    def __init__(self, runtime: Runtime, connection: Connection, policy: SecretPolicy, exclude: Sequence[str]) -> None:
        self.pushed_ids: list[str] = []
        self.event_count = 0
        self.held_back: list[SecretsFound] = []
        self.report = Report()
        self._runtime = runtime
        self._objects, self._logs, self._state = connection
        self._policy, self._exclude = policy, exclude
        self._must_scan = policy.redact or not self._objects.encrypts
        self._workspaces = WorkspaceChecker(runtime)
        self._sharing = runtime.store.sharing()
        self._progress = TransferProgress(runtime, "Pushing")
        self._pieces = Pieces(self._objects, self._state, self._sharing.content, self._progress.advance)
        self._batch: list[_SentSnapshot] = []
        self._batch_bytes = 0
        self._finished = self._total = 0

    def run(self) -> None:
        if not self._logs.find_own_end():
            message = "The remote lacks files that it had, as if it was emptied, so everything is sent again."
            self.report.add(Note("remote-emptied", message, "warning"))
        is_first_push = self._state.last_entry() is None
        if is_first_push and (self._unsent_events() or self._unsent_snapshots()) and self._logs.would_expose():
            raise DshError(
                "Nothing was pushed: the remote holds encrypted snapshots, and has no recipients on this machine.",
                hint="Remove the remote and add it with --recipient, or push to another folder or prefix.",
            )
        # Deletions go first: a session that was captured again must be recalled before its snapshots arrive.
        self._announce([event for event in self._unsent_events() if event.kind in DELETION_KINDS])
        sessions: dict[str, list[Snapshot]] = {}
        for snapshot in self._unsent_snapshots():
            sessions.setdefault(session_key(snapshot), []).append(snapshot)
        self._total = sum(map(len, sessions.values()))
        for snapshots in sessions.values():
            self._push_session(snapshots)
        self._announce([event for event in self._unsent_events() if event.name and self._name_passes_scan(event)])

    def _unsent_snapshots(self) -> list[Snapshot]:
        """Return the snapshots of which the remote has neither the original nor a redacted copy, oldest first.

        What another machine has forgotten is left out: no machine would take it, and it may hold a secret.
        """
        transferred, deleted = self._state.transferred(), self._sharing.deleted().keys()
        return [
            snapshot
            for snapshot in reversed(self._runtime.store.snapshots())
            if snapshot.id not in transferred
            and deleted.isdisjoint((snapshot.id, session_key(snapshot)))
            and not is_excluded(snapshot.cwd, self._exclude)
            and not self._state.has_seen(redacted_key(snapshot.id))
        ]

    def _unsent_events(self) -> list[Event]:
        """Return the events that the remote lacks: names of what it has, and deletions of what it ever had."""
        logs = self._state.writers()
        events = [
            event
            for event, log in self._sharing.events()
            if log not in logs and not self._state.has_seen(_event_key(event))
        ]
        if not events:
            return []
        present = self._state.transferred().keys() | {record.id for record, _ in self._batch}
        ever = self._state.ever_transferred()
        deletable = {*ever.keys(), *ever.values()}
        return [event for event in events if event.subject in (present if event.name else deletable)]

    def _name_passes_scan(self, event: Event) -> bool:
        """Return whether the name in an event may be sent.

        A name with a secret is held back. With `redact`, or if the snapshot no longer has it, it is skipped for good.
        """
        short_id = event.subject[:SHORT_ID]
        try:
            self._scan([ScanInput(f"a name of snapshot {short_id}", [event.name.encode(errors="replace")])])
        except SecretsFound as error:
            if self._policy.redact or event.name not in self._current_names(event.subject):
                self._state.mark_seen(_event_key(event))
                self.report.add(Note("name-left-out", f"A name of {short_id} is a likely secret, and was not sent."))
            else:
                self.held_back.append(error)
            return False
        return True

    def _current_names(self, snapshot_id: str) -> tuple[str, ...]:
        snapshot = self._runtime.store.get(snapshot_id)
        return snapshot.names if snapshot else ()

    def _push_session(self, snapshots: Sequence[Snapshot]) -> None:
        """Push one session's snapshots up to the first with a secret. Hold back the rest, or push redacted copies."""
        if self._redacts_everything() or (self._policy.redact and holds_personal_text(self._runtime, snapshots)):
            self._push_redacted(snapshots)
            return
        clean_count = 0
        try:
            self._scan_conversations(snapshots)
            for snapshot in snapshots:
                self._push_snapshot(snapshot, scan=True)
                clean_count += 1
        except SecretsFound as error:
            if self._policy.redact:
                self._push_redacted(snapshots[clean_count:])
            else:
                self.held_back.append(error)

    def _redacts_everything(self) -> bool:
        """Return whether a mask is on, which applies to snapshots without a secret too."""
        policy, settings = self._policy, self._runtime.settings.redaction
        return policy.redact and any((policy.mask_home, policy.mask_emails, settings.mask_home, settings.mask_emails))

    def _push_redacted(self, snapshots: Sequence[Snapshot]) -> None:
        """Push redacted copies of the snapshots, and record that the originals need no push."""
        copies, notes = scan_snapshots(self._runtime, snapshots, self._policy)
        self.report.add(*notes)
        for copy in {copy.id: copy for copy in copies}.values():
            self._push_snapshot(copy, scan=False)
        self._announce()
        for snapshot in snapshots:
            self._state.mark_seen(redacted_key(snapshot.id))

    def _scan_conversations(self, snapshots: Sequence[Snapshot]) -> None:
        """Scan the new part of a session's IR, since native files may encode their text."""
        if not self._must_scan:
            return
        session = session_key(snapshots[-1])
        shapes = self._runtime.store.shapes(snapshots[-1].adapter, snapshots[-1].session_id)
        with_files = [snapshot for snapshot in snapshots if snapshot.id in shapes]
        for snapshot in reversed(list(covering_snapshots(self._runtime, with_files))):
            with suppress(SnapshotDamaged, NotFound):  # `_push_snapshot` meets the same error, and deals with it.
                for conversation in scan_inputs(self._runtime, snapshot, parts=()):
                    with Spool(conversation.chunks).open() as file:
                        digest, length = self._state.scanned(session)
                        only_grew = Blob.of(read_blocks(file, 0, length)).sha256 == digest
                        self._scan([_new_part(snapshot, conversation.location, file, length if only_grew else 0)])
                        scanned = Blob.of(read_blocks(file))
                    self._state.set_scanned(session, scanned.sha256, scanned.size)

    def _push_snapshot(self, snapshot: Snapshot, *, scan: bool) -> None:
        """Send a snapshot unless the remote has it, and announce the batch once that is full."""
        is_in_batch = any(record.id == snapshot.id for record, _ in self._batch)
        try:
            if not is_in_batch and not self._state.was_transferred(snapshot.id):
                self._send(snapshot, scan=scan)
        except SnapshotDamaged as error:
            self.report.add(Note(error.kind, f"{error.message} It was not pushed. {error.hint}", "warning"))
        except NotFound:  # It has been pruned or forgotten since the push began.
            pass
        self._finished += 1
        if self._batch_bytes >= _BATCH_BYTES:
            self._announce()

    def _send(self, snapshot: Snapshot, *, scan: bool) -> None:
        """Send the pieces that the remote lacks of a snapshot, and add the snapshot to the batch."""
        package = package_of(self._runtime, snapshot, with_ir=False)
        record = structs.replace(package.record, names=())  # Names are sent as events.
        slots = slots_of(record)
        missing = [slot for slot in slots if not self._state.piece(slot.blob.sha256)]
        self._progress.start_snapshot(self._finished, self._total, sum(slot.blob.size for slot in missing))
        if scan:
            scan_workspace(self._runtime, self._workspaces, snapshot, self._policy)
            self._scan(self._unsent_bytes(snapshot, package, missing))
        last_pieces = []
        for slot in slots:
            piece = self._state.piece(slot.blob.sha256)
            if piece is None:
                with package.open(slot.blob) as file:
                    piece = self._pieces.send(slot, file, self._pieces.find_base(slot, file))
            else:
                self._state.set_tip(slot.key, Tip(slot.blob.sha256, slot.blob.size, piece))
            last_pieces.append(piece)
        announcement = Announcement(encode_record(record).decode(), tuple(last_pieces))
        self._batch.append(_SentSnapshot(record, announcement))
        self._batch_bytes += len(announcement.record)

    def _unsent_bytes(
        self, snapshot: Snapshot, package: SnapshotPackage, missing: Sequence[Slot]
    ) -> Iterator[ScanInput]:
        """Yield what a snapshot would add to the remote: the text of its record, and the new part of each file."""
        record = package.record
        texts = [record.title, record.session_id, record.cwd or "", *(file.name for file in record.files)]
        chunks = ["\n".join([*texts, ""]).encode(errors="replace"), msgspec.json.encode(record.observed)]
        yield ScanInput(f"snapshot {snapshot.id[:SHORT_ID]}, title, paths and environment", chunks, "", snapshot)
        for slot in missing:
            with package.open(slot.blob) as file:
                base = self._pieces.find_base(slot, file)
                yield _new_part(snapshot, slot.label, file, base.shared if base else 0)

    def _scan(self, inputs: Iterable[ScanInput]) -> None:
        if self._must_scan:
            scan_bytes(self._runtime, inputs, self._policy)

    def _announce(self, events: Sequence[Event] = ()) -> None:
        """Append the batch of sent snapshots and these events to the log, as one entry."""
        if not self._batch and not events:
            return
        entry = Entry(
            readers=self._objects.readers,
            snapshots=tuple(sent.announcement for sent in self._batch),
            events=tuple(msgspec.convert(event._asdict(), RemoteEvent) for event in events),
        )
        stamp_store(self._runtime, self._state)
        self._logs.append(entry)
        with self._state.transaction():
            for event in events:
                self._state.mark_seen(_event_key(event))
                if event.kind == RECALL:
                    self._state.unmark_transferred(event.subject)
            for record, _ in self._batch:
                self._state.mark_transferred(record.id, session_key(record))
        self.pushed_ids += (record.id for record, _ in self._batch)
        self.event_count += len(events)
        self._batch, self._batch_bytes = [], 0


def _new_part(snapshot: Snapshot, label: str, file: IO[bytes], start: int) -> ScanInput:
    """Return a file's bytes from the start of the line that holds `start`: a secret may have been half written."""
    earliest = max(0, start - _LOOK_BACK_BYTES)
    line_start = earliest + b"".join(read_blocks(file, earliest, start)).rfind(b"\n") + 1
    part = f"new part of {label}" if line_start else label
    return ScanInput(f"snapshot {snapshot.id[:SHORT_ID]}, {part}", read_blocks(file, line_start), snapshot=snapshot)


def _event_key(event: Event) -> str:
    """Return the key under which the sync state records that an event has been dealt with."""
    return hashlib.sha256(ascii(tuple(event)).encode()).hexdigest()[:32]
