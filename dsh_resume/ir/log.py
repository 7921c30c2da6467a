"""A list of nodes whose bodies move to a temporary file once they outgrow a memory budget."""

from collections.abc import Iterable, Iterator

from msgspec import json

from dsh_resume.ir.node import Node, Part, Text, ToolCall, ToolResult
from dsh_resume.system.spool import Spool

MEMORY_BUDGET = 32 << 20

_encode = json.Encoder().encode
_decode = json.Decoder(Node).decode


class Log:
    """`log[i]` is a whole node. `log.outline[i]` costs nothing, and has its links and call ids but maybe no bodies."""

    def __init__(self, nodes: Iterable[Node] = (), *, budget: int = MEMORY_BUDGET) -> None:
        self.outline: list[Node] = []
        self._room = budget
        self._spilled: dict[int, tuple[int, int]] = {}
        self._spool = Spool(memory=0)
        for node in nodes:
            self.append(node)

    def append(self, node: Node, encoded: bytes | None = None) -> None:
        """`encoded` is the node as JSON, for a caller that has it anyway."""
        if node.parts or node.native:
            encoded = encoded or _encode(node)
            self._room -= len(encoded)
            if self._room < 0:
                self._spilled[len(self.outline)] = self._spool.append(encoded), len(encoded)
                node = node.with_parts(_hollow(node.parts))
        self.outline.append(node)

    def append_outline(self, node: Node) -> None:
        """For a log that is only followed and counted: the node's bodies are forgotten."""
        self.outline.append(node.with_parts(_hollow(node.parts)))

    def truncate(self, length: int) -> None:
        """Forget the nodes from this index on."""
        for index in range(length, len(self.outline)):
            self._spilled.pop(index, None)
        del self.outline[length:]

    def __getitem__(self, index: int) -> Node:
        if -len(self.outline) <= index < 0:
            index += len(self.outline)
        if index not in self._spilled:
            return self.outline[index]
        return _decode(self._spool.read(*self._spilled[index]))

    def __iter__(self) -> Iterator[Node]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.outline)


_SOME_TEXT = {injected: Text("", injected) for injected in (False, True)}


def _hollow(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, ToolCall):
            yield ToolCall(part.id, part.name, "")
        elif isinstance(part, ToolResult):
            yield ToolResult(part.call_id, is_error=part.is_error)
        else:
            yield _SOME_TEXT[isinstance(part, Text) and part.injected]
