"""Defines the values that the store takes and returns, and the errors that it raises."""

import time
from collections.abc import Callable
from enum import IntFlag
from typing import BinaryIO, NamedTuple

from dsh_resume.errors import DshError

MANUAL = "manual"
MID_TURN = "mid-turn"  # the automatic trigger whose snapshots are pruned first
TURN_END = "turn-end"
NATIVE = "native"  # the layer of the agent's own files
LAYERS = (NATIVE, "workspace", "handoff")  # Only append to this: the format stores the index, as `entry.layer`.

Opener = Callable[[], BinaryIO]
"""Opens a seekable file. The store may call it more than once, and closes what it returns."""


class LayerFile(NamedTuple):
    """A file to save in a layer. The store saves and verifies its `mode`, but gives it no meaning."""

    name: str
    open: Opener
    mode: int | None = None


class Snapshot(NamedTuple):
    """One saved state of a session. Times are milliseconds since the epoch."""

    id: str
    adapter: str
    session_id: str
    parent: str | None  # the session's previous snapshot
    created: int  # when it was saved
    updated: int | None  # the session's last activity
    trigger: str  # "manual", or the name of an automatic trigger
    names: tuple[str, ...]  # newest last
    title: str
    cwd: str | None
    reader: int | None  # the version of the reader that made its IR; None while it has no IR


class Shape(NamedTuple):
    """The length and SHA-256 of a snapshot's main file, and the layers that it has, not verified against its id."""

    length: int = 0
    digest: bytes = b""
    layers: tuple[str, ...] = ()


class StoredSession(NamedTuple):
    """A session as its newest snapshot describes it, not verified. `stamp` changes whenever its snapshots do."""

    newest: str
    stamp: str
    title: str
    cwd: str | None
    has_ir: bool
    received: bool


class AddedSnapshot(NamedTuple):
    """A snapshot that was added after the last explicit capture, not verified."""

    id: str
    adapter: str
    session_id: str
    updated: int
    created: int
    received: bool


class WrittenSession(NamedTuple):
    """A session that a restore wrote from the snapshot `origin`."""

    adapter: str
    session_id: str
    path: str
    origin: str
    digest: str
    created: int


class ReceivedSnapshot(NamedTuple):
    """What another store recorded about a snapshot. With `recall`, it is accepted even if it was forgotten here."""

    id: str
    created: int
    parent: str | None
    names: tuple[str, ...]
    recall: bool


class Capture(NamedTuple):
    """The details of a snapshot to save, apart from its bytes. `received` is set if it comes from another store."""

    adapter: str
    session_id: str
    title: str
    cwd: str | None
    updated: int | None
    observed: bytes
    trigger: str
    name: str | None
    received: ReceivedSnapshot | None = None
    as_latest: bool = True


class DamageReport(NamedTuple):
    """The report on a snapshot that failed verification."""

    id: str
    adapter: str | None  # None if it cannot be read; so is `session_id`
    session_id: str | None
    cause: str
    ir_only: bool  # Its files are intact, so its IR can be made again.
    intact: str | None  # the newest snapshot of its session whose files are intact


class Verification(NamedTuple):
    """The result of verifying the whole store."""

    snapshots: int
    damaged: list[DamageReport]
    structure: list[str]  # damage to the file that no single snapshot accounts for
    unrecorded: str | None = None  # why the damage could not be flagged in the store


class Gaps(IntFlag):
    """What a rebuilt store may lack, beyond the snapshots that it lists as damaged."""

    NONE = 0
    CATALOG = 1  # It may have had snapshots that it no longer lists.
    DELETIONS = 2  # It may no longer know of all names, or of all that was forgotten.


class SnapshotDamaged(DshError):
    """The stored data differs from what was saved."""

    kind = "damaged"


class StoreDenied(DshError):
    """The store is read-only, or access to it is denied."""


class Damage(Exception):
    """A check failed. Before it leaves this package, it becomes a `SnapshotDamaged` that says where."""


def now() -> int:
    """Return the time in milliseconds since the epoch, which is the unit of all the store's times."""
    return time.time_ns() // 1_000_000
