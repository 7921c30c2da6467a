"""The SQLite file: its schema and migrations, its transactions, and its failures in a user's words."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from dsh_resume.errors import DshError
from dsh_resume.store.model import Damage, SnapshotDamaged
from dsh_resume.system.files import publish, sync_folder, temporary_beside

APPLICATION_ID = int.from_bytes(b"DSHR")

PAGE_SIZE = 1024  # with the default of 4096 the empty tables alone would outweigh many a compressed session

_TABLES = """
CREATE TABLE value (id INTEGER PRIMARY KEY, crc INT, bytes BLOB);
CREATE INDEX value_crc ON value (crc);

CREATE TABLE stream (id INTEGER PRIMARY KEY AUTOINCREMENT, length INT, parent INT, shared INT);
CREATE TABLE extent (stream INT, start INT, length INT, history INT,
    base INT, base_start INT, base_length INT, crc INT, frame BLOB, UNIQUE (stream, start));
CREATE TABLE landmark (crc INT, stream INT, PRIMARY KEY (crc, stream)) WITHOUT ROWID;
CREATE TABLE content (id INTEGER PRIMARY KEY AUTOINCREMENT, stream INT, length INT, digest BLOB);
CREATE INDEX content_digest ON content (substr(digest, 1, 3));

CREATE TABLE snapshot (seq INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB, adapter INT, session INT, parent INT,
    created INT, updated INT, cause INT, title INT, cwd INT, observed INT, files INT,
    reader INT, nodes INT, nodes_length INT, nodes_check BLOB, head INT, head_delta BLOB, crc INT);
CREATE INDEX snapshot_id ON snapshot (substr(id, 1, 3));
CREATE INDEX snapshot_session ON snapshot (session, adapter);
CREATE INDEX snapshot_cwd ON snapshot (cwd, adapter);
CREATE INDEX snapshot_adapter ON snapshot (adapter);
CREATE TABLE entry (session INT, adapter INT, layer INT, until INT, name INT, since INT, follows INT, content INT,
    mode INT, PRIMARY KEY (session, adapter, layer, until, name)) WITHOUT ROWID;
CREATE TABLE latest (cwd INT, adapter INT, snapshot INT, tick INT, PRIMARY KEY (cwd, adapter)) WITHOUT ROWID;

CREATE TABLE event (subject BLOB, n INT, kind TEXT, value INT, at INT, machine INT,
    PRIMARY KEY (subject, n)) WITHOUT ROWID;
CREATE INDEX event_value ON event (value);
CREATE TABLE mark (kind TEXT, subject INT, n INT, PRIMARY KEY (kind, subject)) WITHOUT ROWID;
CREATE TABLE written (adapter BLOB, session BLOB, path BLOB, origin BLOB, digest BLOB, created INT,
    PRIMARY KEY (adapter, session, path)) WITHOUT ROWID
"""


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";"):
        connection.execute(" ".join(statement.split()))
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


# Append only. All pending steps run in one transaction.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_tables]

# Settings that must precede the first table.
_LAYOUT = f"""PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA page_size = {PAGE_SIZE};
    PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"""

_ELSEWHERE = "set storage.path in the config to another folder"

_FULL = ("the disk is full", f"Free some space, or {_ELSEWHERE}.")

_DENIED = ("it is read-only or access is denied", f"Check its permissions and mount options, or {_ELSEWHERE}.")

_LOCKED = ("another process keeps it locked", "Wait for that process to finish, then try again.")

_FOREIGN = ("it is not a DSH-Resume store, or its start is overwritten", f"Move it aside, or {_ELSEWHERE}.")

_OTHER = ("the system refused", f"Check that this is a writable folder on a healthy disk with room, or {_ELSEWHERE}.")

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _DENIED,
    sqlite3.SQLITE_PERM: _DENIED,
    sqlite3.SQLITE_CANTOPEN: _DENIED,
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_PROTOCOL: _LOCKED,
    sqlite3.SQLITE_IOERR: ("the disk is full or failing", _OTHER[1]),
}

_BY_ERRNO = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EROFS: _DENIED,
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
}


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


class Database:
    """One lazily opened connection. Queries belong inside `reading()` or `writing()`."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self.folder = folder
        self.file = folder / "store.db"
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def exists(self) -> bool:
        """Whether there is a store to read. Creates nothing."""
        if self._connection is None:
            with self.explained():
                self._open(create=False)
        return self._connection is not None

    def run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        assert self._connection is not None
        return self._connection.execute(sql, parameters)

    def script(self, sql: str) -> None:
        """Outside a transaction, for a pragma that `run` would stop after its first step."""
        assert self._connection is not None
        self._connection.executescript(sql)

    def one(self, sql: str, *parameters: object) -> Any:
        """The first row, or None."""
        return self.run(sql, *parameters).fetchone()

    def insert(self, sql: str, *parameters: object) -> int:
        row = self.run(sql, *parameters).lastrowid
        assert row is not None
        return row

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A consistent view of a store that exists. Never hold it across a `yield` to the caller."""
        with self.explained(), self._transaction("DEFERRED"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """The write lock, creating the store if need be. All or nothing, and durable once left."""
        with self.explained():
            if self._connection is None:
                self._open(create=True)
            with self._transaction("IMMEDIATE"):
                self._version()  # a newer release may have migrated the store since we opened it
                yield

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Blames the store for system errors, so the caller's files must not be read inside."""
        try:
            yield
        except OSError as error:
            raise self._failure(_BY_ERRNO.get(error.errno or 0, _OTHER), error.strerror) from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # the latter: SQLite quoting a garbled schema
            if isinstance(error, sqlite3.ProgrammingError):
                raise
            reason = _BY_SQLITE_CODE.get(_code(error))
            raise self._failure(reason, error) if reason else self._damaged(error) from error

    @contextmanager
    def checked(self, snapshot_id: str | None = None) -> Iterator[None]:
        """Turns `Damage` into a `SnapshotDamaged` that says where."""
        try:
            yield
        except Damage as damage:
            raise self._damaged(damage, snapshot_id) from damage

    def make_folder(self) -> None:
        missing = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in missing:
            sync_folder(folder.parent)

    def _damaged(self, cause: Exception, snapshot_id: str | None = None) -> SnapshotDamaged:
        what = f"Snapshot {snapshot_id} in the store" if snapshot_id else "The store"
        return SnapshotDamaged(
            f"{what} {self.file} is damaged: {cause}.",
            hint="Run `dsh verify`: it names the intact snapshots, and what to do about the others.",
        )

    def _failure(self, reason: tuple[str, str], detail: object) -> DshError:
        cause, hint = reason
        return DshError(f"Cannot use the store {self.file}: {cause} ({detail}).", hint=hint)

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        assert self._connection is not None
        if kind == "DEFERRED" and self._connection.in_transaction:
            yield
            return
        self.run(f"BEGIN {kind}")
        with self._connection:
            yield

    def _open(self, *, create: bool) -> None:
        try:
            size = self.file.stat().st_size
        except FileNotFoundError:
            if not create:
                return
            self._create_file()
        else:  # SQLite would take either for a new file, overwrite it and delete its log
            if size == 1:
                raise self._failure(_FOREIGN, "it has one byte")
            if size == 0:
                damage = Damage("its file was cut to zero bytes")
                raise self._damaged(damage) from damage
        self._connection = sqlite3.connect(self._uri(), uri=True, timeout=self._timeout, isolation_level=None)
        try:
            self.run("PRAGMA synchronous = FULL")
            self.run("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
            self.run(f"PRAGMA journal_size_limit = {4 << 20}")
            with self._transaction("DEFERRED"):
                version = self._version()
            if version == 0 and not create:
                self.close()  # its first writer has not committed yet
            elif version < len(MIGRATIONS):
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _uri(self) -> str:
        uri = self.file.absolute().as_uri()
        writable = os.access(self.folder, os.W_OK) and os.access(self.file, os.W_OK)
        if writable or self.file.with_name("store.db-wal").exists():
            return f"{uri}?mode=rw"
        # Reading in WAL mode needs side files. Here they cannot be made, or would stay behind read-only and block
        # later writes. With no log, the file is the whole store.
        return f"{uri}?mode=ro&immutable=1"

    def _create_file(self) -> None:
        """It gets its name with its first page in place, so an empty file is always damage.

        SQLite would make it world-readable; its side files take this file's mode.
        """
        self.make_folder()
        with temporary_beside(self.file) as draft:
            with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                connection.executescript(_LAYOUT)
            with suppress(FileExistsError):  # another process was first
                publish(draft, self.file)
        sync_folder(self.folder)

    def _version(self) -> int:
        version: int = self.one("PRAGMA user_version")[0]
        if version == 0 and not self.one("SELECT 1 FROM sqlite_master"):
            return 0
        if version < 1 or self.one("PRAGMA application_id")[0] != APPLICATION_ID:
            raise DshError(f"{self.file} is not a DSH-Resume store.", hint=f"Move it aside, or {_ELSEWHERE}.")
        if version > len(MIGRATIONS):
            raise DshError(
                f"The store {self.file} has format {version}, newer than this release reads ({len(MIGRATIONS)}).",
                hint="Upgrade dsh-resume.",
            )
        return version

    def _migrate(self) -> None:
        assert self._connection is not None
        with self._transaction("IMMEDIATE"):
            for migration in MIGRATIONS[self._version() :]:
                migration(self._connection)
            self.run(f"PRAGMA user_version = {len(MIGRATIONS)}")
