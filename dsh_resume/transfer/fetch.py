"""Assembles a snapshot's files from their pieces on a remote, and from the bytes that this machine already has."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import IO, BinaryIO, NamedTuple

import msgspec

from dsh_resume.store.pack import HashedFile
from dsh_resume.system.spool import FileRange
from dsh_resume.transfer.backend import UnusableObject
from dsh_resume.transfer.record import Blob
from dsh_resume.transfer.remote_format import PIECE_BYTES, ContentLookup, DeltaBase, Objects, Slot, read_blocks
from dsh_resume.transfer.sync_state import SyncState, Tip

_MAX_FILE_BYTES = 16 << 30
_SMALL_BYTES = 64 << 10  # A file up to this size is assembled in memory, and is not kept.
_KEPT_FILES = 16


class _Assembled(NamedTuple):
    """A verified file, and the hash that has been fed all of it."""

    file: IO[bytes]
    size: int
    sha: "hashlib._Hash"

    @property
    def blob(self) -> Blob:
        return Blob(self.size, self.sha.hexdigest())


class Fetcher:
    """Fetches files, getting only the pieces that this machine lacks.

    It keeps the last version of the large files that it fetched last, so that the next version of a file that grows
    costs only its new bytes. `on_progress` is called with the number of a file's bytes that each piece carried.
    """

    def __init__(
        self, objects: Objects, state: SyncState, local_content: ContentLookup, on_progress: Callable[[int], None]
    ) -> None:
        self._objects = objects
        self._state = state
        self._local_content = local_content
        self._on_progress = on_progress
        self._kept: dict[str, _Assembled] = {}  # by the key of the slot, least recently used first
        self._piece = lru_cache(maxsize=1)(self._read_piece)  # A piece that `_append` cannot use is needed next.

    def close(self) -> None:
        for assembled in self._kept.values():
            assembled.file.close()

    def plan(self, files: Iterable[tuple[Slot, str]]) -> Iterator[tuple[str, int]]:
        """Given files with their last pieces, yield the name and the likely size of each that `open` will read."""
        sizes: dict[str, int] = {}
        digests: set[str] = set()
        for slot, last_piece in files:
            growth = slot.blob.size - sizes.get(slot.key, 0)
            sizes[slot.key] = slot.blob.size
            if slot.blob.sha256 not in digests and slot.blob.size and self._local_content(slot.blob.sha256) is None:
                yield f"data/{last_piece}", min(PIECE_BYTES, growth if growth > 0 else slot.blob.size)
            digests.add(slot.blob.sha256)

    def open(self, slot: Slot, last_piece: str, *, reusable: bool) -> BinaryIO:
        """Return a file's verified bytes. They can be read until the same slot, or many others, are opened.

        `reusable` means that the pieces are encrypted to our own recipients, so that a later push may build on them.
        """
        blob = Blob(slot.blob.size, slot.blob.sha256)
        if blob.size > _MAX_FILE_BYTES:
            raise UnusableObject(f"data/{last_piece}", f"ends a file of more than {_MAX_FILE_BYTES >> 30} GB")
        earlier = self._kept.get(slot.key)
        if earlier and earlier.blob == blob:
            assembled, used_remote = earlier, False
        elif earlier and (longer := self._append(earlier, blob, last_piece)):
            assembled, used_remote = longer, True
        else:
            assembled, used_remote = self._assemble(blob, last_piece)
        if reusable and used_remote:
            self._state.set_tip(slot.key, Tip(blob.sha256, blob.size, last_piece))
        if not isinstance(assembled.file, io.BytesIO):
            self._keep(slot.key, assembled)
        hashed = earlier if earlier and earlier.file is assembled.file else assembled
        return HashedFile(FileRange(assembled.file, 0, blob.size), hashed.size, hashed.sha)

    def _keep(self, key: str, assembled: _Assembled) -> None:
        replaced = self._kept.pop(key, None)
        if replaced is None and len(self._kept) >= _KEPT_FILES:
            replaced = self._kept.pop(next(iter(self._kept)))
        if replaced and replaced.file is not assembled.file:
            replaced.file.close()
        self._kept[key] = assembled

    def _append(self, earlier: _Assembled, blob: Blob, last_piece: str) -> _Assembled | None:
        """Return the file with one piece added to it, if that gives the wanted bytes."""
        if not 0 < blob.size - earlier.size <= PIECE_BYTES or self._local_content(blob.sha256) is not None:
            return None
        _, data = self._piece(f"data/{last_piece}")
        longer = _Assembled(earlier.file, earlier.size + len(data), earlier.sha.copy())
        longer.sha.update(data)
        if longer.blob != blob:
            return None
        longer.file.seek(earlier.size)
        self._on_progress(longer.file.write(data))
        return longer

    def _assemble(self, blob: Blob, last_piece: str) -> tuple[_Assembled, bool]:
        """Return a new file with the blob's bytes, and whether any piece was read from the remote."""
        file: IO[bytes] = io.BytesIO() if blob.size <= _SMALL_BYTES else tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # The second attempt uses nothing of the local copy, which may be the damaged one.
            for local_content in (self._local_content, lambda _digest: None):
                used_remote = self._fill(file, DeltaBase(last_piece, blob.sha256, blob.size), local_content)
                sha = hashlib.sha256()
                for block in read_blocks(file):
                    sha.update(block)
                if (assembled := _Assembled(file, file.seek(0, io.SEEK_END), sha)).blob == blob:
                    return assembled, used_remote
                file.truncate(0)
            raise UnusableObject(f"data/{last_piece}", "does not match the file that was announced")
        except BaseException:
            file.close()
            raise

    def _fill(self, target: IO[bytes], whole_file: DeltaBase, local_content: ContentLookup) -> bool:
        """Write a file from its end backwards, and return whether any piece was read from the remote."""
        base: DeltaBase | None = whole_file
        needed = whole_file.shared
        used_remote = False
        while base and needed:
            local_chunks = local_content(base.sha256)
            if local_chunks is not None:
                target.seek(0)
                for chunk in local_chunks:
                    needed -= target.write(chunk[:needed])
                break
            name = f"data/{base.piece}"
            base, data = self._piece(name)
            used_remote = True
            shared = base.shared if base else 0
            if shared + len(data) < needed:
                raise UnusableObject(name, "is shorter than was announced")
            if shared < needed:
                target.seek(shared)
                self._on_progress(target.write(data[: needed - shared]))
                needed = shared
        return used_remote

    def _read_piece(self, name: str) -> tuple[DeltaBase | None, bytes]:
        """Return a piece's delta base and its own bytes."""
        header, _, data = self._objects.get(name).partition(b"\n")
        try:
            return msgspec.json.decode(header, type=DeltaBase | None), data
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise UnusableObject(name, "is not a piece of a file") from error
