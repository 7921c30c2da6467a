"""Diagnoses one session: looks for damage, loops and an unfinished turn, and names the next step. It writes nothing."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.convert.tokens import size_of
from dsh_resume.ir import Branch, Image, Node, Note, Reasoning, ToolCall, branch_of
from dsh_resume.ir.branch import MESSAGE_ROLES, Step, recorded_parent
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.registry import newer_agent_notes
from dsh_resume.ops.traces import USAGE_LIMIT
from dsh_resume.sdk import SKIPPED, read_session
from dsh_resume.sdk.accounting import UNKNOWN
from dsh_resume.sdk.health import Ending, Finding, Health, Level
from dsh_resume.sdk.images import media_type_of
from dsh_resume.sdk.jsonl import SALVAGED, TOO_LARGE, UNFINISHED
from dsh_resume.system.processes import Process, chain_of
from dsh_resume.system.shell import quote
from dsh_resume.term.wording import counted

SessionState = Literal["healthy", "running", "waiting", "failed", "interrupted", "looping", "damaged"]


_CONTEXT_OVERFLOW = re.compile(r"prompt is too long|context[ _](length|window)", re.IGNORECASE)

# A reader's notes are worded for a capture, which has not happened here.
_BAD_RECORD_MESSAGES = {
    SKIPPED.kind: "Damaged records that cannot be read: {n} ({which}).",
    TOO_LARGE.kind: "Records that are too long or too deeply nested to read: {n} ({which}).",
    UNFINISHED.kind: "The last line is cut off ({which}).",
    SALVAGED.kind: "Damaged lines that can be repaired: {n} ({which}). The agent skips such a line, or has it refused.",
}

_MIN_LOOP_ROUNDS = 6

_MAX_ROUND_LENGTH = 5  # model responses


class SessionDiagnosis(Struct, frozen=True):
    """The state of one session, the findings that show it, and what to do `next`.

    `live` is `None` if it cannot be known. `processes` are the one that has the session open, and then its ancestors.
    """

    adapter: str
    session_id: str
    title: str
    path: str
    state: SessionState
    findings: tuple[Finding, ...]
    next: str | None = None
    live: bool | None = None
    processes: tuple[Process, ...] = ()


class _LastTurn(NamedTuple):
    """A session's last turn. `end` is its last message or error; `open_calls` of its last response have no result."""

    steps: Sequence[Step]
    end: Node | None
    open_calls: list[tuple[Node, ToolCall]]

    @property
    def ending(self) -> Ending:
        if self.end is None or self.end.ours:  # A restore or a repair has told the model what was left open.
            return "closed"
        if self.end.error:
            return "failed"
        is_thinking = bool(self.end.parts) and isinstance(self.end.parts[-1], Reasoning)
        return "open" if self.open_calls or is_thinking or self.end.role != "assistant" else "closed"


def diagnose(discovered: DiscoveredSession) -> SessionDiagnosis:
    """Diagnose a session, or raise `DshError` if it cannot be read at all."""
    adapter, source, summary = discovered
    with adapter_errors(adapter.name, f"examine {source.path}"):
        health = adapter.health()
        live = adapter.live({summary.session_id: source}).get(summary.session_id)
        owner = None if live is False else owner_of(discovered)
        active = bool(live) or owner is not None
        session = read_session(adapter, adapter.collect(source))
        branch, uncompacted = branch_of(session), branch_of(session, undo=lambda _: True)
        turn = _last_turn(uncompacted)
        ending = health.ending(source, session, turn.ending)
        damage = [*_find_damage(branch, health, being_written=active), *health.faults(source, branch)]
        loop = find_loop(uncompacted, turn.steps, health) if ending == "open" else None

    state = _state_of(ending, active=active)
    findings = [*damage, loop] if loop else list(damage)
    findings += _last_turn_findings(state, turn, active=active)
    if live is None and ending in ("open", "approval"):
        message = f"Whether {adapter.title} is still working on this session cannot be known."
        findings.append(Finding("liveness-unknown", "warning", message))
    findings += (Finding(note.kind, "info", note.message) for note in newer_agent_notes(adapter, session.head))
    if any(finding.level == "problem" for finding in damage):
        state = "damaged"
    elif loop:
        state = "looping"
    return SessionDiagnosis(
        adapter=adapter.name,
        session_id=summary.session_id,
        title=summary.title,
        path=str(source.path),
        state=state,
        findings=tuple(findings),
        next=_next_step(discovered, state, turn, active=active),
        live=live,
        processes=() if owner is None else chain_of(owner),
    )


def owner_of(session: DiscoveredSession) -> int | None:
    """Return the pid of the process that has the session loaded, or its database open."""
    adapter, source, summary = session
    owner = adapter.owners({summary.session_id: source}).get(summary.session_id)
    return owner.pid if owner else adapter.health().owner(source, summary.session_id)


def find_loop(branch: Branch, turn: Sequence[Step], health: Health) -> Finding | None:
    """Return a finding if the turn ends in the same round of calls and results, repeated several times."""
    responses = [step for step in turn if any(branch.session.log.outline[index].role == "tool" for index in step)]
    digests = [_response_digest(branch, step, health) for step in responses]
    for length in range(1, _MAX_ROUND_LENGTH + 1):
        start = len(digests) - length
        while start > 0 and digests[start - 1] == digests[start - 1 + length]:
            start -= 1
        rounds = (len(digests) - start) // length
        if rounds >= _MIN_LOOP_ROUNDS and any(digest is not None for digest in digests[start:]):
            nodes = (node for step in responses[start:] for node in branch.load(step))
            message = f"The same calls gave the same results {rounds:,} times in a row, and no answer followed."
            return Finding.at(next(node for node in nodes if node.calls), "tool-loop", "problem", message)
    return None


def _response_digest(branch: Branch, step: Step, health: Health) -> int | None:
    """Return a hash of a response's calls and their outcomes, or `None` if the response only waited."""
    nodes = branch.load(step)
    results = {result.call_id: result for node in nodes for result in node.results}
    answered_calls = (call for node in nodes for call in node.calls if call.id in results)
    outcomes = [
        repr((call.name, call.arguments, outcome))
        for call in answered_calls
        if (outcome := health.outcome(call, results[call.id])) is not None
    ]
    return hash(tuple(sorted(outcomes))) if outcomes else None


def _last_turn(branch: Branch) -> _LastTurn:
    """Return the last turn of a branch whose compactions are undone, so that its steps are in the order they ran."""
    log, outline = branch.session.log, branch.session.log.outline
    prompts = (position for position, step in enumerate(branch.steps) if outline[step[0]].role == "user")
    steps = branch.steps[max(prompts, default=0) :]
    candidates = [index for step in steps for index in step if _can_end_turn(outline[index])]
    last_response = branch.load(next((step for step in reversed(steps) if outline[step[0]].role == "assistant"), []))
    answered_ids = {result.call_id for node in last_response for result in node.results}
    open_calls = [(node, call) for node in last_response for call in node.calls if call.id not in answered_ids]
    return _LastTurn(steps, log[candidates[-1]] if candidates else None, open_calls)


def _can_end_turn(node: Node) -> bool:
    return node.role in MESSAGE_ROLES or bool(node.error) or (node.ours and node.role == "context")


def _state_of(ending: Ending, *, active: bool) -> SessionState:
    match ending:
        case "closed":
            return "healthy"
        case "approval":
            return "waiting"
        case "failed":
            return "failed"
    return "running" if active else "interrupted"


def _last_turn_findings(state: SessionState, turn: _LastTurn, *, active: bool) -> Iterator[Finding]:
    """Yield the evidence for the state: how the last turn ends, and which of its calls are open."""
    level: Level = "info" if active else "problem"
    by_state: dict[SessionState, tuple[str, Level, str]] = {
        "healthy": ("turn-closed", "info", "The last turn is closed."),
        "running": ("turn-open", "info", "The last turn is open, and a process has the session."),
        "interrupted": ("turn-open", "problem", "The last turn is open, and no process is known to have the session."),
        "waiting": ("approval-pending", level, "The last turn waits for an approval."),
        "failed": ("provider-error", "problem", "The last turn ended in an error."),
    }
    yield Finding.at(turn.end, *by_state[state]) if turn.end else Finding(*by_state[state])
    if state == "healthy":
        return
    outcome = "has no result yet" if active or state == "waiting" else "has no result: its outcome is unknown"
    for node, call in turn.open_calls:
        yield Finding.at(node.with_parts([call]), "call-open", level, f"The call {call.id} of {call.name} {outcome}.")


def _next_step(discovered: DiscoveredSession, state: SessionState, turn: _LastTurn, *, active: bool) -> str | None:
    option, agent = f"--session {quote(discovered.selector)}", discovered.adapter.title
    repair = f"`dsh repair {option}`"
    if {"write", "repair"}.isdisjoint(discovered.adapter.capabilities):
        repair = f"`dsh switch AGENT {option}`"
    match state:
        case "damaged":
            return f"Close it in {agent}, then run {repair}." if active else f"Run {repair}."
        case "interrupted":
            return f"Check what the open calls did, then run {repair}." if turn.open_calls else f"Run {repair}."
        case "looping":
            return f"{'Stop the turn' if active else 'Resume it'} in {agent}, and ask for another approach."
        case "waiting":
            return f"Answer the question in {agent}." if active else f"Resume it in {agent}, and ask again."
        case "failed" if turn.end and USAGE_LIMIT.search(turn.end.error or ""):
            session = quote(discovered.summary.session_id)
            return f"That is a usage limit. Continue in another agent: `dsh resume {session} --in AGENT`."
        case "failed" if turn.end and _CONTEXT_OVERFLOW.search(turn.end.error or ""):
            return f"The context is too long. Trim it to the model's window: `dsh repair {option} --max-tokens N`."
        case "failed":
            return f"Send the prompt again in {agent}. If the error persists, run {repair}."
    return None


def _find_damage(branch: Branch, health: Health, *, being_written: bool) -> Iterator[Finding]:
    """Yield the kinds of damage that any agent's session can have."""
    yield from _find_broken_link(branch, health)
    yield from _find_wrong_link(branch)
    for note in branch.session.head.notes:
        if note.level != "info" and not (being_written and note.kind == UNFINISHED.kind):
            yield _bad_record_finding(note)
    yield from _find_invalid_content(branch)
    yield from _find_stranded_results(branch)
    if health.limits_images:
        yield from _find_too_many_images(branch)


def _bad_record_finding(note: Note) -> Finding:
    message = note.message
    if note.kind in _BAD_RECORD_MESSAGES and note.data.get("which"):
        message = _BAD_RECORD_MESSAGES[note.kind].format(n=f"{note.count:,}", which=", ".join(note.data["which"]))
    # The agent itself can read a record that we do not know, and a repaired copy could only lose it.
    level: Level = "warning" if note.kind == UNKNOWN.kind else "problem"
    return Finding(note.kind, level, message, line=note.data.get("line"))


def _find_broken_link(branch: Branch, health: Health) -> Iterator[Finding]:
    """Walk back from the leaf as the agent does, and report a cycle or a gap, which `branch_of` would bridge."""
    log, outline = branch.session.log, branch.session.log.outline
    first_indexes = {node.id: index for index, node in reversed(list(enumerate(outline)))}
    on_branch = sorted(index for step in branch.steps for index in step)
    reached: set[int] = set()
    index, last = first_indexes.get(branch.leaf), None
    while index is not None and index not in reached:
        reached.add(index)
        last, node = index, outline[index]
        index = first_indexes.get(node.parent or "")
        if index is None and node.parent and node.thread is None:
            previous = next((earlier for earlier in reversed(on_branch) if earlier < last), None)
            if previous is not None and health.bridges(outline[previous], node):
                index = previous
    if last is None or (outline[last].parent is None and outline[last].thread is None):
        return
    is_cycle = index is not None
    context = branch.steps[branch.start :]
    reaches_compaction = any(outline[index].role == "compaction" for index in reached)
    unreached = [] if reaches_compaction else [step for step in context if reached.isdisjoint(step)]
    lost_count = branch._replace(steps=unreached).count(*MESSAGE_ROLES, "compaction")
    cause = "The links between the messages form a cycle" if is_cycle else "A link to the past is broken"
    if lost_count:
        total = branch._replace(steps=context).count(*MESSAGE_ROLES, "compaction")
        effect = f"the agent would silently lose {lost_count:,} of {total:,} messages"
    elif is_cycle:
        effect = "the agent may never finish loading them"
    else:
        effect = "the agent loses nothing that it would send from this file"
    level: Level = "problem" if lost_count or is_cycle else "warning"
    yield Finding.at(log[last], "link-broken", level, f"{cause}: {effect}.")


def _find_wrong_link(branch: Branch) -> Iterator[Finding]:
    """Report the last link in the context that leads too far back, so that the agent skips what lies between."""
    outline, context = branch.session.log.outline, branch.steps[branch.start :]
    wrong = [index for step in context for index in step if recorded_parent(outline[index])]
    if not wrong:
        return
    last = max(wrong)
    target = next((index for index, node in enumerate(outline) if node.id == recorded_parent(outline[last])), 0)
    skipped = branch._replace(steps=[step for step in branch.steps if target < step[0] < last])
    message = (
        f"A link leads too far into the past, though nothing was rewound: the agent would silently lose "
        f"{counted(skipped.count(*MESSAGE_ROLES, 'compaction'), 'message')}."
    )
    yield Finding.at(branch.session.log[last], "link-broken", "problem", message)


def _find_invalid_content(branch: Branch) -> Iterator[Finding]:
    """Report results without a call, and images that cannot be decoded.

    Only the context counts: what a compaction replaced is never sent again.
    """
    orphans: list[Node] = []
    images: list[Node] = []
    for step in branch.steps[branch.start :]:
        nodes = [node for node in branch.load(step) if node.role != "event"]
        call_ids = {call.id for node in nodes for call in node.calls}
        for node in nodes:
            orphans += [node for result in node.results if result.call_id not in call_ids]
            parts = (*node.parts, *(part for result in node.results for part in result.content))
            images += [node for part in parts if isinstance(part, Image) and media_type_of(part) is None]
    if orphans:
        message = f"Results without a call: {len(orphans):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(orphans[0], "result-orphaned", "problem", message)
    if images:
        message = f"Images that cannot be decoded: {len(images):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(images[0], "image-invalid", "problem", message)


def _find_stranded_results(branch: Branch) -> Iterator[Finding]:
    """Report results that are off the branch because their call is nowhere in the session."""
    outline = branch.session.log.outline
    on_branch = {index for step in branch.steps for index in step}
    call_ids = {call.id for node in outline for call in node.calls}
    stranded = [
        index
        for index, node in enumerate(outline)
        if index not in on_branch
        and node.thread is None
        and any(result.call_id not in call_ids for result in node.results)
    ]
    if stranded:
        message = f"Results whose call is lost: {len(stranded):,}. The agent sends the rest without them."
        yield Finding.at(branch.session.log[stranded[0]], "result-orphaned", "problem", message)


def _find_too_many_images(branch: Branch) -> Iterator[Finding]:
    """Report the node at which the context exceeds Anthropic's limits on images.

    Each request contains all images of the context, so exceeding a limit blocks the session for good.
    """
    count = longest = 0
    for node in branch.context():
        for picture in size_of([node]).images:
            count += 1
            longest = max(longest, picture.side)
        max_side = 2000 if count > 20 else 8000
        if count > 100 or longest > max_side:
            message = f"From here on the context has {count} images of up to {longest:,} pixels: providers refuse that."
            yield Finding.at(node, "images-over-limit", "problem", message)
            return
