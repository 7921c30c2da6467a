"""Queries the database. Version 1 has `session`, `message` and `part`, and version 2 has tables of its own beside them.

A stream has each message's row and then those of its parts. The session's row changes most often, and comes last.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw, Struct, json

from dsh_resume.sdk import Source, Spool, Stream, Summary, parse_time, shaped
from dsh_resume.sdk.resources import up_to_repository
from dsh_resume.sdk.sqlite import Row, columns, reading, select

MAIN = r"rows\.jsonl"
SUBAGENT = r"subagents/\w+\.jsonl"
SPILL = r"(?:tool-output/tool_\w+|shell/\w+/sh_\w+\.out)"
"""Patterns for the names of streams. That of a long output is its path below the program's data folder."""

UNTITLED = re.compile(r"((New|Child) session - \d{4}-\d\d-\d\dT[\d:.]+Z)?")


class _Tables(NamedTuple):
    session: str
    message: str
    part: str
    message_order: tuple[str, ...]
    part_order: str

    def last_message(self, column: str, session_id: str, condition: str = "TRUE") -> str:
        order = ", ".join(f"{name} DESC" for name in self.message_order)
        return f"SELECT {column} FROM {self.message} WHERE session_id = {session_id} AND {condition} ORDER BY {order}"


_TABLES = {
    "1": _Tables("session", "message", "part", ("time_created", "id"), "id"),
    "2": _Tables("session_v2", "session_message", "session_part", ("seq",), "ordinal"),
}


class _Ending(Struct):
    time: dict[str, float] = {}
    finish: str | None = None
    error: Raw = Raw()
    outcome: str | None = None


def generations(db: sqlite3.Connection) -> list[str]:
    """Return the generations whose tables the database has, the older first."""
    return [key for key, tables in _TABLES.items() if {"id", "slug", "directory"} <= columns(db, tables.session)]


def generation_of(db: sqlite3.Connection, session_id: str) -> str | None:
    """Return whose copy of a session counts. Version 2 copies each once, and version 1 may go on with its own."""
    copies = [
        (row[0], key)
        for key in generations(db)
        for row in db.execute(f"SELECT time_updated + 0 FROM {_TABLES[key].session} WHERE id = ?", [session_id])
    ]
    return max(copies)[1] if copies else None


def generation_in(stream: Stream) -> str:
    """Return the generation of a stream's rows."""
    with stream.open() as lines:
        return "2" if any(line.startswith(b'{"type":"session_v2"') for line in lines) else "1"


def version(db: sqlite3.Connection) -> str:
    """Return the version of the program that made the newest session."""
    table = _TABLES[generations(db)[-1]].session
    return str(_value(db, f"SELECT version FROM {table} ORDER BY time_created DESC"))


def markers(db: sqlite3.Connection) -> dict[str, str]:
    """Return the sessions' markers, from indexes alone. Newer releases count each change in `event_sequence`."""
    found: dict[str, str] = {}
    for tables in map(_TABLES.__getitem__, generations(db)):
        signs = [
            f"SELECT count(*) FROM {tables.message} WHERE session_id = s.id",
            tables.last_message("time_updated", "s.id"),
        ]
        if columns(db, tables.part):
            last = tables.last_message("id", "s.id")
            signs.append(f"SELECT total(time_updated) FROM {tables.part} WHERE message_id = ({last} LIMIT 1)")
        if columns(db, "event_sequence"):
            signs.append("SELECT seq FROM event_sequence WHERE aggregate_id = s.id")
        values = ", ".join(f"({sign} LIMIT 1)" for sign in signs)
        query = f"SELECT id, time_updated, title, directory, length(revert), {values} FROM {tables.session} s"
        for session_id, *state in db.execute(query):
            found[str(session_id)] = found.get(session_id, "") + repr(state)
    return found


def summary(db: sqlite3.Connection, session_id: str) -> Summary | None:
    """Return the summary of a session that has messages. Its title is empty while the program has not chosen one."""
    if (generation := generation_of(db, session_id)) is None:
        return None
    tables = _TABLES[generation]
    is_said = "TRUE" if generation == "1" else "type IN ('user', 'assistant', 'compaction')"
    if _value(db, tables.last_message("1", "?", is_said), session_id) is None:
        return None
    updated = tables.last_message("time_updated", "s.id")
    query = f"SELECT title, directory, parent_id, time_created, ({updated} LIMIT 1) FROM {tables.session} s"
    title, directory, parent, *times = db.execute(f"{query} WHERE id = ?", [session_id]).fetchone()
    title = "" if UNTITLED.fullmatch(str(title or "")) else str(title)
    return Summary(session_id, title, str(directory), parse_time(times[0]), parse_time(times[1]), bool(parent))


def turn_finished(source: Source) -> bool:
    """Return whether the last message ends a turn: an answer, an error, a cancel or a command of the user's."""
    if source.thread is None:
        return False
    with reading(source.path) as db:
        if (generation := generation_of(db, source.thread)) is None:
            return False
        is_of_a_turn = "TRUE" if generation == "1" else "type IN ('user', 'assistant', 'idle')"
        data = _value(db, _TABLES[generation].last_message("data", "?", is_of_a_turn), source.thread)
    last = shaped(Raw(str(data).encode()), _Ending) or _Ending()
    return bool(last.outcome or last.error) or ("completed" in last.time and last.finish != "tool-calls")


def rows(db: sqlite3.Connection, session_id: str) -> Iterator[Row]:
    """Yield a session's rows in the order of a stream."""
    if (generation := generation_of(db, session_id)) is None:
        return
    tables, own = _TABLES[generation], "WHERE session_id = ?"
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if generation == "2" and "blob_ref" in present:
        yield from select(db, "blob", f"WHERE hash IN (SELECT hash FROM blob_ref {own}) ORDER BY hash", session_id)
        yield from select(db, "blob_ref", f"{own} ORDER BY seq, hash", session_id)
    for message in select(db, tables.message, f"{own} ORDER BY {', '.join(tables.message_order)}", session_id):
        yield without_headers(message)
        if tables.part in present:
            clause = f"WHERE message_id = ? ORDER BY {tables.part_order}"
            yield from map(without_headers, select(db, tables.part, clause, message.columns["id"]))
    table, order = ("todo", "position") if generation == "1" else ("session_inbox", "enqueued_seq")
    if table in present:
        yield from select(db, table, f"{own} ORDER BY {order}", session_id)
    yield from select(db, tables.session, "WHERE id = ?", session_id)


def without_headers(row: Row) -> Row:
    """Return a row without the HTTP headers that a provider's error holds. They can have cookies."""
    data = row.columns.get("data")
    if isinstance(data, Raw) and b'eaders":' in bytes(data):
        match record := shaped(data, dict[str, Any]):
            case {"error": {"data": {"responseHeaders": _} as holder} | {"response": {"headers": _} as holder}}:
                for key in ("responseHeaders", "headers"):
                    holder.pop(key, None)
                row.columns["data"] = record
    return row


def spooled(name: str, content: Iterable[Row]) -> Stream:
    return Stream(name, Spool(json.encode(row) + b"\n" for row in content).open)


def streams(db: sqlite3.Connection, session_id: str) -> list[Stream]:
    """Return the streams of a session and of its subagents, theirs included."""
    table = _TABLES[generation_of(db, session_id) or generations(db)[0]].session
    family = f"SELECT ?1 UNION SELECT s.id FROM {table} s JOIN family ON s.parent_id = family.id"
    query = f"WITH RECURSIVE family(id) AS ({family}) SELECT id FROM family WHERE id != ?1 ORDER BY id DESC"
    children = [child for (child,) in db.execute(query, [session_id]) if re.fullmatch(r"\w+", str(child))]
    names = {session_id: "rows.jsonl", **{child: f"subagents/{child}.jsonl" for child in children}}
    return [spooled(name, rows(db, member)) for member, name in names.items()]


def spills(main: Stream, folder: Path) -> Iterator[Stream]:
    """Yield the files of long outputs that a session names, and that the program has not deleted yet."""
    with main.open() as lines:
        texts = (line.decode(errors="replace").replace("\\\\", "/") for line in lines if b"output saved to" in line)
        names = dict.fromkeys(name for text in texts for name in re.findall(SPILL, text))
    for name in names:
        if (path := folder / name).is_file() and not path.is_symlink():
            yield Stream.of_file(name, path)


def complete(db: sqlite3.Connection, session_id: str, cwd: Path) -> None:
    """Give a session that was just inserted its folder and project, and see to it that nothing is due to run."""
    generation = generation_of(db, session_id)
    if generation is None:
        raise sqlite3.IntegrityError("the session's own row is missing")
    _place(db, _TABLES[generation].session, session_id, cwd)
    if generation == "2":
        # Its server continues a suspended turn by itself. Without a sequence, a session never answers.
        db.execute("UPDATE session_v2 SET time_suspended = NULL WHERE id = ?", [session_id])
        used = "SELECT seq FROM session_message WHERE session_id = ?1"
        used += " UNION SELECT enqueued_seq FROM session_inbox WHERE session_id = ?1 UNION SELECT 0"
        db.execute(
            f"INSERT INTO event_sequence (aggregate_id, seq) SELECT ?1, max(seq) FROM ({used}) WHERE TRUE"
            " ON CONFLICT DO UPDATE SET seq = max(seq, excluded.seq)",
            [session_id],
        )


def _place(db: sqlite3.Connection, table: str, session_id: str, cwd: Path) -> None:
    """Put a session into the project that the program lists in `cwd`, unless its own project is there.

    If the program has never run in the repository, that is `global`. It moves such sessions from the top folder itself.
    """
    folder, top = cwd.as_posix(), up_to_repository(cwd)[-1]
    own = _value(db, f"SELECT project_id FROM {table} WHERE id = ? AND directory = ?", session_id, folder)
    if own != "global" and _value(db, "SELECT 1 FROM project WHERE id = ?", own):
        return
    others = f"SELECT project_id FROM {table} WHERE directory = ? AND id != ? AND project_id != 'global'"
    homes = "SELECT id FROM project WHERE vcs NOTNULL AND (worktree = ?1 OR instr(sandboxes, json_quote(?1)))"
    project = (
        _value(db, f"{others} ORDER BY time_updated DESC", folder, session_id)
        or _value(db, f"{homes} ORDER BY time_updated DESC", top.as_posix())
        or "global"
    )
    fields = "id, worktree, sandboxes, time_created, time_updated"
    db.execute(f"INSERT OR IGNORE INTO project ({fields}) VALUES (?, '/', '[]', 0, 0)", [project])
    if project != own:
        path = ", path = NULL" if "path" in columns(db, table) else ""  # The program then goes by `directory`.
        db.execute(
            f"UPDATE {table} SET project_id = ?, directory = ?{path} WHERE id = ?", [project, folder, session_id]
        )


def _value(db: sqlite3.Connection, query: str, *parameters: object) -> Any:
    return (db.execute(f"{query} LIMIT 1", parameters).fetchone() or [None])[0]
