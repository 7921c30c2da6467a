"""The example's records as rows of a SQLite database that the config names: a sound adapter, and faulty ones."""

import io
import sqlite3
from contextlib import closing, contextmanager

from msgspec import structs

from dsh_plaintext import Plaintext
from dsh_resume.sdk import DshError, Source, Stream, Summary, read_session, write_new


@contextmanager
def opened(path, mode="ro"):
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise DshError(f"Cannot use {path}: {error}.", hint="Check that database.") from error


class Rows(Plaintext):
    name = "rows"
    capabilities = frozenset({"read", "write"})
    options = ("database",)
    query = "SELECT data FROM records WHERE thread = ? ORDER BY rowid"

    @classmethod
    def contract_setup(cls, home, project):
        return {"database": home / "chats.db"}

    @property
    def database(self):
        return self.setup.home / self.setup.options["database"]

    def locate(self, cwd):
        return self.threads(self.database) if self.database.exists() else []

    def threads(self, path):
        with opened(path) as database:
            rows = database.execute("SELECT thread, count(*) FROM records GROUP BY thread")
            return [Source(path, str(count), thread) for thread, count in rows]

    def recognise(self, path, thread):
        if not path.read_bytes().startswith(b"SQLite format 3\0"):
            return None
        return next((source for source in self.threads(path) if source.thread == thread), None)

    def describe(self, source):
        head = read_session(self, self.collect(source)).head
        return Summary(source.thread, head.title, head.environment.cwd)

    def collect(self, source):
        with opened(source.path) as database:
            data = b"".join(row for (row,) in database.execute(self.query, [source.thread]))
        return [Stream("thread.txt", lambda: io.BytesIO(data))]

    def target(self, cwd, now):
        return structs.replace(super().target(cwd, now), path=self.database)

    def install(self, records, transcript, target, report):
        if not target.path.exists():
            write_new(target.path, [])
        with opened(target.path, "rw") as database:
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("CREATE TABLE IF NOT EXISTS records (thread, number, data, UNIQUE (thread, number))")
            for number, data in enumerate(records):
                self.insert(database, (target.session_id, number, data))

    def insert(self, database, row):
        database.execute("INSERT INTO records VALUES (?, ?, ?)", row)


class Sweeps(Rows):
    name, caught_by = "sweeps", "test_each_restore_is_a_new_session_and_leaves_the_others"
    query = "SELECT data FROM records ORDER BY thread != ?, rowid"


class CommitsEarly(Rows):
    name, caught_by = "early", "test_a_failed_write_leaves_nothing"

    def insert(self, database, row):
        super().insert(database, row)
        database.commit()


class Replaces(Rows):
    name, caught_by = "replaces", "test_a_session_in_the_way_is_not_overwritten"

    def insert(self, database, row):
        database.execute("REPLACE INTO records VALUES (?, ?, ?)", row)
