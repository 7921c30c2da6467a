"""The index's SQLite file, and how text and queries become its FTS5 tokens.

The index only narrows the search: a hit must hold each word literally.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import zstandard
from msgspec import MsgspecError, json

from dsh_resume.errors import DshError, os_errors
from dsh_resume.search_index.passages import Kind, Passage, WrittenFile

# Scripts without spaces between words get a token for each character, so that a word of any length is a phrase.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
)

_HUMP = re.compile("[A-Z](?<=[a-z0-9].)|[A-Z](?<=[A-Z].)(?=[a-z])")

_CAPITAL = re.compile("[A-Z][A-Za-z0-9]*")

_LETTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789")

_BEFORE, _AFTER = 50, 130


def storable(text: str) -> str:
    """SQLite takes no lone surrogate, and ends a query at NUL."""
    return text.encode(errors="replace").decode().replace("\0", " ")


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def _split(text: str) -> str:
    return _HUMP.sub(r" \g<0>", text)


def tokens(text: str) -> tuple[str, str]:
    """The columns `text`, where `parseConfig` is in parts, and `whole`, which has it for a query in lower case."""
    whole: dict[str, None] = {}

    def parts(match: re.Match[str]) -> str:
        start = match.start()
        while start and text[start - 1] in _LETTERS:
            start -= 1
        word = text[start : match.end()]
        if (split := _split(word)) == word:
            return match[0]
        whole[word] = None
        return split[match.start() - start :]

    return _spaced(_CAPITAL.sub(parts, text)), " ".join(whole)


class Words:
    """A query. No character in it is an operator, and a word may hold spaces."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = [word for each in words if (word := " ".join(storable(each).split()))]
        self._patterns = [re.compile(r"\s+".join(map(re.escape, word.split())), re.IGNORECASE) for word in self.words]

    def expression(self) -> str:
        """For MATCH. It is empty if the words are all punctuation, which is not indexed."""
        return " AND ".join(_either(word) for word in self.words if any(map(str.isalnum, word)))

    def excerpt(self, text: str) -> str | None:
        """One line around the first word; `None` unless the text holds them all."""
        found = [match for pattern in self._patterns if (match := pattern.search(text))]
        if not found or len(found) < len(self._patterns):
            return None
        start, end = max(found[0].start() - _BEFORE, 0), found[0].end() + _AFTER
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def _either(word: str) -> str:
    """The word in parts as a phrase, or else its tokens anywhere, if one of them has humps in the text."""
    plain = re.findall(r"[^\W_]+", _spaced(word))
    parts = re.findall(r"[^\W_]+", _spaced(_split(word)))
    phrase = '"' + _spaced(_split(word)).replace('"', " ") + '"*'
    if len(parts) == 1 or not any(map(str.isascii, plain)):
        return phrase
    *first, last = (f'"{token}"' for token in plain)
    terms = [*first, f"{last}*"]
    humped = " OR ".join(f"whole:{term}" for term in terms)
    return f"({phrase} OR (({humped}) AND {' AND '.join(terms)}))"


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
    with os_errors(f"open the search index {file}"):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(file, os.O_CREAT | os.O_RDWR, 0o600))
    try:
        with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as connection:
            yield Index(connection)
    except (sqlite3.DatabaseError, zstandard.ZstdError, MsgspecError) as error:
        message = f"Cannot use the search index {file}: {error}."
        if any(cause in getattr(error, "sqlite_errorname", "") for cause in _NOT_DAMAGE):
            raise DshError(message, hint="Check that disk's space and permissions, and try again.") from error
        with os_errors(f"delete the search index {file}"):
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

    def add(self, name: str, snapshot: str, places: Iterable[Passage], files: Mapping[str, WrittenFile]) -> None:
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
