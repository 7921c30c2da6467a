"""Places the rollouts of a saved thread where Codex kept them, and has Codex list the thread again."""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import chain, takewhile, zip_longest
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_codex.app_server import RequestFailed, request
from dsh_codex.config import newest_database, read_layers
from dsh_codex.install import register
from dsh_codex.locate import Folder, owners
from dsh_codex.read import TITLE_STREAM
from dsh_codex.records import IndexEntry, Line
from dsh_codex.rollout import ChainFile, FileName, chain_of, header_of, lines_of, parse_name, raw_lines, stream_of
from dsh_resume.ir import Note, Report
from dsh_resume.sdk import SideFile, Stream, dump_line, format_time, shaped
from dsh_resume.sdk.host import sqlite_uri
from dsh_resume.sdk.original import Original, Placement, chunks_of
from dsh_resume.sdk.zstd import frame

_APPLIED = "thread_settings_applied"
_ROLLOUT = r"rollout-[^/]+"


class SavedThread:
    """A thread that is to go back into `folder`. `program` is Codex, if it is installed."""

    def __init__(self, original: Original, folder: Folder, program: str | None, env: Mapping[str, str]) -> None:
        original.check_names(_ROLLOUT, f"{_ROLLOUT}|{re.escape(TITLE_STREAM)}")
        self._original, self._folder, self._program, self._env = original, folder, program, env
        self._id, self._main = original.session_id, original.streams[0]
        self._names = {stream.name: self._parse(stream) for stream in original.streams if stream.name != TITLE_STREAM}
        if self._names[self._main.name].thread != self._id:
            raise original.refusal(f"{self._main.name} is named after another thread")
        self._path = self._path_of(self._main)
        self._layers = read_layers(env, folder.home, original.cwd)

    def placement(self, report: Report) -> Placement:
        """Place each rollout that Codex lacks. It finds one by the id in its name, also if archived or compressed."""
        original = self._original
        if any(owner.is_open for owner in owners(self._folder.home, [self._id]).values()):
            raise original.refusal("Codex still has the thread open")
        streams = {
            self._names[stream.name].rollout: stream for stream in original.streams if stream.name in self._names
        }
        *past, own = chain_of(self._main, streams.get)
        existing = self._existing if len(streams) > 1 else {}
        for file in past:
            if (path := existing.get(self._names[file.stream.name].rollout)) and not _has_past(stream_of(path), file):
                raise original.refusal(f"{path}, from which it reads its past, lacks some of that")
        provider = own.header.model_provider if own.header else None
        if provider not in (None, self._layers.provider):
            message = f"The thread is tied to the provider {provider}, and Codex here uses {self._layers.provider}."
            report.add(Note("provider-differs", f"{message} It may hide or refuse the thread.", "warning"))
        files = [
            SideFile(self._path, _moved(self._main, original.project) if original.moved else chunks_of(self._main))
        ]
        files += (
            SideFile(self._path_of(stream), chunks_of(stream))
            for rollout, stream in streams.items()
            if stream is not self._main and rollout not in existing
        )
        bases = dict.fromkeys(self._names[file.stream.name].thread for file in past)
        return Placement(self._path, files, self._listing, [thread for thread in bases if thread != self._id])

    def _parse(self, stream: Stream) -> FileName:
        if (name := parse_name(stream.name)) is None:
            raise self._original.refusal(f"Codex finds no rollout that is named {stream.name!r}")
        return name

    def _path_of(self, stream: Stream) -> Path:
        return self._folder.sessions.joinpath(*self._names[stream.name].day.split("-"), stream.name)

    @cached_property
    def _existing(self) -> dict[str, Path]:
        return {name.rollout: path for name, path in self._folder.rollouts()}

    @contextmanager
    def _listing(self, report: Report) -> Iterator[None]:
        """Clear what Codex remembers wrongly of the thread, and register it once the block has written its files."""
        if self._is_remembered_otherwise():
            self._forget(report)
        yield
        title = self._title()
        try:
            if self._program and title:
                register(self._program, self._env, self._folder.home, self._id, title)
                return
            if self._program:  # Reading a thread adds it to the database too.
                request(self._program, self._env, self._folder.home, "thread/read", {"threadId": self._id})
        except RequestFailed as reason:
            message = f"The session may be missing from Codex's picker ({reason}). Resume it by id."
            report.add(Note("not-registered", message, "warning"))
        if title:
            entry = {"id": self._id, "thread_name": title, "updated_at": format_time(self._original.now)}
            with (self._folder.home / "session_index.jsonl").open("ab") as index:
                index.write(dump_line(entry))

    def _title(self) -> str:
        for stream in self._original.streams:
            if stream.name == TITLE_STREAM and (entry := shaped(Raw(b"".join(chunks_of(stream))), IndexEntry)):
                return entry.thread_name
        return ""

    def _is_remembered_otherwise(self) -> bool:
        """Return whether Codex's databases have the thread in another file, or longer than the snapshot has it.

        That happens if its file was deleted by hand. Codex would not find it, or would show the old turns for good.
        """
        query = "SELECT next_rollout_byte_offset FROM thread_history_projection_state WHERE thread_id = ?"
        shown = self._select("thread_history", query, self._names[self._main.name].rollout)
        if isinstance(shown, int) and shown > sum(len(raw) for _, raw, _ in lines_of(self._main)):
            return True
        listed = self._listed_path  # It never ends in `.zst`.
        return listed is not None and os.path.realpath(listed) != os.path.realpath(self._path).removesuffix(".zst")

    @cached_property
    def _listed_path(self) -> Path | None:
        path = self._select("state", "SELECT rollout_path FROM threads WHERE id = ?", self._id)
        return Path(path) if isinstance(path, str) else None

    def _forget(self, report: Report) -> None:
        """Have Codex delete its records of the thread, unless it would delete a file with them."""
        listed, reason = self._listed_path, "Codex is not installed"
        if (listed and any(listed.parent.glob(f"*{self._id}*"))) or self._has_subagent_here():
            reason = "deleting them would delete a rollout too"
        elif self._program:
            try:
                request(self._program, self._env, self._folder.home, "thread/delete", {"threadId": self._id})
                return
            except RequestFailed as failure:
                reason = str(failure)
        message = f"Codex has records of another state of this thread, which stay ({reason}). It may show that state."
        report.add(Note("stale-index", message, "warning"))

    def _has_subagent_here(self) -> bool:
        """Return whether the thread spawned one that Codex still has. Its own subagents may be gone, and not theirs."""
        family = {name.thread for name in self._names.values()}
        for rollout, path in self._existing.items():
            header = header_of(stream_of(path))
            if header and header.spawned_by and (header.spawned_by in family or rollout in family):
                return True
        return False

    def _select(self, database: str, query: str, key: str) -> object:
        """Return the first value that a query finds, or `None`, also if the database is not as we know it."""
        if path := newest_database(self._layers, self._env, self._folder.home, database):
            uri = sqlite_uri(path, "mode=ro")
            with suppress(sqlite3.Error, UnicodeDecodeError), closing(sqlite3.connect(uri, uri=True)) as db:
                return next(iter(db.execute(query, [key]).fetchone() or ()), None)
        return None


def _has_past(stream: Stream, past: ChainFile) -> bool:
    """Return whether a rollout begins with the very lines that a later file reads from it."""
    end = past.end or 0
    needed, held = (
        takewhile(lambda line: (line[2].ordinal or 0) < end, lines_of(each)) for each in (past.stream, stream)
    )
    return all(one and other and one[1] == other[1] for one, other in zip_longest(needed, held))


def _moved(stream: Stream, cwd: Path) -> Iterator[bytes]:
    """Return a rollout with one more line, which repeats its last settings with the new folder.

    Adding keeps the offsets at which its forks start. Codex ignores the settings of older releases, and goes by the
    header, so without a `thread_settings_applied` that changes too.
    """
    applied = context = header = ordinal = None
    for _, raw, line in lines_of(stream):
        ordinal = line.ordinal if line.ordinal is not None else ordinal
        if line.type == "session_meta":
            header = header or raw.strip()
        elif line.type == "turn_context":
            context = raw
        elif line.type == "event_msg" and (event := shaped(line.payload, Line)) and event.type == _APPLIED:
            applied = raw
    added = []
    if last := applied or context:
        record, payload = json.decode(last), _payload(last)
        old = (shaped(payload.get("thread_settings"), dict[str, Any]) or payload).get("cwd")
        record["payload"] = _replaced(payload, old, str(cwd))
        added.append(dump_line(record if ordinal is None else record | {"ordinal": ordinal + 1}))
    lines = raw_lines(stream)
    if not applied:
        lines = (_with_cwd(raw, cwd) if raw.strip() == header else raw for raw in lines)
    return frame(chain(lines, added)) if stream.name.endswith(".zst") else chain(lines, added)


def _payload(raw: bytes) -> dict[str, Any]:
    record = shaped(Raw(raw), dict[str, Any]) or {}
    return shaped(record.get("payload"), dict[str, Any]) or {}


def _with_cwd(header: bytes, cwd: Path) -> bytes:
    return dump_line(json.decode(header) | {"payload": _payload(header) | {"cwd": str(cwd)}})


def _replaced(value: object, old: object, new: str) -> object:
    """Return settings with one folder in place of another, also among the roots that the thread may write to."""
    if isinstance(value, dict):
        return {key: _replaced(member, old, new) for key, member in value.items()}
    if isinstance(value, list):
        return [_replaced(member, old, new) for member in value]
    return new if isinstance(value, str) and value == old else value
