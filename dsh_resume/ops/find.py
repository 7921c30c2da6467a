"""Implements `dsh find`: ranks every conversation, in the agents and in the store, by some words or a changed file."""

import os
import posixpath
import re
from collections.abc import Callable, Container, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops.conversations import Conversation, ConversationInfo, Conversations, HeadInfo, conversation_id
from dsh_resume.ops.discovery import Listing, Survey, calling_agents
from dsh_resume.ops.find_index import Entry, FindIndex, is_being_finished, with_index
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.states import SessionKey
from dsh_resume.search_index.documents import Kind
from dsh_resume.search_index.ranking import OUTPUT, Excerpts, Ranked, Ranking, worth_showing
from dsh_resume.search_index.shelf import DOCUMENT_SHIFT, KIND_MASK
from dsh_resume.search_index.terms import look_up
from dsh_resume.search_index.tokens import storable
from dsh_resume.system.paths import comparable
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID, counted

MatchKind = Literal["title", "user", "assistant", "file", "project", "reasoning", "tool"]

_KIND_NAMES: Sequence[MatchKind] = ("title", "user", "user", "assistant", "file", "project", "reasoning", "tool")

_HOURS = {"h": 1, "d": 24, "w": 24 * 7, "m": 24 * 30, "y": 24 * 365}

_RECENT_GAINS, _RECENT_DAYS = 0.05, 30  # It decides only between conversations that match about equally well.

OUTPUT_TO_COME = Note(
    "tool-output-to-come",
    "Titles, prompts and replies are searched. Tool output is still to come; `dsh find --wait` waits for it.",
    "warning",
)

_OUTPUT_NOT_SEARCHED = Note(
    "tool-output-not-searched",
    "Some tool output is not searched, since the index is in use or read-only. A `dsh find` that can write adds it.",
    "warning",
)


class Match(Struct, frozen=True):
    """Where an excerpt is from. `snapshot` is set if the agent's file does not have it.

    `branch` numbers a dead branch. `words` are those of the excerpt that match, as it spells them.
    """

    adapter: str
    session_id: str
    snapshot: str | None
    branch: int | None
    kind: MatchKind
    words: tuple[str, ...]


class FoundConversation(ConversationInfo, frozen=True):
    """A conversation with its best `excerpt`, which is from `turn`. It has all the query's words but the `missing`."""

    turn: int | None
    excerpt: str
    match: Match
    missing: tuple[str, ...]
    command: str


class Wanted(NamedTuple):
    """What to find. `file` is as it was typed.

    Sessions that are not `among` the given ones are as if they did not exist. A hit has up to `excerpts` turns, each
    cut from a passage that has been through `clean`. A `listing` of all sessions spares making another.
    """

    text: str
    file: str | None = None
    here: bool = False
    since: datetime | None = None
    adapter: str | None = None
    limit: int = 10
    wait: bool = False
    among: Container[SessionKey] | None = None
    excerpts: int = 1
    clean: Callable[[str], str] = str
    listing: Listing | None = None


class Excerpt(NamedTuple):
    turn: int | None
    text: str
    match: Match


class Hit(NamedTuple):
    """A conversation that matches, by its sessions in the index. `field` is the least weighty that its words need."""

    entries: Sequence[Entry]
    turn: int | None
    excerpt: str
    match: Match
    missing: tuple[str, ...]
    field: int
    is_caller: bool
    others: Sequence[Excerpt] = ()

    @property
    def keys(self) -> list[SessionKey]:
        return list(dict.fromkeys(entry.facts.key for entry in self.entries))


def find(
    words: str | Sequence[str] = (),
    *,
    here: bool = False,
    since: str | date | timedelta | None = None,
    adapter: str | None = None,
    file: StrPath | None = None,
    limit: int = 10,
    wait: bool = False,
    runtime: Runtime | None = None,
) -> list[FoundConversation]:
    """Find the conversations that are about some words, or that changed a `file`, and return the best first.

    The words are plain text, and may lie in different messages. Nothing has to be captured, and nothing is.
    `here` keeps the current project's, `adapter` those with a session in that agent, and `since` those that were active
    since a day, a time, or an age such as `30d`.

    Unless it is to `wait`, a first call answers from titles, prompts and replies if those have all the words, and warns
    of that. The next call adds the tool output.
    """
    text = words if isinstance(words, str) else " ".join(words)
    path = None if file is None else os.fspath(file)
    if not text.strip() and not path:
        raise DshError("There are no words to find.", hint="Give at least one word, or a file.")
    if limit < 1:
        raise DshError(f"A search cannot be limited to {limit} conversations.", hint="Give a `limit` of 1 or more.")
    with using(runtime) as runtime:
        start = None if since is None else start_of(since, runtime.now())
        hits, finder = find_hits(runtime, Wanted(text, path, here, start, adapter, limit, wait))
        return [row for hit in hits if (row := row_of(hit, finder))]


def find_hits(runtime: Runtime, wanted: Wanted, *, update: bool = True) -> tuple[list[Hit], Conversations]:
    """Return the best hits, and what makes conversations of them.

    A caller that searches at every keystroke turns `update` off, and calls `update_in_stages` beside that.
    """
    finder = Conversations(runtime)
    scope = _Scope(runtime, wanted)

    def search(index: FindIndex) -> list[Hit]:
        if not update:
            return _search(runtime, index, wanted, scope)
        may_answer_early = not (wanted.wait or wanted.file)  # Only calls tell which files were changed.
        index.update(may_skim=may_answer_early, listing=wanted.listing)
        is_complete, hits = index.is_complete, []
        if may_answer_early and not is_complete and (index.has_just_skimmed or is_being_finished(runtime)):
            hits = _search(runtime, index, wanted, scope)
        if any(not hit.missing and not hit.is_caller for hit in hits):
            runtime.warnings.add(OUTPUT_TO_COME)
        else:
            if not is_complete:
                index.finish()
                if not index.is_complete:
                    runtime.warnings.add(_OUTPUT_NOT_SEARCHED)
            hits = _search(runtime, index, wanted, scope)
        if index.withheld and not hits:
            message = f"Not searched: {counted(index.withheld, 'session')} that you forgot or excluded."
            runtime.warnings.add(Note("withheld", message, "warning"))
        for key in {key for hit in hits for key in hit.keys if key in index.live}:
            finder.add(index.live[key])
        return hits

    return with_index(runtime, search), finder


def update_in_stages(runtime: Runtime) -> Iterator[bool]:
    """Update the index, and yield whether it has all tool output: when it can first be searched, and at the end."""

    def update(index: FindIndex, *, with_output: bool) -> bool:
        index.update()
        if with_output:
            index.finish()
        return index.is_complete

    yield (is_complete := with_index(runtime, partial(update, with_output=False)))
    if not is_complete:
        yield with_index(runtime, partial(update, with_output=True))


def start_of(since: str | date | timedelta, now: datetime) -> datetime:
    """Return the time that an age, a day or a time stands for. A day begins at local midnight."""
    try:
        if isinstance(since, str) and (age := re.fullmatch(r"(\d+) ?([hdwmy])", since.strip().lower())):
            since = timedelta(hours=int(age[1]) * _HOURS[age[2]])
        elif isinstance(since, str):
            since = datetime.fromisoformat(since.strip())
        if isinstance(since, timedelta):
            return now - min(since, now - datetime.fromtimestamp(0, UTC))
        return (since if isinstance(since, datetime) else datetime.combine(since, datetime.min.time())).astimezone()
    except (ValueError, OverflowError, OSError) as error:
        hint = "Give an age in hours, days, weeks, months or years, such as 12h, 30d, 2w, 6m or 1y, or YYYY-MM-DD."
        raise DshError(f"`{since}` is no age or day.", hint=hint) from error


class _Scope:
    """Tells which conversations pass the filters."""

    def __init__(self, runtime: Runtime, wanted: Wanted) -> None:
        self._runtime, self._since = runtime, wanted.since
        self._adapter = None if wanted.adapter is None else runtime.adapters.canonical(wanted.adapter)
        self._here = project_keys(runtime) if wanted.here else None

    def check(self, keys: Sequence[SessionKey]) -> None:
        """Raise the error that suggests the installed adapters, if the wanted one is neither that nor in the store."""
        if self._adapter is not None and all(key.adapter != self._adapter for key in keys):
            self._runtime.adapters.get(self._adapter)

    def has(self, entries: Sequence[Entry]) -> bool:
        keys = [entry.facts.key for entry in entries]
        return (
            (self._since is None or _updated(entries) >= self._since)
            and (self._adapter is None or any(key.adapter == self._adapter for key in keys))
            and (self._here is None or not self._here.isdisjoint(keys))
        )


def project_keys(runtime: Runtime) -> set[SessionKey]:
    """Return the current project's sessions, in the agents and in the store."""
    survey = Survey(runtime)
    keys = {SessionKey(session.adapter.name, session.summary.session_id) for session in survey.listing.sessions}
    with runtime.warn_on_error():
        keys.update(map(SessionKey._make, survey.stored_members()))
    return keys


def _search(runtime: Runtime, index: FindIndex, wanted: Wanted, scope: _Scope) -> list[Hit]:
    callers = {(agent.name, session_id) for agent, session_id in calling_agents(runtime).items()}
    with index.reading():
        sessions = index.entries()
        scope.check(list(sessions))
        keys = sorted(key for key in sessions if wanted.among is None or key in wanted.among)
        groups = list(_conversations([entry for key in keys for entry in sessions[key]]))
        entries = {entry.document.id: entry for group in groups for entry in group}
        group_of = {entry.document.id: number for number, group in enumerate(groups) for entry in group}
        changes = _changes(runtime, index, wanted.file, group_of) if wanted.file else {}
        kept = {at for at, group in enumerate(groups) if scope.has(group) and (not wanted.file or at in changes)}
        ranking = None
        if wanted.text.strip():
            query = look_up(index.shelves, wanted.text)
            ranking = Ranking(query, [entry.document for entry in entries.values()], group_of)
            now, results = runtime.now(), [result for result in ranking.results() if result.group in kept]
            results.sort(key=lambda result: -result.score * _recency(now - _updated(groups[result.group])))
            passages, excerpt_of = ranking.best_passages(), Excerpts(query).of
        else:
            results = [Ranked(at, 1, (), OUTPUT) for at in kept]
            results.sort(key=lambda result: (changes[result.group][0], _updated(groups[result.group])), reverse=True)
            passages, excerpt_of = {at: key for at, (_, key) in changes.items()}, _whole
        # The session that asks has the words, because it was asked about them.
        asking = {at for at in kept if any(entry.facts.key in callers for entry in groups[at])}
        results = worth_showing([result for result in results if result.group not in asking]) + [
            result for result in results if result.group in asking and not result.missing
        ]
        hits, results = [], results[: wanted.limit]
        good = ranking.good_passages([result.group for result in results]) if ranking and wanted.excerpts > 1 else {}
        for at, _, missing, field in results:
            best, *others = _excerpts([passages[at], *good.get(at, ())], entries, wanted, excerpt_of)
            hits.append(Hit(groups[at], *best, missing, field, at in asking, others))
        return hits


def _excerpts(
    keys: Sequence[int], entries: dict[int, Entry], wanted: Wanted, cut: Callable[[str], tuple[str, tuple[str, ...]]]
) -> list[Excerpt]:
    """Return excerpts of the first passages, one for each turn. Restored copies repeat a turn under its number."""
    excerpts: dict[tuple[int | None, int | None], Excerpt] = {}
    for key in keys[: 20 * wanted.excerpts]:
        shelf, _, facts = entries[key >> DOCUMENT_SHIFT]
        if len(excerpts) < wanted.excerpts and (place := shelf.place(key)) not in excerpts:
            text, words = cut(wanted.clean(shelf.text(key)))
            match = Match(*facts.key, facts.snapshot, place[1], _KIND_NAMES[Kind(key & KIND_MASK)], words)
            excerpts[place] = Excerpt(place[0], text, match)
    return list(excerpts.values())


def _conversations(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Join states as `Conversations` does: by their session, their origin and their seeds. The last active is first."""
    entries = [entry for entry in entries if not entry.facts.is_subagent]
    sharing: dict[SessionKey | bytes, list[int]] = {}
    links: list[Sequence[SessionKey | bytes]] = [
        (facts.key, *facts.seeds, facts.origin or facts.key) for _, _, facts in entries
    ]
    for number, own in enumerate(links):
        for link in own:
            sharing.setdefault(link, []).append(number)
    remaining = dict.fromkeys(range(len(entries)))
    while remaining:
        group = [remaining.popitem()[0]]
        for member in group:  # The list grows while it is walked.
            for other in (other for link in links[member] for other in sharing.pop(link, ())):
                if remaining.pop(other, False) is None:
                    group.append(other)
        if not all(entries[member].facts.is_export for member in group):
            yield sorted((entries[member] for member in group), key=_newness, reverse=True)


def _newness(entry: Entry) -> tuple[datetime, bool, bool, SessionKey]:
    """Order a conversation's states, in whatever order they were indexed. An untouched copy is as old as its origin."""
    facts = entry.facts
    return facts.updated, not facts.is_copy, facts.snapshot is None, facts.key


def _changes(runtime: Runtime, index: FindIndex, typed: str, group_of: dict[int, int]) -> dict[int, tuple[bool, int]]:
    """Return, for each group that changed the file or one in the folder, whether that is the very one, and the passage.

    A relative path also means that path in any other folder, such as another clone.
    """
    typed = storable(typed)
    absolute = {os.path.normpath(runtime.path(typed)), os.path.realpath(runtime.path(typed))}
    exact = tuple(_slashed(comparable(storable(path))) for path in absolute)
    relative = posixpath.normpath(typed.replace("\\", "/"))
    anywhere = None if relative.startswith(("/", "~", "../")) or relative in (".", "..") else f"/{relative}/"
    changes: dict[int, tuple[bool, int]] = {}
    for name in {posixpath.basename(_slashed(storable(path))[:-1]) for path in (*absolute, *filter(None, [anywhere]))}:
        for key, path in (row for shelf in index.shelves for row in shelf.files(name)):
            is_exact = _slashed(comparable(path)).startswith(exact)
            if (group := group_of.get(key >> DOCUMENT_SHIFT)) is not None and (
                is_exact or (anywhere or "\0") in _slashed(path)
            ):
                changes[group] = max(changes.get(group, (False, 0)), (is_exact, key))
    return changes


def _slashed(path: str) -> str:
    """Return a path with `/` before, between and after its parts, also if it starts with a drive."""
    return ("/" + path.replace("\\", "/").removeprefix("/")).rstrip("/") + "/"


def _whole(text: str) -> tuple[str, tuple[str, ...]]:
    return text, ()


def _updated(entries: Sequence[Entry]) -> datetime:
    return entries[0].facts.updated


def _recency(age: timedelta) -> float:
    return 1 + _RECENT_GAINS * _RECENT_DAYS / (_RECENT_DAYS + max(age / timedelta(days=1), 0))


def conversation_of(hit: Hit, finder: Conversations) -> Conversation | None:
    """Return the hit's conversation, unless none of its states can be read any more."""
    states = [state for key in sorted(hit.keys) for state in finder.states(key)]
    return Conversation(states) if states else None


def row_of(hit: Hit, finder: Conversations) -> FoundConversation | None:
    """Describe a hit's conversation. Most are one state of one session, of which the index knows enough."""
    facts = hit.entries[0].facts
    if len(hit.entries) == 1 and not facts.is_copy:
        in_agent = facts.snapshot is None
        head = HeadInfo(*facts.key, facts.key.session_id, facts.turns, facts.updated, in_agent, facts.hit_limit)
        info = ConversationInfo(conversation_id(facts.key), facts.title, facts.cwd, facts.updated, facts.turns, (head,))
    elif conversation := conversation_of(hit, finder):
        info = conversation.describe()
    else:
        return None
    command = command_line(["dsh", "resume", info.id[:SHORT_ID]])
    return FoundConversation(
        **structs.asdict(info),
        turn=hit.turn,
        excerpt=hit.excerpt,
        match=hit.match,
        missing=hit.missing,
        command=command,
    )
