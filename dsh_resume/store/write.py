"""The steps of a write: pack without a lock, then commit under it. `docs/store.md` gives the order."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import wraps
from typing import BinaryIO, Concatenate, ParamSpec, TypeVar

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, delta, ir_cache, manifest, receive, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.manifest import Content, FileKey, Key, Manifest
from dsh_resume.store.model import LAYERS, NATIVE, Capture, Damage, LayerFile, Opener, Snapshot, SnapshotDamaged
from dsh_resume.store.pack import Packed, Packer, Shrank, Source
from dsh_resume.store.read import Reading

_ATTEMPTS = 3

_P = ParamSpec("_P")

_T = TypeVar("_T")


def _again_if_swept(write: Callable[Concatenate["Writer", _P], _T]) -> Callable[Concatenate["Writer", _P], _T]:
    """A write packs against streams without a lock. If upkeep cuts or removes one meanwhile, it starts over."""

    @wraps(write)
    def attempts(writer: "Writer", /, *args: _P.args, **options: _P.kwargs) -> _T:
        while True:
            writer._sweeps = rows.sweeps(writer._db)
            writer._reading.reset()
            try:
                return write(writer, *args, **options)
            except SnapshotDamaged:
                if rows.sweeps(writer._db) == writer._sweeps:
                    raise

    return attempts


def places_of(
    files: Iterable[tuple[str, Opener]], layers: Mapping[str, Iterable[LayerFile | tuple[str, Opener]]]
) -> dict[FileKey, Opener]:
    """In the order that the id has them."""
    if unknown := set(layers) - set(LAYERS[1:]):
        raise ValueError(f"the further layers are {LAYERS[1:]}, not {sorted(unknown)}")
    places = {}
    for layer in LAYERS:
        seen = set()
        for name, opener, mode in (LayerFile(*file) for file in (files if layer == NATIVE else layers.get(layer, ()))):
            if name in seen:
                raise ValueError(f"two files are named {name!r}")
            if mode is not None and not 0 <= mode < 1 << 32:
                raise ValueError(f"{name!r} has the mode {mode}")
            seen.add(name)
            places[FileKey(layer, name, mode)] = opener
        if not places:
            raise ValueError("a snapshot needs a file; receive_ir keeps an IR alone")
    return places


class Writer:
    """`Store` gives each write's contract."""

    def __init__(self, db: Database, reading: Reading, *, compression: bool, incremental: bool) -> None:
        self._db, self._reading = db, reading
        self._compression, self._incremental = compression, incremental
        self._sweeps = 0

    @_again_if_swept
    def keep(self, capture: Capture, files: dict[FileKey, Opener], or_newest: bool) -> tuple[Snapshot, bool]:
        adapter, session_id = capture.adapter, capture.session_id
        db, before = self._db, self._previous_files(adapter, session_id)
        with closing(Packer(db, compression=self._compression)) as packer:
            packs = {
                place: self._pack(packer, place.name, opener, before.get(place.layer, {}).get(place.name))
                for place, opener in files.items()
            }
            id_ = manifest.snapshot_id(adapter, session_id, ((place, p.digest) for place, p in packs.items()))
            receive.prove(capture, id_)
            with db.checked(id_), db.writing():
                if or_newest and (key := self._newest_with_workspace(capture, packs)):
                    return catalog.mark_captured(db, key, capture), True
                key = catalog.find(db, id_)
                if key and not capture.arrival:
                    catalog.mark_return(db, catalog.newest(db, adapter, session_id), key)
                if key and not verify.is_damaged(db, key):
                    return receive.settle(db, key, capture, new=False), True
                self._require_unswept()
                contents = {
                    file: manifest.store_content(db, packer, packed, deduplicate=self._incremental)
                    for file, packed in packs.items()
                }
                verify.mend(db, contents.values())
                self._reading.reset()
                if not (key and verify.release(db, key)):
                    key = catalog.add(db, id_, capture, len(packs))
                    manifest.store(db, key, contents)
                    return receive.settle(db, key, capture, new=True), False
                return receive.settle(db, key, capture, new=False), False

    def receive_ir(self, capture: Capture, reader: int, nodes: BinaryIO, head: bytes) -> tuple[Snapshot, bool]:
        db = self._db
        with closing(Packer(db, compression=self._compression)) as packer:
            packed = packer.pack(Source(nodes), None, None)
            id_ = manifest.ir_alone_id(
                capture.adapter, capture.session_id, hashlib.sha256(head).digest(), packed.digest
            )
            receive.prove(capture, id_)
            with db.checked(id_), db.writing():
                if key := catalog.find(db, id_):
                    return receive.settle(db, key, capture, new=False), True
                key = catalog.add(db, id_, capture, 0)
                ir_cache.store(db, key, reader, packer.store(packed), packed, ir_cache.store_head(db, head, None))
                return receive.settle(db, key, capture, new=True), False

    @_again_if_swept
    def put_ir(self, snapshot_id: str, reader: int, nodes: BinaryIO, head: bytes) -> None:
        db = self._db
        with self._reading.found(snapshot_id) as key:
            main = ir_cache.main_file(db, key)
            if main is None:
                raise ValueError("this snapshot is an IR alone, which its id vouches for")
            before = ir_cache.earlier(db, key, reader) if self._incremental else None
        with (
            db.checked(snapshot_id),
            self._reading.unless_gone(snapshot_id),
            closing(Packer(db, compression=self._compression)) as packer,
        ):
            packed = ir_cache.pack(db, packer, nodes, main if self._compression else None, before, reader)
            with db.writing():
                self._require_unswept()
                stored_head = ir_cache.store_head(db, head, before if self._compression else None)
                ir_cache.store(db, key, reader, packer.store(packed), packed, stored_head)

    def _require_unswept(self) -> None:
        if rows.get_flag(self._db, rows.SWEEPS) != self._sweeps:
            raise Damage("the bytes that it builds on were removed")

    def _newest_with_workspace(self, capture: Capture, packs: dict[FileKey, Packed]) -> Key | None:
        """The session's newest snapshot, if it is intact and has a workspace beside these native files."""
        native = [(place.name, packed.digest) for place, packed in packs.items() if place.layer == NATIVE]
        with suppress(Damage):
            key = catalog.newest(self._db, capture.adapter, capture.session_id)
            if key and manifest.workspace_content(self._db, key) and not verify.is_damaged(self._db, key):
                kept = manifest.proven(self._db, key)[NATIVE]
                return key if native == [(name, file.digest) for name, file in kept.items()] else None
        return None

    def _previous_files(self, adapter: str, session_id: str) -> Manifest:
        if not self._db.exists() or not self._incremental:
            return {}
        with suppress(Damage), self._db.reading():  # damage to the past must not stop a capture
            if (key := catalog.newest(self._db, adapter, session_id)) and not verify.is_damaged(self._db, key):
                return manifest.load(self._db, key)
        return {}

    def _pack(self, packer: Packer, name: str, opener: Opener, before: Content | None) -> Packed:
        for _ in range(_ATTEMPTS):
            with suppress(Shrank), opener() as file:
                source = Source(file)
                if before and not source.skip_known(before.length, before.digest):
                    source.skip_common(self._db, before.stream)
                parent = before.stream if before else None
                return self._pack_rest(packer, source, parent)
        raise DshError(f"{name} shrank each time it was read.", hint="Try again when its agent is idle.")

    def _pack_rest(self, packer: Packer, source: Source, parent: int | None) -> Packed:
        opening, like, tail = None, None, packer.tail(source, parent)
        if self._compression and self._incremental and source.size - source.position:
            opening = source.opening()
            like = delta.for_file(self._db, opening, parent, source.position)
        if tail and tail.base is not None:  # packed anew, it would lose its base
            tail = None
        packed = packer.pack(source, parent, tail, like=like)
        based = any(extent.base is not None for extent, _, _ in packed.extents)
        return packed if based else packed._replace(opening=opening)
