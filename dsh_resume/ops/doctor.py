"""Reports the state of sessions, and whatever in the set-up of the agents or of autosave puts them at risk."""

import os
from collections.abc import Iterator, Sequence
from datetime import timedelta

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ops.daemon import OUTDATED, daemon_status
from dsh_resume.ops.diagnosis import SessionDiagnosis, diagnose, owner_of
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.hooks import hooks_status, obstacle_to
from dsh_resume.ops.refs import select_session, session_notes
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.withheld import Withheld
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.health import Finding
from dsh_resume.system.processes import Process, chain_of, listeners

_EXPIRY_WARNING = timedelta(days=7)
"""How long before an agent deletes a session that becomes a finding."""


class Checkup(Struct, frozen=True):
    """The result of `doctor`: a diagnosis of each session, and the `findings` that concern no single session."""

    sessions: tuple[SessionDiagnosis, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def has_problems(self) -> bool:
        """Whether any finding, general or of a session, has the level `problem`."""
        findings = (*self.findings, *(finding for session in self.sessions for finding in session.findings))
        return any(finding.level == "problem" for finding in findings)


def doctor(
    *,
    adapter: str | None = None,
    session: StrPath | None = None,
    everywhere: bool = False,
    pid: int | None = None,
    port: int | None = None,
    runtime: Runtime | None = None,
) -> Checkup:
    """Diagnose the current project's sessions, and check the config, the store, the agents and autosave. It only reads.

    Give at most one of these: `session` (an id, a unique prefix or a file) to diagnose only that one; `everywhere` for
    the sessions of all projects; a `pid`, or the `port` that a process listens on, to trace it to its agent's session.
    """
    if [session is not None, everywhere, pid is not None, port is not None].count(True) > 1:
        raise DshError("`session`, `everywhere`, `pid` and `port` cannot be combined.", hint="Give only one of them.")
    if pid is not None and pid < 1:
        raise DshError(f"{pid} is not a process id.", hint="Give a `pid` of 1 or more.")
    if port is not None and not 1 <= port <= 65535:
        raise DshError(f"{port} is not a TCP port.", hint="Give a `port` from 1 to 65535.")
    with using(runtime) as runtime:
        if pid is not None:
            return _check_processes(runtime, adapter, [pid])
        if port is not None:
            return _check_processes(runtime, adapter, listeners(port))
        if session is not None:
            return _check_session(runtime, adapter, os.fspath(session))
        return _check_sessions(runtime, adapter, everywhere=everywhere)


def _check_session(runtime: Runtime, adapter: str | None, selector: str) -> Checkup:
    session = select_session(runtime, adapter, selector)
    runtime.warnings.add(*session_notes(runtime, session))
    return Checkup((_diagnosis_of(session),), tuple(_agent_findings(runtime, session.adapter, [session])))


def _check_sessions(runtime: Runtime, adapter: str | None, *, everywhere: bool) -> Checkup:
    """Diagnose this project's sessions or all, and check the whole set-up."""
    agents = runtime.adapters.select(adapter)
    try:
        sessions, failures = find_sessions(runtime, adapter, everywhere=everywhere)
    except DshError as error:  # The one agent that was asked for cannot list its sessions, which is the diagnosis.
        sessions, failures = [], [error]
    sessions = [session for session in sessions if not session.summary.subagent]
    diagnoses = []
    for position, session in enumerate(sessions):
        runtime.progress("Examining sessions", position, len(sessions))
        diagnoses.append(_diagnosis_of(session))
    findings = [*map(_unreadable, failures), *_installation_findings(runtime)]
    for agent in agents:
        findings += _agent_findings(runtime, agent, [session for session in sessions if session.adapter is agent])
    return Checkup(tuple(diagnoses), (*dict.fromkeys(findings), *_autosave_findings(runtime, adapter)))


def _check_processes(runtime: Runtime, adapter: str | None, pids: Sequence[int]) -> Checkup:
    """Find out whether each process runs under an agent, and diagnose the sessions which that agent has open."""
    chains = [chain_of(pid) for pid in pids]
    if not all(chains):
        raise NotFound("There is no such process; it may have ended.", hint="`ps -e` lists them.")
    sessions_by_pid = _sessions_by_owner(runtime, adapter)
    titles = {program: agent.title for agent in runtime.adapters.select(adapter) for program in agent.health().programs}
    findings: list[Finding] = []
    sessions: list[DiscoveredSession] = []
    for chain in chains:
        host = next((process for process in chain if process.pid in sessions_by_pid or process.name in titles), None)
        if host is None:
            title = ""
        elif open_sessions := sessions_by_pid.get(host.pid):
            sessions += open_sessions
            title = open_sessions[0].adapter.title
        else:
            title = titles[host.name]
        findings.append(_process_finding(chain, host, title))
    return Checkup(tuple(map(_diagnosis_of, dict.fromkeys(sessions))), tuple(findings))


def _sessions_by_owner(runtime: Runtime, adapter: str | None) -> dict[int, list[DiscoveredSession]]:
    """Return the sessions that are open, by the id of the process that has them."""
    sessions: dict[int, list[DiscoveredSession]] = {}
    for session in find_sessions(runtime, adapter, everywhere=True).sessions:
        with runtime.warn_on_error(session.adapter.name):
            if pid := owner_of(session):
                sessions.setdefault(pid, []).append(session)
    return sessions


def _process_finding(chain: Sequence[Process], host: Process | None, title: str) -> Finding:
    """Say how the chain's first process relates to `host`, the nearest process in the chain that is an agent."""
    ancestry = " < ".join(f"{process.name} ({process.pid})" for process in chain)
    subject = f"Process {chain[0].pid}"
    if host is None:
        message = f"{subject} runs under no agent. A task that outlived its agent looks the same."
        return Finding("process-unrelated", "info", message, text=ancestry)
    if host == chain[0]:
        return Finding("process-agent", "info", f"{subject} is {title} itself.", text=ancestry)
    return Finding("process-task", "info", f"{subject} is a task of {title} (process {host.pid}).", text=ancestry)


def _diagnosis_of(session: DiscoveredSession) -> SessionDiagnosis:
    """Diagnose a session, and call it damaged if it cannot be read at all."""
    try:
        return diagnose(session)
    except DshError as error:
        return SessionDiagnosis(
            adapter=session.adapter.name,
            session_id=session.summary.session_id,
            title=session.summary.title,
            path=str(session.source.path),
            state="damaged",
            findings=(Finding("unreadable", "problem", error.message),),
            next=error.hint or None,
        )


def _installation_findings(runtime: Runtime) -> Iterator[Finding]:
    file = runtime.folders.config_file
    yield Finding("config", "info", f"The config {file} is valid." if file.exists() else "There is no config file.")
    try:
        count = len(_stored_activity(runtime))
    except DshError as error:
        yield _unreadable(error)
    else:
        yield Finding("store", "info", f"Sessions in the store {runtime.store_path}: {count:,}.")


def _agent_findings(runtime: Runtime, agent: Adapter, sessions: Sequence[DiscoveredSession]) -> Iterator[Finding]:
    try:
        program = agent.program()
        if program or sessions:
            tested = f" dsh is tested with {agent.tested_version}." if agent.tested_version else ""
            presence = f"is installed as {program}" if program else "has sessions, but no program on PATH"
            yield Finding("agent", "info", f"{agent.title} {presence}.{tested}")
            yield from agent.health().setup({session.summary.session_id: session.source for session in sessions})
            yield from _expiry_findings(runtime, agent, sessions)
            yield from _log_findings(agent, sessions)
    except DshError as error:
        yield _unreadable(error)


def _log_findings(agent: Adapter, sessions: Sequence[DiscoveredSession]) -> Iterator[Finding]:
    """Yield what the agent's logs show. These are only warnings: the user may since have reopened the session."""
    health, sources = agent.health(), {session.summary.session_id: session.source for session in sessions}
    for path in health.logs(sources):
        if (diagnosis := health.diagnose_log(path, path)) is None:
            yield Finding("log", "warning", f"The log {path} was not examined: its lines have an unknown form.")
            continue
        causes = [cause for cause in diagnosis.findings if cause.session_id in (None, *sources)]
        verdict = "shows trouble" if causes else "shows no known cause of trouble"
        yield Finding("log", "info", f"The log {path} {verdict}.")
        for cause in causes:
            subject, last = f"Session {cause.session_id}: " if cause.session_id else "", cause.evidence[-1]
            line = last.line if last.line > 0 else None
            yield Finding(cause.kind, "warning", subject + cause.message, cause.advice, line, text=last.text)


def _expiry_findings(runtime: Runtime, agent: Adapter, sessions: Sequence[DiscoveredSession]) -> Iterator[Finding]:
    """Yield a problem for each session that the agent will soon delete, unless the store has all of it."""
    health, horizon = agent.health(), runtime.now() + _EXPIRY_WARNING
    expiries = ((session, health.expires(session.source)) for session in sessions)
    expiring = [(session, expiry) for session, expiry in expiries if expiry and expiry < horizon]
    withheld = Withheld(runtime)
    stored_activity = _stored_activity(runtime) if expiring else {}
    for session, expiry in expiring:
        session_id, title = session.summary.session_id, session.summary.title
        stored_until = stored_activity.get((agent.name, session_id), 0) + 1  # The store has whole milliseconds.
        is_saved = stored_until >= session.updated.timestamp() * 1000
        if not is_saved and not withheld.holds(agent.name, session_id, session.summary.cwd):
            message = (
                f"{agent.title} will delete {session_id} from {expiry:%Y-%m-%d} on, and no snapshot has all of it."
            )
            yield Finding("session-expiring", "problem", message, "Run `dsh capture --all`.", text=title)


def _stored_activity(runtime: Runtime) -> dict[tuple[str, str], int]:
    """Return the time of the last stored activity, in milliseconds, by adapter and session id."""
    if not runtime.has_store:
        return {}
    return {(head.adapter, head.session_id): head.updated or head.created for head in runtime.store.sessions()}


def _autosave_findings(runtime: Runtime, adapter: str | None) -> Iterator[Finding]:
    """Say whether hooks or the daemon save sessions automatically, and whether that works."""
    names = {agent.name for agent in runtime.adapters.select(adapter)}
    has_hooks = False
    for hooks in hooks_status(runtime=runtime):
        if hooks.adapter not in names or hooks.state == "absent":
            continue
        if hooks.state == "installed":
            has_hooks |= not obstacle_to(hooks)
            yield Finding("hooks", "info", f"The {hooks.adapter} hooks are installed.")
        for note in hooks.notes:
            message = f"{hooks.adapter} hooks: {note.message}"
            yield Finding(note.kind, "info" if note.level == "info" else "warning", message)
    try:
        daemon = daemon_status(runtime=runtime)
    except DshError as error:
        yield _unreadable(error)
        return
    if daemon.errors:
        last_error = daemon.errors[-1]
        message = f"The daemon logged an error at {last_error.time}."
        yield Finding("daemon-error", "warning", message, "Run `dsh daemon status`.", text=last_error.message)
    if daemon.outdated:
        yield Finding("daemon-outdated", "warning", OUTDATED, f"Run `{daemon.restart_command}`.")
    if daemon.running:
        yield Finding("daemon", "info", f"The daemon is running (process {daemon.pid}).")
    elif has_hooks:
        yield Finding("daemon", "info", "The daemon is not running.")
    else:
        next_step = "Run `dsh hooks install` or `dsh daemon start`."
        yield Finding("not-kept", "warning", "Nothing saves sessions automatically.", next_step)


def _unreadable(error: DshError) -> Finding:
    return Finding("unreadable", "problem", error.message, error.hint or None)
