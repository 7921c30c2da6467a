"""Defines `Store`, through which the rest of the program uses this package."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from dsh_resume.errors import DshError, NotFound
from dsh_resume.store import catalog, events, ir_cache, recovery, rows, verify
from dsh_resume.store.db import REPAIR_HINT, Database
from dsh_resume.store.model import (
    MANUAL,
    NATIVE,
    AddedSnapshot,
    Capture,
    Damage,
    LayerFile,
    Opener,
    Shape,
    Snapshot,
    SnapshotDamaged,
    StoredSession,
    Verification,
    WrittenSession,
)
from dsh_resume.store.read import VerifyingReader
from dsh_resume.store.receive import Sharing
from dsh_resume.store.watch import ReplacementWatch
from dsh_resume.store.write import Writer, ordered_files

if TYPE_CHECKING:
    from dsh_resume.store.gc import Collector, OriginOf
    from dsh_resume.store.repair import Repairer

_Query = Callable[[Database], list[int]]
"""Selects snapshots, and returns their seqs."""


class Store:
    """Saves and reads the snapshots in the folder `path`, which the first write creates.

    Any number of processes may use one store, with one `Store` for each OS thread. A write is durable when it returns,
    and leaves nothing behind when it raises. `timeout` is how many seconds a write waits for another one.
    """

    def __init__(self, path: Path, *, compression: bool = True, incremental: bool = True, timeout: float = 60) -> None:
        self.path = path
        self._db = recovery.CopiedDatabase(path, timeout)
        self._reader = VerifyingReader(self._db)
        self._writer = Writer(self._db, self._reader, compression=compression, incremental=incremental)
        self._sessions: tuple[object, dict[tuple[str, str], StoredSession]] = None, {}
        self.on_unlisted: Callable[[DshError], None] | None = None
        """Is called for each damaged snapshot that a list leaves out. While it is None, such a list fails instead."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the store's files. The next call opens them again."""
        self._db.close()

    # Saving

    def save(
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
        """Save a session's files, the main one first. Return the snapshot, and whether it existed already.

        An opener may be called more than once, and its errors pass through. Its file must be seekable. The file is
        read up to the size that it had when opened, and then closed. `layers` has the files of the layers `workspace`
        and `handoff`, which count towards the id in the order given.

        If the snapshot exists, it still gets `name` and a higher-ranking trigger, and becomes the `latest`. With
        `or_newest`, the session's newest snapshot counts as this one if it has these `files` and a workspace. Without
        `as_latest`, the snapshot does not replace another as the `latest`.
        """
        capture = Capture(adapter, session_id, title, cwd, updated, observed, trigger, name, as_latest=as_latest)
        return self._writer.save(capture, ordered_files(files, layers or {}), or_newest)

    def confirm(self, snapshot_ids: Iterable[str]) -> list[Snapshot | None]:
        """Do what saving these snapshots again in this order would do, without their files, and return them.

        One that is gone or flagged as damaged gives `None`, and needs a real `save`.
        """
        return self._writer.confirm(snapshot_ids)

    @contextmanager
    def in_haste(self, active: bool = True) -> Iterator[None]:
        """Save new files and IRs for speed in this block. They take more space until they are repacked."""
        before, self._writer.in_haste = self._writer.in_haste, active or self._writer.in_haste
        try:
            yield
        finally:
            self._writer.in_haste = before

    def receive(self, capture: Capture, layers: Mapping[str, Iterable[LayerFile]]) -> tuple[Snapshot, bool]:
        """Save a snapshot from another store, as `save` does. The files must hash to the id in `capture.received`."""
        other_layers = {layer: files for layer, files in layers.items() if layer != NATIVE}
        native_files = [(file.name, file.open) for file in layers[NATIVE]]
        return self._writer.save(capture, ordered_files(native_files, other_layers), or_newest=False)

    def receive_ir(self, capture: Capture, reader: int, nodes: BinaryIO, head: bytes) -> tuple[Snapshot, bool]:
        """Save a snapshot that holds an IR and no files, as `receive` does. It shares no bytes with any other."""
        return self._writer.receive_ir(capture, reader, nodes, head)

    def put_ir(self, snapshot_id: str, *, reader: int, nodes: BinaryIO, head: bytes) -> None:
        """Store a snapshot's IR, atomically replacing any earlier one. `nodes` is read from its start."""
        self._writer.put_ir(snapshot_id, reader, nodes, head)

    # Reading one snapshot

    def files(self, snapshot_id: str, layer: str = NATIVE) -> list[tuple[str, int, str]]:
        """Return the name, length and hex SHA-256 of each file of a layer, in order."""
        files = self._reader.manifest(snapshot_id)[layer]
        return [(name, file.length, file.digest.hex()) for name, file in files.items()]

    def modes(self, snapshot_id: str, layer: str) -> dict[str, int | None]:
        """Return the mode of each file of a layer, by name."""
        return {name: file.mode for name, file in self._reader.manifest(snapshot_id)[layer].items()}

    def chunks(self, snapshot_id: str, name: str, layer: str = NATIVE) -> Iterator[bytes]:
        """Yield a file's exact bytes. `SnapshotDamaged` can follow some chunks, so publish nothing before the end."""
        file = self._reader.manifest(snapshot_id)[layer].get(name)
        if file is None:
            raise NotFound(f"Snapshot {snapshot_id} has no file {name!r}.", hint="`dsh inspect` shows what it holds.")
        return self._reader.chunks(snapshot_id, file.stream, file.length, file.digest)

    def observed(self, snapshot_id: str) -> bytes:
        """Return the `observed` environment of the capture that first saved this snapshot."""
        with self._reader.snapshot(snapshot_id) as key:
            return rows.load_value(self._db, rows.load(self._db, key.seq).observed)

    def last_observed(self, snapshot_id: str) -> Snapshot | None:
        """Return this snapshot or, if its folder was gone by then, the session's last one that still observed it."""
        with self._reader.snapshot(snapshot_id) as key:
            return next(iter(catalog.describe(self._db, catalog.last_observed(self._db, key))), None)

    def is_received(self, snapshot_id: str) -> bool:
        """Return whether a snapshot came from another store, rather than from an agent on this machine."""
        with self._reader.snapshot(snapshot_id) as key:
            return bool(rows.get_flag(self._db, rows.RECEIVED, key.seq))

    def ir_head(self, snapshot_id: str) -> bytes:
        """Return the head of a snapshot's IR, or raise `NotFound` if it has no IR yet."""
        with self._reader.snapshot(snapshot_id) as key:
            return ir_cache.load_head(self._db, self._reader.ir_row(key))

    def ir_nodes(self, snapshot_id: str) -> Iterator[bytes]:
        """Yield the nodes of a snapshot's IR, in chunks that ignore line ends. They are verified as in `chunks`."""
        with self._reader.snapshot(snapshot_id) as key:
            row = self._reader.ir_row(key)
        return self._reader.chunks(snapshot_id, row.nodes, row.nodes_length, row.nodes_check)

    # Finding and listing snapshots

    def get(self, snapshot_id: str) -> Snapshot | None:
        """Return the snapshot with this full id, if there is one."""

        def query(db: Database) -> list[int]:
            key = catalog.find(db, snapshot_id)
            return [key.seq] if key else []

        return next(iter(self._list(query)), None)

    def matching(self, ref: str) -> list[Snapshot]:
        """Return the snapshot with this id, or else those with this name, or else those whose id starts with it.

        The newest comes first. Names go before prefixes, so that a name such as `abc` still works as the store grows.
        """

        def query(db: Database) -> list[int]:
            if key := catalog.find(db, ref):
                return [key.seq]
            seqs = catalog.named(db, ref) or [key.seq for key in catalog.with_prefix(db, ref)]
            return sorted(set(seqs), reverse=True)

        return self._list(query)

    def snapshots(
        self, *, adapter: str | None = None, session_id: str | None = None, limit: int | None = None
    ) -> list[Snapshot]:
        """Return the snapshots that pass every given filter, newest first."""
        return self._list_intact(lambda db: catalog.select(db, adapter, session_id, limit))

    def latest(self) -> Snapshot | None:
        """Return the snapshot that was captured most recently, even if that capture found it unchanged."""
        return next(iter(self._list(catalog.latest)), None)

    def sessions(self, prefix: str = "", *, only: Collection[str] | None = None) -> list[Snapshot]:
        """Return the newest snapshot of each session whose id starts with `prefix`, newest first.

        A caller that knows the ids of those that it wants gives them as `only`, which is quicker.
        """

        def query(db: Database) -> list[int]:
            if only is None:
                return catalog.session_heads(db, prefix)
            return sorted((key.seq for snapshot_id in only if (key := catalog.find(db, snapshot_id))), reverse=True)

        return self._list_intact(query)

    def stored_sessions(self) -> dict[tuple[str, str], StoredSession]:
        """Return every session by its adapter and id. It is much quicker than `sessions`, and verifies nothing."""
        if not self._db.exists():
            return {}
        with self._db.damage_errors(), self._db.reading():
            revision, sessions = self._sessions
            if revision != self._db.revision():  # One command asks several times.
                self._sessions = revision, sessions = self._db.revision(), catalog.stored_sessions(self._db)
            return dict(sessions)

    def forgotten_test(self) -> Callable[[str, str], bool]:
        """Return a function that tells, from an adapter and an id, whether a session is forgotten as of now."""
        subjects: set[bytes] = set()
        if self._db.exists():
            with self._db.damage_errors(), self._db.reading():
                subjects = events.forgotten_sessions(self._db)
        return lambda adapter, session_id: bool(subjects) and events.session_subject(adapter, session_id) in subjects

    def pin(self, snapshot_id: str) -> None:
        """Record that a user has captured this snapshot explicitly."""
        with self._db.damage_errors(snapshot_id), self._db.writing():
            if key := catalog.find(self._db, snapshot_id):
                catalog.pin(self._db, key.seq)

    def since_pin(self, sessions: Collection[tuple[str, str]]) -> tuple[Snapshot | None, list[AddedSnapshot]]:
        """Return the snapshot that was pinned last in these sessions, and those added to them since, oldest first."""
        if not self._db.exists():
            return None, []
        with self._db.damage_errors(), self._db.reading():
            pinned, added = catalog.since_pin(self._db, sessions)
            return next(iter(catalog.describe(self._db, pinned)), None), added

    def shapes(self, adapter: str, session_id: str) -> dict[str, Shape]:
        """Return the shape of each of a session's snapshots that has files, by snapshot id."""
        if not self._db.exists():
            return {}
        with self._db.damage_errors(), self._db.reading():
            return catalog.shapes(self._db, adapter, session_id)

    # Names

    def name(self, snapshot_id: str, name: str, *, move: bool = False) -> list[str]:
        """Give a snapshot a name, and return the ids of the other snapshots that had it.

        With `move`, those lose the name. Without it, nothing changes if there are any.
        """
        db, subject = self._db, bytes.fromhex(snapshot_id)
        with db.damage_errors(snapshot_id), db.writing():
            if catalog.find(db, snapshot_id) is None:
                raise NotFound(f"Snapshot {snapshot_id} has just been removed.", hint="`dsh list` shows the others.")
            others = [holder for _, holder in events.named_snapshots(db, name) if holder != subject]
            if move or not others:
                for other in others:
                    events.remove_name(db, other, name)
                events.give_name(db, subject, name)
        return [other.hex() for other in others]

    def unname(self, snapshot_id: str, name: str) -> None:
        """Remove a name from a snapshot, if it has that name."""
        with self._db.damage_errors(snapshot_id), self._db.writing():
            subject = bytes.fromhex(snapshot_id)
            if name in events.names_of(self._db, subject):
                events.remove_name(self._db, subject, name)

    # Sessions that a restore wrote

    def written(self) -> list[WrittenSession]:
        """Return the sessions that restores wrote, oldest first."""
        if not self._db.exists():
            return []
        with self._db.damage_errors(), self._db.reading():
            records = self._db.run("SELECT * FROM written ORDER BY created").fetchall()
            rows.require_integers(*(created for *_, created in records))
            return [WrittenSession._make([*map(rows.to_text, texts), created]) for *texts, created in records]

    def record_written(self, written: WrittenSession) -> None:
        """Record a session that a restore wrote, replacing any record of the same adapter, session id and path."""
        texts = (written.adapter, written.session_id, written.path, written.origin, written.digest)
        with self._db.writing():
            self._db.run("REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", *map(rows.to_bytes, texts), written.created)

    def drop_written(self, written: WrittenSession) -> None:
        """Delete the record of a session that a restore wrote."""
        texts = (written.adapter, written.session_id, written.path)
        with self._db.writing():
            self._db.run("DELETE FROM written WHERE (adapter, session, path) = (?, ?, ?)", *map(rows.to_bytes, texts))

    # The whole store

    def verify(self, progress: Callable[[int, int], None] = lambda _done, _total: None) -> Verification:
        """Read and verify everything. A damaged IR is dropped, and the next `save` stores damaged files anew."""
        return verify.verify(self._db, progress)

    def collector(self, origin_of: "OriginOf") -> "Collector":
        """Return the garbage collector, which prunes, forgets and repacks."""
        from dsh_resume.store.gc import Collector  # Saving a snapshot never needs it.

        return Collector(self._db, origin_of)

    def repairer(self) -> "Repairer":
        """Return the means to rebuild a damaged store, and to heal its snapshots."""
        from dsh_resume.store.repair import Repairer

        self._reader.clear_cache()
        return Repairer(self._db, self._reader)

    def damaged_ids(self) -> set[str]:
        """Return the ids of the snapshots that failed the last verification, and have not been healed since."""
        if not self._db.exists():
            return set()
        query = "SELECT lower(hex(id)) FROM mark CROSS JOIN snapshot ON seq = subject WHERE kind = ?"
        with self._db.reading():
            return {snapshot_id for (snapshot_id,) in self._db.run(query, rows.DAMAGED_SNAPSHOT)}

    def verify_damaged(self) -> set[str]:
        """Verify only the snapshots that failed the last verification, and return the ids of those that still do."""
        if self.damaged_ids():
            verify.verify(self._db, lambda _done, _total: None, only_flagged=True)
        return self.damaged_ids()

    def folders_set_aside(self) -> list[Path]:
        """Return the folders with the files that a repair or a new store has displaced. No erasure reaches those."""
        return self._db.folders_set_aside()

    def replacement_watch(self) -> ReplacementWatch:
        """Return a watch that tells when another file takes the place of this store's."""
        return ReplacementWatch(self._db)

    def sharing(self) -> Sharing:
        """Return the access to events and contents that a push or a pull needs."""
        return Sharing(self._db)

    def _list(self, query: _Query) -> list[Snapshot]:
        """Return the snapshots that `query` selects, and fail if one of them is damaged."""
        if not self._db.exists():
            return []
        with self._db.damage_errors(), self._db.reading():
            return catalog.describe(self._db, query(self._db))

    def _list_intact(self, query: _Query) -> list[Snapshot]:
        """Return the snapshots that `query` selects. Damaged ones go to `on_unlisted` instead, if that is set."""
        if not self._db.exists():  # A file that cannot be opened fails here, since there is nothing to leave out.
            return []
        try:
            return self._list(query)
        except SnapshotDamaged:
            if self.on_unlisted is None:
                raise
        snapshots = []
        with self._db.damage_errors(), self._db.reading():
            for seq in query(self._db):
                try:
                    snapshots += catalog.describe(self._db, [seq])
                except Damage:
                    message = f"A damaged snapshot of the store {self._db.file} is left out."
                    self.on_unlisted(SnapshotDamaged(message, hint=REPAIR_HINT))
        return snapshots
