"""Run an adapter's reader."""

from collections.abc import Callable, Sequence

from msgspec import structs

from dsh_resume.ir import OURS, Head, Log, Node, Report, Session, Text
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.types import Stream


def read_session(adapter: Adapter, streams: Sequence[Stream]) -> Session:
    """The session in `streams`, with its native records attached and the reader's notes in its head."""
    log = Log()
    return Session(read_nodes(adapter, streams, log.append), log)


def read_nodes(adapter: Adapter, streams: Sequence[Stream], receive: Callable[[Node], None]) -> Head:
    """Pass each node to `receive`, and return the head."""
    report = Report()
    nodes = adapter.read(streams, report)
    while True:
        try:
            node = next(nodes)
        except StopIteration as end:
            head: Head = end.value
            return structs.replace(head, adapter=adapter.name, notes=report.notes)
        if node.role in ("user", "context", "compaction") and _is_ours(node):
            node.ours = True
            node.role = "context" if node.role == "user" else node.role
        receive(node)


def _is_ours(node: Node) -> bool:
    """A compaction may quote earlier messages, ours among them, before its summary."""
    last = node.parts[-1] if node.parts else None
    return isinstance(last, Text) and last.text.startswith(OURS)
