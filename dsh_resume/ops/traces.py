"""Reduces a session to a trace: hashes that say which states continue which, without any of its text.

Each prompt and each response moves a session to a new *position*, which is a hash of the position before it and of what
was said. So two states of one agent share their positions as far as they share their past, whatever their files are
called. A restored session starts again at our notice, from an *anchor* that stands for the place where it was cut.
"""

import hashlib
import re
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, msgpack

from dsh_resume.convert.pairing import is_move
from dsh_resume.ir import Head, Log, Node, Note, Origin, Report, Session, branch_of
from dsh_resume.ir.node import NOTICE_PREFIX

USAGE_LIMIT = re.compile(
    r"(usage|rate|session|weekly|hour)[ _-]?limit|hit your .{0,20}limit|quota|credit balance|\b429\b", re.IGNORECASE
)

Position = bytes

_MOVE_BY_USER = re.compile(r"\bdsh(-resume|_resume)? (switch|resume)\b")
_UNIQUE_CALL_ID = 20  # A shorter id may be a counter, which unrelated sessions share.
_HASH_BYTES = 8


class Graph(Struct, array_like=True):
    """The positions of a session, dead branches included.

    `parents` has each position's predecessor, `prompts` those that a prompt led to, and `nodes` the position of each
    node by the hash of its id.
    """

    parents: dict[Position, Position]
    prompts: set[Position]
    nodes: dict[bytes, Position]

    def position_of(self, node_id: str) -> Position | None:
        return self.nodes.get(_hash(node_id))


class Trace(Struct, array_like=True):
    """What the search for heads needs to know of one state of a session.

    `tip` ends the live branch. `depth` counts the messages of any kind that lead to it, and `size` all nodes. Sessions
    that have one of their `seeds` in common began as one. `notes` are the faults that reading found.
    """

    tip: Position
    anchor: Position | None
    origin: Origin | None
    seeds: list[bytes]
    depth: int
    size: int
    turns: int
    started: datetime | None
    updated: datetime | None
    hit_limit: bool
    is_redacted: bool
    is_subagent: bool
    notes: tuple[Note, ...]
    packed_graph: bytes

    @property
    def is_untouched_copy(self) -> bool:
        """Whether this is a restored session in which nobody has said anything since."""
        return self.tip == self.anchor

    def graph(self) -> Graph:
        """Unpack the positions, which most commands never need."""
        return msgpack.decode(self.packed_graph, type=Graph)


class _Step(NamedTuple):
    """How a node moves its parent's position. It is `None` for a node that says nothing new."""

    content: bytes | None
    is_notice: bool
    starts_move: bool


class _Place(NamedTuple):
    position: Position
    depth: int
    in_move: bool


class TraceBuilder:
    """Takes a session's nodes in order, and holds none of their text."""

    def __init__(self, adapter: str) -> None:
        self._adapter = adapter
        self._log = Log()
        self._steps: list[_Step] = []
        self._first_prompt: tuple[object, ...] | None = None
        self._first_call: str | None = None

    def add(self, node: Node) -> None:
        self._log.append_outline(node)
        text, calls = (node.text, node.calls) if node.role in ("user", "assistant", "context") else ("", [])
        starts_move = bool(calls) and all(map(is_move, calls))
        content = None
        if node.role == "user" or (node.role == "assistant" and (text or calls)):
            content = _hash((node.role, text, [call.id for call in calls]))
        elif node.role == "context" and not node.ours:
            starts_move = "dsh" in text and bool(_MOVE_BY_USER.search(text))
        self._steps.append(_Step(content, node.ours and text.startswith(NOTICE_PREFIX), starts_move))
        if node.thread is None:
            if node.role == "user" and self._first_prompt is None:
                self._first_prompt = content, node.time or node.id
            if calls and self._first_call is None:
                self._first_call = calls[0].id

    def finish(self, head: Head) -> Trace:
        outline, report = self._log.outline, Report(head.notes)
        branch = branch_of(Session(head, self._log), report)
        anchor = _hash((head.origin.snapshot, head.origin.leaf)) if head.origin else None
        root = _Place(_hash((self._adapter, anchor)), 0, False)
        graph = Graph({}, set(), {})
        places: dict[str, _Place] = {}
        last = root
        for node, step in zip(outline, self._steps, strict=True):
            if node.thread is None and node.id not in places:
                parent = root if node.parent is None else places.get(node.parent, last)
                places[node.id] = last = _advance(parent, node, step, anchor, graph)
                graph.nodes[_hash(node.id)] = last.position
        end = places.get(branch.leaf, root)

        on_branch = [outline[index] for index in sorted(index for step in branch.steps for index in step)]
        events = [node for node in on_branch if node.role in ("user", "assistant", "tool") or node.error is not None]
        times = [node.time for node in events if node.time]
        return Trace(
            tip=end.position,
            anchor=anchor,
            origin=head.origin,
            seeds=self._seeds(head),
            depth=end.depth,
            size=len(outline),
            turns=branch.turns,
            started=times[0] if times else None,
            updated=times[-1] if times else None,
            hit_limit=bool(events and USAGE_LIMIT.search(events[-1].error or "")),
            is_redacted=any(note.kind == "redacted" for note in head.notes),
            is_subagent=(head.meta or {}).get("kind") == "subagent",
            notes=tuple(note for note in report.notes if note.level != "info"),
            packed_graph=msgpack.encode(graph),
        )

    def _seeds(self, head: Head) -> list[bytes]:
        """Return hashes that an agent's fork shares with its source. One that merely says the same must not."""
        if self._first_prompt is None:
            return []
        words, when = self._first_prompt
        marks = [when]
        if self._first_call and len(self._first_call) >= _UNIQUE_CALL_ID:  # Some forks give the messages new times.
            marks.append(self._first_call)
        marks += [turn for node in self._log.outline if (turn := (node.meta or {}).get("turn"))][:1]
        return [_hash((self._adapter, head.environment.cwd, words, mark)) for mark in marks]


def trace_of(session: Session) -> Trace:
    """Return the trace of a session that is loaded."""
    builder = TraceBuilder(session.head.adapter)
    for node in session.log:
        builder.add(node)
    return builder.finish(session.head)


def _advance(parent: _Place, node: Node, step: _Step, anchor: Position | None, graph: Graph) -> _Place:
    """Return the place after a node, and add a new position to the graph.

    When a session moves itself, its agent goes on to say that it has moved. That is no work, and must not make it a
    head beside the new session. So from the move on, replies count only once there is a prompt or another call.
    """
    depth = parent.depth + (0 if node.role == "event" else 1)
    if step.is_notice and anchor:
        return _Place(anchor, depth, False)
    only_talks = node.role != "user" and not node.calls
    in_move = step.starts_move or (parent.in_move and only_talks)
    if step.content is None or in_move:
        return _Place(parent.position, depth, in_move)
    position = _hash((parent.position, step.content))
    graph.parents[position] = parent.position
    if node.role == "user":
        graph.prompts.add(position)
    return _Place(position, depth, False)


def _hash(value: object) -> bytes:
    return hashlib.blake2b(repr(value).encode(errors="surrogatepass"), digest_size=_HASH_BYTES).digest()
