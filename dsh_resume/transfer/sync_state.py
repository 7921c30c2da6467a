"""What each remote is known to have. Hashes alone, in a file beside the store's, which only a remote's user pays for.

Losing it loses no snapshot: the next push and pull do their work again.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError

_FILE = "remotes.db"

_TABLES = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS remote (id INTEGER PRIMARY KEY, url BLOB, audience TEXT, last TEXT, UNIQUE (url, audience));
CREATE TABLE IF NOT EXISTS held (remote INT, snapshot TEXT, session TEXT, PRIMARY KEY (remote, snapshot)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS piece (remote INT, digest TEXT, name TEXT, PRIMARY KEY (remote, digest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tip (remote INT, file TEXT, digest TEXT, length INT, PRIMARY KEY (remote, file))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS seen (remote INT, key TEXT, PRIMARY KEY (remote, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS cursor (remote INT, writer TEXT, n INT, PRIMARY KEY (remote, writer)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS scanned (remote INT, session TEXT, digest TEXT, length INT, PRIMARY KEY (remote, session))
    WITHOUT ROWID;
"""


class Tip(NamedTuple):
    """The state in which a session's file last travelled, and the piece that ends it."""

    digest: str
    length: int
    piece: str


@contextmanager
def _connected(folder: Path) -> Iterator[sqlite3.Connection]:
    file = folder / _FILE
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as connection:
            connection.executescript(_TABLES)
            yield connection
    except sqlite3.Error as error:
        hint = "Check that the disk has room. If the file is damaged, remove it: that loses no snapshot."
        raise DshError(f"Cannot use {file}: {error}.", hint=hint) from error


def holders(folder: Path, subjects: Iterable[str]) -> set[str]:
    """The URLs that have any of these snapshots or sessions."""
    if not (folder / _FILE).exists():
        return set()
    query = "SELECT DISTINCT url FROM held JOIN remote ON id = remote WHERE ? IN (snapshot, session)"
    with _connected(folder) as db:
        return {url.decode(errors="surrogateescape") for each in subjects for (url,) in db.execute(query, (each,))}


class SyncState:
    """About one remote, as one `audience` can read it: other recipients need everything anew."""

    def __init__(self, db: sqlite3.Connection, url: str, audience: str) -> None:
        self._db, key = db, (url.encode(errors="surrogateescape"), audience)
        db.execute("INSERT OR IGNORE INTO remote VALUES (NULL, ?, ?, NULL)", key)
        (self._id,) = db.execute("SELECT id FROM remote WHERE url = ? AND audience = ?", key).fetchone()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, url: str, audience: str) -> Iterator["SyncState"]:
        with _connected(folder) as db:
            yield cls(db, url, audience)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def reset(self) -> None:
        with self.at_once():
            for table in ("held", "piece", "tip", "seen", "cursor", "scanned"):
                self._run(f"DELETE FROM {table} WHERE remote = ?")
            self._run("UPDATE remote SET last = NULL WHERE id = ?")

    def reread(self) -> None:
        """Makes every entry of every log unread."""
        with self.at_once():
            self._run("UPDATE cursor SET n = 0 WHERE remote = ?")
            self._run("DELETE FROM seen WHERE remote = ? AND key LIKE 'logs/%'")

    def last_entry(self) -> str | None:
        """The name of the entry that this store last wrote."""
        (name,) = self._run("SELECT last FROM remote WHERE id = ?").fetchone()
        return str(name) if name else None

    def wrote(self, name: str) -> None:
        self._run("UPDATE remote SET last = ?2 WHERE id = ?1", name)

    def held(self) -> dict[str, str]:
        """The session of each snapshot that has travelled, whether or not it is still here."""
        return dict(self._run("SELECT snapshot, session FROM held WHERE remote = ?"))

    def holds(self, snapshot: str) -> bool:
        return bool(self._run("SELECT 1 FROM held WHERE remote = ? AND snapshot = ?", snapshot).fetchone())

    def hold(self, snapshot: str, session: str) -> None:
        self._run("REPLACE INTO held VALUES (?, ?, ?)", snapshot, session)

    def release(self, subject: str) -> None:
        """Lets a snapshot, or all of a session, travel again."""
        self._run("DELETE FROM held WHERE remote = ? AND ? IN (snapshot, session)", subject)

    def piece(self, digest: str) -> str | None:
        row = self._run("SELECT name FROM piece WHERE remote = ? AND digest = ?", digest).fetchone()
        return row[0] if row else None

    def any_piece(self) -> str | None:
        row = self._run("SELECT name FROM piece WHERE remote = ? LIMIT 1").fetchone()
        return row[0] if row else None

    def tip(self, file: str) -> Tip | None:
        query = "SELECT digest, length, name FROM tip JOIN piece USING (remote, digest) WHERE remote = ? AND file = ?"
        return Tip(*row) if (row := self._run(query, file).fetchone()) else None

    def set_tip(self, file: str, tip: Tip) -> None:
        self._run("INSERT OR IGNORE INTO piece VALUES (?, ?, ?)", tip.digest, tip.piece)
        self._run("REPLACE INTO tip VALUES (?, ?, ?, ?)", file, tip.digest, tip.length)

    def has_seen(self, key: str) -> bool:
        """Of an entry or an event."""
        return bool(self._run("SELECT 1 FROM seen WHERE remote = ? AND key = ?", key).fetchone())

    def see(self, key: str) -> None:
        self._run("REPLACE INTO seen VALUES (?, ?)", key)

    def writers(self) -> set[str]:
        """Those of whom an entry was read."""
        return {writer for (writer,) in self._run("SELECT writer FROM cursor WHERE remote = ?")}

    def meet(self, writer: str) -> None:
        self._run("INSERT OR IGNORE INTO cursor VALUES (?, ?, 0)", writer)

    def cursor(self, writer: str) -> int:
        """The number up to which all of a writer's entries are done."""
        row = self._run("SELECT n FROM cursor WHERE remote = ? AND writer = ?", writer).fetchone()
        return int(row[0]) if row else 0

    def set_cursor(self, writer: str, number: int) -> None:
        self._run("REPLACE INTO cursor VALUES (?, ?, ?)", writer, number)

    def scanned(self, session: str) -> tuple[str, int]:
        """The digest and length of the conversation that was last let through."""
        row = self._run("SELECT digest, length FROM scanned WHERE remote = ? AND session = ?", session).fetchone()
        return row or ("", 0)

    def set_scanned(self, session: str, digest: str, length: int) -> None:
        self._run("REPLACE INTO scanned VALUES (?, ?, ?, ?)", session, digest, length)

    def _run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._db.execute(sql, (self._id, *parameters))
