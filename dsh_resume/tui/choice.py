"""Describes what the browser lists, and what the user has chosen from it.

The command that is shown and the work that is done both come from the same choice.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from dsh_resume.errors import NotFound
from dsh_resume.ir import Session
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.list_ import list_snapshots
from dsh_resume.ops.refs import SnapshotInfo, resolve
from dsh_resume.ops.restore import Restored, restore, switch
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.search import SearchHit
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID

SessionKey = tuple[str, str]
"""A session's adapter and id."""

_MIN_ID_PREFIX = 4  # A shorter word would match an id by chance.


class Entry(NamedTuple):
    """A session, with its snapshots newest first. Unless it is `in_agent`, only the store has it."""

    adapter: str
    session_id: str
    title: str
    cwd: str | None
    time: datetime | None
    in_agent: bool
    live: bool
    snapshots: Sequence[SnapshotInfo]

    @property
    def key(self) -> SessionKey:
        return self.adapter, self.session_id


class Row(NamedTuple):
    """A line of the list: a session, or one of its snapshots. `hit` is the newest match in the session's text."""

    entry: Entry
    snapshot: SnapshotInfo | None = None
    hit: SearchHit | None = None


class Choice(NamedTuple):
    """What to read or restore: a snapshot, or without one the session as its agent has it now.

    `agent` is the one to continue in. The fields after it are the flags of `dsh restore` and `dsh switch`.
    """

    entry: Entry
    snapshot: str | None
    agent: str
    turn: int | None = None
    branch: int | None = None
    cwd: str = ""
    launch: bool = False

    @classmethod
    def of(cls, row: Row) -> "Choice":
        """Choose the whole of the row. A session that only the store has stands for its newest snapshot."""
        entry, snapshot = row.entry, row.snapshot
        if snapshot is None and not entry.in_agent and entry.snapshots:
            snapshot = entry.snapshots[0]
        return cls(entry, snapshot.id if snapshot else None, entry.adapter)

    @classmethod
    def at_hit(cls, row: Row) -> "Choice":
        """Choose the turn that a search found, which only an earlier snapshot or a dead branch may still hold."""
        whole, hit = cls.of(row), row.hit
        if hit is None:
            return whole
        snapshots = row.entry.snapshots
        if hit.branch is None and snapshots and hit.id == snapshots[0].id:
            return whole._replace(turn=hit.turn)
        return whole._replace(snapshot=hit.id, turn=hit.turn, branch=hit.branch)

    def command(self) -> str:
        """Return the shell command that does what `restore` does."""
        if self.snapshot:
            words = ["restore", self.snapshot[:SHORT_ID], "--adapter", self.agent]
        else:
            words = ["switch", self.agent, "--from", self.entry.adapter, "--session", self.entry.session_id]
        for flag, value in (("--branch", self.branch), ("--turn", self.turn), ("--cwd", self.cwd or None)):
            if value is not None:
                words += [flag, str(value)]
        if self.launch:
            words.append("--launch")
        return command_line(["dsh", *words])

    def restore(self, runtime: Runtime, *, dry_run: bool = False) -> Restored:
        options: dict[str, Any] = {"cwd": self.cwd or None, "turn": self.turn, "branch": self.branch}
        options |= {"dry_run": dry_run, "runtime": runtime}
        if self.snapshot:
            return restore(self.snapshot, adapter=self.agent, **options)
        return switch(self.agent, source=self.entry.adapter, session=self.entry.session_id, **options)

    def read(self, runtime: Runtime) -> Session:
        """Read the snapshot or the session. Reading a session does not capture it."""
        if self.snapshot:
            return SnapshotReader(runtime, resolve(runtime, self.snapshot)).session()
        try:
            adapter, source, _ = choose_session(runtime, *self.entry.key)
        except NotFound as error:
            raise NotFound("Its agent no longer has this session.", hint="F5 reloads the list.") from error
        return read_streams(adapter, adapter.collect(source), source.path)


def list_entries(runtime: Runtime) -> list[Entry]:
    """Return every session of the agents and of the store, the last active first."""
    snapshots: dict[SessionKey, list[SnapshotInfo]] = {}
    with runtime.warn_on_error():  # The agents' own sessions can be read without a store.
        for snapshot in list_snapshots(runtime):
            snapshots.setdefault((snapshot.adapter, snapshot.session_id), []).append(snapshot)
    entries = [
        Entry(
            session.adapter,
            session.session_id,
            session.title,
            session.cwd,
            time=session.updated or session.created,
            in_agent=not session.only_in_store,
            live=bool(session.live),
            snapshots=snapshots.pop((session.adapter, session.session_id), ()),
        )
        for session in list_sessions(runtime, everywhere=True, stored=True)
    ]
    # The snapshots that remain belong to an agent that is not installed, or could not be asked.
    for key, stored in snapshots.items():
        newest = stored[0]
        entries.append(
            Entry(*key, newest.title, newest.cwd, newest.created, in_agent=False, live=False, snapshots=stored)
        )
    return sorted(entries, key=lambda entry: entry.time.timestamp() if entry.time else 0, reverse=True)


def rows_of(
    entries: Sequence[Entry], words: Sequence[str], hits: Sequence[SearchHit], expanded: set[SessionKey]
) -> Iterator[Row]:
    """Yield the sessions whose description has all the words, and then those that have them in their text.

    A session that is `expanded` is followed by its snapshots.
    """
    newest_hits = {(hit.adapter, hit.session_id): hit for hit in reversed(hits)}
    by_description = {entry.key: entry for entry in entries if _matches_description(entry, words)}
    by_text = {entry.key: entry for entry in entries if entry.key in newest_hits}
    for key, entry in (by_description | by_text).items():
        yield Row(entry, hit=newest_hits.get(key))
        if key in expanded:
            yield from (Row(entry, snapshot) for snapshot in entry.snapshots)


def _matches_description(entry: Entry, words: Sequence[str]) -> bool:
    """Return whether each word is in the title, the folder or a snapshot's name, or is the adapter, or starts an id."""
    if not words:
        return True
    names = [snapshot.name for snapshot in entry.snapshots if snapshot.name]
    text = "\n".join([entry.title, entry.cwd or "", *names]).casefold()
    return all(word in text or word == entry.adapter or _starts_an_id(entry, word) for word in map(str.casefold, words))


def _starts_an_id(entry: Entry, word: str) -> bool:
    if len(word) < _MIN_ID_PREFIX:
        return False
    return entry.session_id.casefold().startswith(word) or any(
        snapshot.id.startswith(word) for snapshot in entry.snapshots
    )
