"""Holds the documents of `dsh find` in an SQLite database. A document is one state of a session.

A passage's id has its document in the upper bits and its kind in the lowest, so ranking needs only the ids that FTS5
returns. Tool output and reasoning are nine tenths of the text. They wait in `backlog`, and get a table of their own.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import filterfalse
from typing import NamedTuple

import zstandard
from msgspec import convert

from dsh_resume.search_index.connection import ensure_tables, transaction
from dsh_resume.search_index.documents import Kind, PassageBuilder
from dsh_resume.search_index.tokens import split_camel_case, split_unspaced

_VERSION = 2
"""Raise it when the tables, the passages or the tokens change: an index of another version is rebuilt."""

TOKENIZER = "unicode61 remove_diacritics 2"

DOCUMENT_SHIFT, KIND_MASK = 32, 7

_TABLES = ("said", "output")

_SCHEMA = (
    "CREATE TABLE document (id INTEGER PRIMARY KEY, name TEXT, slot INT, facts BLOB,"
    " prompts INT, replies INT, outputs INT, UNIQUE (name, slot))",
    "CREATE TABLE passage (id INTEGER PRIMARY KEY, line INT, digest INT, turn INT, branch INT)",
    "CREATE TABLE body (id INTEGER PRIMARY KEY, text BLOB)",
    "CREATE TABLE file (id INTEGER PRIMARY KEY, path TEXT)",
    "CREATE TABLE backlog (id INTEGER PRIMARY KEY)",
    *(f"CREATE VIRTUAL TABLE {t} USING fts5(text, content='', columnsize=0, tokenize='{TOKENIZER}')" for t in _TABLES),
    *(f"INSERT INTO {table} ({table}, rank) VALUES ('hashsize', 16777216)" for table in _TABLES),
)

_BATCH = 4_000_000  # characters of the backlog in one transaction

# Tables for `bytes.translate`, which is several times quicker than a regular expression.
_ONLY_LETTERS_AND_DIGITS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_NEVER_BEGIN_UNSPACED = bytes([*range(0xE0), 0xE1, 0xE2])  # in UTF-8
_LONGEST_IDENTIFIER = 60  # A longer run of letters is encoded data.


class Document(NamedTuple):
    """A state of the session `name`, with its numbers of passages. `facts` are the caller's own."""

    id: int
    name: str
    slot: int
    facts: bytes
    prompts: int
    replies: int
    outputs: int


class Shelf:
    """Reads and writes one database. The ids of its documents are above `base`, so that two shelves can be joined."""

    def __init__(self, connection: sqlite3.Connection, base: int = 0) -> None:
        self._connection, self._run, self._base = connection, connection.execute, base
        self._decompress = zstandard.ZstdDecompressor().decompress
        for pragma in ("synchronous = NORMAL", "temp_store = MEMORY", "cache_size = -32000"):
            self._run(f"PRAGMA {pragma}")
        ensure_tables(connection, _SCHEMA, _VERSION)
        for table in _TABLES:
            self._run(f"CREATE VIRTUAL TABLE temp.{table}_terms USING fts5vocab(main, {table}, row)")

    def writing(self) -> AbstractContextManager[None]:
        return transaction(self._connection, writes=True)

    def reading(self) -> AbstractContextManager[None]:
        return transaction(self._connection, writes=False)

    def size(self) -> int:
        """Return how many bytes the database has."""
        return int(self._run("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0])

    def documents(self, name: str | None = None) -> list[Document]:
        """Return all documents, or those of one session."""
        rows = self._run("SELECT * FROM document" + (" WHERE name = ?" if name else ""), (name,) if name else ())
        return convert(rows.fetchall(), list[Document])

    def put(self, name: str, slot: int, facts: bytes, builder: PassageBuilder, from_line: int = 0) -> None:
        """Replace a document's passages from a line on. Those that it has already are not indexed again."""
        self._run(
            "INSERT OR IGNORE INTO document (id, name, slot) SELECT coalesce(max(id), ?) + 1, ?, ? FROM document",
            (self._base, name, slot),
        )
        (document,) = self._run("SELECT id FROM document WHERE name = ? AND slot = ?", (name, slot)).fetchone()
        span = _span(document)
        stale: dict[tuple[int, int], list[int]] = {}
        query = "SELECT id, digest FROM passage WHERE id BETWEEN ? AND ? AND line >= ? ORDER BY id DESC"
        for key, digest in self._run(query, (*span, from_line)):
            stale.setdefault((key & KIND_MASK, digest), []).append(key)
        (last,) = self._run("SELECT coalesce(max(id), ?1) FROM passage WHERE id BETWEEN ?1 AND ?2", span).fetchone()
        rows, added = [], []
        for passage in builder.passages:
            if same := stale.get((passage.kind, passage.digest)):
                key = same.pop()
            else:
                key = last = (last | KIND_MASK) + 1 + passage.kind
                added.append((key, passage))
            rows.append((key, passage.line, passage.digest, passage.turn, passage.branch))
        self._delete(sorted(key for keys in stale.values() for key in keys))
        many = self._connection.executemany
        many("REPLACE INTO passage VALUES (?, ?, ?, ?, ?)", rows)
        many("INSERT INTO body VALUES (?, ?)", ((key, builder.body(passage)) for key, passage in added))
        many("INSERT INTO backlog VALUES (?)", [(key,) for key, passage in added if passage.kind >= Kind.REASONING])
        for key, passage in added:
            if passage.kind < Kind.REASONING:
                text = self._decompress(builder.body(passage))
                self._run("INSERT INTO said (rowid, text) VALUES (?, ?)", (key, _indexed(text)))
                if passage.kind == Kind.FILE:
                    self._run("INSERT INTO file VALUES (?, ?)", (key, text.decode()))
        self._count(document, facts)

    def set_facts(self, name: str, slot: int, facts: bytes) -> None:
        self._run("UPDATE document SET facts = ? WHERE name = ? AND slot = ?", (facts, name, slot))

    def remove(self, name: str, from_slot: int = 0) -> None:
        """Delete a session's documents. Their words stay in the file's free space."""
        for document in self.documents(name):
            if document.slot >= from_slot:
                rows = self._run("SELECT id FROM passage WHERE id BETWEEN ? AND ?", _span(document.id)).fetchall()
                self._delete([key for (key,) in rows])
                self._run("DELETE FROM document WHERE id = ?", (document.id,))

    def backlog(self) -> int:
        """Count the passages that are not searched yet."""
        return int(self._run("SELECT count(*) FROM backlog").fetchone()[0])

    def index_some_backlog(self) -> None:
        """Index the next part of the backlog, in a transaction that is short enough for others to wait for."""
        with self.writing():
            left = _BATCH
            for (key,) in self._run("SELECT id FROM backlog ORDER BY id LIMIT 5000").fetchall():
                text = self._body(key)
                self._run("INSERT INTO output (rowid, text) VALUES (?, ?)", (key, _indexed(text)))
                self._run("DELETE FROM backlog WHERE id = ?", (key,))
                if (left := left - len(text)) < 0:
                    break

    def matches(self, expression: str) -> list[int]:
        """Return the ids of the passages that match an FTS5 expression."""
        queries = (f"SELECT rowid FROM {table} WHERE {table} MATCH ?" for table in _TABLES)
        return [key for query in queries for (key,) in self._run(query, (expression,))]

    def containing(self, literal: str) -> list[int]:
        """Return the ids of the passages that contain some text. It reads them all."""
        data = literal.encode()
        return [key for key, body in self._run("SELECT * FROM body") if data in self._unpacked(body)]

    def terms_starting(self, prefix: str) -> Iterator[str]:
        for table in _TABLES:
            query = f"SELECT term FROM {table}_terms WHERE term >= ? AND term < ?"
            yield from (term for (term,) in self._run(query, (prefix, f"{prefix}\U0010ffff")))

    def terms_among(self, terms: Iterable[str]) -> Iterator[str]:
        listed = sorted(terms)
        for table in _TABLES:
            query = f"SELECT term FROM {table}_terms WHERE term = ?"
            yield from (term for term in listed if self._run(query, (term,)).fetchone())

    def files(self, part: str) -> list[tuple[int, str]]:
        """Return the id and the path of each change to a file whose path contains some text."""
        return convert(self._run("SELECT * FROM file WHERE instr(path, ?)", (part,)).fetchall(), list[tuple[int, str]])

    def place(self, key: int) -> tuple[int | None, int | None]:
        """Return the numbers of a passage's turn and dead branch."""
        row = self._run("SELECT turn, branch FROM passage WHERE id = ?", (key,)).fetchone()
        return convert(row, tuple[int | None, int | None])

    def text(self, key: int) -> str:
        return self._body(key).decode()

    def _body(self, key: int) -> bytes:
        row = self._run("SELECT text FROM body WHERE id = ?", (key,)).fetchone()
        return self._unpacked(row and row[0])

    def _unpacked(self, body: object) -> bytes:
        if not isinstance(body, bytes):
            raise sqlite3.DatabaseError("a text is missing")
        return self._decompress(body)

    def _delete(self, keys: Sequence[int]) -> None:
        for key in keys:
            if not self._run("DELETE FROM backlog WHERE id = ?", (key,)).rowcount:
                table = _TABLES[key & KIND_MASK >= Kind.REASONING]
                statement = f"INSERT INTO {table} ({table}, rowid, text) VALUES ('delete', ?, ?)"
                self._run(statement, (key, _indexed(self._body(key))))
            for table in ("passage", "body", "file"):
                self._run(f"DELETE FROM {table} WHERE id = ?", (key,))

    def _count(self, document: int, facts: bytes) -> None:
        query = f"SELECT id & {KIND_MASK}, count(*) FROM passage WHERE id BETWEEN ? AND ? GROUP BY 1"
        counts = dict.fromkeys(Kind, 0) | dict(self._run(query, _span(document)).fetchall())
        sizes = counts[Kind.PROMPT] + counts[Kind.LONG_PROMPT], counts[Kind.REPLY], counts[Kind.OUTPUT]
        update = "UPDATE document SET (facts, prompts, replies, outputs) = (?, ?, ?, ?) WHERE id = ?"
        self._run(update, (facts, *sizes, document))


def _span(document: int) -> tuple[int, int]:
    """Return the lowest and the highest id that a document's passages may have."""
    return document << DOCUMENT_SHIFT, ((document + 1) << DOCUMENT_SHIFT) - 1


def _indexed(text: bytes) -> bytes:
    """Return what is tokenized of a text: itself, and then each word in camel case once more, in its parts."""
    words = dict.fromkeys(filterfalse(bytes.islower, text.translate(_ONLY_LETTERS_AND_DIGITS).split()))
    mixed = filterfalse(bytes.isdigit, filterfalse(bytes.isupper, filterfalse(bytes.istitle, words)))
    parts = split_camel_case(b" ".join(word for word in mixed if len(word) <= _LONGEST_IDENTIFIER).decode())
    if not text.isascii() and text.translate(None, _NEVER_BEGIN_UNSPACED):
        text = split_unspaced(text.decode()).encode()
    return b"\n".join((text, parts.encode()))
