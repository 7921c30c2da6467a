"""A file on a remote is a chain of pieces. Each keeps the start of an earlier state of the file, and adds to it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct

from dsh_resume.store.ledger import Ledger, Tip
from dsh_resume.store.packing import common_length
from dsh_resume.transfer.record import Blob, Record, Sha256, Size
from dsh_resume.transfer.remotes.backend import Unusable
from dsh_resume.transfer.remotes.objects import Objects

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
    def __init__(self, objects: Objects, ledger: Ledger, content: Content, moved: Callable[[int], None]) -> None:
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
