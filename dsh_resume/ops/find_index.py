"""Keeps the index of `dsh find` up to date with the agents' files and the store.

Sessions are read outside any transaction, and written in short ones. If the index's file cannot be written, what has
changed goes onto a second shelf in memory, which a long-lived process keeps.
"""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec import msgpack, structs

from dsh_resume import __version__
from dsh_resume.errors import DshError, os_errors, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.discovery import DiscoveredSession, Listing, find_sessions, warn_of_failures
from dsh_resume.ops.find_reading import Facts, Reading, read_live, read_stored
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, SessionStates, State
from dsh_resume.ops.withheld import Withheld
from dsh_resume.search_index.connection import UnavailableIndex, UnusableIndex, connected
from dsh_resume.search_index.shelf import Document, Shelf
from dsh_resume.search_index.tokens import storable
from dsh_resume.system.locks import file_lock, is_locked

if TYPE_CHECKING:
    from dsh_resume.store.model import StoredSession

T = TypeVar("T")

_PATIENCE = 4  # seconds
_BATCH = 2_000_000  # characters in the sessions of one transaction
_BATCH_SESSIONS = 200
_MEMORY_BASE = 1 << 30
_MOST_IN_MEMORY = 150_000_000  # bytes of a shelf in memory, beyond which it gets no more old tool output

_SKIM_FROM = 20_000_000
"""Of more bytes of new sessions than this, the prompts and replies are indexed first."""

_STORED_SIZE = 1_000_000  # What a session counts for that only the store has.

_decode_facts = msgpack.Decoder(Facts).decode
_memory_lock = threading.Lock()


class Entry(NamedTuple):
    """A state of a session in the index."""

    shelf: Shelf
    document: Document
    facts: Facts


class _Listed(NamedTuple):
    """A session as its agent and the store have it. `stored` is the stamp of its snapshots, and empty without any."""

    live: DiscoveredSession | None
    stored: str
    reader: str

    @property
    def marker(self) -> str:
        return ascii((self.reader, self.live.selector, self.live.source.marker)) if self.live else ""

    @property
    def stamp(self) -> str:
        return f"{self.reader} {self.marker} {self.stored}"


class _Change(NamedTuple):
    """The states that a session has now, and its entries `before`. A state without a reading is as it was."""

    key: SessionKey
    before: Sequence[Entry]
    states: list[Reading | Facts]


def index_file(runtime: Runtime) -> Path:
    return runtime.folders.cache / "find.sqlite"


def with_index(runtime: Runtime, use: Callable[["FindIndex"], T]) -> T:
    """Return `use(index)`. It is called again with a new index after damage, and with one in memory if need be."""
    file = index_file(runtime)
    with suppress(UnavailableIndex, UnusableIndex):
        with suppress(UnusableIndex), _erasing_withheld(runtime), connected(file, patience=_PATIENCE) as connection:
            return use(FindIndex(runtime, [Shelf(connection)]))
        with connected(file, patience=_PATIENCE) as connection:
            return use(FindIndex(runtime, [Shelf(connection)], is_rebuilt=True))
    with _memory_lock:
        memory = _memory_shelf(file)
        with suppress(UnavailableIndex), connected(file, patience=_PATIENCE, read_only=True) as connection:
            return use(FindIndex(runtime, [Shelf(connection), memory], is_rebuilt=True, in_memory=True))
        return use(FindIndex(runtime, [memory], is_rebuilt=True, in_memory=True))


def finish_index(runtime: Runtime) -> None:
    """Index the tool output that an answer did not wait for, unless another process does. Any obstacle ends this."""
    file = index_file(runtime)
    with (
        suppress(DshError, OSError),
        _erasing_withheld(runtime),
        file_lock(_lock_file(runtime), timeout=1),
        connected(file, patience=60) as connection,
    ):
        index = FindIndex(runtime, [Shelf(connection)])
        index.update()
        index.finish(oldest_first=True)  # A command that needs it all begins at the other end.


def is_being_finished(runtime: Runtime) -> bool:
    with suppress(OSError):
        return is_locked(_lock_file(runtime), patience=0)
    return False


class _HoldsWithheld(UnusableIndex):
    """The index has a session that is now withheld. Deleting its rows would leave its words in the file."""


@contextmanager
def _erasing_withheld(runtime: Runtime) -> Iterator[None]:
    """Delete the caches if the block finds a withheld session, but only at its end: Windows deletes no open file."""
    try:
        yield
    except _HoldsWithheld:
        from dsh_resume.ops.forget import clear_caches

        clear_caches(runtime)
        raise


def _lock_file(runtime: Runtime) -> Path:
    return runtime.folders.cache / "find.lock"


@cache
def _memory_shelf(_file: Path) -> Shelf:
    return Shelf(sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False), _MEMORY_BASE)


class FindIndex:
    """The shelves of one call. Only the last is written, and its sessions hide those of the same name on the other.

    `withheld` counts the sessions that are left out as forgotten or excluded, and `live` has those in the agents.
    """

    def __init__(
        self, runtime: Runtime, shelves: Sequence[Shelf], *, is_rebuilt: bool = False, in_memory: bool = False
    ) -> None:
        self.shelves, self.withheld, self._in_memory = shelves, 0, in_memory
        self.live: dict[SessionKey, DiscoveredSession] = {}
        self._runtime, self._shelf, self._is_rebuilt = runtime, shelves[-1], is_rebuilt
        self._listed: dict[SessionKey, _Listed] | None = None
        self.has_just_skimmed = False

    @property
    def is_complete(self) -> bool:
        """Whether all tool output is searched."""
        skimmed = (entry.facts.is_skimmed for own in self.entries().values() for entry in own)
        return not (any(skimmed) or any(shelf.backlog() for shelf in self.shelves))

    def reading(self) -> ExitStack:
        """Return a context in which no other process's change shows."""
        stack = ExitStack()
        for shelf in self.shelves:
            stack.enter_context(shelf.reading())
        return stack

    def entries(self) -> dict[SessionKey, list[Entry]]:
        """Return the states of each session that is known to exist."""
        entries = self._all_entries()
        return entries if self._listed is None else {key: entries[key] for key in entries if key in self._listed}

    def update(self, *, may_skim: bool = True, listing: Listing | None = None) -> None:
        """Take in the sessions that have changed, and drop those that are gone. If many are new, they are skimmed.

        A caller that has just listed the sessions of all projects can give that `listing`.
        """
        withheld = Withheld(self._runtime)
        listed, entries = self._list(withheld, listing), self._all_entries()
        gone = [key for key, own in entries.items() if key not in listed and own[0].shelf is self._shelf]
        if not self._is_rebuilt and any(withheld.holds(*key, entries[key][0].facts.cwd) for key in gone):
            raise _HoldsWithheld("The search index held a session that is now excluded.", hint="Try again.")
        self._listed = listed
        self._write([_Change(key, entries[key], []) for key in gone])
        stale = [key for key in listed if key not in entries or entries[key][0].facts.stamp != listed[key].stamp]
        below = {key for key in stale if key in entries and entries[key][0].shelf is not self._shelf}
        stale = [key for key in stale if key not in below or not self._was_only_saved(key, listed[key], entries[key])]
        new = [key for key in stale if key not in entries or key in below]
        self.has_just_skimmed = (may_skim or self._in_memory) and _size([listed[key] for key in new]) > _SKIM_FROM
        skimmed = {key for key in stale if key in entries and entries[key][0].facts.is_skimmed}
        self._take_in(stale, skimmed.union(new if self.has_just_skimmed else ()), "Indexing conversations")

    def finish(self, *, oldest_first: bool = False) -> None:
        """After an update, index all that it left for later, or the newest of it that memory has room for."""
        keys = [
            key
            for key, own in self.entries().items()
            if own[0].shelf is self._shelf and any(entry.facts.is_skimmed for entry in own)
        ]
        self._take_in(keys[::-1] if oldest_first else keys, (), "Indexing tool output", may_stop=self._in_memory)
        while self._shelf.backlog():
            self._runtime.progress("Indexing tool output", 0, 0)
            self._shelf.index_some_backlog()

    def _was_only_saved(self, key: SessionKey, listed: _Listed, entries: Sequence[Entry]) -> bool:
        """Return whether the agent's file is as it was indexed, and its snapshots have nothing else."""
        errors: list[DshError] = []
        is_same = [entry.facts.content for entry in entries] == [listed.marker]
        return is_same and len(list(self._readers(key, listed, errors, skim=False))) == 1 and not errors

    def _take_in(
        self, keys: Sequence[SessionKey], to_skim: Collection[SessionKey], doing: str, *, may_stop: bool = False
    ) -> None:
        batch, characters = [], 0
        for done, key in enumerate(keys):
            if may_stop and self._shelf.size() > _MOST_IN_MEMORY:
                break
            self._runtime.progress(doing, done, len(keys))
            if change := self._read(key, skim=key in to_skim):
                batch.append(change)
                characters += sum(state.passages.characters for state in change.states if isinstance(state, Reading))
            if characters >= _BATCH or len(batch) >= _BATCH_SESSIONS:
                self._write(batch)
                batch, characters = [], 0
        self._write(batch)

    def _all_entries(self) -> dict[SessionKey, list[Entry]]:
        entries: dict[SessionKey, list[Entry]] = {}
        for shelf in self.shelves:
            own: dict[SessionKey, list[Entry]] = {}
            for document in sorted(shelf.documents(), key=lambda document: document.slot):
                facts = _decode_facts(document.facts)
                own.setdefault(facts.key, []).append(Entry(shelf, document, facts))
            entries |= own
        return entries

    def _list(self, withheld: Withheld, listing: Listing | None) -> dict[SessionKey, _Listed]:
        runtime = self._runtime
        sessions, failures = listing or find_sessions(runtime, None, everywhere=True)
        warn_of_failures(runtime, failures)
        self.live = {SessionKey(session.adapter.name, session.summary.session_id): session for session in sessions}
        stored: dict[tuple[str, str], StoredSession] = {}
        if runtime.has_store:
            with runtime.warn_on_error():
                stored = runtime.store.stored_sessions()

        @cache
        def reader(name: str) -> str:
            with suppress(DshError):
                if adapter := runtime.adapters.installed(name):
                    return f"{__version__}/{adapter.version}"
            return __version__

        listed = {}
        for key in dict.fromkeys([*self.live, *map(SessionKey._make, stored)]):
            live = self.live.get(key)
            if live and live.summary.subagent:
                continue
            if withheld.holds(*key, live.summary.cwd if live else stored[key].cwd):
                self.withheld += 1
            else:
                listed[key] = _Listed(live, stored[key].stamp if key in stored else "", reader(key.adapter))
        return listed

    def _read(self, key: SessionKey, *, skim: bool) -> _Change | None:
        """Read what is new of a session. After a failure its stamp is empty, so that the next call tries again."""
        assert self._listed is not None
        listed = self._listed[key]
        documents = sorted(self._shelf.documents(ascii(key)), key=lambda document: document.slot)
        before = [Entry(self._shelf, document, _decode_facts(document.facts)) for document in documents]
        usable = [None if entry.facts.is_skimmed and not skim else entry.facts for entry in before]
        if usable and all(facts and facts.stamp == listed.stamp for facts in usable):  # Another process was quicker.
            return None
        states: list[Reading | Facts] = []
        errors: list[DshError] = []
        for read in self._readers(key, listed, errors, skim=skim):
            old = usable[len(states)] if len(states) < len(usable) else None
            try:
                with os_errors("use a temporary file"):
                    states.append(read(old))
            except DshError as error:
                errors.append(error)
        for failure in (*errors, *(each for state in states if isinstance(state, Reading) for each in state.errors)):
            if not isinstance(failure.__cause__, FileNotFoundError):
                message = f"Some of {key.adapter} session {key.session_id} is not searched. {with_hint(failure)}"
                self._runtime.warnings.add(Note("not-searched", message.strip(), "warning"))
        for state in states:
            _facts_of(state).stamp = "" if errors else listed.stamp
        if not states:
            del self._listed[key]
        return _Change(key, before, states)

    def _readers(
        self, key: SessionKey, listed: _Listed, errors: list[DshError], *, skim: bool
    ) -> Iterator[Callable[[Facts | None], Reading | Facts]]:
        """Yield a function for each state, which takes its facts in the index. The agent's file comes first."""

        def live(old: Facts | None) -> Reading | Facts:
            assert listed.live
            if old and old.content == listed.marker:
                return structs.replace(old)
            reading = read_live(
                listed.live, old if old and old.content.startswith(f"({listed.reader!a},") else None, skim=skim
            )
            reading.facts.content = listed.marker
            return reading

        def stored(state: State, old: Facts | None) -> Reading | Facts:
            content = f"{listed.reader} {state.snapshot}"
            if old and old.content == content:
                return structs.replace(old)
            reading = read_stored(self._runtime, state, skim=skim)
            reading.facts.content = content
            return reading

        if listed.live:
            yield live
        if listed.stored:
            try:
                # If the agent's file cannot be read, its snapshots count in full.
                states = SessionStates(self._runtime, key, None if errors else listed.live, listed.stored).states
            except DshError as error:
                errors.append(error)
                return
            yield from (partial(stored, state) for state in states if state.session is None)

    def _write(self, batch: Sequence[_Change]) -> None:
        if not batch:
            return
        with self._shelf.writing():
            for key, before, states in batch:
                name = ascii(key)
                if {each.facts for each in self._shelf.documents(name)} != {entry.document.facts for entry in before}:
                    continue  # Another process has just read it, and what we read may build on what was there.
                self._shelf.remove(name, from_slot=len(states))
                for slot, state in enumerate(states):
                    if isinstance(state, Facts):
                        self._shelf.set_facts(name, slot, _encoded(state))
                    else:
                        self._shelf.put(name, slot, _encoded(state.facts), state.passages, state.from_line)
        if self._shelf.backlog():  # Between two sessions' reading, other processes get their turn to write.
            self._shelf.index_some_backlog()


def _size(sessions: Sequence[_Listed]) -> int:
    """Return about how many bytes the sessions have."""
    size = _STORED_SIZE * sum(1 for session in sessions if not session.live)
    for path in {session.live.source.path for session in sessions if session.live}:
        with suppress(OSError):
            size += path.stat().st_size
    return size


def _facts_of(state: Reading | Facts) -> Facts:
    return state if isinstance(state, Facts) else state.facts


def _encoded(facts: Facts) -> bytes:
    cwd = facts.cwd and storable(facts.cwd)
    return msgpack.encode(structs.replace(facts, title=storable(facts.title), cwd=cwd))
