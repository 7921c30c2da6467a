"""What the store takes, gives and raises."""

import time
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from dsh_resume.errors import DshError

MANUAL = "manual"
MID_TURN = "mid-turn"  # the automatic trigger whose snapshots are pruned first
TURN_END = "turn-end"
NATIVE = "native"  # the layer of the agent's own files
LAYERS = (NATIVE, "workspace", "handoff")  # part of the format: `entry.layer` is the index, so append only

Opener = Callable[[], BinaryIO]


def now() -> int:
    """Milliseconds since the epoch, as all the store's times are."""
    return time.time_ns() // 1_000_000


class LayerFile(NamedTuple):
    """A file of a layer. The store keeps and proves its `mode`, and gives it no meaning."""

    name: str
    open: Opener
    mode: int | None = None


class Snapshot(NamedTuple):
    """One kept state of a session. Times are milliseconds since the epoch."""

    id: str
    adapter: str
    session_id: str
    parent: str | None  # the session's previous snapshot
    created: int  # when it was kept
    updated: int | None  # the session's last activity
    trigger: str  # "manual", or the name of an automatic one
    names: tuple[str, ...]  # newest last
    title: str
    cwd: str | None
    reader: int | None  # version of the reader that made its IR; None while it has no IR


class Shape(NamedTuple):
    """The length and SHA-256 of a snapshot's main file, and the layers that it has. Not proven against its id."""

    length: int = 0
    digest: bytes = b""
    layers: tuple[str, ...] = ()


class Written(NamedTuple):
    """A session that a restore wrote from the snapshot `origin`."""

    adapter: str
    session_id: str
    path: str
    origin: str
    digest: str
    created: int


class Capture(NamedTuple):
    """What the caller says about a snapshot, apart from its bytes."""

    adapter: str
    session_id: str
    title: str
    cwd: str | None
    updated: int | None
    observed: bytes
    trigger: str
    name: str | None
    arrival: "ReceivedSnapshot | None" = None
    as_latest: bool = True


class ReceivedSnapshot(NamedTuple):
    """What another store says about a snapshot. With `recall`, it comes in even if it was forgotten here."""

    id: str
    created: int
    parent: str | None
    names: tuple[str, ...]
    recall: bool


class Damaged(NamedTuple):
    """A snapshot that fails a check. `intact` is the newest of its session whose files pass."""

    id: str
    adapter: str | None
    session_id: str | None
    cause: str
    ir_only: bool
    intact: str | None


class Checked(NamedTuple):
    """What a check of the whole store found. `structure` is damage to the file that no one snapshot accounts for."""

    snapshots: int
    damaged: list[Damaged]
    structure: list[str]
    unrecorded: str | None = None  # why the store could not remember the damage


class SnapshotDamaged(DshError):
    """What is stored is not what was kept."""

    kind = "damaged"


class Damage(Exception):
    """A failed check. It leaves the package as a `SnapshotDamaged` that says where."""
