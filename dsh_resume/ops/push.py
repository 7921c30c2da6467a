"""`push`: sends the snapshots and events that a remote lacks."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import msgspec
from msgspec import Struct, structs

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ir import Note, Report
from dsh_resume.ops.autosave_log import remember
from dsh_resume.ops.packages import package_of, scan_inputs
from dsh_resume.ops.remote import Connection, Meter, choose, open_remote
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretPolicy, SecretsFound, scan_bytes, scan_snapshots
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.store.events import KINDS, RECALL, session_subject
from dsh_resume.store.receive import Event
from dsh_resume.system.spool import Spool
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transfer.record import Blob, Record, encode_record
from dsh_resume.transfer.remote_format import Announced, Entry, Pieces, RemoteEvent, blocks, slots
from dsh_resume.transfer.sync_state import Tip

_ENTRY_SIZE = 256 << 10  # bytes of records, after which they are announced

_LOOK_BACK = 1 << 15

_NOTHING_WRITTEN = "Nothing was written, because of "


class Pushed(Struct, frozen=True):
    """The ids that were sent, how many names and deletions, and the bytes that the remote gained."""

    remote: str
    snapshots: list[str]
    events: int
    bytes: int
    notes: tuple[Note, ...]


def push(
    runtime: Runtime, name: str | None = None, choice: SecretPolicy | None = None, *, again: bool = False
) -> Pushed:
    """A session with a likely secret is held back. The others go, and then `SecretsFound` is raised."""
    name, remote = choose(runtime, name)
    choice = choice or SecretPolicy()
    scan_bytes(runtime, (), choice)  # refuses a choice that makes no sense
    with open_remote(runtime, remote, again=again) as line:
        run = _Push(runtime, line, choice)
        run.run()
    causes = "\n".join(each.message.replace(_NOTHING_WRITTEN, "Held back, because of ") for each in run.refusals)
    remember(runtime, name, causes or None)
    if causes:
        raise SecretsFound(
            f"The push to `{name}` is not complete. Snapshots sent: {len(run.sent)}.\n{causes}",
            hint="Push with --redact to replace them or --allow-secrets to send them, or give the remote recipients.",
        )
    return Pushed(name, run.sent, run.told, line.objects.sent, run.report.notes)


def event_key(event: Event) -> str:
    return hashlib.sha256(ascii(tuple(event)).encode()).hexdigest()[:32]


def session_key(snapshot: Snapshot | Record) -> str:
    return session_subject(snapshot.adapter, snapshot.session_id).hex()


class _Push:
    def __init__(self, runtime: Runtime, line: Connection, choice: SecretPolicy) -> None:
        self._runtime, self._line, self._ledger, self._choice = runtime, line, line.ledger, choice
        self._sharing, self._meter = runtime.store.sharing(), Meter(runtime, "Pushing")
        self._pieces = Pieces(line.objects, line.ledger, self._sharing.content, self._meter.moved)
        self._scans = choice.redact or not line.objects.encrypts
        self._batch: list[tuple[Record, Announced]] = []
        self._batch_size = self._done = self._total = 0
        self.sent: list[str] = []
        self.told = 0
        self.refusals: list[SecretsFound] = []
        self.report = Report()

    def run(self) -> None:
        self._line.logs.resume()
        if self._ledger.last_entry() is None and (self._untold() or self._unsent()) and self._line.logs.would_expose():
            raise DshError(
                "Nothing was pushed: the remote holds encrypted snapshots, and has no recipients on this machine.",
                hint="Remove the remote and add it with --recipient, or push to another folder or prefix.",
            )
        # Deletions go first: a session that was captured again must be recalled before its snapshots arrive.
        self._announce([event for event in self._untold() if event.kind in KINDS])
        sessions: dict[str, list[Snapshot]] = {}
        for snapshot in self._unsent():
            sessions.setdefault(session_key(snapshot), []).append(snapshot)
        self._total = sum(map(len, sessions.values()))
        for snapshots in sessions.values():
            self._session(snapshots)
        self._announce([event for event in self._untold() if event.name and self._may_tell(event)])

    def _unsent(self) -> list[Snapshot]:
        """Oldest first."""
        held, snapshots = self._ledger.held(), reversed(self._runtime.store.snapshots())
        return [each for each in snapshots if each.id not in held and not self._ledger.has_seen(f"redacted {each.id}")]

    def _untold(self) -> list[Event]:
        """Only those about what the remote has."""
        held = self._ledger.held() | {record.id: session_key(record) for record, _ in self._batch}
        there = {*held, *held.values()}
        events = self._sharing.own_events()
        return [event for event in events if event.subject in there and not self._ledger.has_seen(event_key(event))]

    def _may_tell(self, event: Event) -> bool:
        try:
            self._scan([(f"a name of snapshot {event.subject[:SHORT_ID]}", [event.name.encode(errors="replace")])])
        except SecretsFound as found:
            if self._choice.redact or event.name not in self._names(event.subject):
                self._ledger.see(event_key(event))
                self.report.add(Note("name-left-out", f"A name of {event.subject[:SHORT_ID]} stays here: a secret."))
            else:
                self.refusals.append(found)
            return False
        return True

    def _names(self, snapshot_id: str) -> tuple[str, ...]:
        return snapshot.names if (snapshot := self._runtime.store.get(snapshot_id)) else ()

    def _session(self, snapshots: list[Snapshot]) -> None:
        choice, masks = self._choice, self._runtime.settings.redaction
        if not (choice.redact and (choice.mask_home or choice.mask_emails or masks.mask_home or masks.mask_emails)):
            try:
                self._scan_conversations(snapshots)
                while snapshots:
                    self._snapshot(snapshots[0], scan=True)
                    del snapshots[0]
            except SecretsFound as found:
                if not choice.redact:
                    self.refusals.append(found)
                    return
        if snapshots:
            screened = scan_snapshots(self._runtime, snapshots, choice)
            for note in screened.notes:
                self.report.add(note)
            for snapshot in {each.id: each for each in screened.snapshots}.values():
                self._snapshot(snapshot, scan=False)
            self._announce()
            for snapshot in snapshots:
                self._ledger.see(f"redacted {snapshot.id}")

    def _scan_conversations(self, snapshots: Sequence[Snapshot]) -> None:
        """Native files may encode their text. An IR holds the history, so that of a later, longer state covers it."""
        if not self._scans:
            return
        newest, key = snapshots[-1], session_key(snapshots[-1])
        shapes = self._runtime.store.shapes(newest.adapter, newest.session_id)
        read = [each for each in snapshots if each.id in shapes]
        for snapshot, later in zip(read, [*read[1:], None], strict=False):
            if later and shapes[later.id].length >= shapes[snapshot.id].length:
                continue
            try:
                for source in scan_inputs(self._runtime, snapshot, ()):
                    with Spool(source.chunks).open() as file:
                        digest, length = self._ledger.scanned(key)
                        start = length if Blob.of(blocks(file, 0, length)).sha256 == digest else 0
                        self._scan([_from(snapshot, source.where, file, start)])
                        whole = Blob.of(blocks(file))
                    self._ledger.set_scanned(key, whole.sha256, whole.size)
            except (SnapshotDamaged, NotFound):  # `_snapshot` meets it again
                continue

    def _snapshot(self, snapshot: Snapshot, *, scan: bool) -> None:
        try:
            if not (self._ledger.holds(snapshot.id) or any(record.id == snapshot.id for record, _ in self._batch)):
                self._send(snapshot, scan)
        except SnapshotDamaged as error:
            self.report.add(Note(error.kind, f"{error.message} It was not pushed. {error.hint}", "warning"))
        except NotFound:  # pruned or forgotten meanwhile
            pass
        self._done += 1
        if self._batch_size >= _ENTRY_SIZE:
            self._announce()

    def _send(self, snapshot: Snapshot, scan: bool) -> None:
        parcel = package_of(self._runtime, snapshot, with_ir=False)
        record = structs.replace(parcel.record, names=())  # they travel as events
        missing = [slot for slot in slots(record) if not self._ledger.piece(slot.blob.sha256)]
        self._meter.start(self._done, self._total, sum(slot.blob.size for slot in missing))

        def new_text() -> Iterator[tuple[str, Iterable[bytes]]]:
            texts = [record.title, record.session_id, record.cwd or "", *(file.name for file in record.files)]
            about = ["\n".join([*texts, ""]).encode(errors="replace"), msgspec.json.encode(record.observed)]
            yield f"snapshot {snapshot.id[:SHORT_ID]}, title, paths and environment", about
            for slot in missing:
                with parcel.open(slot.blob) as file:
                    base = self._pieces.base(slot, file)
                    yield _from(snapshot, slot.label, file, base.shared if base else 0)

        if scan:
            self._scan(new_text())
        ends = []
        for slot in slots(record):
            if (piece := self._ledger.piece(slot.blob.sha256)) is None:
                with parcel.open(slot.blob) as file:
                    piece = self._pieces.send(slot, file, self._pieces.base(slot, file))
            else:
                self._ledger.set_tip(slot.key, Tip(slot.blob.sha256, slot.blob.size, piece))
            ends.append(piece)
        announced = Announced(encode_record(record).decode(), tuple(ends))
        self._batch.append((record, announced))
        self._batch_size += len(announced.record)

    def _scan(self, texts: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        if self._scans:
            scan_bytes(self._runtime, texts, self._choice)

    def _announce(self, events: Sequence[Event] = ()) -> None:
        if not (self._batch or events):
            return
        told = tuple(msgspec.convert(event._asdict(), RemoteEvent) for event in events)
        snapshots = tuple(each for _, each in self._batch)
        self._line.logs.append(Entry(readers=self._line.objects.readers, snapshots=snapshots, events=told))
        with self._ledger.at_once():
            for event in events:
                self._ledger.see(event_key(event))
                if event.kind == RECALL:
                    self._ledger.release(event.subject)
            for record, _ in self._batch:
                self._ledger.hold(record.id, session_key(record))
        self.sent += (record.id for record, _ in self._batch)
        self.told += len(events)
        self._batch, self._batch_size = [], 0


def _from(snapshot: Snapshot, label: str, file: IO[bytes], start: int) -> tuple[str, Iterator[bytes]]:
    """The bytes after `start`, from the start of their line: a secret may have been half written."""
    back = max(0, start - _LOOK_BACK)
    start = back + b"".join(blocks(file, back, start)).rfind(b"\n") + 1
    return f"snapshot {snapshot.id[:SHORT_ID]}, {'new part of ' if start else ''}{label}", blocks(file, start)
