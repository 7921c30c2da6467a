"""Finds what the browser lists, in stages, and turns it into rows.

Joining sessions into conversations reads each that is not in the cache, which can take minutes. So a session is first
listed as a conversation of its own, from its summary. Its id then already selects the conversation that it is part of.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dsh_resume.ops import list_
from dsh_resume.ops.conversations import Conversation, Conversations, conversation_id
from dsh_resume.ops.find import Hit
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.ops.states import SessionKey, State

_MIN_ID_PREFIX = 4  # A shorter word would match an id by chance.

_NEVER = datetime.min.replace(tzinfo=UTC)


class Entry(NamedTuple):
    """A session, with its snapshots newest first. One that went on in two places is an entry for each.

    `stored` is the snapshot that stands for it, if its agent's file does not. `turns` is `None` until it is read.
    """

    key: SessionKey
    title: str
    cwd: str | None
    time: datetime | None
    stored: str | None = None
    live: bool = False
    snapshots: Sequence[SnapshotInfo] = ()
    turns: int | None = None
    is_head: bool = False
    hit_limit: bool = False


class ListedConversation(NamedTuple):
    """A conversation, with its heads before its other sessions. `is_here` says that it is of the current project."""

    id: str
    title: str
    entries: Sequence[Entry]
    is_here: bool

    @property
    def heads(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_head]


class Stage(NamedTuple):
    """All that is known so far. It `is_rough` if it has new sessions that may yet join others."""

    conversations: list[ListedConversation]
    is_rough: bool


class Row(NamedTuple):
    """A line of the list: a conversation, one of its sessions, or a snapshot of that. `hit` is a match in its text."""

    conversation: ListedConversation
    entry: Entry | None = None
    snapshot: SnapshotInfo | None = None
    hit: Hit | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """Names the row across reloads. A row's key begins with those of the rows above it."""
        if self.entry is None:
            return (self.conversation.id,)
        session = self.conversation.id, (self.entry.key, self.entry.stored)
        return (*session, self.snapshot.id) if self.snapshot else session


def list_in_stages(runtime: Runtime) -> Iterator[Stage]:
    """Yield ever fuller lists: this project's sessions, its conversations, all sessions, and all conversations."""
    finder = Conversations(runtime)
    listed: list[ListedConversation] = []
    here: set[SessionKey] = set()
    snapshots: dict[SessionKey, list[SnapshotInfo]] = {}
    with runtime.warn_on_error():  # The agents' own sessions can be read without a store.
        for snapshot in list_.snapshots(runtime=runtime):
            snapshots.setdefault(SessionKey(snapshot.adapter, snapshot.session_id), []).append(snapshot)
    for everywhere in (False, True):
        with runtime.warn_on_error():  # The current folder may be gone.
            entries = _entries(runtime, snapshots, everywhere=everywhere)
            if not everywhere:
                here.update(entries)
            listed = _ordered([*listed, *_not_among(listed, entries.values(), here)])
            yield Stage(listed, is_rough=True)
            conversations = finder.everywhere() if everywhere else finder.of_project()
            if not everywhere:
                here.update(state.key for conversation in conversations for state in conversation.states)
            listed = [_listed(conversation, entries, snapshots, here) for conversation in conversations]
            unreadable = (entries[key] for key in dict(finder.unreadable) if key in entries)
            listed = _ordered([*listed, *_not_among(listed, unreadable, here)])
        yield Stage(listed, is_rough=False)


def rows_of(
    conversations: Sequence[ListedConversation],
    words: Sequence[str],
    hits: Sequence[Hit],
    expanded: Collection[tuple[object, ...]],
) -> Iterator[Row]:
    """Yield the conversations whose description has all the words, and then those that `dsh find` finds, by rank.

    A row whose key is `expanded` is followed by the level below it.
    """
    by_session = {SessionKey(hit.match.adapter, hit.match.session_id): hit for hit in hits}
    ranks = {key: rank for rank, key in enumerate(by_session)}

    def rank_of(conversation: ListedConversation) -> int:
        return min(ranks.get(entry.key, len(ranks)) for entry in conversation.entries)

    by_description, by_text = [], []
    for conversation in sorted(conversations, key=rank_of) if hits else conversations:
        hit = next((by_session[entry.key] for entry in conversation.entries if entry.key in by_session), None)
        if _matches_description(conversation, words):
            by_description.append(Row(conversation, hit=hit))
        elif hit:
            by_text.append(Row(conversation, hit=hit))
    for row in by_description + by_text:
        yield row
        for entry in row.conversation.entries if row.key in expanded else ():
            yield (session := Row(row.conversation, entry, hit=by_session.get(entry.key)))
            if session.key in expanded:
                yield from (Row(row.conversation, entry, snapshot) for snapshot in entry.snapshots)


def _entries(
    runtime: Runtime, snapshots: Mapping[SessionKey, Sequence[SnapshotInfo]], *, everywhere: bool
) -> dict[SessionKey, Entry]:
    """Return the sessions as their summaries describe them."""
    entries = {}
    for session in list_sessions(runtime, everywhere=everywhere, stored=True):
        key = SessionKey(session.adapter, session.session_id)
        own = snapshots.get(key, ())
        stored = own[0].id if own and session.only_in_store else None
        time = session.updated or session.created
        entries[key] = Entry(key, session.title, session.cwd, time, stored, bool(session.live), own)
    return entries


def _not_among(
    listed: Iterable[ListedConversation], entries: Iterable[Entry], here: Collection[SessionKey]
) -> list[ListedConversation]:
    """Return a conversation of its own for each session that none of the `listed` has."""
    known = {entry.key for conversation in listed for entry in conversation.entries}
    return [
        ListedConversation(conversation_id(entry.key), entry.title, [entry], entry.key in here)
        for entry in entries
        if entry.key not in known
    ]


def _ordered(conversations: Iterable[ListedConversation]) -> list[ListedConversation]:
    """Put this project first, so that its rows stay where they are while the others fill in."""
    return sorted(conversations, key=lambda each: (each.is_here, each.entries[0].time or _NEVER), reverse=True)


def _listed(
    conversation: Conversation,
    summaries: Mapping[SessionKey, Entry],
    snapshots: Mapping[SessionKey, Sequence[SnapshotInfo]],
    here: Collection[SessionKey],
) -> ListedConversation:
    heads = conversation.heads
    other_keys = {state.key for state in conversation.states} - {head.key for head in heads}
    others = filter(None, map(conversation.newest_of, sorted(other_keys)))
    states = [*heads, *sorted(others, key=lambda state: state.updated, reverse=True)]

    def owner(snapshot: SnapshotInfo, key: SessionKey) -> State:
        own = [state for state in states if state.key == key]
        return next((state for state in own[1:] if state.contains(snapshot.id)), own[0])

    entries = [
        Entry(
            state.key,
            state.title,
            state.cwd,
            state.updated,
            stored=None if state.session else state.snapshot,
            live=bool(state.session) and state.key in summaries and summaries[state.key].live,
            snapshots=[snapshot for snapshot in snapshots.get(state.key, ()) if owner(snapshot, state.key) is state],
            turns=state.trace.turns,
            is_head=state in heads,
            hit_limit=state.trace.hit_limit,
        )
        for state in states
    ]
    return ListedConversation(conversation.id, conversation.title, entries, any(state.key in here for state in states))


def _matches_description(conversation: ListedConversation, words: Sequence[str]) -> bool:
    """Return whether each word is in a title, a folder or a snapshot's name, or is an agent, or starts an id."""
    if not words:
        return True
    entries = conversation.entries
    snapshots = [snapshot for entry in entries for snapshot in entry.snapshots]
    texts = [conversation.title, *(f"{entry.title}\n{entry.cwd or ''}" for entry in entries)]
    text = "\n".join([*texts, *(snapshot.name for snapshot in snapshots if snapshot.name)]).casefold()
    ids = [conversation.id, *(entry.key.session_id.casefold() for entry in entries), *(each.id for each in snapshots)]
    return all(
        word in text
        or any(word == entry.key.adapter for entry in entries)
        or (len(word) >= _MIN_ID_PREFIX and any(each.startswith(word) for each in ids))
        for word in map(str.casefold, words)
    )
