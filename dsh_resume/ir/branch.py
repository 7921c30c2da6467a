"""Finds the live branch of a log, and groups it into steps in the order that a model is sent them.

An `index` is a node's position in the log, and a `path` is a list of indexes from the root to a leaf.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec import structs

from dsh_resume.ir.node import Image, Node, Text
from dsh_resume.ir.notes import Report, Tally
from dsh_resume.ir.session import Session

Step = list[int]
"""The indexes of a response's assistant nodes and then its tool nodes, or of one node of another role."""

MESSAGE_ROLES = ("user", "assistant", "tool")
"""The roles that count as messages."""

_SENT_RANKS: dict[str | None, int] = {"first": -1, "last": 1}

OFF_BRANCH = Tally(
    "other-branches",
    "info",
    "1 message on an abandoned branch stays in the snapshot only.",
    "{n} messages on abandoned branches stay in the snapshot only.",
)
_GAP_BRIDGED = Tally(
    "gap-bridged",
    "warning",
    "The history has a broken link ({which}); the messages before it were joined back on.",
    "The history has {n} broken links ({which}); the messages before them were joined back on.",
)
_RECOVERED = Tally(
    "messages-recovered",
    "info",
    "1 message before a broken link was recovered.",
    "{n} messages before a broken link were recovered.",
)


class Branch(NamedTuple):
    """The steps from the root to a leaf. `steps[start:]` is the context; those before were compacted away.

    `amendments` maps a node's id to the index of the event that replaces its content.
    """

    session: Session
    leaf: str
    steps: list[Step]
    start: int
    amendments: dict[str, int]

    def load(self, step: Step) -> list[Node]:
        """Return the whole nodes of a step, with their amendments applied."""
        log = self.session.log
        nodes = [log[index] for index in step]
        return [self._amended(node) for node in nodes] if self.amendments else nodes

    def history(self) -> Iterator[Node]:
        """Yield every node of the branch, also events and what was compacted away."""
        return (node for step in self.steps for node in self.load(step))

    def context(self) -> Iterator[Node]:
        """Yield the nodes that the agent would send its model now."""
        return (node for step in self.steps[self.start :] for node in self.load(step) if node.role != "event")

    def as_sent(self) -> "Branch":
        """Return the branch with its context where the agent sends it, which is not always where it records it."""
        outline = self.session.log.outline

        def is_fixed(step: Step) -> bool:
            return outline[step[0]].ours or outline[step[0]].role in ("assistant", "tool", "compaction")

        def rank(step: Step) -> int:
            return _SENT_RANKS.get((outline[step[0]].meta or {}).get("sent"), 0)

        if not any(node.meta and "sent" in node.meta for node in outline):
            return self
        halves = self.steps[: self.start], self.steps[self.start :]
        runs = (run for half in halves for _, run in groupby(half, is_fixed))
        return self._replace(steps=[step for run in runs for step in sorted(run, key=rank)])

    def count(self, *roles: str) -> int:
        """Count the branch's messages of these roles. A response of several nodes is one message."""
        outline = self.session.log.outline
        return sum(
            1
            for step in self.steps
            for index in step
            if outline[index].role in roles and (index == step[0] or outline[index].role == "tool")
        )

    @property
    def messages(self) -> int:
        return self.count(*MESSAGE_ROLES)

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
    """Return the branch that ends at `leaf`, by default the live one.

    Compactions for which `undo` is true are left out, so that what they replaced is in the context again.
    """
    report = report or Report()
    outline = session.log.outline
    index_by_id: dict[str, int] = {}
    for index, node in enumerate(outline):
        index_by_id.setdefault(node.id, index)  # Agents append some records again; the first copy is in order.
    main_indexes = [index for index in index_by_id.values() if outline[index].thread is None]
    if leaf is None:
        leaf = session.head.leaf
    if leaf == "" or not main_indexes:
        leaf, path = "", []
    else:
        end = index_by_id.get(leaf or "", main_indexes[-1])
        leaf, path = outline[end].id, _path_to(end, outline, index_by_id, report)

    # Left out are the nodes that an amendment hides, the amendments themselves, and the undone compactions.
    amendments = {target: index for index in path if (target := outline[index].amends)}
    excluded = {index_by_id.get(target) for target, index in amendments.items() if not outline[index].parts}
    excluded.update(index for index in (path if amendments else ()) if outline[index].amends)
    excluded.update(index for index in path if outline[index].role == "compaction" and undo(outline[index]))
    compacted, context = _split_at_compaction(outline, index_by_id, path, excluded)

    for node in (outline[index] for index in context if outline[index].meta and recorded_parent(outline[index])):
        report.count(_GAP_BRIDGED, f"line {node.line}" if node.line else node.id, line=node.line)

    off_path = _OffPathNodes(outline, set(main_indexes).difference(path, context))
    steps = _group_steps(outline, compacted, off_path)
    start = len(steps)
    steps += _group_steps(outline, context, off_path)
    report.count(OFF_BRANCH, n=sum(1 for index in off_path.remaining if outline[index].role in MESSAGE_ROLES))
    return Branch(session, leaf, steps, start, amendments)


def recorded_parent(node: Node) -> str | None:
    """Return the wrong link that a node's agent follows, if the reader has corrected it."""
    return node.meta.get("recorded-parent") if node.meta else None


def _path_to(end: int, outline: Sequence[Node], index_by_id: dict[str, int], report: Report) -> list[int]:
    """Follow the parents from `end`, and return the path of the main conversation, without subagents' nodes.

    A missing parent or a cycle is bridged to the nearest earlier node of the main conversation. So is a chain that
    strays into a subagent and ends there.
    """
    path: dict[int, None] = {}  # An ordered set, from the leaf back.
    index: int | None = end
    bridged, last_main = False, end
    while index is not None:
        path[index] = None
        node = outline[index]
        if node.thread is None:
            last_main = index
            if bridged and node.role in MESSAGE_ROLES:
                report.count(_RECOVERED)
            if node.parent is None:
                break
        parent = None if node.parent is None else index_by_id.get(node.parent)
        if parent is None or parent in path:
            earlier = (at for at in reversed(range(last_main)) if at not in path and index_by_id[outline[at].id] == at)
            parent = next((at for at in earlier if outline[at].thread is None), None)
            if parent is not None:
                report.count(_GAP_BRIDGED, f"line {node.line}" if node.line else node.id, line=node.line)
                bridged = True
        index = parent
    return [index for index in reversed(path) if outline[index].thread is None]


def _split_at_compaction(
    outline: Sequence[Node], index_by_id: dict[str, int], path: list[int], excluded: set[int | None]
) -> tuple[list[int], list[int]]:
    """Split a path into what was compacted away and the context.

    The last compaction starts the context, and the earlier nodes that it lists in `keeps` move behind it.
    """
    path = [index for index in path if index not in excluded]
    cut = next((at for at in reversed(range(len(path))) if outline[path[at]].role == "compaction"), None)
    if cut is None:
        return [], path
    later = set(path[cut:])
    listed = (index_by_id[node_id] for node_id in outline[path[cut]].keeps if node_id in index_by_id)
    retained = dict.fromkeys(
        index
        for index in listed
        if index not in later
        and index not in excluded
        and outline[index].thread is None
        and outline[index].role != "compaction"
    )
    return [index for index in path[:cut] if index not in retained], [path[cut], *retained, *path[cut + 1 :]]


class _OffPathNodes:
    """Hands out the nodes that are not on the path but belong to its steps: parallel calls and their results."""

    def __init__(self, outline: Sequence[Node], indexes: set[int]) -> None:
        self.remaining = indexes
        self._by_reply: defaultdict[str, list[int]] = defaultdict(list)
        self._by_call_id: defaultdict[str, list[int]] = defaultdict(list)
        for index in sorted(indexes):
            node = outline[index]
            if node.role == "assistant" and node.reply:
                self._by_reply[node.reply].append(index)
            elif node.role == "tool":
                for result in node.results:
                    self._by_call_id[result.call_id].append(index)

    def take_reply(self, reply: str) -> list[int]:
        """Remove and return all remaining assistant nodes of a response."""
        indexes = [index for index in self._by_reply.get(reply, ()) if index in self.remaining]
        self.remaining.difference_update(indexes)
        return indexes

    def take_result(self, call_id: str) -> list[int]:
        """Remove and return the first remaining tool node that answers a call, in a list that is empty if none does."""
        indexes = [index for index in self._by_call_id.get(call_id, ()) if index in self.remaining][:1]
        self.remaining.difference_update(indexes)
        return indexes


def _group_steps(outline: Sequence[Node], path: Sequence[int], off_path: _OffPathNodes) -> list[Step]:
    """Group a path into steps. Each result goes right after its response, before whatever lay between them."""
    builder = _StepBuilder(outline, off_path)
    for index in path:
        builder.add(index)
    return builder.finish()


class _StepBuilder:
    """Takes the nodes of a path in order. A `step` is a position in `_steps`, which holds (nodes, their results)."""

    def __init__(self, outline: Sequence[Node], off_path: _OffPathNodes) -> None:
        self._outline, self._off_path = outline, off_path
        self._steps: list[tuple[list[int], list[int]]] = []
        self._step_by_reply: dict[str, int] = {}
        self._step_by_call_id: dict[str, int] = {}
        self._open_step: int | None = None  # The step that an assistant node without a reply id joins.
        self._unanswered: dict[tuple[int, str], int] = {}  # How many results each (step, call id) still lacks.
        self._early_results: dict[str, int] = {}  # The steps of results that came before any call of their id.

    def add(self, index: int) -> None:
        node = self._outline[index]
        if node.role == "assistant":
            self._add_reply(index, node)
        elif node.role == "tool":
            self._add_results(index, node)
        else:
            self._steps.append(([index], []))
            if node.role != "event":
                self._open_step = None
            if node.role == "user":
                self._step_by_reply.clear()

    def finish(self) -> list[Step]:
        """Look for the missing results beside the path, and return the steps."""
        for (step, call_id), missing in self._unanswered.items():
            _, results = self._steps[step]
            for _ in range(missing):
                results.extend(self._off_path.take_result(call_id))
        return [sorted(nodes) + results for nodes, results in self._steps if nodes or results]

    def _add_reply(self, index: int, node: Node) -> None:
        step = self._step_by_reply.get(node.reply) if node.reply else self._open_step
        members = [index]
        if step is None:
            step = len(self._steps)
            self._steps.append(([], []))
            if node.reply:
                self._step_by_reply[node.reply] = step
                members += self._off_path.take_reply(node.reply)
        self._open_step = None if node.reply else step
        nodes, results = self._steps[step]
        nodes.extend(members)
        for call in node.calls if len(members) == 1 else [call for at in members for call in self._outline[at].calls]:
            self._step_by_call_id[call.id] = step
            if call.id in self._early_results:
                _, early = self._steps[self._early_results.pop(call.id)]
                results.extend(early)
                early.clear()
            else:
                self._unanswered[step, call.id] = self._unanswered.get((step, call.id), 0) + 1

    def _add_results(self, index: int, node: Node) -> None:
        self._open_step = None
        call_ids = [result.call_id for result in node.results]
        for call_id in call_ids:
            if (step := self._step_by_call_id.get(call_id)) is not None:
                break
        else:
            self._early_results.update(dict.fromkeys(call_ids, len(self._steps)))
            self._steps.append(([], [index]))
            return
        _, results = self._steps[step]
        results.append(index)
        for call_id in call_ids:
            if self._unanswered.get((step, call_id)):
                self._unanswered[step, call_id] -= 1
