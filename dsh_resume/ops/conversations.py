"""Joins sessions into conversations, and finds the heads of each: the states that no other state continues.

Restores link sessions by their recorded origins, and an agent's own forks by their seeds. Only ancestry decides what is
a head. Times merely order the conversations, and the heads among themselves.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from dsh_resume.errors import Ambiguous, DshError
from dsh_resume.ir import turns_of
from dsh_resume.ops.ancestry import Ancestry
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.relatives import Relatives
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, SessionStates, State
from dsh_resume.ops.traces import Position
from dsh_resume.store.model import StoredSession
from dsh_resume.term.wording import SHORT_ID, ago, counted, shortened, without_suffix

_PROMPT_LENGTH = 200

_Link = SessionKey | bytes
"""What joins sessions: one of them, or a seed."""


class HeadInfo(Struct, frozen=True):
    """A head of a conversation. `id` selects it. `in_agent` is false if only the store has it."""

    adapter: str
    session_id: str
    id: str
    turns: int
    updated: datetime
    in_agent: bool
    hit_limit: bool


class ConversationInfo(Struct, frozen=True):
    """One piece of work, in however many sessions and snapshots. Its other fields are those of its first head."""

    id: str
    title: str
    cwd: str | None
    updated: datetime
    turns: int
    heads: tuple[HeadInfo, ...]


def conversation_id(key: SessionKey) -> str:
    """Return the id of the conversation that began as this session. That of any later session selects it too."""
    return hashlib.sha256("\0".join(key).encode(errors="surrogatepass")).hexdigest()[:32]


class Conversation:
    """The states of all the sessions that restores and forks link."""

    def __init__(self, states: Sequence[State]) -> None:
        self.states = states
        self.ancestry = Ancestry(states)

    @cached_property
    def heads(self) -> list[State]:
        """The states that no other continues, last active first. Of those that say the same, one stands for all."""
        return sorted(self.ancestry.heads(self.states), key=lambda state: (state.updated, state.key), reverse=True)

    @cached_property
    def id(self) -> str:
        """It is derived from the first session, so it is the same on every machine."""
        origins = {state: state.trace.origin for state in self.states}
        if roots := [state for state, origin in origins.items() if origin is None]:
            first = min(roots, key=lambda state: (state.trace.is_redacted, state.started, state.key))
            return conversation_id(first.key)
        sources = {SessionKey(origin.adapter, origin.session_id) for origin in origins.values() if origin}
        return conversation_id(min(sources - {state.key for state in self.states} or sources))

    @property
    def updated(self) -> datetime:
        return self.heads[0].updated

    @property
    def started(self) -> datetime:
        return min(state.started for state in self.states)

    @property
    def title(self) -> str:
        head = self.heads[0]
        return without_suffix(head.title) if head.trace.origin else head.title

    def describe(self) -> ConversationInfo:
        heads = tuple(
            HeadInfo(
                *head.key, self.selector(head), head.trace.turns, head.updated, bool(head.session), head.trace.hit_limit
            )
            for head in self.heads
        )
        return ConversationInfo(self.id, self.title, self.heads[0].cwd, self.updated, heads[0].turns, heads)

    def selector(self, state: State) -> str:
        """Return an id that selects this state: its session's if that means it, and otherwise its snapshot's."""
        is_meant = state.snapshot is None or self.newest_of(state.key) is state
        return state.key.session_id if is_meant else str(state.snapshot)[:SHORT_ID]

    def head(self, runtime: Runtime, after: State | None = None) -> State:
        """Return the only head, or the only one that is or continues `after`. Several are listed in an error."""
        heads = self.heads
        if after is not None:
            same = [head for head in heads if self.tip(head) == self.tip(after)]
            heads = same or [head for head in heads if self.continues(head, after)] or heads
        if len(heads) > 1:
            candidates = [(self.selector(head), self._what_it_added(head, heads, runtime.now())) for head in heads]
            message = f'"{shortened(self.title, 60)}" went on in {len(heads)} places, and none has all of it.'
            raise Ambiguous(
                message, candidates, hint="Give the id of the one to continue. The others stay as they are."
            )
        return heads[0]

    def newest_of(self, key: SessionKey) -> State | None:
        """Return the state that a session's id means: a head if it has one, and the agent's file before a snapshot.

        There is none if only the store has the session, and it went on in several ways.
        """
        newest = [head for head in self.heads if head.key == key]
        newest = newest or self.ancestry.heads([state for state in self.states if state.key == key])
        return newest[0] if len(newest) == 1 else next((state for state in newest if state.session), None)

    def copies_of(self, head: State) -> list[State]:
        """Return the restored copies of a head that nobody has continued."""
        return [state for state in self.states if state.trace.is_untouched_copy and self.tip(state) == self.tip(head)]

    def state_with(self, snapshot_id: str) -> State | None:
        """Return the state that is a snapshot, or that the snapshot has grown into."""
        return next((state for state in self.states if state.contains(snapshot_id)), None)

    def tip(self, state: State) -> Position:
        """Return the state's position. A copy that nobody continued is where its origin was cut."""
        return self.ancestry.tip(state)

    def continues(self, later: State, earlier: State) -> bool:
        """Return whether `later` has all that `earlier` has, and has gone on or back from there."""
        return self.ancestry.continues(later, earlier)

    def holds(self, state: State, position: Position) -> bool:
        """Return whether a position is in the state's log, on any branch, or in the past that it was restored from."""
        return self.ancestry.holds(state, position)

    def _what_it_added(self, head: State, heads: Sequence[State], now: datetime) -> str:
        added = self.ancestry.own_turns(head, [other for other in heads if other is not head])
        own = f"{counted(added, 'turn')} of its own" if added else "no prompt of its own"
        where = " on another machine" if head.received else ""
        description = f"{head.key.adapter}{where}, {ago(now - head.updated)}, {own}"
        with suppress(DshError):
            session = head.load()
            if turns := turns_of(session):
                description += f", last: {shortened(session.log[turns[-1].prompt].text, _PROMPT_LENGTH)}"
        return description


class Conversations:
    """Finds conversations for the length of one command. Without `with_agents`, it looks only at the store."""

    def __init__(self, runtime: Runtime, *, with_agents: bool = True) -> None:
        self._runtime = runtime
        self._relatives = Relatives(runtime, with_agents=with_agents)
        self._states: dict[SessionKey, list[State]] = {}
        self.unreadable: list[tuple[SessionKey, DshError]] = []
        """The sessions of which a state could not be read. Any of them may be newer than what was found."""

    def of_project(self, adapter: str | None = None) -> list[Conversation]:
        """Return the conversations that have a session in the current project, the last active first.

        With `adapter`, that must be a session of this agent.
        """
        wanted = set(self._relatives.of_project(adapter))

        def kin(key: SessionKey) -> list[SessionKey]:
            # The forks of the project's sessions are among them.
            return self._relatives.copies_of(key) if key in wanted else self._kin(key)

        return _rows(self._group(wanted, kin))

    def everywhere(self) -> list[Conversation]:
        """Return every conversation, the last active first."""
        return _rows(self._group(self.keys(), lambda _: ()))

    def of_sessions(self, keys: Iterable[SessionKey]) -> list[Conversation]:
        """Return the conversations of these sessions, the last active first."""
        return _rows(self._group(keys, self._kin))

    def containing(self, key: SessionKey, *, quick: bool = False) -> Conversation | None:
        """Return the conversation of a session.

        With `quick`, the other sessions of its folder are read only if their listing suggests that they are forks,
        and copies that are as they were written are left out.
        """
        return next(iter(self._group([key], self._quick_kin if quick else self._kin)), None)

    def stands_alone(self, key: SessionKey, snapshot_id: str, *, with_forks: bool = True) -> bool:
        """Return whether nothing can continue this snapshot, which is mostly known without reading any session.

        Without `with_forks`, only its own session and those that were restored from it count.
        """
        states = self._unread_states(key)
        kin = self._likely_kin if with_forks else self._active_copies
        return len(states) == 1 and states[0].equals(snapshot_id) and not kin(key)

    def keys(self) -> list[SessionKey]:
        """Return every session that an agent or the store has."""
        return self._relatives.everywhere()

    def title_of(self, key: SessionKey) -> str:
        return self._relatives.title_of(key)

    def add(self, session: DiscoveredSession) -> SessionKey:
        """Make a session known that was found by other means, such as by its file."""
        return self._relatives.add(session)

    def states(self, key: SessionKey) -> list[State]:
        """Return the states of a session that can be read."""
        self._states[key] = [state for state in self._unread_states(key) if self._is_readable(state)]
        return self._states[key]

    @property
    def stored(self) -> dict[SessionKey, StoredSession]:
        return self._relatives.stored

    def _unread_states(self, key: SessionKey) -> list[State]:
        if key not in self._states:
            self._states[key] = []
            stamp = self.stored[key].stamp if key in self.stored else ""
            if session := self._relatives.live(key):
                self._find_states(key, session, stamp)
            if stamp and not self._states[key]:  # If the agent's file cannot be read, its snapshots still count.
                self._find_states(key, None, stamp)
        return self._states[key]

    def _find_states(self, key: SessionKey, session: DiscoveredSession | None, stamp: str) -> None:
        try:
            self._states[key] = SessionStates(self._runtime, key, session, stamp).states
        except DshError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                self._report(key, error)

    def _is_readable(self, state: State) -> bool:
        try:
            return state.trace is not None
        except DshError as error:
            self._report(state.key, error)
            return False

    def _report(self, key: SessionKey, error: DshError) -> None:
        self.unreadable.append((key, error))
        opening = f"A state of {key.adapter} session {key.session_id} is left out, and may be newer."
        self._runtime.warnings.add(warning_of(error, opening))

    def _kin(self, key: SessionKey) -> list[SessionKey]:
        return [*self._relatives.copies_of(key), *self._relatives.neighbours(key)]

    def _quick_kin(self, key: SessionKey) -> list[SessionKey]:
        # Nothing in a listing shows the source of a fork that begins with a summary.
        is_cut_off = any(state.trace.opening and not state.trace.origin for state in self.states(key))
        return self._kin(key) if is_cut_off else self._likely_kin(key)

    def _active_copies(self, key: SessionKey) -> list[SessionKey]:
        return list(filter(self._relatives.may_have_gone_on, self._relatives.copies_of(key)))

    def _likely_kin(self, key: SessionKey) -> list[SessionKey]:
        def compacted_at() -> list[datetime]:
            return [time for state in self.states(key) for time in state.trace.compacted_at]

        kin = [*self._relatives.copies_of(key), *self._relatives.likely_forks(key, compacted_at)]
        return list(filter(self._relatives.may_have_gone_on, kin))

    def _group(
        self, keys: Iterable[SessionKey], kin: Callable[[SessionKey], Iterable[SessionKey]]
    ) -> list[Conversation]:
        """Return the conversations of these sessions. `kin` gives the sessions that may have a link to one."""
        links: dict[_Link, set[_Link]] = {}
        reached: set[_Link] = set()
        read: set[SessionKey] = set()
        pending: list[_Link] = list(keys)
        while pending:
            if (link := pending.pop()) in reached:
                continue
            self._runtime.progress("Looking at conversations", len(reached), len(reached) + len(pending) + 1)
            reached.add(link)
            for key in {link, *kin(link)} - read if isinstance(link, SessionKey) else ():
                read.add(key)
                for end in self._links_of(key):
                    links.setdefault(key, set()).add(end)
                    links.setdefault(end, set()).add(key)
                    if end in reached:
                        pending.append(key)
            pending += links.get(link, ())
        groups = ([state for key in keys for state in self.states(key)] for keys in _components(reached, links))
        conversations = [Conversation(states) for states in groups if states]
        return sorted(conversations, key=lambda conversation: (conversation.updated, conversation.id), reverse=True)

    def _links_of(self, key: SessionKey) -> Iterator[_Link]:
        for state in self.states(key):
            if not state.trace.is_subagent:  # It may begin with its parent's history.
                yield from state.trace.seeds
            if origin := state.trace.origin:
                yield SessionKey(origin.adapter, origin.session_id)


def _components(members: set[_Link], links: dict[_Link, set[_Link]]) -> Iterator[list[SessionKey]]:
    """Yield the sessions of each group that the links connect, in order."""
    remaining = set(members)
    while remaining:
        group = [remaining.pop()]
        for member in group:  # The list grows while it is walked.
            found = remaining.intersection(links.get(member, ()))
            remaining -= found
            group += found
        yield sorted(member for member in group if isinstance(member, SessionKey))


def _rows(conversations: Iterable[Conversation]) -> list[Conversation]:
    """Leave out what is no work of the user's own: a subagent's session, and a copy that was made for an export."""
    return [
        conversation
        for conversation in conversations
        if not conversation.heads[0].trace.is_subagent and not all(state.is_export for state in conversation.states)
    ]
