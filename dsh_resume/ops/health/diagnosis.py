"""The state of one session, with its evidence and the one next step. Nothing is written."""

import re
import shlex
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from dsh_resume.ir import Session, branch_of
from dsh_resume.ops.agents import guarded, newer_agent
from dsh_resume.ops.health.processes import Process, chain_of
from dsh_resume.ops.health.symptoms.damage import damage_in
from dsh_resume.ops.health.symptoms.ending import LastTurn, last_turn
from dsh_resume.ops.health.symptoms.loops import loop_in
from dsh_resume.ops.sessions import Found
from dsh_resume.sdk import read_session
from dsh_resume.sdk.health import Ending, Finding, Level

State = Literal["healthy", "running", "waiting", "failed", "interrupted", "looping", "damaged"]

_USAGE_LIMIT = re.compile(
    r"(usage|rate|session|weekly|hour)[ _-]?limit|hit your .{0,20}limit|quota|credit balance|\b429\b", re.IGNORECASE
)
_OVERFLOW = re.compile(r"prompt is too long|context[ _](length|window)", re.IGNORECASE)


class Diagnosis(Struct, frozen=True):
    """`live` is `None` if it cannot be known. `processes` are the owning one and then its ancestors."""

    adapter: str
    session_id: str
    title: str
    path: str
    state: State
    findings: tuple[Finding, ...]
    next: str | None = None
    live: bool | None = None
    processes: tuple[Process, ...] = ()


def diagnose(found: Found, session: Session | None = None) -> Diagnosis:
    """`session` saves reading it, for a caller that has. Raises `DshError` if it cannot be read at all."""
    adapter, source, summary = found
    with guarded(adapter.name, f"examine {source.path}"):
        health = adapter.health()
        live = adapter.live({summary.session_id: source}).get(summary.session_id)
        owner = None if live is False else health.owner(source, summary.session_id)
        active = bool(live) or owner is not None
        session = session or read_session(adapter, adapter.collect(source))
        branch, whole = branch_of(session), branch_of(session, undo=lambda _: True)
        turn = last_turn(whole)
        ending = health.ending(source, session, turn.ending)
        damage = [*damage_in(branch, health, being_written=active), *health.faults(source, branch)]
        loop = loop_in(whole, turn.steps, health) if ending == "open" else None

    state = _state_of(ending, active)
    findings = [*damage, *filter(None, [loop]), *_evidence(state, turn, active)]
    if live is None and ending in ("open", "approval"):
        doubt = f"Whether {adapter.title} is still working on this session cannot be known."
        findings.append(Finding("liveness-unknown", "warning", doubt))
    findings += (Finding(note.kind, "info", note.message) for note in newer_agent(adapter, session.head))
    if any(finding.level == "problem" for finding in damage):
        state = "damaged"
    elif loop:
        state = "looping"
    step = _next_step(found, state, turn, active)
    processes = () if owner is None else chain_of(owner)
    return Diagnosis(
        adapter.name, summary.session_id, summary.title, str(source.path), state, tuple(findings), step, live, processes
    )


def _state_of(ending: Ending, active: bool) -> State:
    match ending:
        case "closed":
            return "healthy"
        case "approval":
            return "waiting"
        case "failed":
            return "failed"
    return "running" if active else "interrupted"


def _evidence(state: State, turn: LastTurn, active: bool) -> Iterator[Finding]:
    level: Level = "info" if active else "problem"
    said: dict[State, tuple[str, Level, str]] = {
        "healthy": ("turn-closed", "info", "The last turn is closed."),
        "running": ("turn-open", "info", "The last turn is open, and a process has the session."),
        "interrupted": ("turn-open", "problem", "The last turn is open, and no process is known to have the session."),
        "waiting": ("approval-pending", level, "The last turn waits for an approval."),
        "failed": ("provider-error", "problem", "The last turn ended in an error."),
    }
    yield Finding.at(turn.end, *said[state]) if turn.end else Finding(*said[state])
    for node, call in turn.open_calls if state != "healthy" else ():
        outcome = "has no result yet" if active or state == "waiting" else "has no result: its outcome is unknown"
        yield Finding.at(node.with_parts([call]), "call-open", level, f"The call {call.id} of {call.name} {outcome}.")


def _next_step(found: Found, state: State, turn: LastTurn, active: bool) -> str | None:
    which, agent = f"--session {shlex.quote(found.selector)}", found.adapter.title
    repair = f"`dsh repair {which}`"
    match state:
        case "damaged":
            return f"Close it in {agent}, then run {repair}." if active else f"Run {repair}."
        case "interrupted":
            return f"Check what the open calls did, then run {repair}." if turn.open_calls else f"Run {repair}."
        case "looping":
            return f"{'Stop the turn' if active else 'Resume it'} in {agent}, and ask for another approach."
        case "waiting":
            return f"Answer the question in {agent}." if active else f"Resume it in {agent}, and ask again."
        case "failed" if turn.end and _USAGE_LIMIT.search(turn.end.error or ""):
            return f"That is a usage limit. Continue in another agent: `dsh switch AGENT {which}`."
        case "failed" if turn.end and _OVERFLOW.search(turn.end.error or ""):
            return f"The context is too long. Trim it to the model's window: `dsh repair {which} --max-tokens N`."
        case "failed":
            return f"Send the prompt again in {agent}. If the error stays, run {repair}."
    return None
