"""Tells a process that runs for long when the store has been moved away, repaired or put back from a backup."""

from contextlib import closing, suppress

from dsh_resume.errors import DshError
from dsh_resume.store import rows
from dsh_resume.store.db import Database
from dsh_resume.store.model import Damage


class ReplacementWatch:
    """Remembers which file the store was, and how far it had come. It reads the store only when that has changed."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._identity: tuple[int, int] | None = None
        self._modified: object = None
        self._next_seq = 0
        self._newest: tuple[int, bytes] = (0, b"")
        self._replaced = False
        self.was_replaced()
        db.close()

    def was_replaced(self) -> bool:
        """Return whether the watched store is gone. A copy over its file counts if it is not a later state."""
        with suppress(OSError, DshError, Damage):  # Whoever uses a store that cannot be read reports that.
            self._replaced = self._replaced or self._is_another_file() or self._has_gone_back()
        return self._replaced

    def release(self) -> None:
        """If the store is open, note its state and close it, which empties its log into its file.

        The file alone can then be moved or overwritten. With a log beside it, that would damage both stores.
        """
        if self._db.is_open:
            self.was_replaced()
            self._db.close()

    def _is_another_file(self) -> bool:
        previous, self._identity = self._identity, self._db.identity()
        return previous not in (None, self._identity)

    def _has_gone_back(self) -> bool:
        db = Database(self._db.folder, self._db.timeout)  # An open connection would answer from its cache.
        statuses = [file.stat() for file in (db.file, db.log) if file.exists()]
        modified = [(status.st_ctime_ns, status.st_mtime_ns, status.st_size) for status in statuses if status.st_size]
        if modified == self._modified or not db.exists():
            return False
        with closing(db), db.reading():
            next_seq, newest = self._next_seq, self._newest
            self._next_seq = rows.next_seq(db)
            self._newest = db.one("SELECT seq, id FROM snapshot ORDER BY seq DESC LIMIT 1") or (0, b"")
            has_other_past = bool(db.one("SELECT 1 FROM snapshot WHERE seq = ? AND id != ?", *newest))
        self._modified = modified
        return self._next_seq < next_seq or has_other_past
