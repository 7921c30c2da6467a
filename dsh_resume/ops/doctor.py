"""`doctor`: the state of sessions, and what in the agents' set-up puts them at risk."""

import os
from collections.abc import Iterator, Sequence
from datetime import timedelta

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ops.diagnosis import Diagnosis, diagnose
from dsh_resume.ops.discovery import DiscoveredSession, choose_session, find_sessions
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.health import Finding
from dsh_resume.system.processes import Process, chain_of, listeners

_SOON = timedelta(days=7)


class Checkup(Struct, frozen=True):
    """`findings` are those that concern no one session."""

    sessions: tuple[Diagnosis, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def has_problems(self) -> bool:
        findings = (*self.findings, *(finding for session in self.sessions for finding in session.findings))
        return any(finding.level == "problem" for finding in findings)


def check_session(runtime: Runtime, adapter: str | None, session: str) -> Checkup:
    found = choose_session(runtime, adapter, session)
    return Checkup((_diagnosed(found),), tuple(_of_agent(runtime, found.adapter, [found])))


def check_sessions(runtime: Runtime, adapter: str | None, *, everywhere: bool) -> Checkup:
    """This project's sessions or all, with the config, the store and each agent."""
    agents = runtime.adapters.chosen(adapter)
    try:
        found, failures = find_sessions(runtime, adapter, everywhere=everywhere)
    except DshError as error:  # The one agent that was asked for cannot list its sessions, which is the diagnosis.
        found, failures = [], [error]
    found = [each for each in found if not each.summary.subagent]
    sessions = []
    for done, each in enumerate(found):
        runtime.progress("Examining sessions", done, len(found))
        sessions.append(_diagnosed(each))
    findings = [*map(unreadable, failures), *_of_installation(runtime)]
    for agent in agents:
        findings += _of_agent(runtime, agent, [each for each in found if each.adapter is agent])
    return Checkup(tuple(sessions), tuple(dict.fromkeys(findings)))


def check_process(runtime: Runtime, adapter: str | None, *, pid: int | None, port: int | None) -> Checkup:
    """Whether a process, or the one that listens on a port, runs under an agent; and the sessions that own it."""
    chains = [chain_of(each) for each in ([pid] if pid is not None else listeners(port or 0))]
    if not all(chains):
        raise NotFound("There is no such process; it may have ended.", hint="`ps -e` lists them.")
    owners: dict[int, list[DiscoveredSession]] = {}
    for each in find_sessions(runtime, adapter, everywhere=True).found:
        with runtime.warn_on_error(each.adapter.name):
            if owner := each.adapter.health().owner(each.source, each.summary.session_id):
                owners.setdefault(owner, []).append(each)
    names = {name: agent.title for agent in runtime.adapters.chosen(adapter) for name in agent.health().programs}
    findings: list[Finding] = []
    found: dict[DiscoveredSession, None] = {}
    for chain in chains:
        nearest = next((each for each in chain if each.pid in owners or each.name in names), None)
        owned = owners.get(nearest.pid, []) if nearest else []
        found.update(dict.fromkeys(owned))
        title = owned[0].adapter.title if owned else names[nearest.name] if nearest else ""
        findings.append(_of_process(chain, nearest, title))
    return Checkup(tuple(map(_diagnosed, found)), tuple(findings))


def unreadable(error: DshError) -> Finding:
    return Finding("unreadable", "problem", error.message, error.hint or None)


def _of_process(chain: Sequence[Process], agent: Process | None, title: str) -> Finding:
    text, subject = " < ".join(f"{each.name} ({each.pid})" for each in chain), f"Process {chain[0].pid}"
    if agent is None:
        message = f"{subject} runs under no agent. A task that outlived its agent looks the same."
        return Finding("process-unrelated", "info", message, text=text)
    if agent is chain[0]:
        return Finding("process-agent", "info", f"{subject} is {title} itself.", text=text)
    return Finding("process-task", "info", f"{subject} is a task of {title} (process {agent.pid}).", text=text)


def _diagnosed(found: DiscoveredSession) -> Diagnosis:
    try:
        return diagnose(found)
    except DshError as error:
        adapter, source, summary = found
        findings = (Finding("unreadable", "problem", error.message),)
        return Diagnosis(
            adapter.name, summary.session_id, summary.title, str(source.path), "damaged", findings, error.hint or None
        )


def _of_installation(runtime: Runtime) -> Iterator[Finding]:
    file = runtime.folders.config_file
    yield Finding("config", "info", f"The config {file} is valid." if file.exists() else "There is no config file.")
    try:
        kept = len(_kept(runtime))
    except DshError as error:
        yield unreadable(error)
    else:
        yield Finding("store", "info", f"Sessions in the store {runtime.store_path}: {kept:,}.")


def _kept(runtime: Runtime) -> dict[tuple[str, str], int]:
    """The last activity, in milliseconds, that the store has of each session."""
    if not os.path.exists(runtime.store_path):  # noqa: PTH110 (never raises)
        return {}
    return {(each.adapter, each.session_id): each.updated or each.created for each in runtime.store.sessions()}


def _of_agent(runtime: Runtime, agent: Adapter, found: Sequence[DiscoveredSession]) -> Iterator[Finding]:
    try:
        if (program := agent.program()) or found:
            tested = f" dsh is tested with {agent.tested_version}." if agent.tested_version else ""
            where = f"is installed as {program}" if program else "has sessions, but no program on PATH"
            yield Finding("agent", "info", f"{agent.title} {where}.{tested}")
            yield from agent.health().setup({each.summary.session_id: each.source for each in found})
            yield from _expiring(runtime, agent, found)
    except DshError as error:
        yield unreadable(error)


def _expiring(runtime: Runtime, agent: Adapter, found: Sequence[DiscoveredSession]) -> Iterator[Finding]:
    health, limit = agent.health(), runtime.now() + _SOON
    due = [(each, when) for each in found if (when := health.expires(each.source)) and when < limit]
    kept = _kept(runtime) if due else {}
    for each, when in due:
        key = each.summary.session_id
        if kept.get((agent.name, key), 0) + 1 < each.updated.timestamp() * 1000:
            message = f"{agent.title} will delete {key} from {when:%Y-%m-%d} on, and no snapshot has all of it."
            yield Finding("session-expiring", "problem", message, "Run `dsh capture --all`.", text=each.summary.title)
