"""Stores snapshots of named byte streams in one SQLite file. It knows no agent. `docs/formats.md` has the format.

Every hook imports this package, so it must import nothing slow.
"""

from dsh_resume.store.model import LayerFile, Snapshot, SnapshotDamaged, WrittenSession
from dsh_resume.store.store import Store

__all__ = ["LayerFile", "Snapshot", "SnapshotDamaged", "Store", "WrittenSession"]
