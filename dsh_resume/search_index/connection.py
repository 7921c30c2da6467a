"""Opens an index's SQLite file, and tells damage from a disk or a lock that is in the way."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import zstandard
from msgspec import MsgspecError

from dsh_resume.errors import DshError
from dsh_resume.system.access import make_private
from dsh_resume.system.paths import sqlite_uri

_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "NOMEM")


class UnusableIndex(DshError):
    """The file is damaged or of another version. It has been deleted, so the next attempt starts afresh."""


class UnavailableIndex(DshError):
    """The file cannot be used now: it is read-only or locked, or its disk is full."""

    def __init__(self, file: Path, cause: object) -> None:
        hint = "Check that disk's space and permissions, and try again."
        super().__init__(f"Cannot use the search index {file}: {cause}.", hint=hint)


@contextmanager
def connected(file: Path, *, patience: float, read_only: bool = False) -> Iterator[sqlite3.Connection]:
    """Open or create the file. If the block meets damage, delete it and raise `UnusableIndex`.

    A statement waits `patience` seconds for another process's lock.
    """
    try:
        if not read_only and not os.access(file, os.W_OK):
            for folder in (file.parent.parent, file.parent):  # The cache may lie in our own folder, which is private.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(file, os.O_CREAT | os.O_RDWR, 0o600))
            make_private(file.parent)
            make_private(file)
    except OSError as error:
        raise UnavailableIndex(file, error.strerror) from error
    try:
        address = sqlite_uri(file, f"mode={'ro' if read_only else 'rw'}")
        with closing(sqlite3.connect(address, uri=True, timeout=patience, isolation_level=None)) as connection:
            yield connection
    except (sqlite3.DatabaseError, zstandard.ZstdError, MsgspecError, UnicodeDecodeError) as error:
        if read_only or any(cause in getattr(error, "sqlite_errorname", "") for cause in _NOT_DAMAGE):
            raise UnavailableIndex(file, error) from error
        try:
            file.unlink(missing_ok=True)
        except OSError:
            raise UnavailableIndex(file, error) from error
        raise UnusableIndex(f"Cannot use the search index {file}: {error}.", hint="Try again.") from error


@contextmanager
def transaction(connection: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    """Run the block as one transaction. One that `writes` holds the write lock from its start."""
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with connection:
        yield


def ensure_tables(connection: sqlite3.Connection, schema: Sequence[str], version: int) -> None:
    """Create the tables in an empty database. One of another version counts as damaged."""

    def found() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if found() == version:
        return
    with transaction(connection, writes=True):
        if found() == 0:  # Another process may have created them while we waited for the lock.
            for statement in (*schema, f"PRAGMA user_version = {version}"):
                connection.execute(statement)
        elif found() != version:
            raise sqlite3.DatabaseError("it is of another version")
