"""Places snapshots in one tree of messages, by their content alone.

Of a session that only grew, just the longest snapshot is read: the others are the first lines of its file.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir import Head, IRError, Node, Origin, Session, Tally
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.passes.notice import MOVED
from dsh_resume.store import Snapshot
from dsh_resume.store.model import Shape

UNPLACED = Tally(
    "unreadable",
    "warning",
    "Snapshot {which} cannot be read, so its place is a guess. `dsh inspect` says why.",
    "{n} snapshots ({which}) cannot be read, so their places are a guess. `dsh inspect` says why.",
)


class Point:
    """A prompt, a response or our message about a move, with all that led to it. The root is before any."""

    __slots__ = ("after", "before", "depth", "moved", "turns")

    def __init__(self, before: "Point | None" = None, *, prompt: bool = False, moved: bool = False) -> None:
        self.before, self.moved = before, moved
        self.depth: int = before.depth + 1 if before else 0
        self.turns: int = (before.turns if before else 0) + prompt
        self.after: dict[str, Point] = {}

    def line(self) -> Iterator["Point"]:
        """Itself, and back to the first message."""
        point = self
        while point.before:
            yield point
            point = point.before


class Placed(NamedTuple):
    """`point` is `None` if the snapshot cannot be read. `points` has the point of each node, by id."""

    snapshot: Snapshot
    shape: Shape
    point: Point | None = None
    turns: int | None = None
    origin: Origin | None = None
    points: dict[str, Point] | None = None


def mark_of(node: Node) -> str:
    """Equal in an agent's own copy of a message, and never in a message that merely says the same."""
    said = (node.role, node.time or node.id, node.text, [call.id for call in node.calls])
    return hashlib.sha256(ascii(said).encode()).hexdigest()[:24]


def stored_head(runtime: Runtime, snapshot: Snapshot) -> Head | None:
    """Without making an IR, or mending one."""
    try:
        return None if snapshot.reader is None else decode_head(runtime.store.ir_head(snapshot.id))
    except (DshError, IRError):
        return None


def place(runtime: Runtime, snapshots: Sequence[Snapshot], root: Point) -> Iterator[Placed]:
    """`snapshots` are of one session. Their messages are added to the tree at `root`."""
    shapes = runtime.store.shapes(snapshots[0].adapter, snapshots[0].session_id)
    waiting = sorted(
        (Placed(each, shapes.get(each.id, Shape())) for each in snapshots),
        key=lambda each: (each.shape.length, each.snapshot.updated or 0, each.snapshot.created),
    )
    while waiting:
        longest = waiting.pop()
        placed = [longest]
        with _or_unplaced(runtime, longest.snapshot):
            placed = _along(runtime, longest, waiting, root)
        yield from placed
        done = {each.snapshot.id for each in placed}
        waiting = [each for each in waiting if each.snapshot.id not in done]


@contextmanager
def _or_unplaced(runtime: Runtime, snapshot: Snapshot) -> Iterator[None]:
    """One bad snapshot must not hide the others, among which the user may be looking for a good one."""
    try:
        yield
    except DshError:
        runtime.warnings.count(UNPLACED, snapshot.id[:SHORT_ID])


def _along(runtime: Runtime, longest: Placed, shorter: Sequence[Placed], root: Point) -> list[Placed]:
    """`longest`, and those of `shorter` that it begins with."""
    session = Kept(runtime, longest.snapshot).session()
    points = _grow(session, root)
    nodes = [node for node in session.log.outline if node.thread is None and node.role != "event"]
    reached = list(accumulate((0 if node.stream else node.line or 0 for node in nodes), max))

    def at(each: Placed, head: Head | None, count: int) -> Placed:
        point = points[nodes[count - 1].id] if count else root
        if head and head.leaf is not None:
            point = points.get(head.leaf, point if head.leaf else root)
        turns = head.overview.turns if head and head.overview else point.turns
        return each._replace(point=point, turns=turns, origin=session.head.origin, points=points)

    placed = [at(longest, session.head, len(nodes))]
    if longest.shape.length and shorter and all(node.line for node in nodes):
        name = runtime.store.files(longest.snapshot.id)[0][0]
        for each, lines in _prefixes(runtime.store.chunks(longest.snapshot.id, name), shorter):
            placed.append(at(each, stored_head(runtime, each.snapshot), bisect_right(reached, lines)))
    return placed


def _grow(session: Session, root: Point) -> dict[str, Point]:
    """Results and the further nodes of a response share its point: parallel calls hang beside each other."""
    points: dict[str, Point] = {}
    replies: dict[str, str | None] = {}
    last = root
    for index, node in enumerate(session.log.outline):
        if node.thread is not None or node.id in points:
            continue
        point = root if node.parent is None else points.get(node.parent, last)
        reply = replies[node.id] = replies.get(node.parent or "") if node.role != "user" else None
        moved = node.ours and session.log[index].text.startswith(MOVED)
        if moved or node.role == "user" or (node.role == "assistant" and (node.reply is None or node.reply != reply)):
            replies[node.id], mark = node.reply, mark_of(session.log[index])
            if mark not in point.after:
                point.after[mark] = Point(point, prompt=node.role == "user", moved=moved)
            point = point.after[mark]
        points[node.id] = last = point
    return points


def _prefixes(chunks: Iterable[bytes], shorter: Sequence[Placed]) -> Iterator[tuple[Placed, int]]:
    """Each whose main file is the start of these bytes, and its number of whole lines. Shortest first, in and out."""
    sha, position, lines = hashlib.sha256(), 0, 0
    waiting = [each for each in reversed(shorter) if each.shape.digest]
    for chunk in chunks:
        start = 0
        while waiting and (end := waiting[-1].shape.length - position) <= len(chunk):
            sha.update(chunk[start:end])
            lines, start = lines + chunk.count(b"\n", start, end), end
            if (each := waiting.pop()).shape.digest == sha.digest():
                yield each, lines
        if not waiting:
            return
        sha.update(chunk[start:])
        position, lines = position + len(chunk), lines + chunk.count(b"\n", start)
