"""Runs an adapter's reader, flags the messages that we added, and skips calls that are nested too deeply."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import structs

from dsh_resume.ir import OURS, Head, Log, Node, Report, Session, Text, ToolCall, ToolResult
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.jsonl import TOO_LARGE
from dsh_resume.sdk.types import Stream

MAX_DEPTH = 200
"""The deepest nesting of a call's arguments. The parser takes more, but writers recurse too, from a deeper stack."""


def read_session(adapter: Adapter, streams: Sequence[Stream]) -> Session:
    """Read the session in `streams`, with its native records attached and the reader's notes in its head."""
    log = Log()
    return Session(read_nodes(adapter, streams, log.append), log)


def read_nodes(adapter: Adapter, streams: Sequence[Stream], receive: Callable[[Node], None]) -> Head:
    """Read the session in `streams`, pass each node to `receive`, and return the head."""
    report = Report()
    nodes = adapter.read(streams, report)
    while True:
        try:
            node = next(nodes)
        except StopIteration as end:
            head: Head = end.value
            return structs.replace(head, adapter=adapter.name, notes=report.notes)
        if any(_is_too_deep(call.arguments) for call in _calls(node)):
            report.count(TOO_LARGE, f"line {node.line}" if node.line else node.id, line=node.line)
            node = structs.replace(node.with_parts(()), role="event")  # Its links still hold the chain together.
        if node.role in ("user", "context", "compaction") and _is_ours(node):
            node.ours = True
            if node.role == "user":
                node.role = "context"
        receive(node)


def _calls(node: Node) -> Iterator[ToolCall]:
    for part in node.parts:
        if isinstance(part, ToolCall):
            yield part
        elif isinstance(part, ToolResult):
            yield from (nested.call for nested in part.nested)


def _is_too_deep(arguments: object) -> bool:
    level = [arguments]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent) if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _children(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _is_ours(node: Node) -> bool:
    """Return whether we added this message.

    Only the last part counts: a compaction may quote earlier messages, ours among them, before its summary.
    """
    last = node.parts[-1] if node.parts else None
    return isinstance(last, Text) and last.text.startswith(OURS)
