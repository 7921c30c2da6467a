"""Snapshots of named byte streams in one SQLite file. Knows no agent; `docs/store.md` gives the format.

This package is on a hook's path, so it imports nothing slow.
"""

from dsh_resume.store.model import LayerFile, Snapshot, SnapshotDamaged, Written
from dsh_resume.store.store import Store

__all__ = ["LayerFile", "Snapshot", "SnapshotDamaged", "Store", "Written"]
