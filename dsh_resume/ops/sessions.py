"""Finds the sessions that agents hold now. What cannot be read does not hide the rest."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.summaries import SummaryCache
from dsh_resume.sdk import Adapter, Source, Summary
from dsh_resume.workspace.environment import is_among, project_folders

NEVER = datetime.min.replace(tzinfo=UTC)


class Found(NamedTuple):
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

    found: list[Found]
    failures: list[DshError]


def find_sessions(runtime: Runtime, adapter: str | None, *, everywhere: bool, prefix: str = "") -> Listing:
    """This project's, or all. If an adapter is named, its failure as a whole is raised.

    With a `prefix`, sessions whose id starts otherwise may be left out.
    """
    folders = None if everywhere else project_folders(runtime.cwd)
    found: list[Found] = []
    failures: list[DshError] = []
    for agent in runtime.agents.chosen(adapter):
        try:
            with guarded(agent.name, f"list the sessions of {agent.title}"):
                runtime.agents.check_session_dir(agent)
                found += _sessions_of(runtime, agent, folders, prefix, failures)
        except DshError as error:
            if adapter is not None:
                raise
            failures.append(Failure(error, agent))
    found.sort(key=lambda each: each.updated, reverse=True)
    newest: dict[tuple[str, str], Found] = {}
    for each in found:  # One id can lie in several files.
        newest.setdefault((each.adapter.name, each.summary.session_id), each)
    return Listing(list(newest.values()), failures)


def _sessions_of(
    runtime: Runtime, agent: Adapter, folders: Sequence[Path] | None, prefix: str, failures: list[DshError]
) -> Iterator[Found]:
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
            yield Found(agent, source, summary)
    cache.save(complete=folders is None and not prefix)


def warn_of(runtime: Runtime, failures: Sequence[DshError]) -> None:
    for error in failures:
        with runtime.agents.tolerated(error.adapter if isinstance(error, Failure) else None):
            raise error
