"""Holds the search index in an SQLite file, and turns text and queries into its FTS5 tokens.

The index only narrows the search: a hit must contain each word literally.
"""

import hashlib
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import zstandard
from msgspec import json

from dsh_resume.search_index.connection import connected, ensure_tables, transaction
from dsh_resume.search_index.passages import Passage, PassageKind, WrittenFile
from dsh_resume.search_index.tokens import split_camel_case, split_unspaced, storable

_VERSION = 3
"""Raise it when the tables, the passages or the tokens change: an index of another version is rebuilt."""

# A row of `place` is a passage. Its text is in `body`, and its tokens are in `word`, under the same id.
_SCHEMA = (
    "CREATE TABLE session (id INTEGER PRIMARY KEY, name TEXT UNIQUE, state BLOB)",
    "CREATE TABLE place (id INTEGER PRIMARY KEY, session INT, digest BLOB, snapshot TEXT,"
    " kind TEXT, turn INT, branch INT, time REAL, UNIQUE (session, digest))",
    "CREATE TABLE body (id INTEGER PRIMARY KEY, text BLOB)",
    "CREATE TABLE file (session INT, path TEXT, snapshot TEXT, recorded INT, edited INT, PRIMARY KEY (session, path))",
    "CREATE VIRTUAL TABLE word USING fts5(text, whole, content='', columnsize=0)",
    "INSERT INTO word (word, rank) VALUES ('hashsize', 16777216)",
)

_FROM_FIRST_CAPITAL = re.compile("[A-Z][A-Za-z0-9]*")

_LOWER_CASE_AND_DIGITS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789")

_EXCERPT_BEFORE, _EXCERPT_AFTER = 50, 130  # characters


class IndexState(NamedTuple):
    """The snapshots of a session that the index covers.

    `reader` is the version of the adapter that read them. Of the `known` snapshots only the `tips` were read, since
    those contain all that the others do.
    """

    reader: int
    known: frozenset[str]
    tips: frozenset[str]


NOT_INDEXED = IndexState(0, frozenset(), frozenset())


class Match(NamedTuple):
    """A passage that contains all words of a query."""

    session: str
    snapshot: str
    kind: PassageKind | Literal["title"]
    turn: int | None
    branch: int | None
    time: float | None
    excerpt: str


class FileRow(NamedTuple):
    """A file that a session changed. `recorded` says that the snapshot has the content of a whole write."""

    path: str
    snapshot: str
    recorded: bool
    edited: bool


class Words:
    """The words of a query. No character in them is an operator, and a word may contain spaces."""

    def __init__(self, words: Iterable[str]) -> None:
        normalized = (" ".join(storable(word).split()) for word in words)
        self.words = [word for word in normalized if word]
        self._patterns = [re.compile(r"\s+".join(map(re.escape, word.split())), re.IGNORECASE) for word in self.words]

    def expression(self) -> str:
        """Return the operand of MATCH. It is empty if the words are all punctuation, which is not indexed."""
        return " AND ".join(_word_expression(word) for word in self.words if any(map(str.isalnum, word)))

    def excerpt(self, text: str) -> str | None:
        """Return one line of the text around the first word, or `None` unless the text contains all words."""
        matches = [match for pattern in self._patterns if (match := pattern.search(text))]
        if not matches or len(matches) < len(self._patterns):
            return None
        start, end = max(matches[0].start() - _EXCERPT_BEFORE, 0), matches[0].end() + _EXCERPT_AFTER
        before = "…" if start > 0 else ""
        after = "…" if end < len(text) else ""
        return before + " ".join(text[start:end].split()) + after


@contextmanager
def open_index(file: Path) -> Iterator["Index"]:
    """Open or create the index. If the block meets damage, delete the file and raise `UnusableIndex`."""
    with connected(file, patience=600) as connection:
        yield Index(connection)


class Index:
    """Reads and writes an open index. A session's `name` is any text that identifies it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._run = connection, connection.execute
        self._compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._run("PRAGMA synchronous = NORMAL")
        ensure_tables(connection, _SCHEMA, _VERSION)

    def writing(self) -> AbstractContextManager[None]:
        return transaction(self._connection, writes=True)

    def session_names(self) -> set[str]:
        return {name for (name,) in self._run("SELECT name FROM session")}

    def state(self, name: str) -> IndexState | None:
        """Return which of the session's snapshots are indexed, or `None` if the index does not know the session."""
        row = self._run("SELECT state FROM session WHERE name = ?", (name,)).fetchone()
        return json.decode(row[0], type=IndexState) if row and row[0] else None

    def add(self, name: str, snapshot: str, passages: Iterable[Passage], files: Mapping[str, WrittenFile]) -> None:
        """Index a snapshot's passages and files. Those that the session already has now point to this snapshot."""
        session = self._session_key(name)
        for passage in passages:
            text = storable(passage.text)
            digest = hashlib.sha256(f"{passage.node!a} {passage.kind} {text}".encode()).digest()[:16]
            row = (snapshot, passage.kind, passage.turn, passage.branch, passage.time, session, digest)
            update = "UPDATE place SET (snapshot, kind, turn, branch, time) = (?, ?, ?, ?, ?)"
            if not self._run(f"{update} WHERE session = ? AND digest = ?", row).rowcount:
                insert = "INSERT INTO place (snapshot, kind, turn, branch, time, session, digest)"
                key = self._run(f"{insert} VALUES (?, ?, ?, ?, ?, ?, ?)", row).lastrowid
                self._run("INSERT INTO body VALUES (?, ?)", (key, self._compress(text.encode())))
                self._run("INSERT INTO word (rowid, text, whole) VALUES (?, ?, ?)", (key, *_token_columns(text)))
        for path, file in files.items():
            values = (session, storable(path), snapshot, file.content is not None, file.edited)
            self._run("REPLACE INTO file VALUES (?, ?, ?, ?, ?)", values)

    def set_state(self, name: str, state: IndexState) -> None:
        """Record the session's state, and delete the passages and files that point to none of its tips."""
        session = self._session_key(name)
        stale = "WHERE session = ? AND snapshot NOT IN (SELECT value FROM json_each(?))"
        scope = (session, json.encode(state.tips).decode())
        for (key,) in self._run(f"SELECT id FROM place {stale} ORDER BY id", scope).fetchall():
            row = (key, *_token_columns(self._text(key)))
            self._run("INSERT INTO word (word, rowid, text, whole) VALUES ('delete', ?, ?, ?)", row)
            self._run("DELETE FROM body WHERE id = ?", (key,))
        self._run(f"DELETE FROM place {stale}", scope)
        self._run(f"DELETE FROM file {stale}", scope)
        self._run("UPDATE session SET state = ? WHERE id = ?", (json.encode(state), session))

    def remove(self, name: str) -> None:
        """Delete a session, with all its passages and files."""
        self.set_state(name, NOT_INDEXED)
        self._run("DELETE FROM session WHERE name = ?", (name,))

    def find(
        self,
        words: Words,
        sessions: Collection[str],
        kinds: Collection[PassageKind],
        *,
        since: float | None,
        before: float | None,
        limit: int,
    ) -> list[Match]:
        """Return the passages that contain the words, newest first. `since` is included, and `before` is not."""
        expression = words.expression()
        filters = {
            "name IN (SELECT value FROM json_each(?))": json.encode(list(sessions)).decode(),
            "kind IN (SELECT value FROM json_each(?))": json.encode(list(kinds)).decode() if kinds else None,
            "time >= ?": since,
            "time < ?": before,
            "word MATCH ?": expression or None,
        }
        if expression and len(sessions) == 1:  # Else a common word's passages in all other sessions would be looked at.
            filters["word.rowid >= ?"], filters["word.rowid <= ?"] = self._id_range(*sessions)
        terms = {term: value for term, value in filters.items() if value is not None}
        source = "word CROSS JOIN place ON place.id = word.rowid" if expression else "place"
        query = (
            f"SELECT place.id, name, snapshot, kind, turn, branch, time FROM {source}"
            f" CROSS JOIN session ON session.id = session WHERE {' AND '.join(terms)} ORDER BY time DESC, place.id DESC"
        )
        matches: list[Match] = []
        with closing(self._run(query, tuple(terms.values()))) as rows:
            for key, *row in rows:
                if excerpt := words.excerpt(self._text(key)):
                    matches.append(Match._make([*row, excerpt]))
                    if len(matches) >= limit:
                        break
        return matches

    def files(self, name: str) -> list[FileRow]:
        """Return the files that the session changed, in the order of their paths."""
        query = "SELECT path, snapshot, recorded, edited FROM file JOIN session ON id = session WHERE name = ?"
        return [FileRow._make(row) for row in self._run(f"{query} ORDER BY path", (name,))]

    def _session_key(self, name: str) -> int:
        self._run("INSERT OR IGNORE INTO session (name) VALUES (?)", (name,))
        return int(self._run("SELECT id FROM session WHERE name = ?", (name,)).fetchone()[0])

    def _id_range(self, name: str) -> tuple[int | None, int | None]:
        """Return the lowest and the highest id of a session's passages."""
        query = "SELECT min(place.id), max(place.id) FROM session CROSS JOIN place ON session.id = session"
        lowest, highest = self._run(f"{query} WHERE name = ?", (name,)).fetchone()
        return lowest, highest

    def _text(self, key: int) -> str:
        row = self._run("SELECT text FROM body WHERE id = ?", (key,)).fetchone()
        if row is None or not isinstance(row[0], bytes):
            raise sqlite3.DatabaseError("a text is missing")
        return self._decompress(row[0]).decode()


def _token_columns(text: str) -> tuple[str, str]:
    """Return the values of the columns `text` and `whole`.

    `text` has `parseConfig` as two words. `whole` has it as one, so that a query in lower case finds it too.
    """
    whole_words: dict[str, None] = {}

    def split_word(match: re.Match[str]) -> str:
        start = match.start()
        while start and text[start - 1] in _LOWER_CASE_AND_DIGITS:
            start -= 1
        word = text[start : match.end()]
        split = split_camel_case(word)
        if split == word:
            return match[0]
        whole_words[word] = None
        return split[match.start() - start :]

    return split_unspaced(_FROM_FIRST_CAPITAL.sub(split_word, text)), " ".join(whole_words)


def _word_expression(word: str) -> str:
    """Return the FTS5 expression for one word of a query.

    It matches the word's parts as a phrase, or else its tokens anywhere, if the text has one of them in camel case.
    """
    split = split_unspaced(split_camel_case(word))
    phrase = '"' + split.replace('"', " ") + '"*'
    tokens = re.findall(r"[^\W_]+", split_unspaced(word))
    parts = re.findall(r"[^\W_]+", split)
    if len(parts) == 1 or not any(map(str.isascii, tokens)):
        return phrase
    *leading, last = (f'"{token}"' for token in tokens)
    terms = [*leading, f"{last}*"]
    in_camel_case = " OR ".join(f"whole:{term}" for term in terms)
    return f"({phrase} OR (({in_camel_case}) AND {' AND '.join(terms)}))"
