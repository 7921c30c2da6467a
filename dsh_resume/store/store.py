"""The store's public face."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Concatenate, ParamSpec, Self, TypeVar

from dsh_resume.errors import DshError, NotFound
from dsh_resume.store import (
    arrivals,
    catalog,
    checking,
    derived,
    healing,
    likeness,
    manifest,
    marks,
    names,
    removal,
    rows,
    values,
)
from dsh_resume.store.database import Database
from dsh_resume.store.manifest import Content, Key, Manifest, Place
from dsh_resume.store.model import (
    LAYERS,
    MANUAL,
    NATIVE,
    Capture,
    Checked,
    Damage,
    LayerFile,
    Opener,
    Shape,
    Snapshot,
    SnapshotDamaged,
    Written,
)
from dsh_resume.store.packing import Packed, Packer, Shrank, Source
from dsh_resume.store.unpacking import Unpacker

if TYPE_CHECKING:
    from dsh_resume.store.retention import OriginOf
    from dsh_resume.store.sharing import Sharing
    from dsh_resume.store.upkeep import Upkeep

_ATTEMPTS = 3
_P = ParamSpec("_P")
_T = TypeVar("_T")


def _again_if_swept(write: Callable[Concatenate["Store", _P], _T]) -> Callable[Concatenate["Store", _P], _T]:
    """A write packs against streams without a lock. If upkeep cuts or removes one meanwhile, it starts over."""

    @wraps(write)
    def attempts(store: "Store", /, *args: _P.args, **options: _P.kwargs) -> _T:
        while True:
            store._sweeps, store._last_manifest = marks.sweeps(store._db), None
            try:
                return write(store, *args, **options)
            except SnapshotDamaged:
                if marks.sweeps(store._db) == store._sweeps:
                    raise

    return attempts


def _places(
    files: Iterable[tuple[str, Opener]], layers: Mapping[str, Iterable[LayerFile | tuple[str, Opener]]]
) -> dict[Place, Opener]:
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
            places[Place(layer, name, mode)] = opener
        if not places:
            raise ValueError("a snapshot needs a file; keep_ir keeps an IR alone")
    return places


class Store:
    """The snapshots in the folder `path`, which the first write creates.

    Any number of processes may use one store, with one `Store` per thread. A write is durable when it returns, and
    leaves nothing when it raises. `timeout` is how many seconds a write waits for another one.
    """

    def __init__(self, path: Path, *, compression: bool = True, incremental: bool = True, timeout: float = 60) -> None:
        self.path = path
        self._db = Database(path, timeout)
        self._compression = compression
        self._incremental = incremental
        self.on_unlisted: Callable[[DshError], None] | None = None
        """Told of a damaged snapshot that a list leaves out. Without it, the list fails."""
        self._last_manifest: tuple[str, Manifest] | None = None
        self._sweeps = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def keep(
        self,
        adapter: str,
        session_id: str,
        files: Iterable[tuple[str, Opener]],
        *,
        title: str,
        cwd: str | None,
        updated: int | None,
        observed: bytes,
        trigger: str = MANUAL,
        name: str | None = None,
        layers: Mapping[str, Iterable[LayerFile | tuple[str, Opener]]] | None = None,
        or_newest: bool = False,
        as_latest: bool = True,
    ) -> tuple[Snapshot, bool]:
        """Keeps the files, the main one first. Returns the snapshot, and whether it existed already.

        An opener may be called more than once. Its seekable file is read up to its size at opening, and closed;
        its errors pass through. An unchanged capture still applies `name` and a higher trigger, and is the `latest`.
        `layers` has the files of `workspace` and `handoff`. They count towards the id, in the order given.
        With `or_newest`, the session's newest snapshot counts as this one if it has these `files` and a workspace.
        Without `as_latest`, it takes no other snapshot's place as the `latest`.
        """
        capture = Capture(adapter, session_id, title, cwd, updated, observed, trigger, name, as_latest=as_latest)
        return self._keep(capture, _places(files, layers or {}), or_newest)

    @_again_if_swept
    def _keep(self, capture: Capture, files: dict[Place, Opener], or_newest: bool) -> tuple[Snapshot, bool]:
        adapter, session_id = capture.adapter, capture.session_id
        db, before = self._db, self._previous_files(adapter, session_id)
        with closing(Packer(db, compression=self._compression)) as packer:
            packs = {
                place: self._pack(packer, place.name, opener, before.get(place.layer, {}).get(place.name))
                for place, opener in files.items()
            }
            id_ = manifest.snapshot_id(adapter, session_id, ((place, p.digest) for place, p in packs.items()))
            arrivals.prove(capture, id_)
            with self._checked(id_), db.writing():
                if or_newest and (key := self._newest_with_workspace(capture, packs)):
                    return catalog.mark_captured(db, key, capture), True
                key = catalog.find(db, id_)
                if key and not capture.arrival:
                    removal.mark_return(db, catalog.newest(db, adapter, session_id), key)
                if key and not healing.is_damaged(db, key):
                    return arrivals.settle(db, key, capture, new=False), True
                self._require_unswept()
                contents = {
                    file: manifest.store_content(db, packer, packed, deduplicate=self._incremental)
                    for file, packed in packs.items()
                }
                healing.mend(db, contents.values())
                self._last_manifest = None
                if not (key and healing.release(db, key)):
                    key = catalog.add(db, id_, capture, len(packs))
                    manifest.store(db, key, contents)
                    return arrivals.settle(db, key, capture, new=True), False
                return arrivals.settle(db, key, capture, new=False), False

    def receive(self, capture: Capture, layers: Mapping[str, Iterable[LayerFile]]) -> tuple[Snapshot, bool]:
        """As `keep`, for a capture with an `arrival`, whose id the files must give."""
        further = {layer: files for layer, files in layers.items() if layer != NATIVE}
        return self._keep(capture, _places([(file.name, file.open) for file in layers[NATIVE]], further), False)

    def is_received(self, snapshot_id: str) -> bool:
        """Whether it came from elsewhere, rather than from an agent on this machine."""
        with self._snapshot(snapshot_id) as key:
            return bool(marks.get(self._db, marks.RECEIVED, key.seq))

    def keep_ir(
        self,
        adapter: str,
        session_id: str,
        *,
        reader: int,
        nodes: BinaryIO,
        head: bytes,
        title: str,
        cwd: str | None,
        updated: int | None,
        observed: bytes,
        trigger: str = MANUAL,
        name: str | None = None,
    ) -> tuple[Snapshot, bool]:
        """As `keep`, for a snapshot that holds an IR and no files. It shares no bytes with any other."""
        capture = Capture(adapter, session_id, title, cwd, updated, observed, trigger, name)
        return self.receive_ir(capture, reader, nodes, head)

    def receive_ir(self, capture: Capture, reader: int, nodes: BinaryIO, head: bytes) -> tuple[Snapshot, bool]:
        """As `receive`, for an IR alone."""
        db = self._db
        with closing(Packer(db, compression=self._compression)) as packer:
            packed = packer.pack(Source(nodes), None, None)
            digests = [(Place("ir", "head"), hashlib.sha256(head).digest()), (Place("ir", "nodes"), packed.digest)]
            id_ = manifest.snapshot_id(capture.adapter, capture.session_id, digests)
            arrivals.prove(capture, id_)
            with self._checked(id_), db.writing():
                if key := catalog.find(db, id_):
                    return arrivals.settle(db, key, capture, new=False), True
                key = catalog.add(db, id_, capture, 0)
                derived.store(db, key, reader, packer.store(packed), packed, derived.store_head(db, head, None))
                return arrivals.settle(db, key, capture, new=True), False

    @_again_if_swept
    def put_ir(self, snapshot_id: str, *, reader: int, nodes: BinaryIO, head: bytes) -> None:
        """Gives a snapshot its IR, replacing any earlier one atomically. `nodes` is read from its start."""
        db = self._db
        with self._snapshot(snapshot_id) as key:
            main = derived.main_file(db, key)
            if main is None:
                raise ValueError("this snapshot is an IR alone, which its id vouches for")
            before = derived.earlier(db, key, reader) if self._incremental else None
        with (
            self._checked(snapshot_id),
            self._unless_gone(snapshot_id),
            closing(Packer(db, compression=self._compression)) as packer,
        ):
            packed = derived.pack(db, packer, nodes, main if self._compression else None, before, reader)
            with db.writing():
                self._require_unswept()
                stored_head = derived.store_head(db, head, before if self._compression else None)
                derived.store(db, key, reader, packer.store(packed), packed, stored_head)

    def files(self, snapshot_id: str, layer: str = NATIVE) -> list[tuple[str, int, str]]:
        """(name, length, SHA-256 in hex) of each file of a layer, in order."""
        return [(name, file.length, file.digest.hex()) for name, file in self._manifest(snapshot_id)[layer].items()]

    def modes(self, snapshot_id: str, layer: str) -> dict[str, int | None]:
        """The mode of each file of a layer, by name."""
        return {name: file.mode for name, file in self._manifest(snapshot_id)[layer].items()}

    def chunks(self, snapshot_id: str, name: str, layer: str = NATIVE) -> Iterator[bytes]:
        """A file's exact bytes. `SnapshotDamaged` can come after some chunks: publish nothing before the end."""
        file = self._manifest(snapshot_id)[layer].get(name)
        if file is None:
            raise NotFound(f"Snapshot {snapshot_id} has no file {name!r}.", hint="`dsh inspect` shows what it holds.")
        return self._verified(snapshot_id, file.stream, file.length, file.digest)

    def observed(self, snapshot_id: str) -> bytes:
        """The `observed` of the capture that first kept this snapshot."""
        with self._snapshot(snapshot_id) as key:
            return values.load(self._db, rows.load(self._db, key.seq).observed)

    def ir_head(self, snapshot_id: str) -> bytes:
        with self._snapshot(snapshot_id) as key:
            return derived.load_head(self._db, self._ir_row(key))

    def ir_nodes(self, snapshot_id: str) -> Iterator[bytes]:
        """The nodes as they were put, in chunks that ignore line ends. Checked as `chunks` are."""
        with self._snapshot(snapshot_id) as key:
            row = self._ir_row(key)
        return self._verified(snapshot_id, row.nodes, row.nodes_length, row.nodes_check)

    def get(self, snapshot_id: str) -> Snapshot | None:
        found = self._list(lambda db: [key.seq] if (key := catalog.find(db, snapshot_id)) else [])
        return found[0] if found else None

    def matching(self, ref: str) -> list[Snapshot]:
        """The snapshot with this id; else those with this name; else those whose id starts with it. Newest first.

        A name such as `abc` must not stop working when the store grows.
        """

        def select(db: Database) -> list[int]:
            if key := catalog.find(db, ref):
                return [key.seq]
            return sorted(
                set(catalog.named(db, ref) or (key.seq for key in catalog.with_prefix(db, ref))), reverse=True
            )

        return self._list(select)

    def snapshots(
        self,
        *,
        adapter: str | None = None,
        session_id: str | None = None,
        cwds: Collection[str] | None = None,
        limit: int | None = None,
    ) -> list[Snapshot]:
        """Those that pass every given filter, newest first."""
        return self._survey(lambda db: catalog.page(db, adapter, session_id, cwds, limit))

    def latest(self, *, cwds: Collection[str] | None = None, adapter: str | None = None) -> Snapshot | None:
        """The one captured most recently, even if that capture found it unchanged."""
        found = self._list(lambda db: catalog.latest(db, adapter, cwds))
        return found[0] if found else None

    def sessions(self, prefix: str = "") -> list[Snapshot]:
        """The newest snapshot of each session whose id starts with `prefix`, newest first."""
        return self._survey(lambda db: catalog.session_heads(db, prefix))

    def shapes(self, adapter: str, session_id: str) -> dict[str, Shape]:
        """Of each snapshot of a session that has files, by id."""
        if not self._db.exists():
            return {}
        with self._checked(), self._db.reading():
            return catalog.shapes(self._db, adapter, session_id)

    def name(self, snapshot_id: str, name: str, *, move: bool = False) -> list[str]:
        """Returns the ids of the others that had the name. With `move` they lose it; without, nothing changes."""
        db, subject = self._db, bytes.fromhex(snapshot_id)
        with self._checked(snapshot_id), db.writing():
            if catalog.find(db, snapshot_id) is None:
                raise NotFound(f"Snapshot {snapshot_id} has just been removed.", hint="`dsh list` shows the others.")
            others = [key for _, key in names.bearers(db, name) if key != subject]
            if move or not others:
                for key in others:
                    names.record(db, key, names.REMOVED, name)
                names.give(db, subject, name)
        return [key.hex() for key in others]

    def unname(self, snapshot_id: str, name: str) -> None:
        with self._checked(snapshot_id), self._db.writing():
            if name in names.of(self._db, subject := bytes.fromhex(snapshot_id)):
                names.record(self._db, subject, names.REMOVED, name)

    def folders(self) -> list[str]:
        """The `cwd`s that snapshots have."""
        if not self._db.exists():
            return []
        with self._checked(), self._db.reading():
            return catalog.folders(self._db)

    def verify(self, progress: Callable[[int, int], None] = lambda _done, _total: None) -> Checked:
        """Reads and checks everything. Damaged files are stored anew by the next `keep`; a damaged IR is dropped."""
        try:
            if not self._db.exists():
                return Checked(0, [], [])
        except SnapshotDamaged as error:
            return Checked(0, [], [str(error.__cause__)])
        checked, faults = checking.check(self._db, progress)
        try:
            with self._db.reading():
                needed = any(faults) or healing.has_marks(self._db)
            if needed:
                with self._db.writing():
                    healing.remember(self._db, faults)
        except DshError as error:
            return checked._replace(unrecorded=error.message if any(faults) else None)
        return checked

    def drop_written(self, written: Written) -> None:
        with self._db.writing():
            texts = map(values.to_bytes, written[:3])
            self._db.run("DELETE FROM written WHERE (adapter, session, path) = (?, ?, ?)", *texts)

    def record_written(self, written: Written) -> None:
        """Replaces any record of the same adapter, session id and path."""
        with self._db.writing():
            texts = map(values.to_bytes, written[:-1])
            self._db.run("REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", *texts, written.created)

    def written(self) -> list[Written]:
        """Oldest first."""
        if not self._db.exists():
            return []
        with self._checked(), self._db.reading():
            found = self._db.run("SELECT * FROM written ORDER BY created").fetchall()
            values.integers(*(row[-1] for row in found))
            return [Written._make([*map(values.to_text, texts), created]) for *texts, created in found]

    def upkeep(self, origin_of: "OriginOf") -> "Upkeep":
        from dsh_resume.store.upkeep import Upkeep  # a hook never needs it

        return Upkeep(self._db, origin_of)

    def sharing(self) -> "Sharing":
        from dsh_resume.store.sharing import Sharing

        return Sharing(self._db)

    def _require_unswept(self) -> None:
        if marks.get(self._db, marks.SWEEPS) != self._sweeps:
            raise Damage("the bytes that it builds on were removed")

    @contextmanager
    def _unless_gone(self, snapshot_id: str) -> Iterator[None]:
        """A snapshot that is pruned or forgotten while in use is not found, rather than damaged."""
        try:
            yield
        except Damage:
            self._last_manifest = None
            with self._snapshot(snapshot_id):
                pass
            raise

    def _newest_with_workspace(self, capture: Capture, packs: dict[Place, Packed]) -> Key | None:
        """The session's newest snapshot, if it is intact and has a workspace beside these native files."""
        native = [(place.name, packed.digest) for place, packed in packs.items() if place.layer == NATIVE]
        with suppress(Damage):
            key = catalog.newest(self._db, capture.adapter, capture.session_id)
            if key and manifest.workspace_content(self._db, key) and not healing.is_damaged(self._db, key):
                kept = manifest.proven(self._db, key)[NATIVE]
                return key if native == [(name, file.digest) for name, file in kept.items()] else None
        return None

    def _previous_files(self, adapter: str, session_id: str) -> Manifest:
        if not self._db.exists() or not self._incremental:
            return {}
        with suppress(Damage), self._db.reading():  # damage to the past must not stop a capture
            if (key := catalog.newest(self._db, adapter, session_id)) and not healing.is_damaged(self._db, key):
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
            like = likeness.for_file(self._db, opening, parent, source.position)
        if tail and tail.base is not None:  # packed anew, it would lose its base
            tail = None
        packed = packer.pack(source, parent, tail, like=like)
        based = any(extent.base is not None for extent, _, _ in packed.extents)
        return packed if based else packed._replace(opening=opening)

    def _manifest(self, snapshot_id: str) -> Manifest:
        """Remembered, or reading each of n files would cost n squared."""
        if self._last_manifest is None or self._last_manifest[0] != snapshot_id:
            with self._snapshot(snapshot_id) as key:
                self._last_manifest = snapshot_id, manifest.proven(self._db, key)
        return self._last_manifest[1]

    def _verified(self, snapshot_id: str, stream: int, length: int, digest: bytes) -> Iterator[bytes]:
        """Holds the last chunk back until the digest is known, for a caller that stops at the length."""
        sha, held = hashlib.sha256(), b""
        with self._checked(snapshot_id), self._unless_gone(snapshot_id):
            for chunk in Unpacker(self._db).chunks(stream, length):
                if held:
                    yield held
                sha.update(held := chunk)
            if not sha.digest().startswith(digest):
                raise Damage("its bytes fail their checksum")
        if held:
            yield held

    def _list(self, select: Callable[[Database], list[int]]) -> list[Snapshot]:
        if not self._db.exists():
            return []
        with self._checked(), self._db.reading():
            return catalog.describe(self._db, select(self._db))

    def _survey(self, select: Callable[[Database], list[int]]) -> list[Snapshot]:
        """As `_list`, where no one snapshot is asked for, so that a damaged one can be left out."""
        if not self._db.exists():  # a file that cannot be opened fails here: there is nothing to leave out
            return []
        try:
            return self._list(select)
        except SnapshotDamaged:
            if self.on_unlisted is None:
                raise
        found = []
        with self._checked(), self._db.reading():
            for seq in select(self._db):
                try:
                    found += catalog.describe(self._db, [seq])
                except Damage:
                    message = f"A damaged snapshot of the store {self._db.file} is left out."
                    self.on_unlisted(SnapshotDamaged(message, hint="`dsh verify` names it."))
        return found

    def _ir_row(self, key: Key) -> rows.Row:
        row = rows.load(self._db, key.seq)
        if row.reader is None:
            raise NotFound(f"Snapshot {row.id.hex()} has no IR yet.", hint="`dsh inspect` makes it.")
        return row

    @contextmanager
    def _snapshot(self, snapshot_id: str) -> Iterator[Key]:
        if self._db.exists():
            with self._checked(snapshot_id), self._db.reading():
                if key := catalog.find(self._db, snapshot_id):
                    yield key
                    return
        raise NotFound(f"The store {self.path} has no snapshot {snapshot_id}.", hint="`dsh list` shows those it has.")

    @contextmanager
    def _checked(self, snapshot_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except Damage as damage:
            raise self._db.damaged(damage, snapshot_id) from damage
