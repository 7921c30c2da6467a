"""Finds the sessions that agents hold now, and the one that a user means. A bad file does not hide the rest."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from dsh_resume import __version__
from dsh_resume.errors import Ambiguous, DshError, NoConversation, NotFound, os_errors
from dsh_resume.ops.guard import AdapterFailed
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter, Source, Summary
from dsh_resume.system.files import write_cache
from dsh_resume.term.wording import local_time
from dsh_resume.workspace.environment import is_among, project_folders

NEVER = datetime.min.replace(tzinfo=UTC)


class DiscoveredSession(NamedTuple):
    adapter: Adapter
    source: Source
    summary: Summary

    @property
    def selector(self) -> str:
        """A SESSION that means only this one."""
        return f"{self.source.path}#{self.source.thread}" if self.source.thread else str(self.source.path)

    @property
    def updated(self) -> datetime:
        return self.summary.updated or self.summary.created or NEVER


class Failure(DshError):
    """What one adapter could not do."""

    def __init__(self, error: DshError, adapter: Adapter) -> None:
        super().__init__(error.message, hint=error.hint)
        self.kind, self.adapter = error.kind, adapter.name


class Unreadable(Failure):
    """A session's file that could not be looked into."""

    def __init__(self, error: DshError, adapter: Adapter, path: Path) -> None:
        super().__init__(error, adapter)
        self.path = path


class Listing(NamedTuple):
    """The sessions, last active first, and what could not be read."""

    found: list[DiscoveredSession]
    failures: list[DshError]


def find_sessions(runtime: Runtime, adapter: str | None, *, everywhere: bool, prefix: str = "") -> Listing:
    """This project's, or all. If an adapter is named, its failure as a whole is raised.

    With a `prefix`, sessions whose id starts otherwise may be left out.
    """
    folders = None if everywhere else project_folders(runtime.cwd, runtime.home)
    found: list[DiscoveredSession] = []
    failures: list[DshError] = []
    for agent in runtime.adapters.chosen(adapter):
        try:
            runtime.adapters.check_session_dir(agent)
            found += _sessions_of(runtime, agent, folders, prefix, failures)
        except DshError as error:
            if adapter is not None:
                raise
            failures.append(Failure(error, agent))
    found.sort(key=lambda each: each.updated, reverse=True)
    newest: dict[tuple[str, str], DiscoveredSession] = {}
    for each in found:  # One id can lie in several files.
        newest.setdefault((each.adapter.name, each.summary.session_id), each)
    return Listing(list(newest.values()), failures)


def _sessions_of(
    runtime: Runtime, agent: Adapter, folders: Sequence[Path] | None, prefix: str, failures: list[DshError]
) -> Iterator[DiscoveredSession]:
    cache = SummaryCache(runtime.folders.cache, agent)
    places: Sequence[Path | None] = folders or [None]
    located = agent.locate_id(prefix) if prefix else (source for folder in places for source in agent.locate(folder))
    sources = list(dict.fromkeys(located))
    wanted = {str(folder) for folder in folders or ()}
    for done, source in enumerate(sources):
        runtime.progress(f"Looking at {agent.title} sessions", done, len(sources))
        try:
            summary = cache.describe(source)
        except DshError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                failures.append(Unreadable(error, agent, source.path))
            continue
        if summary and (folders is None or is_among(summary.cwd, wanted)):
            yield DiscoveredSession(agent, source, summary)
    cache.save(complete=folders is None and not prefix)


def warn_of(runtime: Runtime, failures: Sequence[DshError]) -> None:
    for error in failures:
        with runtime.warn_on_error(error.adapter if isinstance(error, Failure) else None):
            raise error


def choose_session(
    runtime: Runtime, adapter: str | None, session: str | None, *, rather_not: str = ""
) -> DiscoveredSession:
    """The session that SESSION means, or this project's latest, in an agent other than `rather_not` if there is one."""
    if session is None:
        return _latest(runtime, adapter, rather_not)
    if place := _as_file(runtime, session):
        return _in_file(runtime, adapter, *place)
    listing = find_sessions(runtime, adapter, everywhere=True, prefix=session)
    fitting = [each for each in listing.found if each.summary.session_id == session] or [
        each for each in listing.found if session and each.summary.session_id.startswith(session)
    ]
    if len(fitting) > 1:
        raise _doubt(f"{len(fitting)} sessions fit `{session}`.", fitting)
    if not fitting:
        _raise_first([error for error in listing.failures if session in error.message])
        warn_of(runtime, listing.failures)
        raise NotFound(
            f"No session with a conversation has the id `{session}`, and there is no such file.",
            hint="`dsh sessions --all` lists them.",
        )
    return fitting[0]


def _latest(runtime: Runtime, adapter: str | None, rather_not: str) -> DiscoveredSession:
    listing = find_sessions(runtime, adapter, everywhere=False)
    found = [each for each in listing.found if not each.summary.subagent]
    found = [each for each in found if each.adapter.name != rather_not] or found
    if not found:
        _raise_first(listing.failures)
        raise _nothing_here(runtime, adapter)
    since = _modified(found[0].source.path)  # A newer file that cannot be read may be the session that is meant.
    newer = [each for each in listing.failures if isinstance(each, Unreadable) and _modified(each.path) > since]
    _raise_first([each for each in newer if each.kind != AdapterFailed.kind])  # A plugin's bug stops no other.
    warn_of(runtime, listing.failures)
    newest = max(found, key=lambda each: each.summary.created or NEVER)
    if newest is not found[0] and newest.updated < found[0].updated:
        raise _doubt("The session that was last active is not the one that was started last.", [found[0], newest])
    return newest


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _nothing_here(runtime: Runtime, adapter: str | None) -> NotFound:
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


def _as_file(runtime: Runtime, session: str) -> tuple[Path, str | None] | None:
    name, _, thread = session.rpartition("#")
    for text, which in ((session, None), (name, thread)):
        path = runtime.user.expand(text)
        with suppress(DshError):  # An id needs no current folder.
            path = runtime.path(path)
        if text and os.path.isfile(path):  # noqa: PTH113 (never raises)
            return path, which
    return None


def _in_file(runtime: Runtime, adapter: str | None, path: Path, thread: str | None) -> DiscoveredSession:
    with os_errors(f"read {path}"), path.open("rb") as file:
        if not file.read(1):
            raise _empty(path)
    failures: list[DshError] = []
    for agent in runtime.adapters.chosen(adapter):
        if sources := _recognised(agent, path, thread, failures):
            warn_of(runtime, failures)
            found = [
                DiscoveredSession(agent, source, summary) for source in sources if (summary := agent.describe(source))
            ]
            if not found:
                raise _empty(path)
            if len(found) > 1:
                found.sort(key=lambda each: each.updated, reverse=True)
                raise _doubt(f"{path} holds {len(found)} sessions.", found, by_file=True)
            return found[0]
    _raise_first([each for each in failures if adapter or each.kind != AdapterFailed.kind])
    warn_of(runtime, failures)
    whose = runtime.adapters.get(adapter).title if adapter else "any enabled agent"
    hint = "Leave --adapter out, and the file's content decides." if adapter else "`dsh adapters` lists the agents."
    raise NotFound(f"{path} is not a session of {whose}.", hint=hint)


def _recognised(agent: Adapter, path: Path, thread: str | None, failures: list[DshError]) -> Sequence[Source]:
    """A refusal waits until all have been asked: the file may be another agent's."""
    try:
        if thread is None:
            return agent.sessions_in(path)
        source = agent.recognise(path, thread)
        return [source] if source else []
    except DshError as error:
        failures.append(error if isinstance(error, Ambiguous | NotFound | NoConversation) else Failure(error, agent))
        return []


def _empty(path: Path) -> NoConversation:
    return NoConversation(f"{path} holds no conversation.", hint="Pick another from `dsh sessions --all`.")


def _doubt(message: str, candidates: Sequence[DiscoveredSession], *, by_file: bool = False) -> Ambiguous:
    ids = [each.summary.session_id for each in candidates]
    described = [
        (
            key if not by_file and ids.count(key) == 1 else each.selector,
            f"{each.adapter.name}, active {local_time(each.updated)}: {each.summary.title}",
        )
        for key, each in zip(ids, candidates, strict=True)
    ]
    return Ambiguous(message, described, hint="Choose one with --session.")


def _raise_first(failures: Sequence[DshError]) -> None:
    if failures:
        raise failures[0]


_Entries = dict[bytes, tuple[bytes, Summary | None]]


class SummaryCache:
    """It may be missing, damaged or unwritable at any time."""

    def __init__(self, folder: Path, adapter: Adapter) -> None:
        self._adapter = adapter
        self._file = folder / f"sessions-{adapter.name}.msgpack"
        self._version = f"{__version__}/{adapter.version}"
        self._old: _Entries = {}
        self._seen: _Entries = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            version, entries = msgspec.msgpack.decode(self._file.read_bytes(), type=tuple[str, _Entries])
            self._old = entries if version == self._version else {}

    def describe(self, source: Source) -> Summary | None:
        """Raises `DshError` if the adapter cannot read it."""
        key, marker = os.fsencode(f"{source.path}#{source.thread or ''}"), os.fsencode(source.marker)
        entry = self._old.get(key)
        if entry is None or entry[0] != marker:
            entry = marker, self._adapter.describe(source)
        self._seen[key] = entry
        return entry[1]

    def save(self, *, complete: bool) -> None:
        """After a `complete` listing, sessions that were not seen are forgotten."""
        entries = self._seen if complete else self._old | self._seen
        if entries != self._old:
            with suppress(UnicodeError):
                write_cache(self._file, msgspec.msgpack.encode((self._version, entries)))
