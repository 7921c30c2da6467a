"""Reads and writes sessions in a SQLite database that its agent may be using right now.

An adapter that cannot use `SqliteAdapter` should do as it does. A source's marker changes only when its thread does.
`collect` reads in one transaction, and gives that thread's rows alone, in order and one on each line, so that a thread
that grows extends its stream. `install` refuses a thread that exists. `recognise` also knows the main stream as a file,
so that a native export can be captured again.
"""

import sqlite3
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import DecodeError, Raw, Struct, json

from dsh_resume.errors import DshError
from dsh_resume.ir import Report
from dsh_resume.sdk.bases import BaseAdapter
from dsh_resume.sdk.jsonl import Lines
from dsh_resume.sdk.types import Source, Stream, Target, Transcript
from dsh_resume.system.paths import sqlite_uri
from dsh_resume.system.spool import Spool

if TYPE_CHECKING:
    from dsh_resume.sdk.original import Original, Placement

__all__ = ["Row", "SqliteAdapter", "columns", "connected", "is_database", "reading", "select", "writing"]

BUSY_SECONDS = 5.0
_HEADER = b"SQLite format 3\0"


class Row(Struct, omit_defaults=True):
    """A row of the table `type`, as a line of a stream. A column that holds a JSON object or array is decoded."""

    type: str
    columns: dict[str, Any]
    blobs: dict[str, bytes] = {}


class SqliteAdapter(BaseAdapter):
    """Locates, captures, installs, puts back and removes sessions that are rows of one database.

    A session's only stream has a `Row` on each line: `read` takes those, and `write` yields them through `dump_line`.
    The database is never created, and never captured as a whole.
    """

    tables: ClassVar[Mapping[str, str]]
    """The only tables that are captured and written, each with its column of the session's id. Some may be absent."""
    shared_tables: ClassVar[tuple[str, ...]] = ()
    """Tables of content that sessions share, for `rows` to pick from. A row that is there stays, also in `remove`."""
    append_only = False
    locates_by_folder = False

    @property
    @abstractmethod
    def database(self) -> Path:
        """The agent's database. It may not exist."""

    @abstractmethod
    def markers(self, db: sqlite3.Connection) -> Mapping[str, str]:
        """Return each session's id, with a text that changes whenever one of its rows does."""

    def rows(self, db: sqlite3.Connection, session_id: str) -> Iterable[Row]:
        """Return a session's rows in a stable order. The store keeps least if those that change often come last."""
        for table, key in self._tables_in(db).items():
            yield from select(db, table, f"WHERE {_quoted(key)} = ? ORDER BY rowid", session_id)

    def complete(self, db: sqlite3.Connection, session_id: str, cwd: Path) -> None:
        """Add what a session's new rows need beside them, such as its project. This runs in their transaction."""

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        if not self.database.is_file():
            return []
        with reading(self.database) as db:
            if not self._tables_in(db) and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise self.unknown_schema("it has none of the tables that are known")
            return self._sources(db, self.database)

    def locate_id(self, prefix: str) -> Iterable[Source]:
        return [source for source in self.locate(None) if str(source.thread).startswith(prefix)]

    def sessions_in(self, path: Path) -> Sequence[Source]:
        """Return the sessions of a database, or the one in a stream that was exported as a file."""
        if not is_database(path):
            is_export = any(row.type in self.tables for row in Lines(Row).first(path))
            return [Source.of_file(path)] if is_export else []
        with reading(path) as db:
            return self._sources(db, path)

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        sources = [source for source in self.sessions_in(path) if thread in (None, source.thread)]
        return sources[0] if len(sources) == 1 else None

    def collect(self, source: Source) -> Sequence[Stream]:
        if source.thread is None:
            return [Stream.of_file(source.path.name, source.path)]
        with reading(source.path) as db:
            spool = Spool(json.encode(row) + b"\n" for row in self.rows(db, source.thread))
        return [Stream("rows.jsonl", spool.open)]

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        spool = Spool(records)  # The agent waits for the write lock, so the rows are made before it is taken.
        with self._inserting(Stream("", spool.open), target.session_id, target.cwd, report):
            pass

    def place_original(self, original: "Original", report: Report) -> "Placement":
        """Insert the saved rows again. One that has moved is refused: override this to pass on changed streams."""
        from dsh_resume.sdk.original import Placement

        if original.moved:
            raise original.refusal("it ran in another folder, and its adapter cannot move it")
        self.require_database()
        inserting = partial(self._inserting, original.streams[0], original.session_id, original.project)
        return Placement(self.database, transaction=inserting)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        with writing(source.path) as db:
            for table, key in reversed(self._tables_in(db).items()):
                db.execute(f"DELETE FROM {_quoted(table)} WHERE {_quoted(key)} = ?", [session_id])

    def insert(self, db: sqlite3.Connection, stream: Stream, session_id: str, cwd: Path) -> None:
        """Insert the rows of a session that the database lacks, in the caller's transaction."""
        keys = self._tables_in(db)
        for table, key in keys.items():
            if db.execute(f"SELECT 1 FROM {_quoted(table)} WHERE {_quoted(key)} = ?", [session_id]).fetchone():
                message = f"{self.database} already has rows of session {session_id}."
                raise DshError(message, hint="No session is ever replaced. `dsh restore` writes a new one.")
        known = {table: found for table in (*keys, *self.shared_tables) if (found := columns(db, table))}
        with stream.open() as lines:
            for table, values in map(_stored_values, lines):
                if table not in known:
                    raise self.unknown_schema(f"it has no table `{table}` for sessions")
                if missing := values.keys() - known[table]:
                    raise self.unknown_schema(f"its table `{table}` has no column `{min(missing)}`")
                if table in keys and values.get(keys[table]) != session_id:
                    message = f"Session {session_id} has a row of `{table}` that belongs to another session."
                    raise DshError(message, hint="Nothing was written. `dsh restore` writes it as a new session.")
                names, marks = ", ".join(map(_quoted, values)), ", ".join("?" * len(values))
                verb = "INSERT" if table in keys else "INSERT OR IGNORE"
                db.execute(f"{verb} INTO {_quoted(table)} ({names}) VALUES ({marks})", [*values.values()])
        self.complete(db, session_id, cwd)

    @contextmanager
    def _inserting(self, stream: Stream, session_id: str, cwd: Path, report: Report) -> Iterator[None]:
        """Insert a new session's rows, and commit them when the block ends."""
        self.require_database()
        with writing(self.database) as db:
            self.insert(db, stream, session_id, cwd)
            yield

    def _tables_in(self, db: sqlite3.Connection) -> dict[str, str]:
        return {table: key for table, key in self.tables.items() if key in columns(db, table)}

    def _sources(self, db: sqlite3.Connection, path: Path) -> list[Source]:
        markers = self.markers(db) if self._tables_in(db) else {}
        return [Source(path, marker, session_id) for session_id, marker in markers.items()]

    def require_database(self) -> None:
        """Refuse to go on if the agent has never run."""
        if not self.database.is_file():
            message = f"{self.title} has no database yet: {self.database} does not exist."
            raise DshError(message, hint=f"Start {self.title} once, and try again.")

    def unknown_schema(self, cause: str) -> DshError:
        """Return the error for a database whose tables are not the expected ones."""
        hint = f"Nothing in it was changed. Upgrade DSH-Resume, or start the newest {self.title} once."
        return DshError(f"{self.database} is of a version of {self.title} that is not known: {cause}.", hint=hint)


def select(db: sqlite3.Connection, table: str, clause: str, *parameters: object) -> Iterator[Row]:
    """Yield the rows of `SELECT * FROM table clause`, ready for a stream. JSON in them is `Raw`, and stays exact."""
    cursor = db.execute(f"SELECT * FROM {_quoted(table)} {clause}", parameters)
    names = [description[0] for description in cursor.description]
    for values in cursor:
        row = Row(table, {}, {})
        for name, value in zip(names, values, strict=True):
            if isinstance(value, bytes):
                row.blobs[name] = value
            else:
                row.columns[name] = _embedded(value) if isinstance(value, str) else value
        yield row


def is_database(path: Path) -> bool:
    """Return whether a file starts as a SQLite database does."""
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def columns(db: sqlite3.Connection, table: str) -> set[str]:
    """Return the names of a table's columns, or none if there is no such table."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open one consistent, read-only view. It includes the write-ahead log, which has the last turn after a crash."""
    with connected(path, write=False) as db:
        db.execute("BEGIN")
        yield db


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Open one transaction in a database that exists. Its foreign keys are checked when the block ends."""
    with connected(path, write=True) as db:
        db.execute("PRAGMA foreign_keys=ON")
        db.execute("BEGIN IMMEDIATE")
        db.execute("PRAGMA defer_foreign_keys=ON")
        yield db
        db.commit()


@contextmanager
def connected(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Connect without a transaction, and turn SQLite's errors into ones that name the file and the next step."""
    uri = sqlite_uri(path, f"mode={'rw' if write else 'ro'}")
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)) as db:
            db.text_factory = lambda text: text.decode(errors="replace")
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged schema.
        raise DshError(f"Cannot {'write' if write else 'read'} {path}: {error}.", hint=_hint(error)) from error


def _hint(error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return "Another program holds it. Try again when that has finished."
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return "Replace it with a backup, or recover a copy with `sqlite3 FILE .recover`."
        case sqlite3.SQLITE_ERROR:
            return "Its tables are not the expected ones. Check that the path names the right database."
        case sqlite3.SQLITE_CONSTRAINT:
            return "Nothing was written. Its tables may be of a newer release of the agent: upgrade DSH-Resume."
    return "Check the permissions of the file and its folder, and that the disk has room."


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _embedded(text: str) -> Raw | str:
    """Return text that is a JSON object or array on one line as it is, so that it is not escaped twice."""
    if text[:1] + text[-1:] in ("{}", "[]") and "\n" not in text and "\r" not in text:
        with suppress(DecodeError, RecursionError):
            return json.decode(text.encode(), type=Raw)
    return text


class _StoredRow(Struct):
    type: str
    columns: dict[str, Raw]
    blobs: dict[str, bytes] = {}


def _stored_values(line: bytes) -> tuple[str, dict[str, object]]:
    """Return the table and the values of a line, as they are in the database."""
    try:
        row = json.decode(line, type=_StoredRow)
        texts = {name: bytes(raw).decode() for name, raw in row.columns.items()}
        return row.type, {
            name: text if text[0] in "{[" else json.decode(text) for name, text in texts.items()
        } | row.blobs
    except (DecodeError, UnicodeError, RecursionError) as error:
        hint = "Nothing was written. `dsh restore` writes what can be read as a new session."
        raise DshError(f"A row of the session is damaged: {error}.", hint=hint) from error
