"""Records what each remote is known to have, as hashes alone.

The sync state has its own file beside the store's, so that only the users of a remote pay for it. Losing it loses no
snapshot: the next push and pull do their work again.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dsh_resume.errors import DshError

_FILE_NAME = "remotes.db"

_SCHEMA = """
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
CREATE TABLE IF NOT EXISTS had (remote INT, snapshot TEXT, session TEXT, PRIMARY KEY (remote, snapshot)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS absent (remote INT, subject TEXT, wanted INT, PRIMARY KEY (remote, subject)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS fact (remote INT, key TEXT, value, PRIMARY KEY (remote, key)) WITHOUT ROWID;
"""

_EVER_HELD = "(SELECT * FROM held UNION SELECT * FROM had)"

Fact = Literal["pulled", "mount", "stamp", "next stamp"]
"""When the last whole pull ended; where a folder's drive is mounted; the number in the store, and its successor."""


class Tip(NamedTuple):
    """The version of a session's file that was last transferred, and the piece that ends it."""

    digest: str
    length: int
    piece: str


class SyncState:
    """Records what one remote has for one `audience`, or set of recipients. Other recipients need everything again."""

    def __init__(self, db: sqlite3.Connection, url: str, audience: str) -> None:
        self._db = db
        key = (url.encode(errors="surrogateescape"), audience)
        db.execute("INSERT OR IGNORE INTO remote VALUES (NULL, ?, ?, NULL)", key)
        (self.remote_id,) = db.execute("SELECT id FROM remote WHERE url = ? AND audience = ?", key).fetchone()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, url: str, audience: str) -> Iterator["SyncState"]:
        """Open the sync state of the store in `folder`, for the length of the block."""
        with _connect(folder) as db:
            yield cls(db, url, audience)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def reset(self) -> None:
        """Assume that the remote has nothing. What it once had is remembered, since other machines may have that."""
        with self.transaction():
            self._run("REPLACE INTO had SELECT * FROM held WHERE remote = ?")
            for table in ("held", "piece", "tip", "seen", "cursor", "scanned"):
                self._run(f"DELETE FROM {table} WHERE remote = ?")
            self._run("UPDATE remote SET last = NULL WHERE id = ?")

    def mark_logs_unread(self) -> None:
        """Make every entry of every log count as unread."""
        with self.transaction():
            self._mark_logs_unread()

    def last_entry(self) -> str | None:
        """Return the name of the log entry that this store last wrote."""
        (name,) = self._run("SELECT last FROM remote WHERE id = ?").fetchone()
        return str(name) if name else None

    def own_log(self) -> str | None:
        """Return the writer of the log that this store last wrote to."""
        name = self.last_entry()
        return name.split("/")[1] if name else None

    def set_last_entry(self, name: str) -> None:
        self._run("UPDATE remote SET last = ?2 WHERE id = ?1", name)

    def transferred(self) -> dict[str, str]:
        """Return the session of each snapshot that was pushed or pulled, whether or not the store still has it."""
        return dict(self._run("SELECT snapshot, session FROM held WHERE remote = ?"))

    def ever_transferred(self) -> dict[str, str]:
        """Return what `transferred` does, and also the snapshots that the remote may have lost since."""
        return dict(self._run(f"SELECT snapshot, session FROM {_EVER_HELD} WHERE remote = ?"))

    def absent(self) -> dict[str, bool]:
        """Return the subjects that the store may lack although it has not pruned them, and whether each is wanted.

        One that is not wanted was erased or refused because of a deletion. It becomes wanted if that is recalled.
        """
        return dict(self._run("SELECT subject, wanted FROM absent WHERE remote = ?"))

    def mark_deleted(self, snapshot_ids: Iterable[str]) -> None:
        with self.transaction():
            for snapshot_id in snapshot_ids:
                self._run("REPLACE INTO absent VALUES (?, ?, 0)", snapshot_id)

    def mark_wanted(self, snapshot_ids: Iterable[str]) -> None:
        """Have the next pull read all logs again, and take these snapshots although they were transferred before."""
        with self.transaction():
            for snapshot_id in snapshot_ids:
                self._run("REPLACE INTO absent VALUES (?, ?, 1)", snapshot_id)
            self._mark_logs_unread()

    def mark_present(self, snapshot_id: str) -> None:
        self._run("DELETE FROM absent WHERE remote = ? AND subject = ?", snapshot_id)

    def fact(self, key: Fact) -> object:
        row = self._run("SELECT value FROM fact WHERE remote = ? AND key = ?", key).fetchone()
        return row[0] if row else None

    def set_fact(self, key: Fact, value: int | bytes) -> None:
        self._run("REPLACE INTO fact VALUES (?, ?, ?)", key, value)

    def was_transferred(self, snapshot_id: str) -> bool:
        return bool(self._run("SELECT 1 FROM held WHERE remote = ? AND snapshot = ?", snapshot_id).fetchone())

    def mark_transferred(self, snapshot_id: str, session: str) -> None:
        self._run("REPLACE INTO held VALUES (?, ?, ?)", snapshot_id, session)

    def mark_known(self, snapshot_id: str, session: str) -> None:
        """Record a snapshot that the remote has for other recipients, so that a push must still send it."""
        self._run("REPLACE INTO had VALUES (?, ?, ?)", snapshot_id, session)

    def unmark_transferred(self, subject: str) -> None:
        """Let a snapshot, or all snapshots of a session, be pushed again."""
        self._run("REPLACE INTO had SELECT * FROM held WHERE remote = ? AND ? IN (snapshot, session)", subject)
        self._run("DELETE FROM held WHERE remote = ? AND ? IN (snapshot, session)", subject)

    def piece(self, digest: str) -> str | None:
        """Return the last piece of the content with this digest, if the remote has that content."""
        row = self._run("SELECT name FROM piece WHERE remote = ? AND digest = ?", digest).fetchone()
        return row[0] if row else None

    def any_piece(self) -> str | None:
        """Return one of the pieces that the remote should have."""
        row = self._run("SELECT name FROM piece WHERE remote = ? LIMIT 1").fetchone()
        return row[0] if row else None

    def tip(self, slot_key: str) -> Tip | None:
        """Return the version of a file that was last transferred."""
        query = "SELECT digest, length, name FROM tip JOIN piece USING (remote, digest) WHERE remote = ? AND file = ?"
        row = self._run(query, slot_key).fetchone()
        return Tip(*row) if row else None

    def set_tip(self, slot_key: str, tip: Tip) -> None:
        self._run("INSERT OR IGNORE INTO piece VALUES (?, ?, ?)", tip.digest, tip.piece)
        self._run("REPLACE INTO tip VALUES (?, ?, ?, ?)", slot_key, tip.digest, tip.length)

    def has_seen(self, key: str) -> bool:
        """Return whether the log entry, event or redacted snapshot with this key has been dealt with."""
        return bool(self._run("SELECT 1 FROM seen WHERE remote = ? AND key = ?", key).fetchone())

    def seen_between(self, low: str, high: str) -> set[str]:
        """Return the keys in this range that have been dealt with."""
        return {key for (key,) in self._run("SELECT key FROM seen WHERE remote = ? AND key BETWEEN ? AND ?", low, high)}

    def mark_seen(self, key: str) -> None:
        self._run("REPLACE INTO seen VALUES (?, ?)", key)

    def writers(self) -> set[str]:
        """Return the writers from whose logs an entry was read."""
        return {writer for (writer,) in self._run("SELECT writer FROM cursor WHERE remote = ?")}

    def add_writer(self, writer: str) -> None:
        self._run("INSERT OR IGNORE INTO cursor VALUES (?, ?, 0)", writer)

    def cursor(self, writer: str) -> int:
        """Return the number up to which all of a writer's entries have been dealt with."""
        row = self._run("SELECT n FROM cursor WHERE remote = ? AND writer = ?", writer).fetchone()
        return int(row[0]) if row else 0

    def set_cursor(self, writer: str, number: int) -> None:
        self._run("REPLACE INTO cursor VALUES (?, ?, ?)", writer, number)

    def scanned(self, session: str) -> tuple[str, int]:
        """Return the digest and the length of the session's conversation when it last passed the scan for secrets."""
        row = self._run("SELECT digest, length FROM scanned WHERE remote = ? AND session = ?", session).fetchone()
        return row or ("", 0)

    def set_scanned(self, session: str, digest: str, length: int) -> None:
        self._run("REPLACE INTO scanned VALUES (?, ?, ?, ?)", session, digest, length)

    def _mark_logs_unread(self) -> None:
        self._run("UPDATE cursor SET n = 0 WHERE remote = ?")
        self._run("DELETE FROM seen WHERE remote = ? AND key LIKE 'logs/%'")

    def _run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        """Run a statement whose first parameter is this remote's id."""
        return self._db.execute(sql, (self.remote_id, *parameters))


def remotes_holding(folder: Path, subjects: Iterable[str]) -> set[str]:
    """Return the URLs of the remotes that have, or may still have, any of these snapshots or sessions."""
    wanted = set(subjects)
    rows = _query(folder, f"SELECT url, snapshot, session FROM {_EVER_HELD} JOIN remote ON id = remote")
    return {url.decode(errors="surrogateescape") for url, *held in rows if not wanted.isdisjoint(held)}


def holdings(folder: Path, subjects: Iterable[str]) -> set[tuple[str, str]]:
    """Return a remote's URL and the subject for each of these snapshots or sessions that a remote has."""
    wanted = set(subjects)
    rows = _query(folder, "SELECT url, snapshot, session FROM held JOIN remote ON id = remote")
    return {(url.decode(errors="surrogateescape"), each) for url, *held in rows for each in held if each in wanted}


def redacted_key(snapshot_id: str) -> str:
    """Return the key under which it is recorded that a redacted copy was pushed in a snapshot's place."""
    return f"redacted {snapshot_id}"


def redacted_holdings(folder: Path, snapshot_ids: Iterable[str]) -> set[tuple[str, str]]:
    """Return a remote's URL and the id for each of these snapshots of which a remote has a redacted copy."""
    wanted = {redacted_key(each): each for each in snapshot_ids}
    rows = _query(folder, "SELECT url, key FROM seen JOIN remote ON id = remote WHERE key GLOB ?", redacted_key("*"))
    return {(url.decode(errors="surrogateescape"), wanted[key]) for url, key in rows if key in wanted}


def transferred_of(folder: Path, session: str) -> set[str]:
    """Return the ids of a session's snapshots that any remote ever had."""
    return {each for (each,) in _query(folder, f"SELECT snapshot FROM {_EVER_HELD} WHERE session = ?", session)}


def want_again(folder: Path, is_lost: Callable[[str], bool]) -> None:
    """Have the next pull from each remote take the snapshots that the store has lost, as opposed to pruned."""
    for url, audience in _query(folder, "SELECT url, audience FROM remote"):
        with SyncState.open(folder, url.decode(errors="surrogateescape"), audience) as state:
            if lost := list(filter(is_lost, state.ever_transferred())):
                state.mark_wanted(lost)


def last_pulls(folder: Path) -> dict[str, int]:
    """Return for each remote's URL when a pull last left nothing there, in milliseconds since the epoch."""
    query = "SELECT url, max(value) FROM fact JOIN remote ON id = remote WHERE key = 'pulled' GROUP BY url"
    return {url.decode(errors="surrogateescape"): time for url, time in _query(folder, query)}


def _query(folder: Path, sql: str, *parameters: object) -> list[Any]:
    """Return the rows of a query, without creating the file."""
    if not (folder / _FILE_NAME).exists():
        return []
    with _connect(folder) as db:
        return db.execute(sql, parameters).fetchall()


@contextmanager
def _connect(folder: Path) -> Iterator[sqlite3.Connection]:
    file = folder / _FILE_NAME
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            yield connection
    except sqlite3.Error as error:
        hint = "Check that the disk has free space. If the file is damaged, remove it: that loses no snapshot."
        raise DshError(f"Cannot use {file}: {error}.", hint=hint) from error
