"""The index's SQLite file."""

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import zstandard
from msgspec import MsgspecError, json

from dsh_resume.errors import DshError, explained
from dsh_resume.index.places import Kind, Place, WrittenFile
from dsh_resume.index.words import Words, storable, tokens

VERSION = 2
"""Raise it when the tables, the places or the tokens change: an index of another version is built anew."""

_TABLES = (
    "CREATE TABLE session (id INTEGER PRIMARY KEY, name TEXT UNIQUE, state BLOB)",
    "CREATE TABLE place (id INTEGER PRIMARY KEY, session INT, digest BLOB, snapshot TEXT,"
    " kind TEXT, turn INT, branch INT, time REAL, UNIQUE (session, digest))",
    "CREATE TABLE body (id INTEGER PRIMARY KEY, text BLOB)",
    "CREATE TABLE file (session INT, path TEXT, snapshot TEXT, recorded INT, edited INT, PRIMARY KEY (session, path))",
    "CREATE VIRTUAL TABLE word USING fts5(text, whole, content='', columnsize=0)",
    "INSERT INTO word (word, rank) VALUES ('hashsize', 16777216)",
    f"PRAGMA user_version = {VERSION}",
)
_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "NOMEM")


class Unusable(DshError):
    """The file is damaged or of another version. It has been deleted, so the next attempt starts afresh."""


class State(NamedTuple):
    """The snapshots of a session that are accounted for. The `tips` were read, and hold all that the others do."""

    reader: int
    known: frozenset[str]
    tips: frozenset[str]


class Match(NamedTuple):
    session: str
    snapshot: str
    kind: Kind
    turn: int | None
    branch: int | None
    time: float | None
    excerpt: str


class FileRow(NamedTuple):
    path: str
    snapshot: str
    recorded: bool
    edited: bool


@contextmanager
def opened(file: Path) -> Iterator["Index"]:
    with explained(f"open the search index {file}"):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(file, os.O_CREAT | os.O_RDWR, 0o600))
    try:
        with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as connection:
            yield Index(connection)
    except (sqlite3.DatabaseError, zstandard.ZstdError, MsgspecError) as error:
        message = f"Cannot use the search index {file}: {error}."
        if any(cause in getattr(error, "sqlite_errorname", "") for cause in _NOT_DAMAGE):
            raise DshError(message, hint="Check that disk's space and permissions, and try again.") from error
        with explained(f"delete the search index {file}"):
            file.unlink(missing_ok=True)
        raise Unusable(message, hint="Try again.") from error


class Index:
    """A session's `name` is any text that identifies it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._run = connection, connection.execute
        self._pack = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self._unpack = zstandard.ZstdDecompressor().decompress
        self._run("PRAGMA synchronous = NORMAL")
        if self._version() != VERSION:
            with self.writing():
                if self._version() not in (0, VERSION):
                    raise sqlite3.DatabaseError("it is of another version")
                for statement in () if self._version() else _TABLES:
                    self._run(statement)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def names(self) -> set[str]:
        return {name for (name,) in self._run("SELECT name FROM session")}

    def state(self, name: str) -> State | None:
        row = self._run("SELECT state FROM session WHERE name = ?", (name,)).fetchone()
        return json.decode(row[0], type=State) if row and row[0] else None

    def add(self, name: str, snapshot: str, places: Iterable[Place], files: Mapping[str, WrittenFile]) -> None:
        """A place that the session has already now points to this snapshot."""
        session = self._session(name)
        for place in places:
            text = storable(place.text)
            digest = hashlib.sha256(f"{place.node!a} {place.kind} {text}".encode()).digest()[:16]
            row = (snapshot, place.kind, place.turn, place.branch, place.time, session, digest)
            update = "UPDATE place SET (snapshot, kind, turn, branch, time) = (?, ?, ?, ?, ?)"
            if not self._run(f"{update} WHERE session = ? AND digest = ?", row).rowcount:
                insert = "INSERT INTO place (snapshot, kind, turn, branch, time, session, digest)"
                key = self._run(f"{insert} VALUES (?, ?, ?, ?, ?, ?, ?)", row).lastrowid
                self._run("INSERT INTO body VALUES (?, ?)", (key, self._pack(text.encode())))
                self._run("INSERT INTO word (rowid, text, whole) VALUES (?, ?, ?)", (key, *tokens(text)))
        for path, file in files.items():
            values = (session, storable(path), snapshot, file.content is not None, file.edited)
            self._run("REPLACE INTO file VALUES (?, ?, ?, ?, ?)", values)

    def settle(self, name: str, state: State) -> None:
        """Drops what points to none of its tips."""
        session = self._session(name)
        stale = "WHERE session = ? AND snapshot NOT IN (SELECT value FROM json_each(?))"
        scope = (session, json.encode(state.tips).decode())
        for (key,) in self._run(f"SELECT id FROM place {stale} ORDER BY id", scope).fetchall():
            row = (key, *tokens(self._text(key)))
            self._run("INSERT INTO word (word, rowid, text, whole) VALUES ('delete', ?, ?, ?)", row)
            self._run("DELETE FROM body WHERE id = ?", (key,))
        self._run(f"DELETE FROM place {stale}", scope)
        self._run(f"DELETE FROM file {stale}", scope)
        self._run("UPDATE session SET state = ? WHERE id = ?", (json.encode(state), session))

    def remove(self, name: str) -> None:
        self.settle(name, State(0, frozenset(), frozenset()))
        self._run("DELETE FROM session WHERE name = ?", (name,))

    def find(
        self,
        words: Words,
        sessions: Collection[str],
        kinds: Collection[Kind],
        span: tuple[float | None, float | None],
        limit: int,
    ) -> list[Match]:
        """Newest first. `span` includes its start and not its end."""
        expression = words.expression()
        filters = {
            "name IN (SELECT value FROM json_each(?))": json.encode(list(sessions)).decode(),
            "kind IN (SELECT value FROM json_each(?))": json.encode(list(kinds)).decode() if kinds else None,
            "time >= ?": span[0],
            "time < ?": span[1],
            "word MATCH ?": expression or None,
        }
        given = {term: value for term, value in filters.items() if value is not None}
        source = "word CROSS JOIN place ON place.id = word.rowid" if expression else "place"
        query = (
            f"SELECT place.id, name, snapshot, kind, turn, branch, time FROM {source}"
            f" CROSS JOIN session ON session.id = session WHERE {' AND '.join(given)} ORDER BY time DESC, place.id DESC"
        )
        found: list[Match] = []
        with closing(self._run(query, tuple(given.values()))) as rows:
            for key, *row in rows:
                if excerpt := words.excerpt(self._text(key)):
                    found.append(Match._make([*row, excerpt]))
                    if len(found) >= limit:
                        break
        return found

    def files(self, name: str) -> list[FileRow]:
        query = "SELECT path, snapshot, recorded, edited FROM file JOIN session ON id = session WHERE name = ?"
        return [FileRow._make(row) for row in self._run(f"{query} ORDER BY path", (name,))]

    def _version(self) -> int:
        return int(self._run("PRAGMA user_version").fetchone()[0])

    def _session(self, name: str) -> int:
        self._run("INSERT OR IGNORE INTO session (name) VALUES (?)", (name,))
        return int(self._run("SELECT id FROM session WHERE name = ?", (name,)).fetchone()[0])

    def _text(self, key: int) -> str:
        row = self._run("SELECT text FROM body WHERE id = ?", (key,)).fetchone()
        if row is None or not isinstance(row[0], bytes):
            raise sqlite3.DatabaseError("a text is missing")
        return self._unpack(row[0]).decode()
