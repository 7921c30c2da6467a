"""Finds the session that a user means: by its id, by its file, or as the project's latest."""

import os
from collections.abc import Sequence
from pathlib import Path

from dsh_resume.config import expanded
from dsh_resume.errors import Ambiguous, DshError, NoConversation, NotFound, explained
from dsh_resume.ops.agents import AdapterFailed, guarded
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import NEVER, Failure, Found, Unreadable, find_sessions, warn_of
from dsh_resume.ops.times import local_time
from dsh_resume.sdk import Adapter, Source


def choose_session(runtime: Runtime, adapter: str | None, session: str | None, *, rather_not: str = "") -> Found:
    """The session that SESSION means, or this project's latest, in an agent other than `rather_not` if there is one."""
    if session is None:
        return _latest(runtime, adapter, rather_not)
    if place := _as_file(session):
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


def _latest(runtime: Runtime, adapter: str | None, rather_not: str) -> Found:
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
    agent = runtime.agents.get(adapter)
    if not agent.session_dir.exists():
        return NotFound(
            f"{agent.title} has no sessions here: {agent.session_dir} does not exist.",
            hint=f"If they are elsewhere, set `adapters.{agent.name}.session_dir` in {runtime.folders.config_file}.",
        )
    return NotFound(
        f"{agent.session_dir} has no {agent.title} session with a conversation in {runtime.cwd}.", hint=hint
    )


def _as_file(session: str) -> tuple[Path, str | None] | None:
    name, _, thread = session.rpartition("#")
    for text, which in ((session, None), (name, thread)):
        path = expanded(text)
        if text and os.path.isfile(path):  # noqa: PTH113 (never raises)
            return path.absolute(), which
    return None


def _in_file(runtime: Runtime, adapter: str | None, path: Path, thread: str | None) -> Found:
    with explained(f"read {path}"), path.open("rb") as file:
        if not file.read(1):
            raise _empty(path)
    failures: list[DshError] = []
    for agent in runtime.agents.chosen(adapter):
        if sources := _recognised(agent, path, thread, failures):
            warn_of(runtime, failures)
            with guarded(agent.name, f"read {path}"):
                found = [Found(agent, source, summary) for source in sources if (summary := agent.describe(source))]
            if not found:
                raise _empty(path)
            if len(found) > 1:
                found.sort(key=lambda each: each.updated, reverse=True)
                raise _doubt(f"{path} holds {len(found)} sessions.", found, by_file=True)
            return found[0]
    _raise_first([each for each in failures if adapter or each.kind != AdapterFailed.kind])
    warn_of(runtime, failures)
    whose = runtime.agents.get(adapter).title if adapter else "any enabled agent"
    hint = "Leave --adapter out, and the file's content decides." if adapter else "`dsh adapters` lists the agents."
    raise NotFound(f"{path} is not a session of {whose}.", hint=hint)


def _recognised(agent: Adapter, path: Path, thread: str | None, failures: list[DshError]) -> Sequence[Source]:
    """A refusal waits until all have been asked: the file may be another agent's."""
    try:
        with guarded(agent.name, f"read {path}"):
            if thread is None:
                return agent.sessions_in(path)
            source = agent.recognise(path, thread)
            return [source] if source else []
    except DshError as error:
        failures.append(error if isinstance(error, Ambiguous | NotFound | NoConversation) else Failure(error, agent))
        return []


def _empty(path: Path) -> NoConversation:
    return NoConversation(f"{path} holds no conversation.", hint="Pick another from `dsh sessions --all`.")


def _doubt(message: str, candidates: Sequence[Found], *, by_file: bool = False) -> Ambiguous:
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
