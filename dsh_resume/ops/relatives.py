"""Knows which sessions the agents and the store have, and which of them may be related, without reading any."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir import IRError
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.discovery import (
    DiscoveredSession,
    Listing,
    Survey,
    agents_in_use,
    find_sessions,
    project_sessions,
    sessions_near,
    warn_of_failures,
)
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, cache_folder
from dsh_resume.sdk import Adapter, Target
from dsh_resume.store.model import StoredSession
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.term.wording import without_suffix
from dsh_resume.workspace.environment import is_folder_here

_Markers = dict[SessionKey, str]
"""The marker that each restored session had when it was written."""


class _Copies(NamedTuple):
    """The restored sessions by their origin, and the stored ones of which only reading would tell the origin."""

    by_origin: dict[SessionKey, list[SessionKey]]
    unread_by_title: dict[str, list[SessionKey]]
    unread_received: list[SessionKey]


class Relatives:
    """Lists each agent's sessions when they are first needed. Without `with_agents`, it looks only at the store."""

    def __init__(self, runtime: Runtime, *, with_agents: bool) -> None:
        self._runtime, self._with_agents = runtime, with_agents
        self._live: dict[SessionKey, DiscoveredSession] = {}
        self._live_by_folder: dict[str | None, list[SessionKey]] = {}
        self._listed: dict[str, str | None] = {}  # The folder, by adapter. `None` stands for all.
        self._failures: list[DshError] = []

    @cached_property
    def stored(self) -> dict[SessionKey, StoredSession]:
        if not self._runtime.has_store:
            return {}
        return {SessionKey(*key): stored for key, stored in self._runtime.store.stored_sessions().items()}

    def of_project(self, adapter: str | None) -> list[SessionKey]:
        """Return the current project's sessions, of one agent or of all."""
        survey = Survey(self._runtime, adapter)
        stored = [SessionKey(*key) for key in survey.stored_members()]
        self.stored = {SessionKey(*key): session for key, session in survey.stored.items()}
        self._stored_in_project = set(stored)
        self._learn(Listing(survey.everywhere, survey.failures))
        self._listed.update((agent.name, None) for agent in agents_in_use(self._runtime, adapter))
        stored = [key for key in stored if adapter in (None, key.adapter)]
        return [*stored, *map(self.add, project_sessions(self._runtime, survey, needed=not stored))]

    def add(self, session: DiscoveredSession) -> SessionKey:
        """Make a session known that was found by other means, such as by its file."""
        key = SessionKey(session.adapter.name, session.summary.session_id)
        self._live[key] = session
        self._live_by_folder.setdefault(session.summary.cwd, []).append(key)
        return key

    def everywhere(self) -> list[SessionKey]:
        """Return every session that an agent or the store has."""
        for adapter in agents_in_use(self._runtime):
            self._list(adapter.name)
        warn_of_failures(self._runtime, self._failures)
        return list({**self.stored, **self._live})

    def live(self, key: SessionKey) -> DiscoveredSession | None:
        """Return the session if its agent has it."""
        if key not in self._live and key in self.stored:
            self._list(key.adapter, self.stored[key].cwd)
        if key not in self._live:  # It may have gone on in another folder.
            self._list(key.adapter)
        if key not in self._live and self._failures:
            warn_of_failures(self._runtime, [error for error in self._failures if key.session_id in error.message])
        return self._live.get(key)

    def title_of(self, key: SessionKey) -> str:
        return self._live[key].summary.title if key in self._live else self.stored[key].title

    def copies_of(self, key: SessionKey) -> list[SessionKey]:
        """Return the sessions, in any folder, that are known or likely to have been restored from this one.

        Of one that was never read, that is likely if it has the title, or came from elsewhere into the same project.
        """
        copies, stored = self._copies, self.stored.get(key)
        found = list(copies.by_origin.get(key, ()))
        if stored:
            found += copies.unread_by_title.get(without_suffix(stored.title), ())
            found += (other for other in copies.unread_received if self._is_near(key, other))
        return [other for other in found if other != key]

    def may_have_gone_on(self, copy: SessionKey) -> bool:
        """Return false for a restored session that is gone or as it was written, and from which nothing descends."""
        session = self.live(copy)
        if copy in self.stored or (session and session.source.marker != self._markers.get(copy)):
            return True
        return session is not None and any(fork not in self._markers for fork in self.likely_forks(copy, list))

    def neighbours(self, key: SessionKey) -> list[SessionKey]:
        """Return the other sessions of any agent in the session's folder."""
        near = [Path(folder) for folder in self._folders_of(key) if folder]
        agents = agents_in_use(self._runtime, near=near) if self._with_agents else []
        return self._in_same_folder(key, [agent.name for agent in agents])

    def likely_forks(self, key: SessionKey, compacted_at: Callable[[], list[datetime]]) -> Iterator[SessionKey]:
        """Yield the neighbours of the same agent that have the session's title, or begin with one of its messages.

        That is its first one, or a summary. `compacted_at` gives the times of those, and is called only if needed.
        """
        own = self.live(key)
        for other in self._in_same_folder(key, [key.adapter]):
            if other.adapter != key.adapter:
                continue
            shorter, longer = sorted(map(self.title_of, (key, other)), key=len)
            began = self._live[other].summary.created if other in self._live else None
            first = own.summary.created if own else None
            if longer.startswith(shorter) or (
                own
                and began
                and first
                and first <= began <= own.updated
                and (began == first or began in compacted_at())
            ):
                yield other

    def _folders_of(self, key: SessionKey) -> set[str | None]:
        session, stored = self.live(key), self.stored.get(key)
        folders = {session.summary.cwd} if session else set()
        return folders | ({stored.cwd} if stored else set())

    def _in_same_folder(self, key: SessionKey, adapters: list[str]) -> list[SessionKey]:
        found: list[SessionKey] = []
        for folder in self._folders_of(key):
            for adapter in adapters:
                self._list(adapter, folder)
            found += (*self._live_by_folder.get(folder, ()), *self._stored_by_folder.get(folder, ()))
        return [other for other in dict.fromkeys(found) if other != key]

    @cached_property
    def _markers(self) -> _Markers:
        return _read_markers(self._runtime)

    @cached_property
    def _stored_by_folder(self) -> dict[str | None, list[SessionKey]]:
        by_folder: dict[str | None, list[SessionKey]] = {}
        for key, stored in self.stored.items():
            by_folder.setdefault(stored.cwd, []).append(key)
        return by_folder

    @cached_property
    def _stored_in_project(self) -> set[SessionKey]:
        with suppress(DshError):  # A snapshot that is named by its id needs no current folder.
            return {SessionKey(*key) for key in Survey(self._runtime, with_agents=False).stored_members()}
        return set()

    def _is_near(self, one: SessionKey, other: SessionKey) -> bool:
        if self.stored[one].cwd == self.stored[other].cwd:
            return True
        return one in self._stored_in_project and other in self._stored_in_project

    def _list(self, adapter: str, folder: str | None = None) -> None:
        """Learn an agent's sessions in a folder. Once a second folder is asked about, all of them are listed."""
        runtime = self._runtime
        if not self._with_agents or (adapter in self._listed and self._listed[adapter] in (None, folder)):
            return
        self._listed[adapter] = folder = folder if adapter not in self._listed and is_folder_here(folder) else None
        with runtime.warn_on_error(adapter):
            if runtime.adapters.installed(adapter) and runtime.adapters.is_enabled(adapter):
                if folder:
                    self._learn(sessions_near(runtime, adapter, Path(folder)))
                else:
                    self._learn(find_sessions(runtime, adapter, everywhere=True))

    def _learn(self, listing: Listing) -> None:
        self._failures += listing.failures
        for session in listing.sessions:
            if (session.adapter.name, session.summary.session_id) not in self._live:
                self.add(session)

    @cached_property
    def _copies(self) -> _Copies:
        """Index the stored and the written sessions. A session's origin never changes, so it is cached."""
        file = cache_folder(self._runtime) / "origins"
        origins = read_checked(file, dict[SessionKey, SessionKey | None]) or {}
        known, copies = len(origins), _Copies({}, {}, [])
        for written in self._runtime.store.written() if self.stored else ():
            key = SessionKey(written.adapter, written.session_id)
            with suppress(DshError):  # Whatever reads the snapshot reports that.
                if key not in origins and (snapshot := self._runtime.store.get(written.origin)):
                    origins[key] = SessionKey(snapshot.adapter, snapshot.session_id)
        for key, stored in self.stored.items():
            if key not in origins and stored.has_ir:
                with suppress(DshError, IRError):
                    origin = decode_head(self._runtime.store.ir_head(stored.newest)).origin
                    origins[key] = SessionKey(origin.adapter, origin.session_id) if origin else None
            if key not in origins:
                copies.unread_by_title.setdefault(without_suffix(stored.title), []).append(key)
                if stored.received:
                    copies.unread_received.append(key)
        for key, source in origins.items():
            if source:
                copies.by_origin.setdefault(source, []).append(key)
        if len(origins) > known:
            write_checked(file, origins)
        return copies


def remember_written(runtime: Runtime, adapter: Adapter, target: Target) -> None:
    """Note a new session's marker. While it keeps that, it need not be read to know that nobody continued it."""
    with suppress(DshError):
        if source := adapter.recognise(target.path, target.session_id) or adapter.recognise(target.path, None):
            markers = _read_markers(runtime) | {SessionKey(adapter.name, target.session_id): source.marker}
            write_checked(cache_folder(runtime) / "written", markers)


def _read_markers(runtime: Runtime) -> _Markers:
    return read_checked(cache_folder(runtime) / "written", _Markers) or {}
