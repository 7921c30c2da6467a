"""`log`: the graph of a session's snapshots and those of its relatives, from their content and recorded origins."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from msgspec import DecodeError, Struct, json

from dsh_resume.convert.notice import MOVED
from dsh_resume.errors import DshError
from dsh_resume.ir import Head, IRError, Node, Note, Origin, Report, Session, Tally
from dsh_resume.ir.codec import decode_head
from dsh_resume.ops.refs import describe, resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.store.model import Shape
from dsh_resume.system.files import write_cache
from dsh_resume.term.wording import SHORT_ID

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
    session = SnapshotReader(runtime, longest.snapshot).session()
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


UNCAPTURED = Tally(
    "not-captured",
    "info",
    "1 session that was restored from here has no snapshot yet: {which}.",
    "{n} sessions that were restored from here have no snapshot yet: {which}.",
)

Link = Literal["continued", "forked", "restored"]


class LogNode(Struct, frozen=True):
    """`parents` holds the nearest snapshot that this one descends from, if one is kept. `link` says how it does.

    `origin` is the snapshot that it was restored from. `from_turn` is where a fork or a restore left its source.
    """

    id: str
    parents: tuple[str, ...]
    link: Link | None
    origin: str | None
    from_turn: int | None
    adapter: str
    session_id: str
    names: tuple[str, ...]
    title: str
    created: datetime
    trigger: str
    turns: int | None
    workspace: bool


class Lineage(Struct, frozen=True):
    """`id` is the snapshot that was asked about. Of the `nodes`, each comes before its parent."""

    id: str
    nodes: tuple[LogNode, ...]
    notes: tuple[Note, ...]


def log(runtime: Runtime, ref: str) -> Lineage:
    chosen, report = resolve(runtime, ref), Report()
    roots: defaultdict[str, Point] = defaultdict(Point)
    written = {(each.adapter, each.session_id) for each in runtime.store.written()}
    placed: list[Placed] = []
    for adapter, session_id in sorted(relatives(runtime, chosen)):
        if snapshots := runtime.store.snapshots(adapter=adapter, session_id=session_id):
            placed += place(runtime, snapshots, roots[adapter])
        elif (adapter, session_id) in written:
            report.count(UNCAPTURED, f"{adapter} {session_id}")
    return Lineage(chosen.id, tuple(_Graph(placed).nodes()), report.notes)


def _age(each: Placed) -> tuple[int, int, int, str]:
    """Within a session. The time of keeping only orders snapshots of one conversation with different workspaces."""
    return each.shape.length, each.snapshot.updated or 0, each.snapshot.created, each.snapshot.id


class _Graph:
    def __init__(self, placed: Sequence[Placed]) -> None:
        self._placed = {each.snapshot.id: each for each in sorted(placed, key=_age)}
        self._parents: dict[str, Placed] = {}
        self._restored: dict[str, int | None] = {}  # The first snapshots of restored sessions, and the turn of the cut.
        self._at: defaultdict[Point, list[Placed]] = defaultdict(list)
        self._seniority: dict[tuple[str, str], tuple[bool, int, int, str]] = {}
        for each in self._placed.values():
            rank = each.origin is not None, each.snapshot.updated or 0, each.shape.length, each.snapshot.session_id
            name = name_of(each.snapshot)
            self._seniority[name] = min(rank, self._seniority.get(name, rank))
        for each in sorted(self._placed.values(), key=lambda each: self._seniority[name_of(each.snapshot)]):
            if each.point and each.point.before:
                self._at[each.point].append(each)
        self._link_by_content()
        self._link_the_rest()

    def _link_by_content(self) -> None:
        for point, here in self._at.items():
            if not point.moved and (parent := self._nearest(point.before, here[0], past_moves=False)):
                self._parents[here[0].snapshot.id] = parent
            for before, each in pairwise(here):
                same = name_of(before.snapshot) == name_of(each.snapshot)
                self._parents[each.snapshot.id] = before if same else self._best(here[: here.index(each)], each)

    def _link_the_rest(self) -> None:
        """By its origin; or if it has no message to go by, to the next smaller snapshot of its session."""
        smaller: dict[tuple[str, str], Placed] = {}
        for key, each in self._placed.items():
            parent = None
            before = smaller.get(name_of(each.snapshot))
            if key in self._parents:
                pass
            elif before and not all(one.point and one.point.before for one in (before, each)):
                parent = before
            elif each.origin:
                source = self._placed.get(each.origin.snapshot)
                cut = source.points.get(each.origin.leaf) if source and source.points else None
                self._restored[key] = cut.turns if cut else None
                parent = source
                if source and cut is not source.point:
                    parent = self._nearest(cut, source, past_moves=True) or source
            if parent and all(one is not each for one in self._ancestry(parent)):
                self._parents[key] = parent
            smaller[name_of(each.snapshot)] = each

    def _nearest(self, start: Point | None, child: Placed, *, past_moves: bool) -> Placed | None:
        """What lies before our message about a move is a copy: there, the origin says what it descends from."""
        for point in start.line() if start else ():
            if point in self._at:
                return self._best(self._at[point], child)
            if point.moved and not past_moves:
                break
        return None

    @staticmethod
    def _best(equals: Sequence[Placed], child: Placed) -> Placed:
        """Of snapshots that end with one message: the last before `child` in its session, or in the oldest session."""
        own = [each for each in equals if name_of(each.snapshot) == name_of(child.snapshot)]
        earlier = [each for each in own if _age(each) <= _age(child)] or own[:1]
        return (earlier or [each for each in equals if name_of(each.snapshot) == name_of(equals[0].snapshot)])[-1]

    def _ancestry(self, each: Placed | None) -> Iterator[Placed]:
        while each:
            yield each
            each = self._parents.get(each.snapshot.id)

    def nodes(self) -> Iterator[LogNode]:
        """A line of descent stays together. Where lines part, the one that stays in the session comes first."""
        children: defaultdict[str | None, list[Placed]] = defaultdict(list)
        for key, each in self._placed.items():
            children[self._parents[key].snapshot.id if key in self._parents else None].append(each)
        left = self._departures(children)
        ordered, stack = [], sorted(children[None], key=lambda each: each.snapshot.id in left)
        while stack:
            each = stack.pop()
            ordered.append(self._node(each, left))
            stack += sorted(children[each.snapshot.id], key=lambda child: child.snapshot.id in left)
        return reversed(ordered)

    def _departures(self, children: dict[str | None, list[Placed]]) -> dict[str, int | None]:
        """Each snapshot that leaves the line of an elder sibling or of its parent, and the last turn they share."""
        left = dict(self._restored)
        for key, siblings in children.items():
            parent = self._placed[key] if key else None
            home = name_of(parent.snapshot) if parent else None
            own = [each for each in siblings if each.snapshot.id not in self._restored]
            own.sort(key=lambda each: (each.snapshot.updated or 0, each.shape.length, each.snapshot.id))
            own.sort(key=lambda each: (name_of(each.snapshot) != home, self._seniority[name_of(each.snapshot)]))
            if parent and len(own) == 1 and name_of(own[0].snapshot) == home:
                continue
            taken: set[Point] = set()
            for each in own:
                line = []
                for point in each.point.line() if each.point else ():
                    if point in taken or (parent and point is parent.point):
                        if taken or name_of(each.snapshot) != home:
                            left[each.snapshot.id] = point.turns
                        break
                    line.append(point)
                taken.update(line)
        return left

    def _node(self, each: Placed, left: dict[str, int | None]) -> LogNode:
        snapshot, parent = each.snapshot, self._parents.get(each.snapshot.id)
        origin = each.origin.snapshot if each.origin and snapshot.id in self._restored else None
        return LogNode(
            id=snapshot.id,
            parents=(parent.snapshot.id,) if parent else (),
            link="restored" if origin else "forked" if snapshot.id in left else "continued" if parent else None,
            origin=origin,
            from_turn=left.get(snapshot.id),
            adapter=snapshot.adapter,
            session_id=snapshot.session_id,
            names=snapshot.names,
            title=snapshot.title,
            created=describe(snapshot).created,
            trigger=snapshot.trigger,
            turns=each.turns,
            workspace="workspace" in each.shape.layers,
        )


SessionName = tuple[str, str]


def name_of(snapshot: Snapshot) -> SessionName:
    return snapshot.adapter, snapshot.session_id


def relatives(runtime: Runtime, snapshot: Snapshot) -> set[SessionName]:
    """Its own session too. A session that a restore wrote is among them even if it has no snapshot yet."""
    heads = {name_of(each): each for each in runtime.store.sessions()} | {name_of(snapshot): snapshot}
    links: defaultdict[SessionName, set[SessionName]] = defaultdict(set)
    for copy, source in _restores(runtime, heads):
        links[copy].add(source)
        links[source].add(copy)
    openings = _Openings(runtime)
    found, waiting = {name_of(snapshot)}, [name_of(snapshot)]
    while waiting:
        name = waiting.pop()
        near = links[name]
        if (head := heads.get(name)) and (opening := openings.of(head)):
            others = (each for key, each in heads.items() if key not in found and _could_be_fork(each, head))
            near |= {name_of(each) for each in others if openings.of(each) == opening}
            if origin := (known := stored_head(runtime, runtime.store.get(head.id) or head)) and known.origin:
                near.add((origin.adapter, origin.session_id))
        waiting += near - found
        found |= near
    openings.save({each.id for each in heads.values()})
    return found


def _could_be_fork(one: Snapshot, other: Snapshot) -> bool:
    """Only these are opened. A fork into another folder keeps its title, which is its first prompt."""
    return one.adapter == other.adapter and (one.cwd == other.cwd or one.title == other.title)


def _restores(runtime: Runtime, heads: dict[SessionName, Snapshot]) -> Iterator[tuple[SessionName, SessionName]]:
    for written in runtime.store.written():
        if source := runtime.store.get(written.origin):
            yield (written.adapter, written.session_id), name_of(source)
    for name, snapshot in heads.items():  # These also tell of restores on other machines.
        if (head := stored_head(runtime, snapshot)) and head.origin:
            yield name, (head.origin.adapter, head.origin.session_id)


class _Openings:
    """The mark of each snapshot's first prompt, in a cache that may be missing, damaged or unwritable."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._file = runtime, runtime.folders.cache / "openings.json"
        self._saved: dict[str, str] = {}
        with suppress(OSError, ValueError, DecodeError):
            self._saved = json.decode(self._file.read_bytes(), type=dict[str, str])
        self._marks = dict(self._saved)

    def of(self, snapshot: Snapshot) -> str:
        """Empty if it has no prompt, or cannot be read."""
        if snapshot.id not in self._marks:
            try:
                log = SnapshotReader(self._runtime, snapshot).session().log
            except DshError:
                return ""
            prompts = (at for at, node in enumerate(log.outline) if node.role == "user" and node.thread is None)
            self._marks[snapshot.id] = next((mark_of(log[at]) for at in prompts), "")
        return self._marks[snapshot.id]

    def save(self, current: set[str]) -> None:
        if self._marks != self._saved:
            write_cache(self._file, json.encode({key: self._marks[key] for key in current & self._marks.keys()}))
