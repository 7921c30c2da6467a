"""What the browser lists, and what the user has picked from it.

The command that is shown and the work that is done both come from the same choice.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import NotFound
from dsh_resume.ir import Session
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.list_ import list_snapshots
from dsh_resume.ops.refs import SnapshotInfo, resolve
from dsh_resume.ops.restore import Restored, RestoreOptions, restore_snapshot, switch_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.search import Hit
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID

Key = tuple[str, str]


class Entry(NamedTuple):
    """A session, with its snapshots newest first. Without `in_agent`, only the store has it."""

    adapter: str
    session_id: str
    title: str
    cwd: str | None
    time: datetime | None
    in_agent: bool
    live: bool
    snapshots: Sequence[SnapshotInfo]

    @property
    def key(self) -> Key:
        return self.adapter, self.session_id


class Row(NamedTuple):
    """A session, or one of its snapshots. `hit` is the newest place in its text that holds the words."""

    entry: Entry
    snapshot: SnapshotInfo | None = None
    hit: Hit | None = None


def list_entries(runtime: Runtime) -> list[Entry]:
    """Last active first."""
    kept: dict[Key, list[SnapshotInfo]] = {}
    with runtime.warn_on_error():  # The agents' own sessions can be read without a store.
        for snapshot in list_snapshots(runtime):
            kept.setdefault((snapshot.adapter, snapshot.session_id), []).append(snapshot)
    entries = []
    for each in list_sessions(runtime, everywhere=True, stored=True):
        key, state = (each.adapter, each.session_id), (not each.only_in_store, bool(each.live))
        entries.append(Entry(*key, each.title, each.cwd, each.updated or each.created, *state, kept.pop(key, ())))
    # What is left is of an agent that is not installed, or could not be asked.
    entries += (Entry(*key, s[0].title, s[0].cwd, s[0].created, False, False, s) for key, s in kept.items())
    return sorted(entries, key=lambda entry: entry.time.timestamp() if entry.time else 0, reverse=True)


def rows_of(entries: Sequence[Entry], words: Sequence[str], hits: Sequence[Hit], unfolded: set[Key]) -> Iterator[Row]:
    """The sessions that have all the words in what describes them, and then those that have them in their text."""
    newest = {(hit.adapter, hit.session_id): hit for hit in reversed(hits)}
    named = {entry.key: entry for entry in entries if _is_described(entry, words)}
    found = {entry.key: entry for entry in entries if entry.key in newest}
    for key, entry in (named | found).items():
        yield Row(entry, hit=newest.get(key))
        if key in unfolded:
            yield from (Row(entry, snapshot) for snapshot in entry.snapshots)


def _is_described(entry: Entry, words: Sequence[str]) -> bool:
    if not words:
        return True
    text = "\n".join([entry.title, entry.cwd or "", *(each.name for each in entry.snapshots if each.name)]).casefold()
    return all(word in text or word == entry.adapter or _starts_an_id(entry, word) for word in map(str.casefold, words))


def _starts_an_id(entry: Entry, word: str) -> bool:
    """Fewer than four letters would fit by chance."""
    ids = (entry.session_id.casefold(), *(each.id for each in entry.snapshots)) if len(word) >= 4 else ()
    return any(key.startswith(word) for key in ids)


class Choice(NamedTuple):
    """Without a `snapshot`, it is the session as its agent has it now. `agent` is the one to continue in."""

    entry: Entry
    snapshot: str | None
    agent: str
    turn: int | None = None
    branch: int | None = None
    cwd: str = ""
    launch: bool = False

    @classmethod
    def of(cls, row: Row) -> "Choice":
        """The whole of what the row stands for."""
        entry = row.entry
        snapshot = row.snapshot or (None if entry.in_agent else next(iter(entry.snapshots), None))
        return cls(entry, snapshot.id if snapshot else None, entry.adapter)

    @classmethod
    def at_hit(cls, row: Row) -> "Choice":
        """The turn that a search found, which only an earlier snapshot or a dead branch may still hold."""
        whole, hit = cls.of(row), row.hit
        if hit is None:
            return whole
        if hit.branch is None and any(hit.id == newest.id for newest in row.entry.snapshots[:1]):
            return whole._replace(turn=hit.turn)
        return whole._replace(snapshot=hit.id, turn=hit.turn, branch=hit.branch)

    def options(self, *, dry_run: bool = False) -> RestoreOptions:
        return RestoreOptions(Path(self.cwd) if self.cwd else None, dry_run=dry_run, turn=self.turn, branch=self.branch)

    def command(self) -> str:
        if self.snapshot:
            words = ["restore", self.snapshot[:SHORT_ID], "--adapter", self.agent]
        else:
            words = ["switch", self.agent, "--from", self.entry.adapter, "--session", self.entry.session_id]
        for flag, value in (("--branch", self.branch), ("--turn", self.turn), ("--cwd", self.options().cwd)):
            words += [] if value is None else [flag, str(value)]
        return command_line(["dsh", *words, *(["--launch"] if self.launch else [])])

    def restore(self, runtime: Runtime, *, dry_run: bool = False) -> Restored:
        options = self.options(dry_run=dry_run)
        if self.snapshot:
            return restore_snapshot(runtime, self.snapshot, self.agent, options)
        return switch_session(runtime, self.agent, self.entry.adapter, self.entry.session_id, options)

    def read(self, runtime: Runtime) -> Session:
        """Reading a session does not capture it."""
        if self.snapshot:
            return SnapshotReader(runtime, resolve(runtime, self.snapshot)).session()
        try:
            adapter, source, _ = choose_session(runtime, *self.entry.key)
        except NotFound as error:
            raise NotFound("Its agent no longer has this session.", hint="F5 renews the list.") from error
        return read_streams(adapter, adapter.collect(source), source.path)
