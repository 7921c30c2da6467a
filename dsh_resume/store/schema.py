"""The tables, as an ordered list of migrations. The format version is the number of them applied.

A snapshot's rows are repeated after every tool call, and every table and index costs a page even when empty:
measure before adding to either. `docs/store.md` explains each column.
"""

import sqlite3
from collections.abc import Callable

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
