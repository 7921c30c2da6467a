"""`sessions`: those that agents hold now, and those that only the store still has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from dsh_resume.ops.discovery import Failure, Listing, find_sessions, warn_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.workspace.environment import is_among, project_folders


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


def list_sessions(
    runtime: Runtime, *, adapter: str | None = None, everywhere: bool = False, stored: bool = False
) -> list[SessionInfo]:
    """Last active first. With `stored`, those that are only in the store follow."""
    listing = find_sessions(runtime, adapter, everywhere=everywhere)
    warn_of(runtime, listing.failures)
    found = [each for each in listing.found if not each.summary.subagent]
    live: dict[str, dict[str, bool]] = {}
    for agent in {each.adapter for each in found}:
        sources = {each.summary.session_id: each.source for each in found if each.adapter is agent}
        live[agent.name] = {}
        with runtime.warn_on_error(agent.name):
            live[agent.name].update(agent.live(sources))
    present = [
        SessionInfo(
            agent.name,
            s.session_id,
            s.title,
            s.cwd,
            s.created,
            s.updated,
            live[agent.name].get(s.session_id),
            str(source.path),
        )
        for agent, source, s in found
    ]
    if stored and os.path.exists(runtime.store_path):  # noqa: PTH110 (never raises)
        with runtime.warn_on_error():
            present += _only_in_store(runtime, adapter, listing, everywhere)
    return present


def _only_in_store(runtime: Runtime, adapter: str | None, listing: Listing, everywhere: bool) -> Iterator[SessionInfo]:
    """Nothing is said of an agent that could not be asked."""
    failed = {each.adapter for each in listing.failures if type(each) is Failure}
    asked = {each.name for each in runtime.adapters.chosen(adapter)} - failed
    present = {(each.adapter.name, each.summary.session_id) for each in listing.found}
    folders = set() if everywhere else {str(folder) for folder in project_folders(runtime.cwd, runtime.home)}
    for kept in runtime.store.sessions():
        gone = kept.adapter in asked and (kept.adapter, kept.session_id) not in present
        if gone and (everywhere or is_among(kept.cwd, folders)):
            updated = None
            with suppress(ValueError, OverflowError, OSError):  # A session's own clock can say anything.
                updated = datetime.fromtimestamp((kept.updated or kept.created) / 1000, UTC)
            yield SessionInfo(kept.adapter, kept.session_id, kept.title, kept.cwd, None, updated, False, None, True)
