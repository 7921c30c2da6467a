"""The graph of a session's snapshots and those of its relatives, from their content and recorded origins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ops.comparing.positions import Placed, Point, place
from dsh_resume.ops.comparing.relatives import name_of, relatives
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshots import describe, resolve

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
