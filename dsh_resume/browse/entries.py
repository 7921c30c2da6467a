"""What the browser lists, and which of it a search leaves."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.searching.search import Hit
from dsh_resume.ops.session_list import list_sessions
from dsh_resume.ops.snapshots import SnapshotInfo, list_snapshots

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
    with runtime.agents.tolerated():  # The agents' own sessions can be read without a store.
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
