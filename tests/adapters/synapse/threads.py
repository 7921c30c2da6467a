"""Threads as `SqliteSaver` leaves them, built without the adapter's code."""

import json
import sqlite3
from contextlib import closing

from msgspec import msgpack

from dsh_resume.ir import branch_of
from dsh_resume.sdk import Setup, read_session
from dsh_synapse import Synapse

SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS checkpoints (thread_id TEXT, checkpoint_ns TEXT, checkpoint_id TEXT,
    parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id));
CREATE TABLE IF NOT EXISTS writes (thread_id TEXT, checkpoint_ns TEXT, checkpoint_id TEXT, task_id TEXT, idx INTEGER,
    channel TEXT, type TEXT, value BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx));
"""


def ext(code, data):
    return msgpack.Ext(code, msgpack.encode(data))


def message(kind, content, **fields):
    return ext(5, ["some.module", "Message", {"type": kind, "content": content, **fields}, "model_validate_json"])


def calling(*ids, name="execute", **arguments):
    return message("ai", "", tool_calls=[{"name": name, "args": arguments, "id": key} for key in ids])


def result(call_id, text):
    return message("tool", text, tool_call_id=call_id, name="execute", status="success")


class Thread:
    """Builds a thread, continuing from its head if the thread exists."""

    def __init__(self, path, name="t1", namespace=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.name, self.key = path, name, (name, namespace)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(SCHEMA)
        [(self.head,)] = self.sql(
            "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = ?", *self.key
        )

    @classmethod
    def of(cls, project, *args):
        return cls(project / ".synapse/checkpoints.sqlite", *args)

    def sql(self, statement, *arguments):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous=OFF")
            return db.execute(statement, arguments).fetchall()

    def checkpoint(self, values=None, *, key=None, v=4, kind="msgpack", **metadata):
        parent, self.head = self.head, key or f"{self.head or 'c'}0"
        blob = msgpack.encode({"v": v, "ts": "2026-01-05T10:00:00+00:00", "channel_values": values or {}})
        row = (*self.key, self.head, parent, kind, blob, json.dumps(metadata).encode())
        self.sql("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        return self

    def write(self, value, channel="messages", task="task", kind="msgpack"):
        row = (*self.key, self.head, task, 0, channel, kind, msgpack.encode(value))
        self.sql("INSERT INTO writes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
        return self

    def add(self, *messages):
        """Add each message in a step of its own, as with a delta channel."""
        if self.head is None:
            self.checkpoint()
        for value in messages:
            self.write([value]).checkpoint()
        return self

    def chat(self, *texts):
        return self.add(*(message("ai" if at % 2 else "human", text) for at, text in enumerate(texts)))

    def streams(self, kind=Synapse):
        adapter = kind(Setup(self.path.parent))
        return adapter.collect(adapter.recognise(self.path, self.name))

    def bytes(self):
        with self.streams()[0].open() as file:
            return file.read()

    def read(self, kind=Synapse):
        return read_session(kind(Setup(self.path.parent)), self.streams(kind))

    def context(self, kind=Synapse):
        return list(branch_of(self.read(kind)).context())

    def context_texts(self, kind=Synapse):
        return [node.text for node in self.context(kind) if node.text and not node.ours]

    def channels(self):
        """Return the channels of the first checkpoint, with each message as its fields."""
        [(blob,)] = self.sql("SELECT checkpoint FROM checkpoints WHERE thread_id = ? LIMIT 1", self.name)
        return msgpack.decode(blob, ext_hook=lambda _, data: msgpack.decode(data)[2])["channel_values"]
