"""Reads one snapshot by its id and verifies every read, while other processes may be removing that snapshot."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from dsh_resume.errors import NotFound
from dsh_resume.store import catalog, manifest, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.manifest import Manifest, SnapshotKey
from dsh_resume.store.model import Damage


class VerifyingReader:
    """Carries out the reads of a `Store`, and caches the manifest that it read last."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._cached_id: str | None = None
        self._cached_manifest: Manifest = {}

    def clear_cache(self) -> None:
        """Drop the cached manifest, since a write may move its contents to other streams."""
        self._cached_id, self._cached_manifest = None, {}

    @contextmanager
    def snapshot(self, snapshot_id: str) -> Iterator[SnapshotKey]:
        """Yield the snapshot's key inside a read transaction, or raise `NotFound`."""
        if self._db.exists():
            with self._db.damage_errors(snapshot_id), self._db.reading():
                if key := catalog.find(self._db, snapshot_id):
                    yield key
                    return
        raise NotFound(
            f"The store {self._db.folder} has no snapshot {snapshot_id}.", hint="`dsh list` shows its snapshots."
        )

    @contextmanager
    def not_found_if_removed(self, snapshot_id: str) -> Iterator[None]:
        """Raise `NotFound` instead of `Damage` if the snapshot was pruned or forgotten while it was in use."""
        try:
            yield
        except Damage:
            self.clear_cache()
            with self.snapshot(snapshot_id):  # This raises `NotFound` if it is gone.
                pass
            raise

    def manifest(self, snapshot_id: str) -> Manifest:
        """Return a snapshot's verified manifest. Without the cache, reading all its files would take quadratic time."""
        if self._cached_id != snapshot_id:
            with self.snapshot(snapshot_id) as key:
                self._cached_manifest = manifest.load_verified(self._db, key)
                self._cached_id = snapshot_id
        return self._cached_manifest

    def chunks(self, snapshot_id: str, stream: int, length: int, digest: bytes) -> Iterator[bytes]:
        """Yield the first `length` bytes of a stream, and verify that their SHA-256 starts with `digest`.

        The last chunk is held back until then, so that a caller who stops at the length still gets the error.
        """
        sha, held_back = hashlib.sha256(), b""
        with self._db.damage_errors(snapshot_id), self.not_found_if_removed(snapshot_id):
            for chunk in Unpacker(self._db).chunks(stream, length):
                if held_back:
                    yield held_back
                sha.update(chunk)
                held_back = chunk
            if not sha.digest().startswith(digest):
                raise Damage("its bytes fail their checksum")
        if held_back:
            yield held_back

    def ir_row(self, key: SnapshotKey) -> rows.SnapshotRow:
        """Return the row of a snapshot, or raise `NotFound` if it has no IR."""
        row = rows.load(self._db, key.seq)
        if row.reader is None:
            raise NotFound(f"Snapshot {row.id.hex()} has no IR yet.", hint="Run `dsh inspect` to make it.")
        return row
