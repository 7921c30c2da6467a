"""A snapshot's files. An entry holds for a run of its session's snapshots, so only changes add rows."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from dsh_resume.store import rows
from dsh_resume.store.db import Database
from dsh_resume.store.model import LAYERS, NATIVE, Damage
from dsh_resume.store.pack import Packed, Packer

_OPEN = 1 << 62  # `until` of the entries of a session's newest snapshot


class Key(NamedTuple):
    """Where a snapshot's rows are."""

    session: int
    adapter: int
    seq: int


class Content(NamedTuple):
    """Known bytes: the first `length` of a stream."""

    id: int
    stream: int
    length: int
    digest: bytes
    mode: int | None


class FileKey(NamedTuple):
    """Which file of a snapshot, and its mode."""

    layer: str
    name: str
    mode: int | None = None


Manifest = dict[str, dict[str, Content]]  # by layer, then by name


def snapshot_id(adapter: str, session_id: str, digests: Iterable[tuple[FileKey, bytes]]) -> str:
    """Part of the format: other machines compute the same id, and no release may change it."""
    fields = [rows.to_bytes(adapter), rows.to_bytes(session_id)]
    for (layer, name, mode), digest in digests:
        fields += [(layer if mode is None else f"{layer} {mode:o}").encode(), rows.to_bytes(name), digest]
    return hash_of(fields).hex()


def ir_alone_id(adapter: str, session_id: str, head: bytes, nodes: bytes) -> str:
    """The id of a snapshot without files, given the SHA-256 of its IR's head and of its nodes."""
    return snapshot_id(adapter, session_id, [(FileKey("ir", "head"), head), (FileKey("ir", "nodes"), nodes)])


def hash_of(fields: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(len(field).to_bytes(4) + field for field in fields)).digest()[:16]


def load(db: Database, key: Key) -> Manifest:
    return {layer: _load_layer(db, key, number) for number, layer in enumerate(LAYERS)}


def _load_layer(db: Database, key: Key, layer: int) -> dict[str, Content]:
    """In order. Each entry names the one it follows, so a new file renumbers none."""
    entries = db.run(
        "SELECT follows, name, id, stream, length, digest, mode FROM entry JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3 AND layer = ?4",
        *key,
        layer,
    )
    following = {follows: (name, Content(*content)) for follows, name, *content in entries}
    files = {}
    name = rows.NONE
    while name in following:
        name, content = following.pop(name)
        rows.integers(content.stream, content.length, 0 if content.mode is None else content.mode)
        if not isinstance(content.digest, bytes):
            raise Damage("a row is garbled")
        files[rows.text_value(db, name)] = content
    return files


def proven(db: Database, key: Key) -> Manifest:
    """As `load`, checked against the snapshot's id. An IR alone has no files, whatever entries span it."""
    row = rows.load(db, key.seq)
    if not row.files:
        return {layer: {} for layer in LAYERS}
    layers = load(db, key)
    digests = (
        (FileKey(layer, name, file.mode), file.digest)
        for layer, files in layers.items()
        for name, file in files.items()
    )
    if snapshot_id(rows.text_value(db, row.adapter), rows.text_value(db, row.session), digests) != row.id.hex():
        raise Damage("its list of files does not match its id")
    return layers


def native(db: Database, key: Key) -> list[Content]:
    """The agent's own files, proven, the main one first."""
    return list(proven(db, key)[NATIVE].values())


def workspace_content(db: Database, key: Key) -> bytes | None:
    """The digest of the workspace layer's first file, which describes the others."""
    found = db.one(
        "SELECT digest FROM entry JOIN content ON id = content"
        " WHERE session = ?1 AND adapter = ?2 AND until > ?3 AND since <= ?3 AND layer = ?4 AND follows = ?5",
        *key,
        LAYERS.index("workspace"),
        rows.NONE,
    )
    return found[0] if found else None


def find_content(db: Database, digest: bytes) -> Content | None:
    """The newest with this SHA-256 that is not known to be damaged."""
    row = db.one(
        "SELECT id, stream, length, digest, NULL FROM content WHERE substr(digest, 1, 3) = ? AND digest = ?"
        " AND NOT EXISTS (SELECT 1 FROM mark WHERE kind = ? AND subject = id) ORDER BY id DESC",
        digest[:3],
        digest,
        rows.DAMAGED_CONTENT,
    )
    return Content(*row) if row else None


def store_content(db: Database, packer: Packer, packed: Packed, *, deduplicate: bool) -> int:
    if deduplicate and (known := find_content(db, packed.digest)):
        return known.id
    return db.insert("INSERT INTO content VALUES (NULL, ?, ?, ?)", packer.store(packed), packed.length, packed.digest)


def store(db: Database, key: Key, contents: dict[FileKey, int]) -> None:
    """Makes `contents` the files of `key`, which is its session's newest snapshot."""
    where = "session = ? AND adapter = ? AND layer = ? AND until = ?"
    for number, layer in enumerate(LAYERS):
        wanted, follows = set(), rows.NONE
        for place, content in contents.items():
            if place.layer == layer:
                name = rows.intern_value(db, place.name)
                wanted.add((name, follows, content, place.mode))
                follows = name
        scope = (key.session, key.adapter, number, _OPEN)
        current = set(db.run(f"SELECT name, follows, content, mode FROM entry WHERE {where}", *scope))
        for name, *_ in current - wanted:
            db.run(f"UPDATE entry SET until = ? WHERE {where} AND name = ?", key.seq, *scope, name)
        for name, *rest in sorted(wanted - current):
            db.run("INSERT INTO entry VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *scope, name, key.seq, *rest)
