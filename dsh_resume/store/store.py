"""The store's public face."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from dsh_resume.errors import DshError, NotFound
from dsh_resume.store import catalog, events, ir_cache, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.model import (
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
from dsh_resume.store.read import Reading
from dsh_resume.store.write import Writer, places_of

if TYPE_CHECKING:
    from dsh_resume.store.gc import Collector, OriginOf
    from dsh_resume.store.receive import Sharing


class Store:
    """The snapshots in the folder `path`, which the first write creates.

    Any number of processes may use one store, with one `Store` per thread. A write is durable when it returns, and
    leaves nothing when it raises. `timeout` is how many seconds a write waits for another one.
    """

    def __init__(self, path: Path, *, compression: bool = True, incremental: bool = True, timeout: float = 60) -> None:
        self.path = path
        self._db = Database(path, timeout)
        self._reading = Reading(self._db)
        self._writer = Writer(self._db, self._reading, compression=compression, incremental=incremental)
        self.on_unlisted: Callable[[DshError], None] | None = None
        """Told of a damaged snapshot that a list leaves out. Without it, the list fails."""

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
        return self._writer.keep(capture, places_of(files, layers or {}), or_newest)

    def receive(self, capture: Capture, layers: Mapping[str, Iterable[LayerFile]]) -> tuple[Snapshot, bool]:
        """As `keep`, for a capture with an `arrival`, whose id the files must give."""
        further = {layer: files for layer, files in layers.items() if layer != NATIVE}
        native = [(file.name, file.open) for file in layers[NATIVE]]
        return self._writer.keep(capture, places_of(native, further), or_newest=False)

    def is_received(self, snapshot_id: str) -> bool:
        """Whether it came from elsewhere, rather than from an agent on this machine."""
        with self._reading.found(snapshot_id) as key:
            return bool(rows.get_flag(self._db, rows.RECEIVED, key.seq))

    def receive_ir(self, capture: Capture, reader: int, nodes: BinaryIO, head: bytes) -> tuple[Snapshot, bool]:
        """As `receive`, for a snapshot that holds an IR and no files. It shares no bytes with any other."""
        return self._writer.receive_ir(capture, reader, nodes, head)

    def put_ir(self, snapshot_id: str, *, reader: int, nodes: BinaryIO, head: bytes) -> None:
        """Gives a snapshot its IR, replacing any earlier one atomically. `nodes` is read from its start."""
        self._writer.put_ir(snapshot_id, reader, nodes, head)

    def files(self, snapshot_id: str, layer: str = NATIVE) -> list[tuple[str, int, str]]:
        """(name, length, SHA-256 in hex) of each file of a layer, in order."""
        return [
            (name, file.length, file.digest.hex()) for name, file in self._reading.manifest(snapshot_id)[layer].items()
        ]

    def modes(self, snapshot_id: str, layer: str) -> dict[str, int | None]:
        """The mode of each file of a layer, by name."""
        return {name: file.mode for name, file in self._reading.manifest(snapshot_id)[layer].items()}

    def chunks(self, snapshot_id: str, name: str, layer: str = NATIVE) -> Iterator[bytes]:
        """A file's exact bytes. `SnapshotDamaged` can come after some chunks: publish nothing before the end."""
        file = self._reading.manifest(snapshot_id)[layer].get(name)
        if file is None:
            raise NotFound(f"Snapshot {snapshot_id} has no file {name!r}.", hint="`dsh inspect` shows what it holds.")
        return self._reading.verified(snapshot_id, file.stream, file.length, file.digest)

    def observed(self, snapshot_id: str) -> bytes:
        """The `observed` of the capture that first kept this snapshot."""
        with self._reading.found(snapshot_id) as key:
            return rows.load_value(self._db, rows.load(self._db, key.seq).observed)

    def ir_head(self, snapshot_id: str) -> bytes:
        with self._reading.found(snapshot_id) as key:
            return ir_cache.load_head(self._db, self._reading.ir_row(key))

    def ir_nodes(self, snapshot_id: str) -> Iterator[bytes]:
        """The nodes as they were put, in chunks that ignore line ends. Checked as `chunks` are."""
        with self._reading.found(snapshot_id) as key:
            row = self._reading.ir_row(key)
        return self._reading.verified(snapshot_id, row.nodes, row.nodes_length, row.nodes_check)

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
        with self._db.checked(), self._db.reading():
            return catalog.shapes(self._db, adapter, session_id)

    def name(self, snapshot_id: str, name: str, *, move: bool = False) -> list[str]:
        """Returns the ids of the others that had the name. With `move` they lose it; without, nothing changes."""
        db, subject = self._db, bytes.fromhex(snapshot_id)
        with db.checked(snapshot_id), db.writing():
            if catalog.find(db, snapshot_id) is None:
                raise NotFound(f"Snapshot {snapshot_id} has just been removed.", hint="`dsh list` shows the others.")
            others = [key for _, key in events.named_snapshots(db, name) if key != subject]
            if move or not others:
                for key in others:
                    events.record_name(db, key, events.REMOVED, name)
                events.give_name(db, subject, name)
        return [key.hex() for key in others]

    def unname(self, snapshot_id: str, name: str) -> None:
        with self._db.checked(snapshot_id), self._db.writing():
            if name in events.names_of(self._db, subject := bytes.fromhex(snapshot_id)):
                events.record_name(self._db, subject, events.REMOVED, name)

    def folders(self) -> list[str]:
        """The `cwd`s that snapshots have."""
        if not self._db.exists():
            return []
        with self._db.checked(), self._db.reading():
            return catalog.folders(self._db)

    def verify(self, progress: Callable[[int, int], None] = lambda _done, _total: None) -> Checked:
        """Reads and checks everything. Damaged files are stored anew by the next `keep`; a damaged IR is dropped."""
        return verify.verify(self._db, progress)

    def drop_written(self, written: Written) -> None:
        with self._db.writing():
            texts = map(rows.to_bytes, written[:3])
            self._db.run("DELETE FROM written WHERE (adapter, session, path) = (?, ?, ?)", *texts)

    def record_written(self, written: Written) -> None:
        """Replaces any record of the same adapter, session id and path."""
        with self._db.writing():
            texts = map(rows.to_bytes, written[:-1])
            self._db.run("REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", *texts, written.created)

    def written(self) -> list[Written]:
        """Oldest first."""
        if not self._db.exists():
            return []
        with self._db.checked(), self._db.reading():
            found = self._db.run("SELECT * FROM written ORDER BY created").fetchall()
            rows.integers(*(row[-1] for row in found))
            return [Written._make([*map(rows.to_text, texts), created]) for *texts, created in found]

    def upkeep(self, origin_of: "OriginOf") -> "Collector":
        from dsh_resume.store.gc import Collector  # a hook never needs it

        return Collector(self._db, origin_of)

    def sharing(self) -> "Sharing":
        from dsh_resume.store.receive import Sharing

        return Sharing(self._db)

    def _list(self, select: Callable[[Database], list[int]]) -> list[Snapshot]:
        if not self._db.exists():
            return []
        with self._db.checked(), self._db.reading():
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
        with self._db.checked(), self._db.reading():
            for seq in select(self._db):
                try:
                    found += catalog.describe(self._db, [seq])
                except Damage:
                    message = f"A damaged snapshot of the store {self._db.file} is left out."
                    self.on_unlisted(SnapshotDamaged(message, hint="`dsh verify` names it."))
        return found
