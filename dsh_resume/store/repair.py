"""Repairs a damaged store: rebuilds its file, heals snapshots from any copy of their bytes, and removes the rest."""

import hashlib
import io
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store import catalog, events, manifest, rebuild, receive, recovery, rows, verify
from dsh_resume.store.db import Database
from dsh_resume.store.extents import CHUNK, Extent, Unpacker, decompress_start
from dsh_resume.store.gc import SessionName, session_name, sweep_unused
from dsh_resume.store.manifest import FileKey, SessionKey, SnapshotKey
from dsh_resume.store.model import NATIVE, Capture, Damage, Gaps, Opener, ReceivedSnapshot, Snapshot, Verification
from dsh_resume.store.pack import FileShrank, InputFile, Packer
from dsh_resume.store.read import VerifyingReader
from dsh_resume.system.locks import file_lock
from dsh_resume.system.spool import Spool

_DAMAGED_CONTENTS = f"FROM mark CROSS JOIN content ON id = subject WHERE kind = '{rows.DAMAGED_CONTENT}'"
_DAMAGED_SNAPSHOTS = f"""SELECT lower(hex(id)), session, adapter, seq FROM mark CROSS JOIN snapshot ON seq = subject
    WHERE kind = '{rows.DAMAGED_SNAPSHOT}' ORDER BY seq"""


class _Wanted(NamedTuple):
    """A damaged content, which any bytes of this length and SHA-256 heal."""

    length: int
    digest: bytes
    id: int


class Unlisted(NamedTuple):
    """The bytes of a stream that no snapshot lists in full. `name` is that of a main file that begins them, if any."""

    file: BinaryIO
    name: str | None


class Removed(NamedTuple):
    """A snapshot that nothing has healed. `partial` is the id of one with those of its files that are intact."""

    id: str
    snapshot: Snapshot | None  # None if even its description is lost
    partial: str | None


class _IntactPart(NamedTuple):
    """What is left of a damaged snapshot whose main file is intact."""

    id: str
    capture: Capture
    content_ids: dict[FileKey, int]
    was_received: bool


class Repairer:
    """Carries out the steps of a repair, in the order of its methods. Each is safe to kill."""

    def __init__(self, db: Database, reader: VerifyingReader) -> None:
        self._db, self._reader = db, reader

    def check(self, progress: Callable[[int, int], None]) -> Verification:
        """Verify the store without writing to it, so that a damaged file is kept as it was found."""
        self._db.close()
        with closing(Database(self._db.folder, self._db.timeout)) as db:
            return verify.verify(db, progress, record=False)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other repairs out for the length of the block."""
        with ExitStack() as stack:
            with self._db.system_errors():
                try:
                    stack.enter_context(file_lock(self._db.folder / "repair.lock", timeout=0))
                except TimeoutError as error:
                    raise DshError(f"Another process is repairing {self._db.file}.", hint="Wait for it.") from error
            yield

    def rebuild(self, adapters: Collection[str], progress: Callable[[int, int], None]) -> Path:
        """Replace the file with a sound one that has all readable rows. Return the folder that keeps the old one."""
        kept = rebuild.rebuild(self._db, adapters, progress)
        self._reader.clear_cache()
        with self._db.damage_errors(), self._db.writing():
            self._remove_forgotten()
        return kept

    def gaps(self) -> Gaps:
        """Return what the rebuilt file may lack, beyond the snapshots that it lists as damaged."""
        with self._db.reading():
            return Gaps(rows.get_flag(self._db, rows.REPAIRING) & (Gaps.CATALOG | Gaps.DELETIONS))

    def known_sessions(self) -> set[SessionName]:
        """Return the sessions that any row still names, even if none of their snapshots is listed."""
        db = self._db
        query = "SELECT session, adapter FROM snapshot UNION SELECT session, adapter FROM entry"
        with db.damage_errors(), db.reading():
            return {session_name(db, SessionKey(*key)) for key in db.run(query).fetchall()}

    def heal_from_remains(self) -> None:
        """Heal the files that end before the damage in a frame, which as a whole fails its checksum."""
        db = self._db
        with db.reading():
            streams = db.run(f"SELECT stream, max(length) {_DAMAGED_CONTENTS} GROUP BY stream").fetchall()
        for stream, length in streams:
            with db.system_errors(), closing(Spool(_remains(db, stream, length), folder=lambda: db.folder)) as spool:
                self._heal(spool.open, self._wanted("stream = ?", stream))

    def heal(self, session: SessionName, opener: Opener) -> None:
        """Heal each of a session's damaged files that this file begins with."""
        with self._db.reading():
            key = rows.find_value(self._db, session.session_id), rows.find_value(self._db, session.adapter)
        self._heal(opener, self._wanted("id IN (SELECT content FROM entry WHERE session = ? AND adapter = ?)", *key))

    def unlisted(self) -> Iterator[Unlisted]:
        """Yield the intact bytes of each stream that goes beyond all intact files and IRs, newest first."""
        db = self._db
        listed: dict[int, int] = {}
        names: dict[int, str] = {}
        with db.damage_errors(), db.reading():
            for key in map(SnapshotKey._make, db.run("SELECT session, adapter, seq FROM snapshot").fetchall()):
                row = rows.load(db, key.seq)
                listed[row.nodes] = 1 << 62
                with suppress(Damage):
                    layers = manifest.load_verified(db, key).values()
                    for position, (name, file) in enumerate(item for files in layers for item in files.items()):
                        listed[file.stream] = max(listed.get(file.stream, 0), file.length)
                        if position == 0:
                            names[file.stream] = name
            streams = db.run("SELECT id, length FROM stream ORDER BY id DESC").fetchall()
        for stream, length in streams:
            if length > listed.get(stream, 0):
                try:
                    with db.system_errors():
                        spool = Spool(Unpacker(db).chunks(stream, length), folder=lambda: db.folder)
                except Damage:
                    continue
                with closing(spool):
                    yield Unlisted(spool.open(), names.get(stream))

    def finish(self) -> list[Removed]:
        """Remove the snapshots that are still flagged as damaged, and all bytes that no other uses.

        No deletion is recorded, and their names stay, so they can still come back from another machine. If one's main
        file is intact, a new snapshot without the damaged files takes its place.
        """
        db = self._db
        with db.damage_errors(), db.writing():
            keys = {snapshot_id: SnapshotKey(*key) for snapshot_id, *key in db.run(_DAMAGED_SNAPSHOTS).fetchall()}
            snapshots = {snapshot_id: _describe(db, key) for snapshot_id, key in keys.items()}
            parts: dict[str, _IntactPart] = {}
            for snapshot_id, snapshot in snapshots.items():
                if snapshot and (part := _intact_part(db, keys[snapshot_id], snapshot, parts)):
                    parts[snapshot_id] = part
            self._remove(keys.values())
            for session in db.run("SELECT DISTINCT session, adapter FROM entry").fetchall():
                catalog.remove(db, SessionKey(*session), ())
            db.run("DELETE FROM entry WHERE coalesce(content, 0) NOT IN (SELECT id FROM content)")
            added = {snapshot_id: part.id for snapshot_id, part in parts.items() if _add(db, part)}
            sweep_unused(db, erase=True)
            flags = rows.DAMAGED_SNAPSHOT, rows.DAMAGED_CONTENT, rows.REPAIRING
            db.run("DELETE FROM mark WHERE kind IN (?, ?, ?)", *flags)
        self._reader.clear_cache()
        recovery.compact(db)
        return [Removed(snapshot_id, snapshot, added.get(snapshot_id)) for snapshot_id, snapshot in snapshots.items()]

    def _remove_forgotten(self) -> None:
        """Remove what is forgotten, but was listed by a stale page or by an outdated recovery file."""
        db = self._db
        forgotten = []
        for *key, snapshot_id in db.run("SELECT session, adapter, seq, id FROM snapshot").fetchall():
            subjects = snapshot_id, events.session_subject(*session_name(db, SessionKey(*key[:2])))
            if any(events.is_forgotten(db, subject) for subject in subjects):
                forgotten.append(SnapshotKey(*key))
        self._remove(forgotten)

    def _remove(self, keys: Collection[SnapshotKey]) -> None:
        seqs = {key.seq for key in keys}
        for session in {key.session_key for key in keys}:
            catalog.remove(self._db, session, seqs)

    def _wanted(self, condition: str, *parameters: object) -> list[_Wanted]:
        """Return the damaged contents that meet a condition, shortest first."""
        query = f"SELECT length, digest, id {_DAMAGED_CONTENTS} AND length >= 0 AND {condition} ORDER BY length"
        with self._db.reading():
            return [_Wanted(*row) for row in self._db.run(query, *parameters)]

    def _heal(self, opener: Opener, wanted: list[_Wanted]) -> None:
        """Store as much of a file as the wanted contents begin with, and not a byte more, as a stream of its own."""
        if not wanted:
            return
        db = self._db
        with opener() as file, suppress(FileShrank), closing(Packer(db, compression=True)) as packer:
            found = list(_beginnings(file, wanted))
            if not found:
                return
            source = InputFile(file)
            source.size = found[-1].length
            packed = packer.pack(source, parent=None, tail=None)
            if packed.digest == found[-1].digest:  # Otherwise the file has just been rewritten.
                with db.damage_errors(), db.writing():
                    stream = packer.store(packed)
                    for content in found:
                        if rows.has_flag(db, rows.DAMAGED_CONTENT, content.id):
                            verify.move_content(db, content.id, stream)
        self._reader.clear_cache()


def _describe(db: Database, key: SnapshotKey) -> Snapshot | None:
    with suppress(Damage):
        return catalog.describe(db, [key.seq])[0]
    return None


def _intact_part(
    db: Database, key: SnapshotKey, snapshot: Snapshot, earlier: dict[str, _IntactPart]
) -> _IntactPart | None:
    """Return a snapshot without its damaged native files, and without any other layer that has a damaged file."""
    try:
        layers, observed = manifest.load_verified(db, key), rows.load_value(db, rows.load(db, key.seq).observed)
    except Damage:
        return None
    damaged = {file.id for files in layers.values() for file in files.values()}
    damaged = {content_id for content_id in damaged if rows.has_flag(db, rows.DAMAGED_CONTENT, content_id)}
    if not damaged or next(iter(layers[NATIVE].values())).id in damaged:
        return None
    intact = {
        FileKey(layer, name, file.mode): file
        for layer, files in layers.items()
        if layer == NATIVE or damaged.isdisjoint(file.id for file in files.values())
        for name, file in files.items()
        if file.id not in damaged
    }
    adapter, session_id, parent = snapshot.adapter, snapshot.session_id, snapshot.parent
    new_id = manifest.snapshot_id(adapter, session_id, ((name, file.digest) for name, file in intact.items()))
    place = ReceivedSnapshot(new_id, snapshot.created, earlier[parent].id if parent in earlier else parent, (), False)
    details = snapshot.title, snapshot.cwd, snapshot.updated, observed, snapshot.trigger
    capture = Capture(adapter, session_id, *details, name=None, received=place)
    content_ids = {name: file.id for name, file in intact.items()}
    return _IntactPart(new_id, capture, content_ids, rows.has_flag(db, rows.RECEIVED, key.seq))


def _add(db: Database, part: _IntactPart) -> bool:
    """Sort a new snapshot in by its time, as one from another store would be. Return False if it is forgotten."""
    if catalog.find(db, part.id):
        return True
    try:
        key = catalog.add(db, part.id, part.capture, file_count=len(part.content_ids))
    except events.Forgotten:
        return False
    manifest.store(db, key, part.content_ids)
    assert part.capture.received is not None
    receive.record_received(db, key, part.capture.received)
    if not part.was_received:
        rows.drop_flag(db, rows.RECEIVED, key.seq)
    return True


def _beginnings(file: BinaryIO, wanted: list[_Wanted]) -> Iterator[_Wanted]:
    """Yield those of the contents, which are in order of length, that the file begins with."""
    file.seek(0, io.SEEK_SET)
    sha, position = hashlib.sha256(), 0
    for content in wanted:
        while position < content.length and (data := file.read(min(CHUNK, content.length - position))):
            sha.update(data)
            position += len(data)
        if sha.digest() == content.digest:
            yield content


class _PartialUnpacker(Unpacker):
    """Remembers where decoding failed, and what the damaged frame gave up to there."""

    remains: tuple[int, bytes] = (0, b"")

    def _decode(self, extent: Extent, frame: object, history: bytes) -> bytes:
        try:
            return super()._decode(extent, frame, history)
        except Damage:
            if isinstance(frame, bytes):
                dictionary = self._base_bytes(extent) + history
                start = frame if extent.crc is not None else decompress_start(frame, dictionary, extent.length)
                self.remains = extent.start, start
            raise


def _remains(db: Database, stream: int, length: int) -> Iterator[bytes]:
    """Yield the bytes of a stream up to its first damage, or perhaps beyond. They are not verified."""
    unpacker = _PartialUnpacker(db)
    with suppress(Damage):
        for _ in unpacker.chunks(stream, length):
            pass
    start, data = unpacker.remains
    with suppress(Damage):
        yield from Unpacker(db).chunks(stream, start if data else 0)
        yield data
