"""Reading one snapshot by its id, with each read proven, while others may remove it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from dsh_resume.errors import NotFound
from dsh_resume.store import catalog, manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import Key, Manifest
from dsh_resume.store.model import Damage


class Reading:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._last_manifest: tuple[str, Manifest] | None = None

    def reset(self) -> None:
        """Drops the remembered manifest, whose contents a write may move to other streams."""
        self._last_manifest = None

    @contextmanager
    def found(self, snapshot_id: str) -> Iterator[Key]:
        """The snapshot's key, within one view of the store."""
        if self._db.exists():
            with self._db.checked(snapshot_id), self._db.reading():
                if key := catalog.find(self._db, snapshot_id):
                    yield key
                    return
        raise NotFound(
            f"The store {self._db.folder} has no snapshot {snapshot_id}.", hint="`dsh list` shows those it has."
        )

    @contextmanager
    def unless_gone(self, snapshot_id: str) -> Iterator[None]:
        """A snapshot that is pruned or forgotten while in use is not found, rather than damaged."""
        try:
            yield
        except Damage:
            self.reset()
            with self.found(snapshot_id):
                pass
            raise

    def manifest(self, snapshot_id: str) -> Manifest:
        """Remembered, or reading each of n files would cost n squared."""
        if self._last_manifest is None or self._last_manifest[0] != snapshot_id:
            with self.found(snapshot_id) as key:
                self._last_manifest = snapshot_id, manifest.proven(self._db, key)
        return self._last_manifest[1]

    def verified(self, snapshot_id: str, stream: int, length: int, digest: bytes) -> Iterator[bytes]:
        """Holds the last chunk back until the digest is known, for a caller that stops at the length."""
        sha, held = hashlib.sha256(), b""
        with self._db.checked(snapshot_id), self.unless_gone(snapshot_id):
            for chunk in Unpacker(self._db).chunks(stream, length):
                if held:
                    yield held
                sha.update(held := chunk)
            if not sha.digest().startswith(digest):
                raise Damage("its bytes fail their checksum")
        if held:
            yield held

    def ir_row(self, key: Key) -> rows.Row:
        row = rows.load(self._db, key.seq)
        if row.reader is None:
            raise NotFound(f"Snapshot {row.id.hex()} has no IR yet.", hint="`dsh inspect` makes it.")
        return row
