"""Provides short ways to put bytes into a store and get them back."""

import io
import json
import random
import sqlite3
from contextlib import closing

from dsh_resume.store.db import Database
from dsh_resume.store.extents import Unpacker
from dsh_resume.store.model import MANUAL, Capture

WORDS = [f"{random.Random(n).getrandbits(40):x}" for n in range(500)]


def lines(count, seed=0):
    """Return JSON lines that compress about as well as prose. A larger count extends a smaller one."""
    rng = random.Random(seed)
    return b"".join(
        json.dumps({"n": n, "text": " ".join(rng.choices(WORDS, k=30))}).encode() + b"\n" for n in range(count)
    )


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def save(store, files, session="s1", adapter="cc", **details):
    """Save a snapshot. `files` is the main file's bytes, or a dict of bytes or openers by name."""
    files = files if isinstance(files, dict) else {"main": files}
    openers = [(name, data if callable(data) else lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    details = {"title": "Title", "cwd": "/project", "updated": 1000, "observed": b"{}"} | details
    return store.save(adapter, session, openers, **details)


def saved_id(store, files, *args, **details):
    """Save a snapshot, and return its id."""
    return save(store, files, *args, **details)[0].id


def read(store, snapshot_id, name="main"):
    return b"".join(store.chunks(snapshot_id, name))


def put_ir(store, snapshot_id, nodes, head=b"{}", reader=1):
    store.put_ir(snapshot_id, reader=reader, nodes=io.BytesIO(nodes), head=head)


def save_ir(store, nodes, head=b"{}", reader=1, session="s1", adapter="cc", **details):
    """Save a snapshot that holds only an IR."""
    details = {"title": "Title", "cwd": None, "updated": None, "observed": b"{}"} | details
    capture = Capture(adapter, session, trigger=MANUAL, name=None, **details)
    return store.receive_ir(capture, reader, io.BytesIO(nodes), head)


def read_ir(store, snapshot_id):
    return b"".join(store.ir_nodes(snapshot_id))


def sql(store, statement, *parameters):
    with closing(sqlite3.connect(store.path / "store.db")) as db, db:
        return db.execute(statement, parameters).fetchall()


def payload(store):
    """Return the total size of all frames."""
    return sql(store, "SELECT coalesce(sum(length(frame)), 0) FROM extent")[0][0]


def collector(store):
    """Return a collector that takes a head for the id of its origin, if it is as long as one."""
    return store.collector(lambda head: head.decode() if len(head) == 32 else None)


def collect(store, limit=50):
    """Do what `dsh gc` does."""
    gc = collector(store)
    for session in gc.sessions():
        gc.prune(session, limit)
    gc.sweep()
    for session in gc.sessions():
        for stream in gc.hasty(session):
            gc.recompress(stream)
        for block in gc.pending(session, thorough=True):
            gc.repack(block)
    gc.shrink()


def decoded(store):
    """Return all that each stream's frames hold, used or not."""
    assert not sql(store, "SELECT 1 FROM extent WHERE stream NOT IN (SELECT id FROM stream)")
    ends = sql(store, "SELECT stream, max(start + length) FROM extent GROUP BY stream")
    with closing(Database(store.path, 1)) as db:
        assert db.exists()
        return [b"".join(Unpacker(db).chunks(stream, end)) for stream, end in ends]
