"""Reduces a session to a trace: hashes that say which states continue which, without any of its text.

Each prompt, reply and call moves a session to a new *position*, which is a hash of the position before it and of what
was said. So two states share their positions as far as they share their past, whatever their files are called.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, msgpack

from dsh_resume.convert.notice import REPAIR_OPENING
from dsh_resume.convert.pairing import is_move
from dsh_resume.ir import Head, Log, Node, Note, Origin, Report, Run, Session, branch_of
from dsh_resume.ir.branch import MESSAGE_ROLES
from dsh_resume.ir.node import NOTICE_PREFIX

USAGE_LIMIT = re.compile(
    r"(usage|rate|session|weekly|hour)[ _-]?limit|hit your .{0,20}limit|quota|credit balance|\b429\b", re.IGNORECASE
)

Position = bytes

START: Position = b""
"""The position of every session before anything is said."""

_MOVE = re.compile(r"\bdsh(-resume|_resume)? (switch|resume)\b")
_UNIQUE_CALL_ID = 20  # A shorter id may be a counter, which unrelated sessions share.
_HASH_BYTES = 8


class Graph(Struct, array_like=True):
    """The positions of a session, dead branches included.

    `parents` has each position's predecessor, and `prompts` a hash of the prompt that led to it, if one did. `nodes`
    has the position of each node by the hash of its id, in the order of the log.
    """

    parents: dict[Position, Position]
    prompts: dict[Position, bytes]
    nodes: dict[bytes, Position]

    def position_of(self, node_id: str) -> Position | None:
        return self.nodes.get(_hash(node_id))

    def path(self, position: Position) -> Iterator[Position]:
        """Yield a position and all before it."""
        yield position
        while position in self.parents:
            yield (position := self.parents[position])

    def last_prompt(self, position: Position) -> bytes | None:
        return next((self.prompts[earlier] for earlier in self.path(position) if earlier in self.prompts), None)


class Trace(Struct, array_like=True):
    """What the search for heads needs to know of one state of a session.

    `tip` ends the live branch, and `depth` counts the messages of any kind that lead to it. `size` counts all nodes.
    `notice` is the position of our notice in a restored session, and `is_untouched_copy` says that nothing was said
    after it. `opening` is the hashed id of a summary with which the log begins, as in some forks.
    Sessions that have one of their `seeds` in common began as one.
    `started` is the time of the notice or else of the first message, `updated` that of the last message, and `peak`
    the highest of any, which is another only if the clock was set back.
    `notes` are the faults that reading found, and `streams` the other files that hold some of its messages.
    """

    tip: Position
    depth: int
    size: int
    turns: int
    origin: Origin | None
    notice: Position | None
    opening: bytes | None
    seeds: list[bytes]
    started: datetime | None
    updated: datetime | None
    peak: datetime | None
    compacted_at: list[datetime]
    hit_limit: bool
    is_untouched_copy: bool
    is_repaired: bool
    is_redacted: bool
    is_subagent: bool
    notes: tuple[Note, ...]
    streams: list[str]
    packed_graph: bytes

    def graph(self) -> Graph:
        """Unpack the positions, which most commands never need."""
        return msgpack.decode(self.packed_graph, type=Graph)


class _Step(NamedTuple):
    """What a node of the main conversation says: a hash of its text, and one of each call."""

    node: Node
    said: list[bytes]
    starts_move: bool


class _Place(NamedTuple):
    position: Position
    depth: int
    in_move: bool


class TraceBuilder:
    """Takes a session's nodes in order, and holds none of their text."""

    def __init__(self, *, call_ids: bool = True) -> None:
        """Without `call_ids`, a call counts by its name and arguments, for an agent that renumbers them."""
        self._call_ids = call_ids
        self._log = Log()
        self._steps: dict[str, _Step] = {}
        self._summaries: list[tuple[Node, bytes]] = []
        self._notice: Node | None = None
        self._opening: bytes | None = None
        self._has_said = self._is_untouched = self._is_repaired = False

    def add(self, node: Node) -> None:
        self._log.append_outline(node)
        if node.thread is not None or node.id in self._steps:
            return
        outline = self._log.outline[-1]
        self._steps[node.id] = step = _Step(outline, list(_said(node, self._call_ids)), _starts_move(node))
        if step.said:
            self._has_said, self._is_untouched = True, False
        elif node.role == "compaction":
            self._summaries.append((outline, _hash(node.text)))
            if not self._has_said:
                self._opening = self._opening or _hash(node.id)
        elif _is_notice(node):
            self._notice, self._is_untouched = outline, True
            self._is_repaired = node.text.startswith(REPAIR_OPENING)

    def finish(self, head: Head) -> Trace:
        outline, report = self._log.outline, Report(head.notes)
        branch = branch_of(Session(head, self._log), report)
        graph = Graph({}, {}, {})
        places: dict[str, _Place] = {}
        last = start = _Place(START, 0, False)
        for node_id, step in self._steps.items():
            parent = start if step.node.parent is None else places.get(step.node.parent, last)
            places[node_id] = last = _advance(parent, step, graph)
            graph.nodes[_hash(node_id)] = last.position
        end = places.get(branch.leaf, start)

        notice = self._notice if head.origin else None
        nodes = [step.node for step in self._steps.values()]
        times = [node.time for node in nodes if node.time and is_activity(node)]
        on_branch = [index for step in branch.steps for index in step if is_activity(outline[index])]
        return Trace(
            tip=end.position,
            depth=end.depth,
            size=len(outline),
            turns=branch.turns,
            origin=head.origin,
            notice=places[notice.id].position if notice else None,
            opening=self._opening,
            seeds=[_hash((head.adapter, head.environment.cwd, mark)) for mark in self._marks()],
            started=notice.time if notice else next(iter(times), None),
            updated=times[-1] if times else None,
            peak=max(times, default=None),
            compacted_at=[node.time for node, _ in self._summaries if node.time],
            hit_limit=bool(on_branch and USAGE_LIMIT.search(outline[max(on_branch)].error or "")),
            is_untouched_copy=notice is not None and self._is_untouched,
            is_repaired=self._is_repaired,
            is_redacted=is_redacted(head),
            is_subagent=is_subagent(head),
            notes=tuple(note for note in report.notes if note.level != "info"),
            streams=sorted({node.stream for node in nodes if node.stream}),
            packed_graph=msgpack.encode(graph),
        )

    def _marks(self) -> Iterator[object]:
        """Yield what an agent's fork shares with its source, and a session that merely says the same does not."""
        # Claude Code leaves out of a fork all that lies before the last summary.
        yield from ((words, node.id, _moment(node)) for node, words in self._summaries)
        nodes = [step.node for step in self._steps.values()]
        first = next((step for step in self._steps.values() if step.node.role == "user"), None)
        if first is None:
            return
        yield first.said, first.node.id, _moment(first.node)
        # Some forks give the messages new ids and times.
        call_id = next((call.id for node in nodes for call in node.calls), "")
        if len(call_id) >= _UNIQUE_CALL_ID:
            yield first.said, call_id
        if turn := next(filter(None, ((node.meta or {}).get("turn") for node in nodes)), None):
            yield first.said, turn


def trace_of(session: Session) -> Trace:
    """Return the trace of a session that is loaded."""
    builder = TraceBuilder(call_ids="call-ids" not in (session.head.meta or {}))
    for node in session.log:
        builder.add(node)
    return builder.finish(session.head)


def ends_at_notice(log: Log) -> bool:
    """Return whether nothing was said after our notice, as a trace would. Only the last nodes are loaded."""
    first_indexes: dict[str, int] = {}
    for index, node in enumerate(log.outline):
        if node.thread is None:
            first_indexes.setdefault(node.id, index)
    for index in reversed(first_indexes.values()):
        if any(_said(node := log[index], call_ids=True)):
            return False
        if _is_notice(node):
            return True
    return False


def _is_notice(node: Node) -> bool:
    return node.ours and node.role != "compaction" and node.text.startswith(NOTICE_PREFIX)


def _said(node: Node, call_ids: bool) -> Iterator[bytes]:
    """Yield a hash for each thing that a node says. Formats divide a response differently, so each call has its own."""
    if node.role == "user":
        yield _hash((node.role, node.text.strip()))
    elif node.role == "assistant" and not (node.calls and all(map(is_move, node.calls))):
        if text := node.text.strip():
            yield _hash((node.role, text))
        yield from (_hash(("call", call.id if call_ids else (call.name, call.arguments))) for call in node.calls)


def _starts_move(node: Node) -> bool:
    """Return whether the model or the user has `dsh` move the session here."""
    if node.role == "context":
        return not node.ours and "dsh" in node.text and bool(_MOVE.search(node.text))
    return any(isinstance(call.action, Run) and _MOVE.search(call.action.command) for call in node.calls)


def _advance(parent: _Place, step: _Step, graph: Graph) -> _Place:
    """Return the place after a node, and add its new positions to the graph.

    When a session moves itself, its agent goes on to say that it has moved. That is no work, and must not make it a
    head beside the new session. So from the move on, replies count only once there is a prompt or another call.
    """
    node, position = step.node, parent.position
    is_afterword = parent.in_move and node.role != "user" and not node.calls
    for said in () if is_afterword else step.said:
        earlier, position = position, _hash((position, said))
        graph.parents[position] = earlier
        if node.role == "user":
            graph.prompts[position] = said
    return _Place(position, parent.depth + (0 if node.role == "event" else 1), step.starts_move or is_afterword)


def is_activity(node: Node) -> bool:
    return node.role in MESSAGE_ROLES or node.error is not None


def is_redacted(head: Head) -> bool:
    return any(note.kind == "redacted" for note in head.notes)


def is_subagent(head: Head) -> bool:
    return (head.meta or {}).get("kind") == "subagent"


def _moment(node: Node) -> float | None:
    """Return a node's time in one spelling, whether it comes from an adapter or from the stored IR."""
    return node.time.timestamp() if node.time else None


def _hash(value: object) -> bytes:
    return hashlib.blake2b(repr(value).encode(errors="surrogatepass"), digest_size=_HASH_BYTES).digest()
