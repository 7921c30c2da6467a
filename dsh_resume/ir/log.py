"""Holds a session's nodes, and moves their bodies to a spool once they outgrow a memory budget."""

from collections.abc import Iterable, Iterator

from msgspec import json, structs

from dsh_resume.ir.node import Image, Node, Part, Text, ToolCall, ToolResult
from dsh_resume.system.spool import Spool

_MEMORY_BUDGET = 32 << 20
_PART_BYTES = 100

_encode = json.Encoder().encode
_decode = json.Decoder(Node).decode
_EMPTY_TEXT = Text("")
_EMPTY_INJECTED_TEXT = Text("", injected=True)


class Log:
    """A list of nodes that may be larger than memory.

    `log[i]` is a whole node, which may have to be read from the spool. `log.outline[i]` is always in memory; it has the
    node's links and call ids, but may lack its body. Without a `budget`, all nodes stay in memory.
    """

    def __init__(self, nodes: Iterable[Node] = (), *, budget: int | None = _MEMORY_BUDGET) -> None:
        self.outline: list[Node] = []
        self._budget_left = budget
        self._spooled: dict[int, tuple[int, int, int | None]] = {}  # The offset, and the lengths of JSON and record.
        self._spool = Spool(memory=0)
        for node in nodes:
            self.append(node)

    def append(self, node: Node, encoded: bytes | None = None) -> None:
        """Add a node. A caller that already has it as JSON passes that as `encoded`, so it is not encoded again."""
        if self._budget_left is not None and (node.parts or node.native):
            native = node.native
            if self._budget_left >= 0:
                self._budget_left -= (len(encoded) if encoded else _estimated_size(node.parts)) + len(native or b"")
            if self._budget_left < 0:
                encoded = encoded or _encode(node if native is None else structs.replace(node, native=None))
                offset = self._spool.append(encoded + (native or b""))  # In JSON, the record would be base64.
                self._spooled[len(self.outline)] = offset, len(encoded), None if native is None else len(native)
                node = node.with_parts(_without_bodies(node.parts))
        self.outline.append(node)

    def append_outline(self, node: Node) -> None:
        """Add a node without its body, for a log that is only followed and counted."""
        self.outline.append(node.with_parts(_without_bodies(node.parts)))

    def truncate(self, length: int) -> None:
        """Remove the nodes from index `length` on."""
        for index in range(length, len(self.outline)):
            self._spooled.pop(index, None)
        del self.outline[length:]

    @property
    def in_memory(self) -> bool:
        return not self._spooled

    def __getitem__(self, index: int) -> Node:
        if index < 0 and -len(self.outline) <= index:
            index += len(self.outline)
        if index not in self._spooled:
            return self.outline[index]
        offset, length, native_length = self._spooled[index]
        data = self._spool.read(offset, length + (native_length or 0))
        node = _decode(data[:length])
        node.native = None if native_length is None else data[length:]
        return node

    def __iter__(self) -> Iterator[Node]:
        return iter(self.outline[:]) if self.in_memory else (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.outline)


def _estimated_size(parts: Iterable[Part]) -> int:
    """Return about how many bytes the parts hold. Most are text, whose length is known without encoding it."""
    size = 0
    for part in parts:
        if isinstance(part, ToolResult) and not (part.hunks or part.nested):
            size += _estimated_size(part.content)
        elif isinstance(part, Text):
            size += len(part.text) * (1 if part.text.isascii() else 2)
        else:
            size += len(part.data if isinstance(part, Image) else _encode(part))
        size += _PART_BYTES
    return size


def _without_bodies(parts: Iterable[Part]) -> Iterator[Part]:
    """Yield an empty stand-in for each part, with only what is needed to pair calls and to find turns."""
    for part in parts:
        if type(part) is ToolCall:
            yield ToolCall(part.id, part.name, "")
        elif type(part) is ToolResult:
            yield ToolResult(part.call_id, is_error=part.is_error)
        elif isinstance(part, Text) and part.injected:
            yield _EMPTY_INJECTED_TEXT
        else:
            yield _EMPTY_TEXT
