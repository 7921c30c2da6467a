"""Finds the live branch of a log, and groups it into steps in the order that a model is sent them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from dsh_resume.ir.node import Image, Node, Text
from dsh_resume.ir.notes import Report, Tally
from dsh_resume.ir.session import Session

Step = list[int]
"""Indexes into the log: assistant nodes and then tool nodes, or one node of another role."""


class _Grouping:
    def __init__(self, outline: Sequence[Node], take: Callable[[str, str], list[int]]) -> None:
        self.outline, self.take = outline, take
        self.steps: list[tuple[list[int], list[int]]] = []
        self.by_reply: dict[str, int] = {}
        self.growing: int | None = None  # The step that an assistant node without a reply id joins.
        self.called: dict[str, int] = {}
        self.waiting: dict[tuple[int, str], int] = {}
        self.early: dict[str, int] = {}  # Results that came before any call of their id.

    def add(self, index: int) -> None:
        node = self.outline[index]
        if node.role == "assistant":
            self._add_reply(index, node)
        elif node.role == "tool":
            self._add_results(index, node)
        else:
            self.steps.append(([index], []))
            if node.role != "event":
                self.growing = None
            if node.role == "user":
                self.by_reply.clear()

    def _add_reply(self, index: int, node: Node) -> None:
        step = self.by_reply.get(node.reply) if node.reply else self.growing
        members = [index]
        if step is None:
            step = len(self.steps)
            self.steps.append(([], []))
            if node.reply:
                self.by_reply[node.reply] = step
                members += self.take("reply", node.reply)
        self.growing = None if node.reply else step
        self.steps[step][0].extend(members)
        for call in (call for member in members for call in self.outline[member].calls):
            self.called[call.id] = step
            if call.id in self.early:
                alone = self.steps[self.early.pop(call.id)][1]
                self.steps[step][1].extend(alone)
                alone.clear()
            else:
                self.waiting[step, call.id] = self.waiting.get((step, call.id), 0) + 1

    def _add_results(self, index: int, node: Node) -> None:
        self.growing = None
        ids = [result.call_id for result in node.results]
        step = next((self.called[key] for key in ids if key in self.called), None)
        if step is None:
            self.early.update(dict.fromkeys(ids, len(self.steps)))
            self.steps.append(([], [index]))
            return
        self.steps[step][1].append(index)
        for key in ids:
            if self.waiting.get((step, key)):
                self.waiting[step, key] -= 1

    def finish(self) -> list[Step]:
        for (step, key), missing in self.waiting.items():
            for _ in range(missing):
                self.steps[step][1].extend(self.take("result", key))
        return [sorted(first) + results for first, results in self.steps if first or results]


def group_steps(outline: Sequence[Node], path: Sequence[int], take: Callable[[str, str], list[int]]) -> list[Step]:
    """Put each result directly after the response that called for it; whatever lay between them comes after.

    `take("reply", id)` and `take("result", call id)` supply nodes that are not on the path.
    """
    grouping = _Grouping(outline, take)
    for index in path:
        grouping.add(index)
    return grouping.finish()


GAP_BRIDGED = Tally(
    "gap-bridged",
    "warning",
    "The history has a broken link ({which}); the messages before it were joined back on.",
    "The history has {n} broken links ({which}); the messages before them were joined back on.",
)

RECOVERED = Tally(
    "messages-recovered",
    "info",
    "1 message before a broken link was recovered.",
    "{n} messages before a broken link were recovered.",
)

OFF_BRANCH = Tally(
    "other-branches",
    "info",
    "1 message on an abandoned branch stays in the snapshot only.",
    "{n} messages on abandoned branches stay in the snapshot only.",
)

MESSAGES = ("user", "assistant", "tool")


class Branch(NamedTuple):
    """The steps from the root to a leaf. `steps[start:]` is the context; those before were compacted away."""

    session: Session
    leaf: str
    steps: list[Step]
    start: int
    amendments: dict[str, int]

    def load(self, step: Step) -> list[Node]:
        """The whole nodes of a step."""
        return [self._amended(self.session.log[index]) for index in step]

    def history(self) -> Iterator[Node]:
        return (node for step in self.steps for node in self.load(step))

    def context(self) -> Iterator[Node]:
        """What the agent would send its model now."""
        return (node for step in self.steps[self.start :] for node in self.load(step) if node.role != "event")

    def count(self, *roles: str) -> int:
        """How many messages of these roles the branch has. A response of several nodes is one message."""
        outline = self.session.log.outline
        return sum(
            outline[index].role in roles
            for step in self.steps
            for index in step
            if index == step[0] or outline[index].role == "tool"
        )

    @property
    def messages(self) -> int:
        return self.count(*MESSAGES)

    @property
    def turns(self) -> int:
        return self.count("user")

    def _amended(self, node: Node) -> Node:
        if node.id not in self.amendments:
            return node
        parts = self.session.log[self.amendments[node.id]].parts
        if node.role != "tool":
            return node.with_parts(parts)
        content = tuple(part for part in parts if isinstance(part, Text | Image))
        return node.with_parts(structs.replace(result, content=content) for result in node.results)


def branch_of(
    session: Session,
    report: Report | None = None,
    *,
    leaf: str | None = None,
    undo: Callable[[Node], bool] = lambda _: False,
) -> Branch:
    """The branch that ends at `leaf`, by default the live one. Compactions for which `undo` holds are left out."""
    report = report or Report()
    outline = session.log.outline
    places: dict[str, int] = {}
    for index, node in enumerate(outline):
        places.setdefault(node.id, index)  # Agents append some records again; the first is the one in its place.
    main = [index for index in places.values() if outline[index].thread is None]
    leaf = session.head.leaf if leaf is None else leaf
    end = None if leaf == "" or not main else places.get(leaf or "", main[-1])
    path = [] if end is None else _walk(outline, places, end, report)

    amendments = {target: index for index in path if (target := outline[index].amends)}
    gone = {places.get(target) for target, index in amendments.items() if not outline[index].parts}
    gone.update(index for index in path if outline[index].amends)
    gone.update(index for index in path if outline[index].role == "compaction" and undo(outline[index]))
    past, current = _split_at_compaction(outline, places, path, gone)

    elsewhere = _Elsewhere(outline, set(main).difference(path, current))
    steps = group_steps(outline, past, elsewhere.take)
    start = len(steps)
    steps += group_steps(outline, current, elsewhere.take)
    report.count(OFF_BRANCH, n=sum(outline[index].role in MESSAGES for index in elsewhere.left))
    return Branch(session, "" if end is None else outline[end].id, steps, start, amendments)


def _walk(outline: Sequence[Node], places: dict[str, int], end: int, report: Report) -> list[int]:
    """Follow the parents. A missing one, or a cycle, is bridged to the nearest earlier node of the main thread.

    So is a chain that strays into a subagent and ends there.
    """
    path: dict[int, None] = {}
    index: int | None = end
    bridged, last_main = False, end
    while index is not None:
        path[index] = None
        node = outline[index]
        if node.thread is None:
            last_main = index
            if bridged and node.role in MESSAGES:
                report.count(RECOVERED)
            if node.parent is None:
                break
        parent = None if node.parent is None else places.get(node.parent)
        if parent is None or parent in path:
            earlier = (at for at in reversed(range(last_main)) if at not in path and places[outline[at].id] == at)
            parent = next((at for at in earlier if outline[at].thread is None), None)
            if parent is not None:
                report.count(GAP_BRIDGED, f"line {node.line}" if node.line else node.id, line=node.line)
                bridged = True
        index = parent
    return [index for index in reversed(path) if outline[index].thread is None]


def _split_at_compaction(
    outline: Sequence[Node], places: dict[str, int], path: list[int], gone: set[int | None]
) -> tuple[list[int], list[int]]:
    """The last compaction starts the context, and the nodes that it keeps move behind it."""
    path = [index for index in path if index not in gone]
    cut = next((at for at in range(len(path) - 1, -1, -1) if outline[path[at]].role == "compaction"), None)
    if cut is None:
        return [], path
    later = set(path[cut:])
    wanted = (places[key] for key in outline[path[cut]].keeps if key in places and outline[places[key]].thread is None)
    kept = dict.fromkeys(at for at in wanted if at not in later and at not in gone and outline[at].role != "compaction")
    return [index for index in path[:cut] if index not in kept], [path[cut], *kept, *path[cut + 1 :]]


class _Elsewhere:
    """Nodes off the path. Parallel calls and their results hang beside it, and belong to it all the same."""

    def __init__(self, outline: Sequence[Node], indexes: set[int]) -> None:
        self.left = indexes
        self._by_key: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for index in sorted(indexes):
            node = outline[index]
            if node.role == "assistant" and node.reply:
                self._by_key["reply", node.reply].append(index)
            elif node.role == "tool":
                for result in node.results:
                    self._by_key["result", result.call_id].append(index)

    def take(self, kind: str, key: str) -> list[int]:
        found = [index for index in self._by_key.get((kind, key), ()) if index in self.left]
        found = found if kind == "reply" else found[:1]
        self.left.difference_update(found)
        return found
