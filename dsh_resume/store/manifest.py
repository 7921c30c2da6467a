"""Stores and loads a snapshot's manifest, which is its list of files, and computes the snapshot's id from it.

A row of the table `entry` lists one file for a whole run of its session's snapshots, so only changes add rows.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from dsh_resume.store import rows
from dsh_resume.store.db import Database
from dsh_resume.store.model import LAYERS, NATIVE, Damage
from dsh_resume.store.pack import Packed, Packer

_OPEN_ENDED = 1 << 62  # the `until` of the entries of a session's newest snapshot


class SessionKey(NamedTuple):
    """A session as the rows refer to it: by the value ids of its session id and of its adapter's name."""

    session: int
    adapter: int


class SnapshotKey(NamedTuple):
    """A snapshot as the rows refer to it: by its session and its `seq`."""

    session: int
    adapter: int
    seq: int

    @classmethod
    def of(cls, row: rows.SnapshotRow) -> Self:
        return cls(row.session, row.adapter, row.seq)

    @property
    def session_key(self) -> SessionKey:
        return SessionKey(self.session, self.adapter)


class FileKey(NamedTuple):
    """The layer, name and mode of one file of a snapshot."""

    layer: str
    name: str
    mode: int | None = None


class Content(NamedTuple):
    """A stored file, whose bytes are the first `length` of a stream."""

    id: int
    stream: int
    length: int
    digest: bytes
    mode: int | None


Manifest = dict[str, dict[str, Content]]  # by layer, then by name


def snapshot_id(adapter: str, session_id: str, digests: Iterable[tuple[FileKey, bytes]]) -> str:
    """Return the id of the snapshot with these files. Other machines compute the same, so no release may change it."""
    fields = [rows.to_bytes(adapter), rows.to_bytes(session_id)]
    for (layer, name, mode), digest in digests:
        label = layer if mode is None else f"{layer} {mode:o}"
        fields += [label.encode(), rows.to_bytes(name), digest]
    return hash_fields(fields).hex()


def ir_alone_id(adapter: str, session_id: str, head: bytes, nodes: bytes) -> str:
    """Return the id of a snapshot that holds only an IR, given the SHA-256 of the IR's head and of its nodes."""
    return snapshot_id(adapter, session_id, [(FileKey("ir", "head"), head), (FileKey("ir", "nodes"), nodes)])


def hash_fields(fields: Iterable[bytes]) -> bytes:
    """Return the first 16 bytes of the SHA-256 of the fields, each preceded by its length."""
    return hashlib.sha256(b"".join(len(field).to_bytes(4) + field for field in fields)).digest()[:16]


def load(db: Database, key: SnapshotKey) -> Manifest:
    """Return a snapshot's manifest without verifying it."""
    return {layer: _load_layer(db, key, number) for number, layer in enumerate(LAYERS)}


def load_verified(db: Database, key: SnapshotKey) -> Manifest:
    """Return a snapshot's manifest, verified against its id."""
    row = rows.load(db, key.seq)
    if not row.files:  # It holds only an IR, although the entries of its neighbours may span its seq.
        return {layer: {} for layer in LAYERS}
    layers = load(db, key)
    digests = (
        (FileKey(layer, name, file.mode), file.digest)
        for layer, files in layers.items()
        for name, file in files.items()
    )
    if snapshot_id(rows.load_text(db, row.adapter), rows.load_text(db, row.session), digests) != row.id.hex():
        raise Damage("its list of files does not match its id")
    return layers


def native_files(db: Database, key: SnapshotKey) -> list[Content]:
    """Return the agent's own files from the verified manifest, the main one first."""
    return list(load_verified(db, key)[NATIVE].values())


def workspace_digest(db: Database, key: SnapshotKey) -> bytes | None:
    """Return the digest of the workspace layer's first file, which describes the others, if there is that layer."""
    row = db.one(
        "SELECT digest FROM entry JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3 AND layer = ?4 AND follows = ?5",
        *key,
        LAYERS.index("workspace"),
        rows.NONE,
    )
    return row[0] if row else None


def find_content(db: Database, digest: bytes) -> Content | None:
    """Return the newest content with this SHA-256 that is not flagged as damaged."""
    row = db.one(
        "SELECT id, stream, length, digest, NULL FROM content WHERE substr(digest, 1, 3) = ? AND digest = ?"
        " AND NOT EXISTS (SELECT 1 FROM mark WHERE kind = ? AND subject = id) ORDER BY id DESC",
        digest[:3],
        digest,
        rows.DAMAGED_CONTENT,
    )
    return Content(*row) if row else None


def store_content(db: Database, packer: Packer, packed: Packed, *, deduplicate: bool) -> int:
    """Store a packed file, and return its content id. With `deduplicate`, an equal stored file is used instead."""
    if deduplicate and (existing := find_content(db, packed.digest)):
        return existing.id
    return db.insert("INSERT INTO content VALUES (NULL, ?, ?, ?)", packer.store(packed), packed.length, packed.digest)


def store(db: Database, key: SnapshotKey, content_ids: dict[FileKey, int]) -> None:
    """Store the manifest of `key`, which must be its session's newest snapshot.

    An entry that still holds is left alone. The others end at this snapshot, and new entries begin at it.
    """
    where = "session = ? AND adapter = ? AND layer = ? AND until = ?"
    for number, layer in enumerate(LAYERS):
        wanted, follows = set(), rows.NONE
        for file, content_id in content_ids.items():
            if file.layer == layer:
                name = rows.intern_value(db, file.name)
                wanted.add((name, follows, content_id, file.mode))
                follows = name
        scope = (key.session, key.adapter, number, _OPEN_ENDED)
        current = set(db.run(f"SELECT name, follows, content, mode FROM entry WHERE {where}", *scope))
        for name, *_ in current - wanted:
            db.run(f"UPDATE entry SET until = ? WHERE {where} AND name = ?", key.seq, *scope, name)
        for name, *rest in sorted(wanted - current):
            db.run("INSERT INTO entry VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *scope, name, key.seq, *rest)


def _load_layer(db: Database, key: SnapshotKey, layer: int) -> dict[str, Content]:
    """Return one layer's files in order. Each entry names the file that it follows, so a new file renumbers none."""
    entries = db.run(
        "SELECT follows, name, id, stream, length, digest, mode FROM entry JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3 AND layer = ?4",
        *key,
        layer,
    )
    successors = {follows: (name, Content(*content)) for follows, name, *content in entries}
    files = {}
    name = rows.NONE
    while name in successors:
        name, content = successors.pop(name)
        rows.require_integers(content.stream, content.length, 0 if content.mode is None else content.mode)
        if not isinstance(content.digest, bytes):
            raise Damage("a row is garbled")
        files[rows.load_text(db, name)] = content
    return files
