"""Drives one adapter in a scratch home through the real core."""

import io
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from msgspec import structs

from dsh_resume.contract.samples import TITLE, chat
from dsh_resume.ir import Environment, Head, Node, Session, branch_of
from dsh_resume.ir.codec import encode_head, encode_node
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.restore import Restored, RestoreOptions, restore_snapshot
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.snapshot_writer import capture_session
from dsh_resume.sdk import Adapter, Stream
from dsh_resume.system.paths import sqlite_uri

_FOREIGN = "another-agent"
_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


class Bench(NamedTuple):
    """The adapter under test, with the operations that the tests are written in."""

    runtime: Runtime
    adapter: Adapter
    home: Path
    project: Path

    def foreign_snapshot(self, nodes: Iterable[Node]) -> str:
        """Save the nodes, linked in order, as a snapshot of an agent that is not installed, and return its id."""
        store, cwd = self.runtime.store, str(self.project)
        linked = (
            structs.replace(node, id=f"n{at}", parent=f"n{at - 1}" if at else None) for at, node in enumerate(nodes)
        )
        data = b"".join(encode_node(node) + b"\n" for node in linked)
        snapshot, _ = store.save(
            _FOREIGN, str(uuid4()), in_memory({"nodes": data}), title=TITLE, cwd=cwd, updated=None, observed=b"{}"
        )
        head = Head(title=TITLE, adapter=_FOREIGN, environment=Environment(cwd))
        store.put_ir(snapshot.id, reader=1, nodes=io.BytesIO(data), head=encode_head(head))
        return snapshot.id

    def restore(self, snapshot: str, *, dry_run: bool = False) -> Restored:
        return restore_snapshot(self.runtime, snapshot, self.adapter.name, RestoreOptions(dry_run=dry_run))

    def write(self, nodes: Iterable[Node]) -> Restored:
        """Restore these nodes as a new session of the adapter."""
        return self.restore(self.foreign_snapshot(nodes))

    def sessions(self, *, everywhere: bool = False) -> dict[str, DiscoveredSession]:
        sessions, failures = find_sessions(self.runtime, self.adapter.name, everywhere=everywhere)
        if failures:
            raise failures[0]
        return {session.summary.session_id: session for session in sessions}

    def find(self, restored: Restored) -> DiscoveredSession:
        sessions = self.sessions()
        assert restored.session_id in sessions, "`locate` and `describe` must find a written session in its project"
        return sessions[restored.session_id]

    def sample(self) -> DiscoveredSession:
        """Return a session of the project: one that the adapter writes, or else the one that it supplied."""
        if "write" in self.adapter.capabilities:
            return self.find(self.write(chat()))
        sessions = self.sessions()
        assert sessions, "an adapter that cannot write must put a sample session in place in `contract_setup`"
        return next(iter(sessions.values()))

    def capture(self, session: DiscoveredSession) -> str:
        return capture_session(self.runtime, session).id

    def read(self, session: DiscoveredSession) -> Session:
        """Capture a session, and return the IR that was stored."""
        return SnapshotReader(self.runtime, resolve(self.runtime, self.capture(session))).session()

    def context(self, restored: Restored) -> list[Node]:
        """Return what the agent would send its model."""
        return list(branch_of(self.read(self.find(restored))).context())

    def collected(self, session: DiscoveredSession) -> dict[str, bytes]:
        """Return the bytes of each of the session's streams, by name."""
        contents = {}
        for stream in self.adapter.collect(session.source):
            with stream.open() as file:
                contents[stream.name] = file.read()
        return contents

    def files(self) -> dict[Path, bytes | list[str]]:
        """Return all files in the home. A database counts by its rows, since SQLite moves pages between its files."""
        paths = [path for path in self.home.rglob("*") if path.is_file() and not path.name.endswith(_SQLITE_COMPANIONS)]
        return {path: _content(path) for path in paths}


def in_memory(contents: Mapping[str, bytes]) -> list[Stream]:
    """Return streams with these names and bytes."""
    return [Stream(name, partial(io.BytesIO, data)) for name, data in contents.items()]


def _content(path: Path) -> bytes | list[str]:
    data = path.read_bytes()
    if not data.startswith(_SQLITE_HEADER):
        return data
    with closing(sqlite3.connect(sqlite_uri(path, "mode=ro"), uri=True)) as database:
        return list(database.iterdump())
