"""Joins sessions into conversations, and finds the heads of each: the states that no other state continues.

Restores link sessions by their recorded origins, and an agent's own forks by their seeds. Only ancestry decides what is
a head. Times merely order the conversations, and the heads among themselves.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from dsh_resume.errors import Ambiguous, DshError, with_hint
from dsh_resume.ir import IRError, Note, turns_of
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.discovery import DiscoveredSession, Survey, find_sessions, project_sessions, warn_of_failures
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, SessionStates, State
from dsh_resume.ops.traces import Graph, Position, Trace
from dsh_resume.store.model import StoredSession
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.term.wording import SHORT_ID, ago, counted, shortened

_TITLE_SUFFIX = re.compile(r" \((from [^()]+|repaired)\)$")
_PROMPT_LENGTH = 200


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

    def __init__(self, states: Sequence[State], made_here: Iterable[SessionKey] = ()) -> None:
        self.states = states
        self._made_here = set(made_here)
        self._graphs: dict[State, Graph] = {}
        self._tips: dict[State, Position] = {}
        self._inherited: dict[State, set[Position]] = {}

    @cached_property
    def heads(self) -> list[State]:
        """The states that no other continues, last active first. Of those that say the same, one stands for all."""
        if len(self.states) == 1:
            return list(self.states)
        best: dict[Position, State] = {}
        for state in sorted(self.states, key=_preference):
            best[self.tip(state)] = state
        heads = [state for state in best.values() if not any(self.continues(other, state) for other in self.states)]
        return sorted(heads or best.values(), key=lambda state: (state.updated, state.key), reverse=True)

    @cached_property
    def id(self) -> str:
        """It is derived from the first session, so it is the same on every machine."""
        roots = [state for state in self.states if state.trace.origin is None]
        if roots:
            first = min(roots, key=lambda state: (state.started, state.updated, state.key))
            return conversation_id(first.key)
        origins = {
            SessionKey(origin.adapter, origin.session_id) for state in self.states if (origin := state.trace.origin)
        }
        return conversation_id(min(origins - {state.key for state in self.states} or origins))

    @property
    def updated(self) -> datetime:
        return self.heads[0].updated

    @property
    def started(self) -> datetime:
        return min(state.started for state in self.states)

    @property
    def title(self) -> str:
        head = self.heads[0]
        return _TITLE_SUFFIX.sub("", head.title) if head.trace.origin else head.title

    def describe(self) -> ConversationInfo:
        heads = tuple(
            HeadInfo(
                *head.key, self.selector(head), head.trace.turns, head.updated, bool(head.session), head.trace.hit_limit
            )
            for head in self.heads
        )
        return ConversationInfo(self.id, self.title, self.heads[0].cwd, self.updated, heads[0].turns, heads)

    def selector(self, state: State) -> str:
        """Return an id that selects this state. A session's id means the agent's file, if that is a head."""
        is_only_one = all(other.key != state.key for other in self.heads if other is not state)
        return state.key.session_id if state.session or is_only_one else str(state.snapshot)[:SHORT_ID]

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
        """Return the state that a session's id means: a head if it has one, and the agent's file before a snapshot."""
        own = Conversation([state for state in self.states if state.key == key])
        return max(own.heads, key=lambda state: (state in self.heads, bool(state.session)), default=None)

    def tip(self, state: State) -> Position:
        """Return the state's position. A copy that nobody continued is where its origin was cut."""
        if state not in self._tips:
            self._tips[state] = self._resolved(state.trace.tip)
        return self._tips[state]

    def continues(self, later: State, earlier: State) -> bool:
        """Return whether `later` has all that `earlier` has, and has gone on or back from there."""
        if self.tip(later) == self.tip(earlier) or not self.holds(later, self.tip(earlier)):
            return False
        # After a rewind with no new turn, each holds the other's tip. The rewind is a record more.
        return not self.holds(earlier, self.tip(later)) or _lateness(later) > _lateness(earlier)

    def holds(self, state: State, position: Position) -> bool:
        """Return whether a position is in the state's log, on any branch, or in the past that it was restored from."""
        if state not in self._inherited:
            anchor = state.trace.anchor
            self._inherited[state] = set(self._path(anchor)) if anchor else set()
        return position in self._inherited[state] or position in self._graph(state).parents

    def position_of(self, trace: Trace) -> Position:
        """Return the position of a snapshot that is a prefix of one of the states."""
        return self._resolved(trace.tip)

    def _path(self, position: Position) -> Iterator[Position]:
        """Yield a position and all before it, through the origins of restored sessions."""
        seen = set()
        current: Position | None = position
        while current is not None and current not in seen:
            seen.add(current)
            yield current
            current = self._cuts.get(current) or self._parents.get(current)

    def _resolved(self, position: Position) -> Position:
        for _ in self._cuts:  # Counted, since a crafted origin may lead in a circle.
            position = self._cuts.get(position, position)
        return position

    @cached_property
    def _parents(self) -> dict[Position, Position]:
        return {child: parent for state in self.states for child, parent in self._graph(state).parents.items()}

    @cached_property
    def _cuts(self) -> dict[Position, Position]:
        """Map each anchor to the position at which its origin was cut, if a state here shows that."""
        cuts = {}
        for copy in self.states:
            origin, anchor = copy.trace.origin, copy.trace.anchor
            if origin is None or anchor is None:
                continue
            sources = [state for state in self.states if state.contains(origin.snapshot)]
            if not sources and copy.key in self._made_here:  # The snapshot is gone, but it was of this very file.
                sources = [state for state in self.states if state.key == (origin.adapter, origin.session_id)]
            for source in sources:
                if position := self._graph(source).position_of(origin.leaf):
                    cuts[anchor] = position
                    break
        return cuts

    def _graph(self, state: State) -> Graph:
        if state not in self._graphs:
            self._graphs[state] = state.trace.graph()
        return self._graphs[state]

    def _what_it_added(self, head: State, heads: Sequence[State], now: datetime) -> str:
        others = {position for other in heads if other is not head for position in self._path(other.trace.tip)}
        prompts = {position for state in self.states for position in self._graph(state).prompts}
        added = len(prompts.intersection(self._path(head.trace.tip)) - others)
        own = f"{counted(added, 'turn')} of its own" if added else "its own reply"
        description = f"{head.key.adapter}, {ago(now - head.updated)}, {own}"
        with suppress(DshError):
            session = head.load()
            if turns := turns_of(session):
                description += f", last: {shortened(session.log[turns[-1].prompt].text, _PROMPT_LENGTH)}"
        return description


def _preference(state: State) -> tuple[object, ...]:
    """Order states with the same tip: the original before a copy, then the fuller one, then the agent's own file."""
    trace = state.trace
    return not trace.is_untouched_copy, not trace.is_redacted, trace.depth, bool(state.session), trace.size, state.key


def _without_subagents(conversations: Iterable[Conversation]) -> list[Conversation]:
    return [conversation for conversation in conversations if not conversation.heads[0].trace.is_subagent]


def _lateness(state: State) -> tuple[bool, int]:
    return not state.trace.is_untouched_copy, state.trace.size


class Conversations:
    """Finds conversations for the length of one command. Without `with_agents`, it looks only at the store."""

    def __init__(self, runtime: Runtime, *, with_agents: bool = True) -> None:
        self._runtime, self._with_agents = runtime, with_agents
        self._live: dict[SessionKey, DiscoveredSession | None] = {}
        self._listed_adapters: set[str] = set()
        self._states: dict[SessionKey, list[State]] = {}
        self.unreadable: list[tuple[SessionKey, DshError]] = []
        """The sessions of which a state could not be read. Any of them may be newer than what was found."""

    def of_project(self, adapter: str | None = None) -> list[Conversation]:
        """Return the conversations that have a session in the current project, the last active first.

        With `adapter`, that must be a session of this agent.
        """
        survey = Survey(self._runtime, adapter)
        stored = [SessionKey(*key) for key in survey.stored_members() if adapter in (None, key[0])]
        self.stored = {SessionKey(*key): session for key, session in survey.stored.items()}
        for session in reversed(survey.everywhere):  # Those of other projects may continue one of ours.
            self.add(session)
        live = [self.add(session) for session in project_sessions(self._runtime, survey, needed=not stored)]
        if not survey.failures:  # Otherwise an agent is listed again when a link leads to it, with its warnings.
            self._listed_adapters.update(agent.name for agent in self._runtime.adapters.select(adapter))
        return _without_subagents(self._group([*live, *stored]))

    def everywhere(self) -> list[Conversation]:
        """Return every conversation, the last active first."""
        return _without_subagents(self._group(self.keys()))

    def containing(self, key: SessionKey, *, quick: bool = False) -> Conversation | None:
        """Return the conversation of a session. With `quick`, only forks that still have its title are looked for."""
        groups = self._group([key, *self._possible_forks(key, same_title=quick)])
        return next((group for group in groups if any(state.key == key for state in group.states)), None)

    def stands_alone(self, key: SessionKey, snapshot_id: str) -> bool:
        """Return whether nothing can continue this snapshot, which is known without reading any session."""
        states = self._unread_states(key)
        if len(states) != 1 or not states[0].equals(snapshot_id):
            return False
        return not self._copies_of(key) and not self._possible_forks(key, same_title=True)

    def keys(self) -> list[SessionKey]:
        """Return every session that an agent or the store has."""
        for adapter in self._runtime.adapters.select(None):
            self._list_adapter(adapter.name)
        return list({**self.stored, **{key: None for key, session in self._live.items() if session}})

    def title_of(self, key: SessionKey) -> str:
        session = self._live.get(key)
        return session.summary.title if session else self.stored[key].title

    def add(self, session: DiscoveredSession) -> SessionKey:
        """Make a session known that was found by other means, such as by its file."""
        key = SessionKey(session.adapter.name, session.summary.session_id)
        self._live[key] = session
        return key

    def states(self, key: SessionKey) -> list[State]:
        """Return the states of a session that can be read. A redacted copy that was made here for an export is none."""
        states = []
        for state in self._unread_states(key):
            try:
                if state.received or not state.trace.is_redacted:
                    _ = state.trace
                    states.append(state)
            except DshError as error:
                self._report(key, error)
        self._states[key] = states
        return states

    @cached_property
    def stored(self) -> dict[SessionKey, StoredSession]:
        if not os.path.exists(self._runtime.store_path):  # noqa: PTH110 (never raises)
            return {}
        return {SessionKey(*key): stored for key, stored in self._runtime.store.stored_sessions().items()}

    def _unread_states(self, key: SessionKey) -> list[State]:
        if key not in self._states:
            self._states[key] = []
            stored = self.stored.get(key)
            try:
                self._states[key] = SessionStates(
                    self._runtime, key, self._find_live(key), stored.stamp if stored else ""
                ).states
            except DshError as error:
                if not isinstance(error.__cause__, FileNotFoundError):
                    self._report(key, error)
        return self._states[key]

    def _report(self, key: SessionKey, error: DshError) -> None:
        self.unreadable.append((key, error))
        message = f"A state of {key.adapter} session {key.session_id} is left out, and may be newer. {with_hint(error)}"
        self._runtime.warnings.add(Note(error.kind, message, "warning"))

    def _group(self, keys: Iterable[SessionKey]) -> list[Conversation]:
        """Follow the links from these sessions in both directions, and return a conversation for each group."""
        links: dict[object, set[object]] = {}
        wanted = dict.fromkeys(keys)
        pending = list(wanted)
        visited: dict[SessionKey, list[State]] = {}
        while pending:
            key = pending.pop()
            if key in visited:
                continue
            self._runtime.progress("Looking at conversations", len(visited), len(visited) + len(pending) + 1)
            visited[key] = states = self.states(key)
            pending += self._copies_of(key)
            for state in states:
                ends: list[object] = [] if state.trace.is_subagent else [*state.trace.seeds]
                if origin := state.trace.origin:
                    ends.append(source := SessionKey(origin.adapter, origin.session_id))
                    pending.append(source)
                for end in ends:
                    links.setdefault(key, set()).add(end)
                    links.setdefault(end, set()).add(key)
        conversations = []
        while visited:
            members: list[object] = [next(iter(visited))]
            for member in members:  # The list grows while it is walked.
                members += links.pop(member, ())
            states = [
                state for member in members if isinstance(member, SessionKey) for state in visited.pop(member, ())
            ]
            if states and any(member in wanted for member in members):
                conversations.append(Conversation(sorted(states, key=lambda state: state.key), self._written))
        return sorted(conversations, key=lambda conversation: (conversation.updated, conversation.id), reverse=True)

    def _possible_forks(self, key: SessionKey, *, same_title: bool) -> list[SessionKey]:
        """Return the other sessions of the same agent and folder."""
        self._list_adapter(key.adapter)
        about = {other: (stored.cwd, stored.title) for other, stored in self.stored.items()}
        about |= {other: (live.summary.cwd, live.summary.title) for other, live in self._live.items() if live}
        cwd, title = about.get(key, (None, ""))
        return [
            other
            for other, (other_cwd, other_title) in about.items()
            if other != key
            and other.adapter == key.adapter
            and other_cwd == cwd
            and (not same_title or other_title.startswith(title))
        ]

    def _find_live(self, key: SessionKey) -> DiscoveredSession | None:
        if key not in self._live:
            self._list_adapter(key.adapter)
        return self._live.get(key)

    def _list_adapter(self, name: str) -> None:
        if not self._with_agents or name in self._listed_adapters:
            return
        self._listed_adapters.add(name)
        with self._runtime.warn_on_error(name):
            if self._runtime.adapters.installed(name) and self._runtime.adapters.is_enabled(name):
                sessions, failures = find_sessions(self._runtime, name, everywhere=True)
                warn_of_failures(self._runtime, failures)
                for session in sessions:
                    key = SessionKey(name, session.summary.session_id)
                    if self._live.get(key) is None:
                        self._live[key] = session

    def _copies_of(self, key: SessionKey) -> list[SessionKey]:
        """Return the sessions, in any folder, that are known or likely to have been restored from this one."""
        by_origin, by_title = self._copy_index
        stored = self.stored.get(key)
        likely = by_title.get(_TITLE_SUFFIX.sub("", stored.title), []) if stored else []
        return [copy for copy in (*by_origin.get(key, ()), *likely) if copy != key]

    @cached_property
    def _written(self) -> dict[SessionKey, str]:
        """The sessions that a restore wrote on this machine, each with the id of its origin."""
        written = self._runtime.store.written() if self.stored else []
        return {SessionKey(session.adapter, session.session_id): session.origin for session in written}

    @cached_property
    def _copy_index(self) -> tuple[dict[SessionKey, list[SessionKey]], dict[str, list[SessionKey]]]:
        """Index the restored sessions by their origin. One that was received and never read is indexed by its title."""
        origins = _OriginCache(self._runtime)
        by_origin: dict[SessionKey, list[SessionKey]] = {}
        by_title: dict[str, list[SessionKey]] = {}
        for key in {**self.stored, **self._written}:
            try:
                if origin := origins.origin_of(key, self.stored.get(key), self._written.get(key)):
                    by_origin.setdefault(origin, []).append(key)
            except LookupError:
                if key in self.stored:
                    by_title.setdefault(_TITLE_SUFFIX.sub("", self.stored[key].title), []).append(key)
        origins.save()
        return by_origin, by_title


class _OriginCache:
    """Remembers which session each stored or restored one came from. That never changes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._file = runtime, runtime.folders.cache / "conversations" / "origins"
        self._origins = read_checked(self._file, dict[SessionKey, SessionKey | None]) or {}
        self._is_changed = False

    def origin_of(self, key: SessionKey, stored: StoredSession | None, written_from: str | None) -> SessionKey | None:
        """Return the session's origin, if it has one. Raises `LookupError` if only reading the session would tell."""
        if key not in self._origins:
            try:
                self._origins[key] = self._look_up(stored, written_from)
            except (DshError, IRError) as error:  # Whatever reads the session reports that.
                raise LookupError from error
            self._is_changed = True
        return self._origins[key]

    def save(self) -> None:
        if self._is_changed:
            write_checked(self._file, self._origins)

    def _look_up(self, stored: StoredSession | None, written_from: str | None) -> SessionKey | None:
        store = self._runtime.store
        if written_from and (snapshot := store.get(written_from)):
            return SessionKey(snapshot.adapter, snapshot.session_id)
        if stored is None or not stored.has_ir:
            raise LookupError
        origin = decode_head(store.ir_head(stored.newest)).origin
        return SessionKey(origin.adapter, origin.session_id) if origin else None
