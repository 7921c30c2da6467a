"""Finds the sessions that agents hold now, and the one that a user means. A bad file does not hide the rest."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dsh_resume import __version__
from dsh_resume.errors import Ambiguous, DshError, NoConversation, NotFound, os_errors
from dsh_resume.ir import Note
from dsh_resume.ops.guard import AdapterFailed
from dsh_resume.ops.membership import Project
from dsh_resume.ops.places import Place, place_of_session, stored_places
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.withheld import Withheld
from dsh_resume.sdk import Adapter, Source, Summary
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.term.wording import local_time, shortened

if TYPE_CHECKING:
    from dsh_resume.store.model import StoredSession

_CACHE_VERSION = 1
_AGENT_VARIABLE = "AI_AGENT"
_NEVER = datetime.min.replace(tzinfo=UTC)

_CacheEntries = dict[bytes, tuple[bytes, Summary | None]]
"""The marker and the summary of each source, by its path and thread."""

_SourceKey = tuple[str, str | None, Path | None]

_PlaceKey = int | tuple[str, str]
"""A session in an agent by its index in the survey, or one in the store by its adapter and id."""


class DiscoveredSession(NamedTuple):
    """A session that an agent holds now."""

    adapter: Adapter
    source: Source
    summary: Summary

    @property
    def selector(self) -> str:
        """Return a SESSION argument that matches only this session."""
        return f"{self.source.path}#{self.source.thread}" if self.source.thread else str(self.source.path)

    @property
    def updated(self) -> datetime:
        return self.summary.updated or self.summary.created or _NEVER


class Listing(NamedTuple):
    """The sessions, last active first, and the errors for those that could not be read."""

    sessions: list[DiscoveredSession]
    failures: list[DshError]


class DiscoveryFailed(DshError):
    """An adapter could not look for sessions. The error keeps the kind, message and hint of its cause."""

    def __init__(self, error: DshError, adapter: Adapter) -> None:
        super().__init__(error.message, hint=error.hint)
        self.kind, self.adapter = error.kind, adapter.name


class UnreadableSession(DiscoveryFailed):
    """An adapter could not read the file of one session. It `is_near` if it was listed for the project's folders."""

    def __init__(self, error: DshError, adapter: Adapter, path: Path, *, is_near: bool) -> None:
        super().__init__(error, adapter)
        self.path, self.is_near = path, is_near


class Survey:
    """All the sessions that agents hold and the store has, and which of them belong to one project.

    The project is the current one, or that of `folder`. Without `with_agents`, the agents' own sessions are listed only
    if they may tell what a folder that is gone was. If `adapter` is named and fails as a whole, that error is raised.
    """

    def __init__(
        self, runtime: Runtime, adapter: str | None = None, *, folder: Path | None = None, with_agents: bool = True
    ) -> None:
        self._runtime, self._is_partial = runtime, adapter is not None or not with_agents
        self.project = Project(runtime, folder or runtime.cwd)
        self.everywhere: list[DiscoveredSession] = []
        self.failures: list[DshError] = []
        self._store_error: DshError | None = None
        if with_agents:
            self.everywhere, self.failures = _list(runtime, adapter, near=self.project.search_folders())

    @cached_property
    def listing(self) -> Listing:
        """The project's sessions in the agents, and the failures that may hide one of them."""
        sessions = [session for index, session in enumerate(self.everywhere) if index in self._members]
        failures = [
            error
            for error in self.failures
            if not isinstance(error, UnreadableSession)
            or error.is_near
            or any(session.source.path.parent == error.path.parent for session in sessions)
        ]
        return Listing(_one_per_id(sessions), failures)

    @cached_property
    def of_all_projects(self) -> Listing:
        return Listing(_one_per_id(self.everywhere), self.failures)

    @cached_property
    def stored(self) -> dict[tuple[str, str], "StoredSession"]:
        """Every session in the store, by its adapter and id. An unusable store does not hide the agents' sessions."""
        if self._runtime.has_store:
            try:
                return self._runtime.store.stored_sessions()
            except DshError as error:
                self._store_error = error
        return {}

    def stored_members(self, typed: str | None = None) -> list[tuple[str, str]]:
        """Return the adapter and id of the project's sessions in the store. `typed` is the value of `--project`."""
        members = self.project.named_members(self._places, typed, self._witnesses()) if typed else self._members
        if self._store_error:
            raise self._store_error
        return [key for key in self.stored if key in members]

    def completed(self, place: Place) -> Place:
        """Return a place with what all the other sessions tell of its folder."""
        return self.project.completed([place], [*self._places.values(), *self._witnesses()])[0]

    @cached_property
    def _members(self) -> set[_PlaceKey]:
        return self.project.members(self._places, self._witnesses())

    @cached_property
    def _places(self) -> dict[_PlaceKey, Place]:
        stored = stored_places(self._runtime, self.stored)
        places: dict[_PlaceKey, Place] = dict(stored.items())
        for index, (agent, _, summary) in enumerate(self.everywhere):
            places[index] = place_of_session(summary, stored.get((agent.name, summary.session_id)))
        return places

    def _witnesses(self) -> list[Place]:
        """Return the places that any agent's sessions recorded, if those were not listed and may be needed."""
        if not (self._is_partial and self.project.lacks_facts(self._places.values())):
            return []
        sessions = _list(self._runtime, None).sessions
        return [place_of_session(summary, None) for _, _, summary in sessions if summary.git]


def find_sessions(runtime: Runtime, adapter: str | None, *, everywhere: bool, prefix: str = "") -> Listing:
    """List the sessions of the current project, or of all projects.

    If `adapter` is named and fails as a whole, that error is raised. With a `prefix`, sessions whose id starts
    otherwise may be left out.
    """
    if not everywhere:
        return Survey(runtime, adapter).listing
    sessions, failures = _list(runtime, adapter, prefix=prefix)
    return Listing(_one_per_id(sessions), failures)


def sessions_near(runtime: Runtime, adapter: str, folder: Path) -> Listing:
    """List at least those of an agent's sessions that began in a folder. For most agents, that is quicker than all."""
    agent = runtime.adapters.get(adapter)
    runtime.adapters.check_session_dir(agent)
    cache, sessions = _SummaryCache(runtime, agent), []
    failures: list[DshError] = []
    for source in agent.locate(folder):
        try:
            if summary := cache.describe(source):
                sessions.append(DiscoveredSession(agent, source, summary))
        except DshError as error:
            failures.append(UnreadableSession(error, agent, source.path, is_near=True))
    cache.save(complete=False)
    return Listing(sorted(sessions, key=lambda session: session.updated, reverse=True), failures)


def choose_session(runtime: Runtime, adapter: str | None, session: str | None) -> DiscoveredSession:
    """Return the session that `session` selects: an id, a unique prefix, a file or `FILE#THREAD`.

    Without `session`, return the one whose agent runs this command, or else the current project's latest.
    """
    if session is None:
        return calling_session(runtime, adapter) or _latest_session(runtime, adapter)
    if file := _parse_file_selector(runtime, session):
        path, thread = file
        return _session_in_file(runtime, adapter, path, thread)
    return _session_with_id(runtime, adapter, session)


def cached_summaries(runtime: Runtime) -> Iterator[tuple[str, Summary]]:
    """Yield the adapter and the summary of each session as it was last listed. No agent's file is looked at."""
    for file in sorted(runtime.folders.cache.glob("sessions-*.msgpack")):
        _, entries = _read_cache(file)
        yield from ((file.stem.removeprefix("sessions-"), summary) for _, summary in entries.values() if summary)


def warn_of_failures(runtime: Runtime, failures: Sequence[DshError]) -> None:
    """Add each failure to the runtime's warnings."""
    for error in failures:
        with runtime.warn_on_error(error.adapter if isinstance(error, DiscoveryFailed) else None):
            raise error


def agents_in_use(runtime: Runtime, adapter: str | None = None, near: Sequence[Path] = ()) -> list[Adapter]:
    """Return the named adapter, or else those whose agents may have sessions, or had some at the last listing.

    The others are not even imported, so that an adapter costs nothing where its agent is not used.
    """

    def is_used(name: str) -> bool:
        return os.path.exists(_cache_file(runtime, name)) or runtime.adapters.may_have_sessions(name, near)  # noqa: PTH110 (never raises)

    return runtime.adapters.select(adapter, is_used)


def _list(runtime: Runtime, adapter: str | None, *, near: Sequence[Path] = (), prefix: str = "") -> Listing:
    """List every file's session, last active first."""
    sessions: list[DiscoveredSession] = []
    failures: list[DshError] = []
    for agent in agents_in_use(runtime, adapter, near):
        try:
            runtime.adapters.check_session_dir(agent)
            sessions += _sessions_of(runtime, agent, near, prefix, failures)
        except DshError as error:
            if adapter is not None:
                raise
            failures.append(DiscoveryFailed(error, agent))
    sessions.sort(key=lambda session: session.updated, reverse=True)
    return Listing(sessions, failures)


def _one_per_id(sessions: Sequence[DiscoveredSession]) -> list[DiscoveredSession]:
    """Return the first of the sessions with each id. Several files can hold the same one."""
    newest: dict[tuple[str, str], DiscoveredSession] = {}
    for session in sessions:
        newest.setdefault((session.adapter.name, session.summary.session_id), session)
    return list(newest.values())


def _sessions_of(
    runtime: Runtime, agent: Adapter, near: Sequence[Path], prefix: str, failures: list[DshError]
) -> Iterator[DiscoveredSession]:
    """Yield one agent's sessions, and append an error to `failures` for each that cannot be read.

    The folders that are `near` are asked about too, since a project's own settings may say where its sessions are.
    """
    cache = _SummaryCache(runtime, agent)
    if near and agent.locates_by_folder:
        sources = own = _by_key(source for folder in near for source in agent.locate(folder))
        with runtime.warn_on_error(agent.name):
            sources = own | _by_key(agent.locate(None))
    else:
        sources = own = _by_key(agent.locate_id(prefix) if prefix else agent.locate(None))
    doing = f"Looking at {agent.title} sessions"
    for index, (key, source) in enumerate(sources.items()):
        runtime.progress(doing, index, len(sources))
        try:
            summary = cache.describe(source)
        except DshError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                failures.append(UnreadableSession(error, agent, source.path, is_near=key in own))
            continue
        if summary:
            yield DiscoveredSession(agent, source, summary)
    cache.save(complete=not prefix)


def _by_key(sources: Iterable[Source]) -> dict[_SourceKey, Source]:
    return {(str(source.path), source.thread, source.cwd): source for source in sources}


def _session_with_id(runtime: Runtime, adapter: str | None, prefix: str) -> DiscoveredSession:
    """Return the session with exactly this id, or else the only one whose id starts with it."""
    sessions, failures = find_sessions(runtime, adapter, everywhere=True, prefix=prefix)
    matches = [session for session in sessions if session.summary.session_id == prefix]
    if prefix and not matches:
        matches = [session for session in sessions if session.summary.session_id.startswith(prefix)]
    if len(matches) > 1:
        raise _ambiguity(f"{len(matches)} sessions match `{prefix}`.", matches)
    if not matches:
        _raise_first([error for error in failures if prefix in error.message])
        warn_of_failures(runtime, failures)
        raise NotFound(
            f"No session with a conversation has the id `{prefix}`, and there is no such file.",
            hint="`dsh sessions --all` lists them.",
        )
    return matches[0]


def project_sessions(runtime: Runtime, survey: Survey, *, needed: bool = False) -> list[DiscoveredSession]:
    """Return the project's sessions without those of subagents, the last active first, for choosing the newest.

    A newer file that cannot be read may be the session that is meant, so that is an error. So is any failure that
    leaves none, if one is `needed`.
    """
    sessions, failures = survey.listing
    sessions = [session for session in sessions if not session.summary.subagent]
    if not sessions and needed:
        _raise_first(failures)
    since = _modified_time(sessions[0].source.path) if sessions else 0
    for error in failures:
        is_newer = isinstance(error, UnreadableSession) and _modified_time(error.path) > since
        if is_newer and error.kind != AdapterFailed.kind:  # A plugin's bug stops no other plugin.
            raise error
    warn_of_failures(runtime, failures)
    return sessions


def calling_session(runtime: Runtime, adapter: str | None = None) -> DiscoveredSession | None:
    """Return the session of the agent that runs this command, if there is one and it holds a conversation yet."""
    sessions = []
    for agent, session_id in calling_agents(runtime, adapter).items():
        try:
            sessions.append(_session_with_id(runtime, agent.name, session_id))
        except NotFound:
            message = (
                f"This runs inside {agent.title} session {session_id}, which holds no conversation, so it is not used."
            )
            runtime.warnings.add(Note("caller-not-found", message, "warning"))
    # An agent that another has started inherits its variable. The inner one has just recorded this very call.
    return max(sessions, key=lambda session: session.updated, default=None) or _unnamed_caller(runtime, adapter)


def _unnamed_caller(runtime: Runtime, adapter: str | None) -> DiscoveredSession | None:
    """Return the likeliest session of an agent that names only itself, as pi does to a command that the user types."""
    name = runtime.env.get(_AGENT_VARIABLE)
    agents = runtime.adapters.select(adapter, lambda registered: registered == name)
    agent = next((agent for agent in agents if agent.name == name), None)
    if agent is None or calling_agents(runtime):
        return None
    sessions = project_sessions(runtime, Survey(runtime, agent.name))
    if len(sessions) > 1:
        message = (
            f"{agent.title} does not say in which of its sessions this runs, so the last active is used: "
            f'"{shortened(sessions[0].summary.title, 60)}". For another, give its id from `dsh sessions`.'
        )
        runtime.warnings.add(Note("caller-unknown", message, "warning"))
    return next(iter(sessions), None)


def calling_agents(runtime: Runtime, adapter: str | None = None) -> dict[Adapter, str]:
    """Return the agents inside which this command runs, each with its session's id, as their variables tell."""
    ids = {agent: runtime.env.get(agent.session_variable or "") for agent in agents_in_use(runtime, adapter)}
    return {agent: session_id for agent, session_id in ids.items() if session_id}


def _latest_session(runtime: Runtime, adapter: str | None) -> DiscoveredSession:
    """Return the project's session that was both active last and started last."""
    sessions = project_sessions(runtime, Survey(runtime, adapter), needed=True)
    if not sessions:
        raise no_session_error(runtime, adapter)
    last_active = sessions[0]
    last_started = max(sessions, key=lambda session: session.summary.created or _NEVER)
    if last_started.updated < last_active.updated:
        message = "The session that was last active is not the one that was started last."
        raise _ambiguity(message, [last_active, last_started])
    return last_started


def _modified_time(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _parse_file_selector(runtime: Runtime, selector: str) -> tuple[Path, str | None] | None:
    """Return the file and the thread that `FILE` or `FILE#THREAD` names, or `None` if there is no such file."""
    before_hash, _, after_hash = selector.rpartition("#")
    for file, thread in ((selector, None), (before_hash, after_hash)):
        path = runtime.user.expand(file)
        with suppress(DshError):  # An id needs no current folder.
            path = runtime.path(path)
        if file and os.path.isfile(path):  # noqa: PTH113 (never raises)
            return path, thread
    return None


def _session_in_file(runtime: Runtime, adapter: str | None, path: Path, thread: str | None) -> DiscoveredSession:
    """Return the file's only session, as read by the first adapter that recognises the file."""
    with os_errors(f"read {path}"), path.open("rb") as file:
        if not file.read(1):
            raise _no_conversation_error(path)
    failures: list[DshError] = []
    for agent in runtime.adapters.select(adapter):
        if sources := _sources_in_file(agent, path, thread, failures):
            warn_of_failures(runtime, failures)
            return _only_session(agent, path, sources)
    _raise_first([error for error in failures if adapter or error.kind != AdapterFailed.kind])
    warn_of_failures(runtime, failures)
    if adapter:
        raise NotFound(
            f"{path} is not a session of {runtime.adapters.get(adapter).title}.",
            hint="Leave --adapter out, and the file's content decides.",
        )
    raise NotFound(f"{path} is not a session of any enabled agent.", hint="`dsh adapters` lists the agents.")


def _sources_in_file(agent: Adapter, path: Path, thread: str | None, failures: list[DshError]) -> Sequence[Source]:
    """Return what the agent recognises in the file. An error goes to `failures`, as the file may be another agent's."""
    try:
        if thread is None:
            return agent.sessions_in(path)
        source = agent.recognise(path, thread)
        return [source] if source else []
    except (Ambiguous, NotFound, NoConversation) as error:
        failures.append(error)
    except DshError as error:
        failures.append(DiscoveryFailed(error, agent))
    return []


def _only_session(agent: Adapter, path: Path, sources: Sequence[Source]) -> DiscoveredSession:
    sessions = [DiscoveredSession(agent, source, summary) for source in sources if (summary := agent.describe(source))]
    if not sessions:
        raise _no_conversation_error(path)
    if len(sessions) > 1:
        sessions.sort(key=lambda session: session.updated, reverse=True)
        raise _ambiguity(f"{path} holds {len(sessions)} sessions.", sessions, by_file=True)
    return sessions[0]


def no_session_error(runtime: Runtime, adapter: str | None) -> NotFound:
    hint = "Run it in the project's folder, or pick one from `dsh sessions --all` with --session."
    if adapter is None:
        return NotFound(f"No agent has a session with a conversation in {runtime.cwd}.", hint=hint)
    agent = runtime.adapters.get(adapter)
    if not agent.session_dir.exists():
        return NotFound(
            f"{agent.title} has no sessions here: {agent.session_dir} does not exist.",
            hint=f"If they are elsewhere, set `adapters.{agent.name}.session_dir` in {runtime.folders.config_file}.",
        )
    return NotFound(
        f"{agent.session_dir} has no {agent.title} session with a conversation in {runtime.cwd}.", hint=hint
    )


def _no_conversation_error(path: Path) -> NoConversation:
    return NoConversation(f"{path} holds no conversation.", hint="Pick another from `dsh sessions --all`.")


def _ambiguity(message: str, sessions: Sequence[DiscoveredSession], *, by_file: bool = False) -> Ambiguous:
    """Return an error that lists each session by its id, or by its file if `by_file` or the id is not unique."""
    ids = [session.summary.session_id for session in sessions]
    candidates = []
    for session_id, session in zip(ids, sessions, strict=True):
        selector = session.selector if by_file or ids.count(session_id) > 1 else session_id
        description = f"{session.adapter.name}, active {local_time(session.updated)}: {session.summary.title}"
        candidates.append((selector, description))
    return Ambiguous(message, candidates, hint="Choose one with --session.")


def _raise_first(failures: Sequence[DshError]) -> None:
    if failures:
        raise failures[0]


def _cache_file(runtime: Runtime, adapter: str) -> Path:
    return runtime.folders.cache / f"sessions-{adapter}.msgpack"


def _read_cache(file: Path) -> tuple[str, _CacheEntries]:
    """Return the version and the entries of a summary cache, which are empty if it cannot be read."""
    return read_checked(file, tuple[str, _CacheEntries]) or ("", {})


class _SummaryCache:
    """Caches one adapter's session summaries in a file, which may be missing, damaged or unwritable at any time."""

    def __init__(self, runtime: Runtime, adapter: Adapter) -> None:
        self._runtime, self._adapter = runtime, adapter
        self._file = _cache_file(runtime, adapter.name)
        self._version = f"{_CACHE_VERSION}/{__version__}/{adapter.version}"
        version, entries = _read_cache(self._file)
        self._stored = entries if version == self._version else {}
        self._seen: _CacheEntries = {}

    def describe(self, source: Source) -> Summary | None:
        """Return the source's summary, from the cache if its marker is unchanged. The adapter may raise `DshError`."""
        key, marker = os.fsencode(f"{source.path}#{source.thread or ''}"), os.fsencode(source.marker)
        stored_marker, summary = self._stored.get(key, (None, None))
        if stored_marker != marker:
            summary = self._adapter.describe(source)
        self._seen[key] = marker, summary
        return summary

    def save(self, *, complete: bool) -> None:
        """Write the cache if it has changed. After a `complete` listing, sessions that were not seen are dropped."""
        entries = self._seen if complete else self._stored | self._seen
        if entries != self._stored or self._runtime.settings.exclude:
            name, withheld = self._adapter.name, Withheld(self._runtime)
            entries = {
                key: (marker, summary)
                for key, (marker, summary) in entries.items()
                if not (summary and withheld.holds(name, summary.session_id, summary.cwd))
            }
        if entries != self._stored:
            write_checked(self._file, (self._version, entries))
