"""Implements `dsh sessions`: lists the sessions that agents hold now, and those that only the store still has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from dsh_resume.ops.discovery import (
    DiscoveredSession,
    DiscoveryFailed,
    Listing,
    Survey,
    UnreadableSession,
    find_sessions,
    warn_of_failures,
)
from dsh_resume.ops.runtime import Runtime, using


class SessionInfo(Struct, frozen=True):
    """A session in an agent. `live` says whether a process has it loaded, and is `None` if that cannot be known.

    One that is `only_in_store` has snapshots, but its agent no longer has it, so it has no `path`.
    """

    adapter: str
    session_id: str
    title: str
    cwd: str | None
    created: datetime | None
    updated: datetime | None
    live: bool | None
    path: str | None
    only_in_store: bool = False


def sessions(
    *, adapter: str | None = None, everywhere: bool = False, runtime: Runtime | None = None
) -> list[SessionInfo]:
    """List the sessions of the current project, or of all projects, last active first.

    Those that only the store still has come at the end.
    """
    with using(runtime) as runtime:
        return list_sessions(runtime, adapter=adapter, everywhere=everywhere, stored=True)


def list_sessions(
    runtime: Runtime, *, adapter: str | None = None, everywhere: bool = False, stored: bool = False
) -> list[SessionInfo]:
    """List the agents' sessions, last active first. With `stored`, those that are only in the store follow."""
    survey = None if everywhere else Survey(runtime, adapter)
    listing = survey.listing if survey else find_sessions(runtime, adapter, everywhere=True)
    warn_of_failures(runtime, listing.failures)
    main_sessions = [session for session in listing.sessions if not session.summary.subagent]
    live = _liveness(runtime, main_sessions)
    infos = [
        SessionInfo(
            adapter=agent.name,
            session_id=summary.session_id,
            title=summary.title,
            cwd=summary.cwd,
            created=summary.created,
            updated=summary.updated,
            live=live[agent.name].get(summary.session_id),
            path=str(source.path),
        )
        for agent, source, summary in main_sessions
    ]
    if stored and runtime.has_store:
        with runtime.warn_on_error():
            infos += _only_in_store(runtime, adapter, listing, survey)
    return infos


def _liveness(runtime: Runtime, discovered: Sequence[DiscoveredSession]) -> dict[str, dict[str, bool]]:
    """Return whether each session is live, by adapter and id. A session is left out if that cannot be known."""
    live: dict[str, dict[str, bool]] = {}
    for agent in {session.adapter for session in discovered}:
        sources = {session.summary.session_id: session.source for session in discovered if session.adapter is agent}
        live[agent.name] = {}
        with runtime.warn_on_error(agent.name):
            live[agent.name].update(agent.live(sources))
    return live


def _only_in_store(
    runtime: Runtime, adapter: str | None, listing: Listing, survey: Survey | None
) -> Iterator[SessionInfo]:
    """Yield the stored sessions that their agent no longer has. An agent that failed as a whole is skipped."""
    failed = {
        error.adapter
        for error in listing.failures
        if isinstance(error, DiscoveryFailed) and not isinstance(error, UnreadableSession)
    }
    held = survey.everywhere if survey else listing.sessions
    present = {(session.adapter.name, session.summary.session_id) for session in held}
    only = None
    if survey:
        only = {survey.stored[key].newest for key in survey.stored_members() if key not in present}
    snapshots = runtime.store.sessions(only=only)
    stored = {snapshot.adapter for snapshot in snapshots}
    searched = {agent.name for agent in runtime.adapters.select(adapter, stored.__contains__)} - failed
    for snapshot in snapshots:
        if snapshot.adapter in searched and (snapshot.adapter, snapshot.session_id) not in present:
            updated = None
            with suppress(ValueError, OverflowError, OSError):  # A session's own clock can say anything.
                updated = datetime.fromtimestamp((snapshot.updated or snapshot.created) / 1000, UTC)
            yield SessionInfo(
                adapter=snapshot.adapter,
                session_id=snapshot.session_id,
                title=snapshot.title,
                cwd=snapshot.cwd,
                created=None,
                updated=updated,
                live=False,
                path=None,
                only_in_store=True,
            )
