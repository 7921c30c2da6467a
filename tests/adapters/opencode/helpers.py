"""Writes sessions as OpenCode stores them."""

import json
import sqlite3
from contextlib import closing

from dsh_opencode import OpenCode
from dsh_opencode.schema import create
from dsh_resume.ir import Reasoning, Text, ToolCall, ToolResult, branch_of
from dsh_resume.sdk import Setup, read_session

ID, START = "ses_0123456789abAAAAAAAAAAAAAA", 1_767_607_200_000
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAD0lEQVR4nGNgYPgPRmAKABf2A/1+6zfzAAAAAElFTkSuQmCC"


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(command, status="completed", **state):
    state = {"status": status, "input": {"command": command}, "output": f"Ran {command}.", **state}
    return {"type": "tool", "callID": f"call_{command}", "tool": "bash", "state": state}


def user(*parts, **more):
    return {"role": "user", "agent": "build", "model": {"providerID": "acme", "modelID": "m1"}, **more}, parts


def assistant(*parts, **more):
    own = {"providerID": "acme", "modelID": "m1", "finish": "stop", "time": {"completed": START}}
    return {"role": "assistant", **own, **more}, parts


def response(*content, **more):
    """A response of version 2."""
    own = {"model": {"providerID": "acme", "id": "m1"}, "finish": "stop", "time": {"completed": START}}
    return "assistant", {**own, "content": content, **more}


class Database:
    """The database in the home of a `dsh` fixture. A session's messages are `msg_0`, `msg_1` and so on."""

    def __init__(self, dsh, *generations, name="opencode"):
        self.dsh, self.path = dsh, dsh.home / f".local/share/{name}/{name}.db"
        for generation in generations:
            create(self.path, generation)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            return db.execute(statement, values).fetchall()

    def dump(self):
        with closing(sqlite3.connect(self.path)) as db:
            return list(db.iterdump())

    def insert(self, table, **values):
        encoded = [json.dumps(value) if isinstance(value, dict) else value for value in values.values()]
        self.sql(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})", *encoded)

    def first(self, *messages, session_id=ID, **columns):
        self._session("session", session_id, columns)
        for number, (data, parts) in enumerate(messages):
            self._message("message", session_id, number, data)
            for at, part in enumerate(parts):
                message_id = self._id(session_id, number)
                row = {"id": f"prt_{message_id}_{at}", "session_id": session_id, "message_id": message_id}
                self.insert("part", **row, time_created=START, time_updated=START, data=part)

    def second(self, *messages, session_id=ID, **columns):
        self._session("session_v2", session_id, columns)
        for number, (kind, data) in enumerate(messages):
            self._message("session_message", session_id, number, data, type=kind, seq=number * 2)

    def read(self, session_id=ID):
        adapter = OpenCode(Setup(self.dsh.home))
        (source,) = adapter.locate_id(session_id)
        return read_session(adapter, adapter.collect(source))

    def sent(self, session_id=ID):
        """The context, as a role and a word for each part."""
        return [(node.role, *map(_gist, node.parts)) for node in branch_of(self.read(session_id)).context()]

    def _session(self, table, session_id, columns):
        own = {
            "project_id": "global",
            "slug": "s",
            "directory": str(self.dsh.project),
            "title": "Shop",
            "version": "1.2",
        }
        self.sql("INSERT OR IGNORE INTO project VALUES ('global', '/', '[]', 0, 0, NULL)")
        self.insert(table, id=session_id, **{**own, "time_created": START, "time_updated": START, **columns})

    def _message(self, table, session_id, number, data, **columns):
        data = {**data, "time": {"created": START + number, **data.get("time", {})}}
        times = {"time_created": START + number, "time_updated": START + number}
        self.insert(table, id=self._id(session_id, number), session_id=session_id, **times, **columns, data=data)

    def _id(self, session_id, number):
        return f"msg_{number}" + ("" if session_id == ID else session_id)


def _gist(part):
    match part:
        case Text():
            return "(injected)" if part.injected else part.text
        case Reasoning():
            return f"({part.text})"
        case ToolCall():
            return part.id
        case ToolResult():
            return ("error: " if part.is_error else "") + " ".join(map(_gist, part.content))
    return type(part).__name__
