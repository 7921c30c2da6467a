"""Diagnoses one session: looks for damage, loops and an unfinished turn, and names the next step. It writes nothing."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.convert.images import media_type_of
from dsh_resume.convert.tokens import size_of
from dsh_resume.ir import Branch, Image, Node, Note, Reasoning, Session, ToolCall, branch_of
from dsh_resume.ir.branch import MESSAGES, Step
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.registry import newer_agent
from dsh_resume.sdk import SKIPPED, read_session
from dsh_resume.sdk.health import Ending, Finding, Health, Level
from dsh_resume.sdk.jsonl import SALVAGED, TOO_LARGE, UNFINISHED
from dsh_resume.system.processes import Process, chain_of


class LastTurn(NamedTuple):
    """`end` is its last message or error. `open_calls` are those of its last response that have no result."""

    steps: Sequence[Step]
    end: Node | None
    open_calls: list[tuple[Node, ToolCall]]

    @property
    def ending(self) -> Ending:
        if self.end is None or self.end.ours:  # A restore or a repair has told the model what was left open.
            return "closed"
        if self.end.error:
            return "failed"
        thinking = bool(self.end.parts) and isinstance(self.end.parts[-1], Reasoning)
        return "open" if self.open_calls or thinking or self.end.role != "assistant" else "closed"


def _bears_on_ending(node: Node) -> bool:
    return node.role in MESSAGES or bool(node.error) or (node.ours and node.role == "context")


def last_turn(branch: Branch) -> LastTurn:
    """`branch` must have its compactions undone, so that its steps are in the order that they happened."""
    log, outline = branch.session.log, branch.session.log.outline
    start = max((at for at, step in enumerate(branch.steps) if outline[step[0]].role == "user"), default=0)
    steps = branch.steps[start:]
    said = [index for step in steps for index in step if _bears_on_ending(outline[index])]
    nodes = branch.load(next((step for step in reversed(steps) if outline[step[0]].role == "assistant"), []))
    answered = {result.call_id for node in nodes for result in node.results}
    open_calls = [(node, call) for node in nodes for call in node.calls if call.id not in answered]
    return LastTurn(steps, log[said[-1]] if said else None, open_calls)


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


def diagnose(found: DiscoveredSession, session: Session | None = None) -> Diagnosis:
    """`session` saves reading it, for a caller that has. Raises `DshError` if it cannot be read at all."""
    adapter, source, summary = found
    with adapter_errors(adapter.name, f"examine {source.path}"):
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


def _next_step(found: DiscoveredSession, state: State, turn: LastTurn, active: bool) -> str | None:
    which, agent = f"--session {quote(found.selector)}", found.adapter.title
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


# A reader's notes are worded for a capture, which has not happened here.
_BAD_BYTES = {
    SKIPPED.kind: "Damaged records that cannot be read: {n} ({which}).",
    TOO_LARGE.kind: "Records that are too long or too deeply nested to read: {n} ({which}).",
    UNFINISHED.kind: "The last line is cut off ({which}).",
    SALVAGED.kind: "Damaged lines that can be repaired: {n} ({which}). The agent skips such a line, or has it refused.",
}


def damage_in(branch: Branch, health: Health, *, being_written: bool) -> Iterator[Finding]:
    yield from _broken_link(branch, health)
    for note in branch.session.head.notes:
        if note.level != "info" and not (being_written and note.kind == UNFINISHED.kind):
            yield _bad_bytes(note)
    yield from _refused(branch)
    yield from _stranded(branch)
    if health.limits_images:
        yield from _too_many_images(branch)


def _bad_bytes(note: Note) -> Finding:
    message = note.message
    if note.kind in _BAD_BYTES and note.data.get("which"):
        message = _BAD_BYTES[note.kind].format(n=f"{note.count:,}", which=", ".join(note.data["which"]))
    return Finding(note.kind, "problem", message, line=note.data.get("line"))


def _broken_link(branch: Branch, health: Health) -> Iterator[Finding]:
    """Walks back from the leaf as the agent does, which stops where the core would bridge."""
    log, outline = branch.session.log, branch.session.log.outline
    places = {node.id: index for index, node in reversed(list(enumerate(outline)))}
    on_branch = sorted(index for step in branch.steps for index in step)
    reached: set[int] = set()
    index, last = places.get(branch.leaf), None
    while index is not None and index not in reached:
        reached.add(last := index)
        node = outline[index]
        index = places.get(node.parent or "")
        if index is None and node.parent and node.thread is None:
            before = next((at for at in reversed(on_branch) if at < last), None)
            index = before if before is not None and health.bridges(outline[before], node) else None
    if last is None or (outline[last].parent is None and outline[last].thread is None):
        return
    compacted = any(outline[at].role == "compaction" for at in reached)
    unreached = [] if compacted else [step for step in branch.steps[branch.start :] if reached.isdisjoint(step)]
    lost = branch._replace(steps=unreached).count(*MESSAGES, "compaction")
    cause = "The links between the messages form a cycle" if index is not None else "A link to the past is broken"
    level: Level = "problem" if lost or index is not None else "warning"
    effect = "the agent loses nothing that it would send from this file"
    if lost:
        whole = branch._replace(steps=branch.steps[branch.start :]).count(*MESSAGES, "compaction")
        effect = f"the agent would silently lose {lost:,} of {whole:,} messages"
    elif index is not None:
        effect = "the agent may never finish loading them"
    yield Finding.at(log[last], "link-broken", level, f"{cause}: {effect}.")


def _refused(branch: Branch) -> Iterator[Finding]:
    """Only the context counts: what a compaction replaced is never sent again."""
    orphans: list[Node] = []
    images: list[Node] = []
    for step in branch.steps[branch.start :]:
        nodes = [node for node in branch.load(step) if node.role != "event"]
        called = {call.id for node in nodes for call in node.calls}
        for node in nodes:
            orphans += [node for result in node.results if result.call_id not in called]
            parts = (*node.parts, *(part for result in node.results for part in result.content))
            images += [node for part in parts if isinstance(part, Image) and media_type_of(part) is None]
    if orphans:
        message = f"Results without a call: {len(orphans):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(orphans[0], "result-orphaned", "problem", message)
    if images:
        message = f"Images that cannot be decoded: {len(images):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(images[0], "image-invalid", "problem", message)


def _too_many_images(branch: Branch) -> Iterator[Finding]:
    """Anthropic's limits. Each request holds all images of the context, so passing one blocks the session for good."""
    count = longest = 0
    for node in branch.context():
        for picture in size_of([node]).pictures:
            count, longest = count + 1, max(longest, picture.side)
        if count > 100 or longest > (2000 if count > 20 else 8000):
            message = f"From here on the context has {count} images of up to {longest:,} pixels: providers refuse that."
            yield Finding.at(node, "images-over-limit", "problem", message)
            return


def _stranded(branch: Branch) -> Iterator[Finding]:
    """Results beside the branch whose call is nowhere in the session."""
    outline, placed = branch.session.log.outline, {index for step in branch.steps for index in step}
    called = {call.id for node in outline for call in node.calls}
    beside = (index for index, node in enumerate(outline) if index not in placed and node.thread is None)
    if lost := [index for index in beside if any(result.call_id not in called for result in outline[index].results)]:
        message = f"Results whose call is lost: {len(lost):,}. The agent sends the rest without them."
        yield Finding.at(branch.session.log[lost[0]], "result-orphaned", "problem", message)


ROUNDS = 6

LONGEST_ROUND = 5
"""In model responses."""


def loop_in(branch: Branch, turn: Sequence[Step], health: Health) -> Finding | None:
    responses = [step for step in turn if any(branch.session.log.outline[index].role == "tool" for index in step)]
    marks = [_mark(branch, step, health) for step in responses]
    for length in range(1, LONGEST_ROUND + 1):
        start = len(marks) - length
        while start > 0 and marks[start - 1] == marks[start - 1 + length]:
            start -= 1
        rounds = (len(marks) - start) // length
        if rounds >= ROUNDS and any(mark is not None for mark in marks[start:]):
            nodes = (node for step in responses[start:] for node in branch.load(step))
            message = f"The same calls gave the same results {rounds:,} times in a row, and no answer followed."
            return Finding.at(next(node for node in nodes if node.calls), "tool-loop", "problem", message)
    return None


def _mark(branch: Branch, step: Step, health: Health) -> int | None:
    """Equal for responses that did the same and learnt the same. `None` for one that only waited."""
    nodes = branch.load(step)
    results = {result.call_id: result for node in nodes for result in node.results}
    done = [
        repr((call.name, call.arguments, outcome))
        for node in nodes
        for call in node.calls
        if call.id in results and (outcome := health.outcome(call, results[call.id])) is not None
    ]
    return hash(tuple(sorted(done))) if done else None
