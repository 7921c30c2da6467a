"""Opens, creates and migrates the SQLite file, runs its transactions, and explains its failures to the user."""

import errno
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.store.model import Damage, SnapshotDamaged, StoreDenied
from dsh_resume.system.access import make_private
from dsh_resume.system.files import publish, sync_folder, temporary_beside
from dsh_resume.system.host import is_in_use
from dsh_resume.system.locks import folder_lock
from dsh_resume.system.paths import sqlite_uri

_APPLICATION_ID = int.from_bytes(b"DSHR")
PAGE_SIZE = 1024  # With the default of 4096, the empty tables alone would be larger than many compressed sessions.

REPAIR_HINT = "Run `dsh verify --repair`: it keeps the damaged file, and rebuilds the store from all that is left."

_SET_ASIDE_PREFIX = "damaged-"

# `docs/formats.md` explains each table. The code calls a `landmark` a fingerprint, and a `mark` a flag.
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
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


# Only append to this list: its length is the format's number. All pending migrations run in one transaction.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_tables]

# These settings must be made before the first table is created.
_LAYOUT = f"""PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA page_size = {PAGE_SIZE};
    PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"""


class _Explanation(NamedTuple):
    """Why the store cannot be used, and what the user can do about it."""

    cause: str
    hint: str


_ELSEWHERE = "set storage.path in the config to another folder"
_CHECK_DISK = f"Check that this is a writable folder on a healthy disk with free space, or {_ELSEWHERE}."

_FULL = _Explanation("the disk is full", f"Free some space, or {_ELSEWHERE}.")
_DENIED = _Explanation(
    "it is read-only or access is denied", f"Check its permissions and mount options, or {_ELSEWHERE}."
)
_LOCKED = _Explanation("another process keeps it locked", "Wait for that process to finish, then try again.")
_OTHER = _Explanation("the operating system reported an error", _CHECK_DISK)

_NO_HEADER = "its start is overwritten, or it is not a DSH-Resume store"

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _DENIED,
    sqlite3.SQLITE_PERM: _DENIED,
    sqlite3.SQLITE_CANTOPEN: _DENIED,
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_PROTOCOL: _LOCKED,
    sqlite3.SQLITE_IOERR: _Explanation("the disk is full or failing", _CHECK_DISK),
}

_BY_ERRNO = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EROFS: _DENIED,
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
}


class Database:
    """Holds one connection, which is opened on first use. Queries belong inside `reading()` or `writing()`.

    If the file is moved away or replaced, `exists` and `writing` turn to the one that has its name now.
    """

    def __init__(self, folder: Path, timeout: float) -> None:
        self.folder = folder
        self.file = folder / "store.db"
        self.log = folder / "store.db-wal"
        self.log_index = folder / "store.db-shm"
        self.recovery_file = folder / "store.db-recovery"
        self.replacements = 0  # how often another file than before was opened
        self.timeout = timeout
        self._identity: tuple[int, int] | None = None
        self._connection: sqlite3.Connection | None = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def exists(self) -> bool:
        """Return whether there is a store to read, and open it if so. This never creates one."""
        with self.system_errors():
            self._leave_if_replaced()
            if self._connection is None:
                self._open(create=False)
        return self._connection is not None

    def revision(self) -> object:
        """Return a value that is another after any change to the store, by this process or by any other."""
        assert self._connection is not None
        return self._connection, self._connection.total_changes, self.one("PRAGMA data_version")

    def run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        """Run one statement, and return its cursor."""
        assert self._connection is not None
        return self._connection.execute(sql, parameters)

    def script(self, sql: str) -> None:
        """Run SQL to its end, outside a transaction. `run` would stop some pragmas after their first step."""
        assert self._connection is not None
        self._connection.executescript(sql)

    def one(self, sql: str, *parameters: object) -> Any:
        """Run a query, and return its first row or None."""
        return self.run(sql, *parameters).fetchone()

    def insert(self, sql: str, *parameters: object) -> int:
        """Run an INSERT, and return the new row's id."""
        row_id = self.run(sql, *parameters).lastrowid
        assert row_id is not None
        return row_id

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold a read transaction, which gives a consistent view, or join the transaction that is open.

        The store must exist. Never hold this across a `yield` to the caller.
        """
        with self.system_errors(), self._transaction("DEFERRED"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the write lock, and create the store if there is none.

        The block is one transaction: it takes effect wholly or not at all, and is durable once it has ended.
        """
        with self.system_errors():
            while True:
                self._leave_if_replaced()
                if self._connection is None:
                    self._open(create=True)
                self._before_writing()
                with self._transaction("IMMEDIATE"):
                    if self.identity() != self._identity:  # A repair replaced the file while we waited for its lock.
                        continue
                    self._version()  # This fails if a newer release has migrated the store since we opened it.
                    with self._around_write():
                        yield
                    return

    def lock_until_closed(self) -> None:
        """Take the write lock, to keep all writers waiting. Nothing is committed."""
        with self.system_errors():
            self.run("BEGIN IMMEDIATE")

    def identity(self) -> tuple[int, int] | None:
        """Return the device and the inode of the file that has the store's name now, if there is one."""
        try:
            status = self.file.stat()
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def set_aside(self) -> Path:
        """Create a folder for files that a repair or a new store displaces, and return it."""
        from tempfile import mkdtemp

        return Path(mkdtemp(prefix=f"{_SET_ASIDE_PREFIX}{time.strftime('%Y-%m-%d')}-", dir=self.folder))

    def folders_set_aside(self) -> list[Path]:
        return sorted(self.folder.glob(f"{_SET_ASIDE_PREFIX}*/"))

    def _before_writing(self) -> None:
        """Prepare the connection for a write. This and `_around_write` are for a subclass."""

    def _around_write(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _leave_if_replaced(self) -> None:
        if self._connection and not self._connection.in_transaction and self.identity() != self._identity:
            self.close()

    @contextmanager
    def system_errors(self) -> Iterator[None]:
        """Turn errors of the operating system and of SQLite into errors that name the store.

        Do not read the caller's files inside, or the store would be blamed for their errors.
        """
        try:
            yield
        except OSError as error:
            known = _LOCKED if is_in_use(error) else _BY_ERRNO.get(error.errno or 0, _OTHER)
            raise self._failure(known, error.strerror) from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # A UnicodeDecodeError means that SQLite's message quotes a garbled schema.
            if isinstance(error, sqlite3.ProgrammingError):
                raise
            if explanation := _BY_SQLITE_CODE.get(_primary_code(error)):
                raise self._failure(explanation, error) from error
            cause = Damage(_NO_HEADER) if _primary_code(error) == sqlite3.SQLITE_NOTADB else error
            raise self._damaged(cause) from cause

    @contextmanager
    def damage_errors(self, snapshot_id: str | None = None) -> Iterator[None]:
        """Turn `Damage` into a `SnapshotDamaged` that names the store and, if given, the snapshot."""
        try:
            yield
        except Damage as damage:
            raise self._damaged(damage, snapshot_id) from damage

    def make_folder(self) -> None:
        """Create the store's folder durably, with access for its owner only."""
        missing = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if missing:
            make_private(self.folder)
        for folder in missing:
            sync_folder(folder.parent)

    def _damaged(self, cause: Exception, snapshot_id: str | None = None) -> SnapshotDamaged:
        what = f"Snapshot {snapshot_id} in the store" if snapshot_id else "The store"
        return SnapshotDamaged(f"{what} {self.file} is damaged: {cause}.", hint=REPAIR_HINT)

    def _failure(self, explanation: _Explanation, detail: object) -> DshError:
        error = StoreDenied if explanation is _DENIED else DshError
        return error(f"Cannot use the store {self.file}: {explanation.cause} ({detail}).", hint=explanation.hint)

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
        """Connect, and migrate an older format. Without `create`, stay unconnected if there is no store yet."""
        try:
            size = self.file.stat().st_size
        except FileNotFoundError:
            if not create:
                return
            self._create_file()
        else:  # SQLite would take a file of one byte or none for a new one, overwrite it and delete its log.
            if size <= 1:
                damage = Damage(_NO_HEADER if size else "its file was cut to zero bytes")
                raise self._damaged(damage) from damage
        try:
            with folder_lock(self.folder, shared=True):  # The file and its log must not be replaced one by one now.
                version = self._connect()
            if version == 0 and not create:
                self.close()  # Its first writer has not committed yet.
            elif version < len(MIGRATIONS):
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _connect(self) -> int:
        """Open the file and its log, and return the file's format."""
        previous, self._identity = self._identity, self.identity()
        self.replacements += previous not in (None, self._identity)
        self._connection = sqlite3.connect(self._uri(), uri=True, timeout=self.timeout, isolation_level=None)
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA fullfsync = ON")  # On macOS, a plain fsync stops at the drive's cache.
        self.run(f"PRAGMA journal_size_limit = {4 << 20}")
        with self._transaction("DEFERRED"):
            return self._version()

    def _uri(self) -> str:
        """Return the URI to connect to. A read-only store without a log is opened as immutable."""
        writable = os.access(self.folder, os.W_OK) and os.access(self.file, os.W_OK)
        if writable or self.log.exists():
            return sqlite_uri(self.file, "mode=rw")
        # Reading in WAL mode needs side files. Here they cannot be made, or would stay behind read-only and block
        # later writes. With no log, the file is the whole store.
        return sqlite_uri(self.file, "mode=ro&immutable=1")

    def _create_file(self) -> None:
        """Create the file under a temporary name, and publish it once it has its first page.

        An empty file is therefore always damage. Creating the file ourselves also makes it private: SQLite would make
        it world-readable, and gives its side files the same mode.
        """
        self.make_folder()
        with temporary_beside(self.file) as temporary, folder_lock(self.folder):
            if self.file.exists():  # Another process created it first.
                return
            # What a store that was moved away left behind is the rest of that store, and would damage a new one.
            self.log_index.unlink(missing_ok=True)
            if left := [file for file in (self.log, self.recovery_file) if file.exists() and file.stat().st_size]:
                kept = self.set_aside()
                for file in left:
                    file.rename(kept / file.name)
            self.log.unlink(missing_ok=True)
            with closing(sqlite3.connect(temporary, isolation_level=None)) as connection:
                connection.executescript(_LAYOUT)
            with suppress(FileExistsError):
                publish(temporary, self.file)
        sync_folder(self.folder)

    def _version(self) -> int:
        """Return the file's format, or 0 if it has no tables yet. Refuse a newer format or another program's file."""
        version: int = self.one("PRAGMA user_version")[0]
        if version == 0 and not self.one("SELECT 1 FROM sqlite_master"):
            return 0
        if version < 1 or self.one("PRAGMA application_id")[0] != _APPLICATION_ID:
            if self.one("SELECT 1 FROM sqlite_master WHERE name = 'content_digest' AND tbl_name = 'content'"):
                damage = Damage("its header is garbled")
                raise self._damaged(damage) from damage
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


def _primary_code(error: Exception) -> int:
    """Return SQLite's result code without its extended part, or 0 for any other error."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
