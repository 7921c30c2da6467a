"""Reads and writes the objects on a remote. `docs/formats.md` describes the format.

`Objects` compresses, encrypts and verifies single objects. On top of it, `Pieces` stores each file as a chain of
pieces, and `Logs` announces snapshots and events, in one log for each writer. `fetch.py` reads the pieces back.

Pieces are never listed. A push costs one listing, and a pull one for the writers and one for each of them. A pull holds
its entries in memory, and one that is limited to a project reads again every entry of which it left a part.
"""

import hashlib
import io
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Literal, NamedTuple

import msgspec
import zstandard
from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.store.pack import common_length
from dsh_resume.transfer import age
from dsh_resume.transfer.backend import MAX_OBJECT_BYTES, Remote, UnusableObject
from dsh_resume.transfer.background import ReadAhead, results_of
from dsh_resume.transfer.record import Blob, Id, Milliseconds, Record, Refused, Sha256, Size
from dsh_resume.transfer.sync_state import SyncState, Tip

VERSION = 1

PIECE_BYTES = 8 << 20
"""The most that one piece adds to a file, and so the most that an interruption costs."""

_MIN_SHARED_BYTES = 512  # A shorter common prefix is not worth a delta.
_BLOCK_BYTES = 1 << 20
_COMPRESSION_LEVEL = 6
_SAMPLED_LOGS = 4  # This many logs are looked at to tell whether a remote is encrypted.

_WRITERS_FOLDER = "writers"
# A synced drive adds files of its own, so other names are ignored.
_WRITER_NAME = re.compile(r"[0-9a-f]{16}")
_ENTRY_NAME = re.compile(r"[0-9]{10}-[0-9a-f]{64}")

ContentLookup = Callable[[str], Iterator[bytes] | None]
"""Takes a SHA-256, and returns the unverified bytes that this machine stores under it, if any."""


class DeltaBase(Struct, frozen=True):
    """The start of a file: the first `shared` bytes of the version that has this `sha256` and ends with `piece`."""

    piece: Sha256
    sha256: Sha256
    shared: Size


class Slot(NamedTuple):
    """A blob of a snapshot. `label` names it for the user, and `key` is the same in every snapshot of the session."""

    blob: Blob
    label: str
    key: str


class Announcement(Struct, frozen=True):
    """A snapshot in a log entry: its record as JSON text, and the last piece of each of its blobs."""

    record: str
    pieces: tuple[Sha256, ...]


class RemoteEvent(Struct, frozen=True):
    """A store's event in a log entry: a change of a name, or a deletion."""

    subject: Id
    kind: Literal["name", "unname", "forget", "forget-session", "recall"]
    name: str
    at: Milliseconds


class _Versioned(Struct, frozen=True):
    version: int = VERSION


class Entry(_Versioned, frozen=True):
    """An entry of a log. `readers` says whom it and its pieces are encrypted to, which age's files do not show."""

    readers: str = ""
    snapshots: tuple[Announcement, ...] = ()
    events: tuple[RemoteEvent, ...] = ()


class EntryAddress(NamedTuple):
    """The parts of a log entry's name."""

    writer: str
    number: int
    digest: str

    @classmethod
    def parse(cls, name: str) -> "EntryAddress":
        _, writer, number, digest = re.split("[/-]", name)
        return cls(writer, int(number), digest)

    @property
    def name(self) -> str:
        return f"logs/{self.writer}/{self.number:010}-{self.digest}"


class Objects:
    """Puts and gets compressed objects, which are encrypted if there are recipients, and named by their hash.

    `bytes_sent` and `bytes_received` count bytes as they are stored. `readers` is a digest of the recipients.
    """

    def __init__(self, remote: Remote, recipients: age.Recipients | None, identities: age.Identities | None) -> None:
        self.remote = remote
        self.encrypts = recipients is not None
        self.readers = _readers_digest(recipients)
        self.bytes_sent = self.bytes_received = 0
        self._recipients = recipients
        self._identities = identities
        self._get = remote.get

    @contextmanager
    def expecting(self, plan: Iterable[tuple[str, int]]) -> Iterator[None]:
        """Get these objects ahead of time in the block. Each is given by its name and its likely size, in order."""
        ahead = ReadAhead(self.remote.get, plan)
        self._get = ahead.get
        try:
            yield
        finally:
            self._get = self.remote.get
        ahead.finish()

    def put(self, prefix: str, content: bytes) -> str:
        """Store an object, and return its digest, which follows `prefix` in its name."""
        data = zstandard.ZstdCompressor(_COMPRESSION_LEVEL).compress(content)
        if self._recipients:
            encrypted = io.BytesIO()
            self._recipients.encrypt(io.BytesIO(data), encrypted)
            data = encrypted.getvalue()
        digest = hashlib.sha256(data).hexdigest()
        self.remote.put(prefix + digest, data)
        self.bytes_sent += len(data)
        return digest

    def get(self, name: str) -> bytes:
        """Verify an object against its name, and return its content."""
        data = self._get(name)
        self.bytes_received += len(data)
        if not name.endswith(hashlib.sha256(data).hexdigest()):
            raise UnusableObject(name, "is cut short or altered")
        if age.is_encrypted(io.BytesIO(data)):
            data = self._decrypt(name, data)
        content = bytearray()
        try:
            with zstandard.ZstdDecompressor(max_window_size=MAX_OBJECT_BYTES).stream_reader(data) as reader:
                while len(content) <= MAX_OBJECT_BYTES and (chunk := reader.read(1 << 20)):
                    content += chunk
        except zstandard.ZstdError as error:
            raise UnusableObject(name, "cannot be unpacked") from error
        if len(content) > MAX_OBJECT_BYTES:
            raise UnusableObject(name, "unpacks to more than the limit")
        return bytes(content)

    def _decrypt(self, name: str, data: bytes) -> bytes:
        if self._identities is None:
            hint = "Give your private key's file with --identity, or as the remote's `identity` in the config."
            raise age.DecryptionFailed("The remote is encrypted.", hint=hint)
        decrypted = io.BytesIO()
        self._identities.decrypt(io.BytesIO(data), decrypted, f"The remote's object {name}")
        return decrypted.getvalue()


class Pieces:
    """Sends files as chains of pieces, leaving out the bytes that the remote has.

    `on_progress` is called with the number of a file's bytes that each piece carried.
    """

    def __init__(
        self, objects: Objects, state: SyncState, local_content: ContentLookup, on_progress: Callable[[int], None]
    ) -> None:
        self._objects = objects
        self._state = state
        self._local_content = local_content
        self._on_progress = on_progress

    def find_base(self, slot: Slot, file: IO[bytes]) -> DeltaBase | None:
        """Return the part of the file's start that the remote already has, if it is worth building on."""
        tip = self._state.tip(slot.key)
        if tip is None:
            return None
        only_grew = Blob.of(read_blocks(file, 0, tip.length)).sha256 == tip.digest
        if only_grew:
            shared = tip.length
        else:
            shared = _shared_prefix_length(file, self._local_content(tip.digest) or (), tip.digest)
        return DeltaBase(tip.piece, tip.digest, shared) if shared >= _MIN_SHARED_BYTES else None

    def send(self, slot: Slot, file: IO[bytes], base: DeltaBase | None) -> str:
        """Send the part of the file after `base`, and return its last piece.

        Each piece is recorded once it is on the remote, so that an interrupted push continues from there.
        """
        position = base.shared if base else 0
        hasher = hashlib.sha256()
        for block in read_blocks(file, 0, position):
            hasher.update(block)
        while True:
            data = file.read(PIECE_BYTES)
            hasher.update(data)
            position += len(data)
            piece = self._objects.put("data/", msgspec.json.encode(base) + b"\n" + data)
            self._state.set_tip(slot.key, Tip(hasher.hexdigest(), position, piece))
            self._on_progress(len(data))
            if len(data) < PIECE_BYTES or position == slot.blob.size:
                return piece
            base = DeltaBase(piece, hasher.hexdigest(), position)


class Logs:
    """Appends to this store's log on a remote, and reads the logs of all writers."""

    def __init__(self, objects: Objects, state: SyncState) -> None:
        self._objects = objects
        self._remote = objects.remote
        self._state = state
        self._last_entry: EntryAddress | None = None

    def find_own_end(self) -> bool:
        """Find the end of this store's log, in one request, and return whether it is there. Call it before `append`.

        If our last entry is gone, the remote was emptied, and the sync state is reset. If another writer has continued
        the log, as a copy of this store would, we leave the log to it and start a new one.
        """
        name = self._state.last_entry()
        if name is None:
            if was_emptied := self._was_emptied():
                self._state.reset()
            return not was_emptied
        last_entry = EntryAddress.parse(name)
        tail = self._list_entries(last_entry.writer, last_entry.number)
        if last_entry not in tail:
            self._state.reset()
        self._last_entry = last_entry if tail == [last_entry] else None
        return last_entry in tail

    def would_expose(self) -> bool:
        """Return whether `append` would start an unencrypted log beside encrypted ones."""
        if self._last_entry or self._objects.encrypts:
            return False
        for writer in self.writers()[:_SAMPLED_LOGS]:
            for address in self._list_entries(writer, 1)[:1]:
                with suppress(UnusableObject):
                    if age.is_encrypted(io.BytesIO(self._remote.get(address.name))):
                        return True
        return False

    def append(self, entry: Entry) -> None:
        """Add an entry to this store's log. Without a log to continue, start one under a random name."""
        data = msgspec.json.encode(entry)
        if len(data) > MAX_OBJECT_BYTES // 2:
            raise DshError("A snapshot has too many files for a remote.", hint="Transfer it with `dsh export`.")
        if self._last_entry:
            writer, number = self._last_entry.writer, self._last_entry.number + 1
        else:
            writer, number = secrets.token_hex(8), 1
            self._remote.put(f"{_WRITERS_FOLDER}/{writer}", b"")
        digest = self._objects.put(EntryAddress(writer, number, digest="").name, data)
        self._last_entry = EntryAddress(writer, number, digest)
        with self._state.transaction():
            self._state.set_last_entry(self._last_entry.name)
            self.mark_done(self._last_entry)

    def writers(self) -> list[str]:
        """Return the names of the logs on the remote."""
        return sorted(filter(_WRITER_NAME.fullmatch, self._remote.names(_WRITERS_FOLDER)))

    def unread(self, writers: Sequence[str]) -> list[EntryAddress]:
        """Return the entries of these logs that are not marked as done, in order.

        A copy of a store continues its log, so a number that was read long ago can gain a second entry.
        """
        firsts = [max(0, self._state.cursor(writer) - self._remote.look_back) for writer in writers]
        calls = [partial(self._list_entries, writer, first) for writer, first in zip(writers, firsts, strict=True)]
        unread = []
        for writer, entries in zip(writers, results_of(calls), strict=True):
            done = self._state.seen_between(entries[0].name, entries[-1].name) if entries else set()
            cursor = self._state.cursor(writer)
            for address in entries:
                if address.name not in done:
                    unread.append(address)
                elif address.number > cursor:
                    self._advance_cursor(address)
        return unread

    def read(self, address: EntryAddress) -> Entry:
        """Fetch and decode an entry. It counts as unread until `mark_done` is called."""
        data = self._objects.get(address.name)
        self._state.add_writer(address.writer)
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
            if version > VERSION:
                message = f"The remote's object {address.name} has format {version}; this release reads {VERSION}."
                raise Refused(message, hint="Upgrade DSH-Resume.")
            return msgspec.json.decode(data, type=Entry)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise UnusableObject(address.name, f"is not a log entry: {str(error)[:200]}") from error

    def mark_done(self, address: EntryAddress) -> None:
        """Record that an entry need not be read again."""
        self._state.mark_seen(address.name)
        self._advance_cursor(address)

    def _was_emptied(self) -> bool:
        """Return whether the remote has lost what we know of it.

        This is for a store without a log, which may still know pieces from a pull or from an interrupted push.
        """
        present_writers = set(self.writers())
        if known_writers := self._state.writers():
            return not known_writers <= present_writers
        return self.has_lost_pieces()

    def has_lost_pieces(self) -> bool:
        """Return whether a piece that the remote should have is gone. It asks for one."""
        try:
            if piece := self._state.any_piece():
                self._remote.get(f"data/{piece}")
        except UnusableObject:
            return True
        return False

    def _advance_cursor(self, address: EntryAddress) -> None:
        """Move a writer's cursor to this entry, but never over a gap: a synced drive delivers files in any order."""
        if address.number == self._state.cursor(address.writer) + 1:
            self._state.set_cursor(address.writer, address.number)

    def _list_entries(self, writer: str, first_number: int) -> list[EntryAddress]:
        names = filter(_ENTRY_NAME.fullmatch, self._remote.names(f"logs/{writer}", f"{first_number:010}"))
        return sorted(EntryAddress.parse(f"logs/{writer}/{name}") for name in names)


def slots_of(record: Record) -> list[Slot]:
    """Return a slot for each of the record's blobs, in their order."""
    # The labels are hashed into keys that the sync state stores, so they must not change.
    labels = [f"{file.layer} {file.name}" for file in record.files] + ["description", "conversation"]
    return [
        Slot(blob, label, hashlib.sha256(ascii((record.adapter, record.session_id, label)).encode()).hexdigest()[:32])
        for blob, label in zip(record.blobs, labels, strict=False)
    ]


def read_blocks(file: IO[bytes], start: int = 0, end: int = 1 << 62) -> Iterator[bytes]:
    """Yield the bytes of a seekable file from `start` up to `end`, a block at a time."""
    file.seek(start)
    while block := file.read(min(_BLOCK_BYTES, end - start)):
        start += len(block)
        yield block


def _readers_digest(recipients: age.Recipients | None) -> str:
    """Return a digest of the set of keys, whatever their order and comments. It is empty if there are none."""
    if recipients is None or not recipients.keys:
        return ""
    keys = sorted({" ".join(key.split()[:2]) for key in recipients.keys})
    return hashlib.sha256("\n".join(keys).encode()).hexdigest()[:32]


def _shared_prefix_length(file: IO[bytes], earlier: Iterable[bytes], digest: str) -> int:
    """Return how many leading bytes the file shares with `earlier`, or 0 if `earlier` does not have this digest."""
    file.seek(0)
    hasher = hashlib.sha256()
    shared = 0
    still_equal = True
    for chunk in earlier:
        hasher.update(chunk)
        if still_equal:
            common = common_length(chunk, file.read(len(chunk)))
            shared += common
            still_equal = common == len(chunk)
    return shared if hasher.hexdigest() == digest else 0
