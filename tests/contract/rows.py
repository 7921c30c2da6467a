"""A made-up agent that keeps Chat Completions messages in SQLite, changes them, and keeps no key of ours."""

import sqlite3
from contextlib import closing

from msgspec import structs

from dsh_resume.ir import Node, Run, ToolResult, text_of
from dsh_resume.sdk import Lines, Target, derived_uuid, dump_line, format_time, parse_time
from dsh_resume.sdk.blocks import from_chat, to_chat
from dsh_resume.sdk.builder import SessionBuilder
from dsh_resume.sdk.plugin_hooks import SAVE_FUNCTION, PluginHooks
from dsh_resume.sdk.sqlite import Row, SqliteAdapter
from dsh_resume.sdk.tools import Tool, ToolMap, with_failure_text

SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE chat (id TEXT PRIMARY KEY, title TEXT, folder TEXT, icon BLOB);
CREATE TABLE line (id TEXT PRIMARY KEY, chat TEXT NOT NULL REFERENCES chat, time TEXT, data TEXT);
CREATE TABLE credential (id TEXT, value TEXT);
"""
TOOLS = ToolMap(Tool("sh", Run, {"line": "command"}))
FAILED = "It failed."


class Rows(SqliteAdapter):
    name, title = "rows", "Rows"
    capabilities = frozenset({"read", "write", "images", "tools", "remove", "original", "hooks"})
    tables = {"chat": "id", "line": "chat"}  # noqa: RUF012
    bookkeeping = frozenset({"chat"})
    strips_keys = renumbers_calls = True

    @property
    def session_dir(self):
        return self.setup.home / ".rows"

    @property
    def database(self):
        return self.session_dir / "rows.db"

    @classmethod
    def contract_setup(cls, home, project):
        (home / ".rows").mkdir()
        with closing(sqlite3.connect(home / ".rows/rows.db")) as db:
            db.executescript(SCHEMA)
        return {}

    def markers(self, db):
        query = "SELECT chat.id, title || group_concat(data) FROM chat JOIN line ON chat.id = line.chat GROUP BY 1"
        return dict(db.execute(query))

    def read(self, streams, report):
        session = SessionBuilder(streams, report)
        for row in session.records(Lines(Row)):
            match row.type, row.columns:
                case "chat", {"id": str(key), "title": str(title), "folder": str(folder)}:
                    session.session_id, session.title, session.cwd = key, title, folder
                case "line", {"id": str(key), "time": time, "data": {"role": "user" | "assistant" | "tool"} as data}:
                    parts = tuple(map(_flagged, from_chat(data, TOOLS)))
                    session.put(key, Node(data["role"], parts, parse_time(time)))
        return (yield from session.finish())

    def target(self, cwd, now):
        return Target(session_id=derived_uuid("", now), path=self.database, cwd=cwd, now=now)

    def tool_map(self, target):
        return TOOLS

    def present(self, call, result, target):
        return with_failure_text(result, "Exit code {code}", FAILED)

    def write(self, transcript, target):
        key = target.session_id
        yield dump_line(
            Row("chat", {"id": key, "title": transcript.title, "folder": str(target.cwd)}, {"icon": b"\xff"})
        )
        for number, node in enumerate(transcript.nodes):
            data = to_chat("user" if node.role == "context" else node.role, node.parts)
            yield dump_line(
                Row("line", {"id": f"{key}.{number}", "chat": key, "time": format_time(node.time), "data": data})
            )

    def hooks(self):
        return PluginHooks(self.session_dir / "plugin.js", SAVE_FUNCTION)


def _flagged(part):
    is_error = isinstance(part, ToolResult) and text_of(part.content).startswith(FAILED)
    return structs.replace(part, is_error=True) if is_error else part
