"""Writes snapshots and their IRs. A snapshot is complete without its IR, which is written later.

Every write has two phases. First it packs: it reads, hashes and compresses the new bytes without a lock, since that is
the slow part. Then it commits: it takes the write lock and adds all its rows in one transaction. Other processes may
change the store between the two. `Packer.store` copes with another writer, and `_restart_after_sweep` with a gc.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from typing import BinaryIO, TypeVar

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, delta, ir_cache, manifest, receive, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.manifest import Content, FileKey, Manifest, SnapshotKey
from dsh_resume.store.model import LAYERS, NATIVE, Capture, Damage, LayerFile, Opener, Snapshot, SnapshotDamaged
from dsh_resume.store.pack import FileShrank, InputFile, Packed, Packer
from dsh_resume.store.read import VerifyingReader

_READ_ATTEMPTS = 3

_T = TypeVar("_T")


class Writer:
    """Carries out the writes of a `Store`, whose methods state what each one promises."""

    def __init__(self, db: Database, reader: VerifyingReader, *, compression: bool, incremental: bool) -> None:
        self._db, self._reader = db, reader
        self._compression, self._incremental = compression, incremental
        self._sweeps_at_start = 0
        self.in_haste = False

    def save(self, capture: Capture, files: dict[FileKey, Opener], or_newest: bool) -> tuple[Snapshot, bool]:
        """Save the files as a snapshot. Return it, and whether the store already had it intact."""
        return self._restart_after_sweep(lambda: self._save(capture, files, or_newest))

    def confirm(self, snapshot_ids: Iterable[str]) -> list[Snapshot | None]:
        """Make each snapshot the `latest` in turn, and return it. One that is gone or damaged gives `None`."""
        db = self._db

        def confirmed(snapshot_id: str) -> Snapshot | None:
            with suppress(Damage):
                if (key := catalog.find(db, snapshot_id)) and not verify.is_damaged(db, key):
                    return catalog.make_latest(db, key)
            return None

        with db.writing():
            return [confirmed(snapshot_id) for snapshot_id in snapshot_ids]

    def put_ir(self, snapshot_id: str, reader: int, nodes: BinaryIO, head: bytes) -> None:
        """Store the IR of an existing snapshot, in a transaction of its own."""
        self._restart_after_sweep(lambda: self._put_ir(snapshot_id, reader, nodes, head))

    def receive_ir(self, capture: Capture, reader: int, nodes: BinaryIO, head: bytes) -> tuple[Snapshot, bool]:
        """Save a snapshot that holds only an IR. It builds on no stored bytes, so a sweep cannot disturb it."""
        db = self._db
        with closing(Packer(db, compression=self._compression)) as packer:
            packed = packer.pack(InputFile(nodes), parent=None, tail=None)
            head_digest = hashlib.sha256(head).digest()
            snapshot_id = manifest.ir_alone_id(capture.adapter, capture.session_id, head_digest, packed.digest)
            receive.verify_id(capture, snapshot_id)
            with db.damage_errors(snapshot_id), db.writing():
                if existing := catalog.find(db, snapshot_id):
                    if not verify.is_damaged(db, existing):
                        return self._finish(existing, capture, new=False), True
                    rows.drop_flag(db, rows.DAMAGED_SNAPSHOT, existing.seq)
                    catalog.remove(db, existing.session_key, {existing.seq})
                key = catalog.add(db, snapshot_id, capture, file_count=0)
                stream = packer.store(packed)
                ir_cache.attach(db, key, reader, stream, packed, ir_cache.store_head(db, head, previous=None))
                return self._finish(key, capture, new=True), False

    def _save(self, capture: Capture, files: dict[FileKey, Opener], or_newest: bool) -> tuple[Snapshot, bool]:
        """Make one attempt at `save`: pack the files, compute the id from their digests, and commit."""
        db = self._db
        previous_files = self._previous_files(capture.adapter, capture.session_id)
        is_received = capture.received is not None  # A pull brings a file's versions by the hundred.
        with closing(Packer(db, compression=self._compression, fast_appends=is_received)) as packer:
            packed_files = {}
            for file, opener in files.items():
                previous = previous_files.get(file.layer, {}).get(file.name)
                packed_files[file] = self._pack_file(packer, file.name, opener, previous)

            digests = ((file, packed.digest) for file, packed in packed_files.items())
            snapshot_id = manifest.snapshot_id(capture.adapter, capture.session_id, digests)
            receive.verify_id(capture, snapshot_id)

            with db.damage_errors(snapshot_id), db.writing():
                if or_newest and (newest := self._newest_with_workspace(capture, packed_files)):
                    return catalog.record_capture(db, newest, capture), True
                return self._commit(snapshot_id, capture, packer, packed_files)

    def _commit(
        self, snapshot_id: str, capture: Capture, packer: Packer, packed_files: dict[FileKey, Packed]
    ) -> tuple[Snapshot, bool]:
        """Add what the store lacks of a snapshot, which may be nothing. The caller holds the write lock."""
        db = self._db

        # If the store has this snapshot intact, the session is unchanged or back at an earlier state.
        existing = catalog.find(db, snapshot_id)
        if existing:
            if not capture.received:
                catalog.flag_rollback(db, catalog.newest(db, capture.adapter, capture.session_id), existing)
            if not verify.is_damaged(db, existing):
                return self._finish(existing, capture, new=False), True

        # Store the bytes. They also repair any damaged file that they begin with, in this snapshot or another.
        self._require_no_sweep()
        content_ids = {
            file: manifest.store_content(db, packer, packed, deduplicate=self._incremental)
            for file, packed in packed_files.items()
        }
        verify.repair_contents(db, content_ids.values())
        self._reader.clear_cache()

        # A damaged snapshot may be intact again now. If it is not, its row is deleted, and added anew below.
        if existing and verify.reinstate_or_delete(db, existing):
            return self._finish(existing, capture, new=False), False

        key = catalog.add(db, snapshot_id, capture, file_count=len(packed_files))
        manifest.store(db, key, content_ids)
        return self._finish(key, capture, new=True), False

    def _finish(self, key: SnapshotKey, capture: Capture, *, new: bool) -> Snapshot:
        """Record a snapshot's names and its position among the others, as the last step of a commit, and return it.

        Receiving a snapshot that the store already had changes nothing.
        """
        if capture.received is None:
            return catalog.record_capture(self._db, key, capture)
        if new:
            receive.record_received(self._db, key, capture.received)
        return catalog.describe(self._db, [key.seq])[0]

    def _put_ir(self, snapshot_id: str, reader: int, nodes: BinaryIO, head: bytes) -> None:
        """Make one attempt at `put_ir`: pack the nodes against the main file and the previous IR, and commit."""
        db = self._db
        with self._reader.snapshot(snapshot_id) as key:
            main = ir_cache.main_file(db, key)
            if main is None:
                raise ValueError("this snapshot is an IR alone, which its id covers, so the IR cannot be replaced")
            previous = ir_cache.previous_ir(db, key, reader) if self._incremental else None
        with (
            db.damage_errors(snapshot_id),
            self._reader.not_found_if_removed(snapshot_id),
            closing(Packer(db, compression=self._compression)) as packer,
        ):
            if previous is None and self._may_hurry(source := InputFile(nodes)):
                packed = packer.pack_in_haste(source)
            else:
                packed = ir_cache.pack(db, packer, nodes, main if self._compression else None, previous, reader)
            with db.writing():
                self._require_no_sweep()
                stored_head = ir_cache.store_head(db, head, previous if self._compression else None)
                ir_cache.attach(db, key, reader, packer.store(packed), packed, stored_head)

    def _restart_after_sweep(self, write: Callable[[], _T]) -> _T:
        """Run `write`, and start it over if it fails because a sweep cut or removed a stream meanwhile.

        Packing builds on stored streams without a lock. When one of them is swept, that looks like damage. It is real
        damage only if no sweep has happened since the attempt began.
        """
        while True:
            self._sweeps_at_start = rows.sweep_count(self._db)
            self._reader.clear_cache()
            try:
                return write()
            except SnapshotDamaged:
                if rows.sweep_count(self._db) == self._sweeps_at_start:
                    raise

    def _require_no_sweep(self) -> None:
        """Fail, so that the write starts over, if there was a sweep since it began. The caller holds the write lock."""
        if rows.sweep_count(self._db) != self._sweeps_at_start:
            raise Damage("the bytes that it builds on were removed")

    def _newest_with_workspace(self, capture: Capture, packed_files: dict[FileKey, Packed]) -> SnapshotKey | None:
        """Return the session's newest snapshot if it is intact, has a workspace, and has the same native files."""
        db = self._db
        native = [(file.name, packed.digest) for file, packed in packed_files.items() if file.layer == NATIVE]
        with suppress(Damage):
            key = catalog.newest(db, capture.adapter, capture.session_id)
            if key and manifest.workspace_digest(db, key) and not verify.is_damaged(db, key):
                stored = manifest.load_verified(db, key)[NATIVE]
                if native == [(name, content.digest) for name, content in stored.items()]:
                    return key
        return None

    def _previous_files(self, adapter: str, session_id: str) -> Manifest:
        """Return the files of the session's newest snapshot, if the new snapshot may build on them."""
        if not self._db.exists() or not self._incremental:
            return {}
        with suppress(Damage), self._db.reading():  # Damage to an earlier snapshot must not stop a capture.
            key = catalog.newest(self._db, adapter, session_id)
            if key and not verify.is_damaged(self._db, key):
                return manifest.load(self._db, key)
        return {}

    def _pack_file(self, packer: Packer, name: str, opener: Opener, previous: Content | None) -> Packed:
        """Pack what follows the bytes that a file shares with its previous version. If it shrinks, read it again."""
        for _ in range(_READ_ATTEMPTS):
            with suppress(FileShrank), opener() as file:
                source = InputFile(file)
                if previous is None and self._may_hurry(source):
                    return packer.pack_in_haste(source)
                if previous is None:
                    return packer.pack_file(source, None, with_base=self._incremental)
                only_appended = source.skip_known(previous.length, previous.digest)
                if not only_appended:
                    source.skip_common(self._db, previous.stream)
                return packer.pack_file(source, previous.stream, with_base=self._incremental)
        raise DshError(f"{name} shrank each time it was read.", hint="Try again when its agent is idle.")

    def _may_hurry(self, source: InputFile) -> bool:
        return self.in_haste and self._compression and self._incremental and source.size >= delta.MIN_FILE_SIZE


def ordered_files(
    native_files: Iterable[tuple[str, Opener]], layers: Mapping[str, Iterable[LayerFile | tuple[str, Opener]]]
) -> dict[FileKey, Opener]:
    """Validate the files of all layers, and return them in the order in which the snapshot's id hashes them."""
    if unknown := set(layers) - set(LAYERS[1:]):
        raise ValueError(f"the further layers are {LAYERS[1:]}, not {sorted(unknown)}")
    openers = {}
    for layer in LAYERS:
        files = native_files if layer == NATIVE else layers.get(layer, ())
        names = set()
        for file in files:
            name, opener, mode = LayerFile(*file)
            if name in names:
                raise ValueError(f"two files are named {name!r}")
            if mode is not None and not 0 <= mode < 1 << 32:
                raise ValueError(f"{name!r} has the mode {mode}")
            names.add(name)
            openers[FileKey(layer, name, mode)] = opener
        if not openers:
            raise ValueError("a snapshot needs a native file; use receive_ir to save an IR alone")
    return openers
