"""The objects on a remote: chains of pieces for files, and a log for each writer. See `docs/formats.md`."""

import hashlib
import io
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Annotated, Literal, NamedTuple

import msgspec
import zstandard
from msgspec import Meta, Struct

from dsh_resume.errors import DshError
from dsh_resume.store.pack import common_length
from dsh_resume.transfer import age
from dsh_resume.transfer.age import is_encrypted
from dsh_resume.transfer.backend import LARGEST, Remote, Unusable
from dsh_resume.transfer.record import Blob, Id, Record, Refused, Sha256, Size
from dsh_resume.transfer.sync_state import SyncState, Tip

_LEVEL = 6


class Objects:
    """`sent` and `received` count stored bytes. `readers` stands for the set of recipients, and is empty without."""

    def __init__(self, remote: Remote, recipients: age.Recipients | None, identities: age.Identities | None) -> None:
        self.remote, self._recipients, self._identities = remote, recipients, identities
        self.encrypts = recipients is not None
        keys = sorted({" ".join(key.split()[:2]) for key in recipients.keys}) if recipients else []
        self.readers = hashlib.sha256("\n".join(keys).encode()).hexdigest()[:32] if keys else ""
        self.sent = self.received = 0

    def put(self, prefix: str, plain: bytes) -> str:
        """Returns the hash, which follows `prefix` in the name."""
        data = zstandard.ZstdCompressor(_LEVEL).compress(plain)
        if self._recipients:
            self._recipients.encrypt(io.BytesIO(data), sealed := io.BytesIO())
            data = sealed.getvalue()
        digest = hashlib.sha256(data).hexdigest()
        self.remote.put(prefix + digest, data)
        self.sent += len(data)
        return digest

    def get(self, name: str) -> bytes:
        data = self.remote.get(name)
        self.received += len(data)
        if not name.endswith(hashlib.sha256(data).hexdigest()):
            raise Unusable(name, "is cut short or altered")
        if age.is_encrypted(source := io.BytesIO(data)):
            if self._identities is None:
                hint = "Give your private key's file with --identity, or as the remote's `identity` in the config."
                raise age.Locked("The remote is encrypted.", hint=hint)
            self._identities.decrypt(source, opened := io.BytesIO(), f"The remote's object {name}")
            data = opened.getvalue()
        plain = bytearray()
        try:
            with zstandard.ZstdDecompressor(max_window_size=LARGEST).stream_reader(data) as reader:
                while len(plain) <= LARGEST and (chunk := reader.read(1 << 20)):
                    plain += chunk
        except zstandard.ZstdError as error:
            raise Unusable(name, "cannot be unpacked") from error
        if len(plain) > LARGEST:
            raise Unusable(name, "unpacks to more than any may")
        return bytes(plain)


PIECE = 8 << 20
"""The most that one piece adds, and so the most that an interruption costs."""

_LARGEST_FILE = 16 << 30

_WORTH_SHARING = 512

_BLOCK = 1 << 20

Content = Callable[[str], Iterator[bytes] | None]
"""Given a SHA-256, the bytes that this machine believes to have it."""


class Base(Struct, frozen=True):
    """The first `shared` bytes of the state that ends with `piece`."""

    piece: Sha256
    sha256: Sha256
    shared: Size


class Slot(NamedTuple):
    """A blob of a snapshot. Its `key` is the same in every snapshot of the session."""

    blob: Blob
    label: str
    key: str


def slots(record: Record) -> list[Slot]:
    labels = [f"{file.layer} {file.name}" for file in record.files] + ["description", "conversation"]
    return [
        Slot(blob, label, hashlib.sha256(ascii((record.adapter, record.session_id, label)).encode()).hexdigest()[:32])
        for blob, label in zip(record.blobs, labels, strict=False)
    ]


def blocks(file: IO[bytes], start: int = 0, end: int = 1 << 62) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(min(_BLOCK, end - start)):
        start += len(block)
        yield block


class Pieces:
    def __init__(self, objects: Objects, ledger: SyncState, content: Content, moved: Callable[[int], None]) -> None:
        """`moved` is told how many bytes of a file each piece brought."""
        self._objects, self._ledger, self._content, self._moved = objects, ledger, content, moved

    def base(self, slot: Slot, file: IO[bytes]) -> Base | None:
        """What the remote has of the file's start."""
        if (tip := self._ledger.tip(slot.key)) is None:
            return None
        grown = Blob.of(blocks(file, 0, tip.length)).sha256 == tip.digest
        shared = tip.length if grown else _common(file, self._content(tip.digest) or (), tip.digest)
        return Base(tip.piece, tip.digest, shared) if shared >= _WORTH_SHARING else None

    def send(self, slot: Slot, file: IO[bytes], base: Base | None) -> str:
        """Returns the last piece. Each is noted once it is there, so that the next try goes on from it."""
        sha, position = hashlib.sha256(), base.shared if base else 0
        for block in blocks(file, 0, position):
            sha.update(block)
        while True:
            sha.update(data := file.read(PIECE))
            position += len(data)
            piece = self._objects.put("data/", msgspec.json.encode(base) + b"\n" + data)
            self._ledger.set_tip(slot.key, Tip(sha.hexdigest(), position, piece))
            self._moved(len(data))
            if len(data) < PIECE or position == slot.blob.size:
                return piece
            base = Base(piece, sha.hexdigest(), position)

    def fetch(self, slot: Slot, piece: str, target: IO[bytes], *, reusable: bool) -> None:
        """Fills the empty `target` with the proven bytes, and gets only the pieces whose bytes are not here.

        A push may build on `reusable` pieces: they are for our readers.
        """
        if slot.blob.size > _LARGEST_FILE:
            raise Unusable(f"data/{piece}", f"ends a file of more than {_LARGEST_FILE >> 30} GB")
        whole = Base(piece, slot.blob.sha256, slot.blob.size)
        for content in (self._content, lambda _digest: None):  # our own copy may be the damaged one
            was_read = self._assemble(whole, content, target)
            if Blob.of(blocks(target)) == Blob(slot.blob.size, slot.blob.sha256):
                if reusable and was_read:
                    self._ledger.set_tip(slot.key, Tip(slot.blob.sha256, slot.blob.size, piece))
                return
            target.truncate(0)
        raise Unusable(f"data/{piece}", "does not give the file that was announced")

    def _assemble(self, whole: Base, content: Content, target: IO[bytes]) -> bool:
        """From the end backwards. Returns whether any piece was read."""
        base: Base | None = whole
        needed = whole.shared
        while base and needed:
            if (known := content(base.sha256)) is not None:
                target.seek(0)
                for chunk in known:
                    needed -= target.write(chunk[:needed])
                break
            name = f"data/{base.piece}"
            header, _, data = self._objects.get(name).partition(b"\n")
            try:
                base = msgspec.json.decode(header, type=Base | None)
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                raise Unusable(name, "is no piece of a file") from error
            if (shared := base.shared if base else 0) + len(data) < needed:
                raise Unusable(name, "is shorter than was announced")
            if shared < needed:
                target.seek(shared)
                self._moved(target.write(data[: needed - shared]))
                needed = shared
        return base is not whole


def _common(file: IO[bytes], earlier: Iterable[bytes], digest: str) -> int:
    """How many first bytes the file shares with `earlier`; none unless that has this digest."""
    file.seek(0)
    sha, shared, same = hashlib.sha256(), 0, True
    for chunk in earlier:
        sha.update(chunk)
        if same:
            common = common_length(chunk, file.read(len(chunk)))
            shared, same = shared + common, common == len(chunk)
    return shared if sha.hexdigest() == digest else 0


VERSION = 1

_WRITERS = "writers"

_SAMPLE = 4  # logs that tell whether a remote is encrypted

_WRITER = re.compile(r"[0-9a-f]{16}")

_ENTRY = re.compile(r"[0-9]{10}-[0-9a-f]{64}")  # a synced drive adds files of its own


class Announced(Struct, frozen=True):
    """A snapshot's record, as JSON text, and the last piece of each of its blobs."""

    record: str
    pieces: tuple[Sha256, ...]


class RemoteEvent(Struct, frozen=True):
    """An event of the store."""

    subject: Id
    kind: Literal["name", "unname", "forget", "forget-session", "recall"]
    name: str
    at: Annotated[int, Meta(ge=0, lt=1 << 47)]


class _Versioned(Struct, frozen=True):
    version: int = VERSION


class Entry(_Versioned, frozen=True):
    """`readers` says whom it and its pieces are encrypted to, which age's files do not show."""

    readers: str = ""
    snapshots: tuple[Announced, ...] = ()
    events: tuple[RemoteEvent, ...] = ()


class Address(NamedTuple):
    writer: str
    number: int
    digest: str

    @classmethod
    def parse(cls, name: str) -> "Address":
        _, writer, number, digest = re.split("[/-]", name)
        return cls(writer, int(number), digest)

    @property
    def name(self) -> str:
        return f"logs/{self.writer}/{self.number:010}-{self.digest}"


class Logs:
    def __init__(self, objects: Objects, ledger: SyncState) -> None:
        self._objects, self._remote, self._ledger = objects, objects.remote, ledger
        self._last: Address | None = None

    def resume(self) -> None:
        """Before `append`: finds the end of our log, in one request.

        If that is gone, the remote was emptied, and nothing is known about it. If another has written on, as a copy of
        this store would, we leave the log to it.
        """
        if (name := self._ledger.last_entry()) is None:
            if self._was_emptied():
                self._ledger.reset()
            return
        last = Address.parse(name)
        found = self._from(last.writer, last.number)
        if last not in found:
            self._ledger.reset()
        self._last = last if found == [last] else None

    def _was_emptied(self) -> bool:
        """For a store without a log, which may yet know pieces: from a pull, or from an interrupted push."""
        there = set(self.writers())
        if known := self._ledger.writers():
            return not known <= there
        try:
            if piece := self._ledger.any_piece():
                self._remote.get(f"data/{piece}")
        except Unusable:
            return True
        return False

    def would_expose(self) -> bool:
        """Whether `append` would start a plain log beside encrypted ones."""
        if self._last or self._objects.encrypts:
            return False
        for writer in self.writers()[:_SAMPLE]:
            for address in self._from(writer, 1)[:1]:
                with suppress(Unusable):
                    if is_encrypted(io.BytesIO(self._remote.get(address.name))):
                        return True
        return False

    def append(self, entry: Entry) -> None:
        data = msgspec.json.encode(entry)
        if len(data) > LARGEST // 2:
            raise DshError("A snapshot has too many files for a remote.", hint="`dsh export` can carry it.")
        writer, number = (self._last.writer, self._last.number + 1) if self._last else (secrets.token_hex(8), 1)
        if number == 1:
            self._remote.put(f"{_WRITERS}/{writer}", b"")
        self._last = Address(writer, number, self._objects.put(Address(writer, number, "").name, data))
        with self._ledger.at_once():
            self._ledger.wrote(self._last.name)
            self.done(self._last)

    def writers(self) -> list[str]:
        return sorted(filter(_WRITER.fullmatch, self._remote.names(_WRITERS)))

    def unread(self, writer: str) -> Iterator[Address]:
        for address in self._from(writer, self._ledger.cursor(writer)):
            if self._ledger.has_seen(address.name):
                self._advance(address)
            else:
                yield address

    def read(self, address: Address) -> Entry:
        data = self._objects.get(address.name)
        self._ledger.meet(address.writer)
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
                message = f"The remote's object {address.name} has format {version}; this release reads {VERSION}."
                raise Refused(message, hint="Upgrade DSH-Resume.")
            return msgspec.json.decode(data, type=Entry)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise Unusable(address.name, f"is no entry of a log: {str(error)[:200]}") from error

    def done(self, address: Address) -> None:
        self._ledger.see(address.name)
        self._advance(address)

    def _advance(self, address: Address) -> None:
        """Never over a gap: a synced drive delivers files in any order."""
        if address.number == self._ledger.cursor(address.writer) + 1:
            self._ledger.set_cursor(address.writer, address.number)

    def _from(self, writer: str, number: int) -> list[Address]:
        names = filter(_ENTRY.fullmatch, self._remote.names(f"logs/{writer}", f"{number:010}"))
        return sorted(Address.parse(f"logs/{writer}/{name}") for name in names)
