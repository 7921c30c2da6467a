"""Steps: a model response together with its results, or any other node alone."""

from collections.abc import Callable, Sequence

from dsh_resume.ir.node import Node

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
