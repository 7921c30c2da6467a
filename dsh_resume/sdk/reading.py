"""Runs an adapter's reader, accounts for its records, flags our own messages, and skips too deeply nested calls."""

from collections.abc import Callable, Generator, Iterable, Sequence

from msgspec import Raw, json, structs

from dsh_resume.ir import Head, Log, Node, Origin, Report, Session, Text, ToolCall, ToolResult
from dsh_resume.ir.node import LOST_START, NOTICE_PREFIX, SUMMARY_OPENING
from dsh_resume.sdk.accounting import Accounts
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.jsonl import TOO_LARGE
from dsh_resume.sdk.types import Stream
from dsh_resume.sdk.values import shaped

MAX_DEPTH = 200
"""The deepest nesting of a call's arguments. The parser takes more, but writers recurse too, from a deeper stack."""


_ORIGIN_LABEL = "\nFor DSH-Resume only: "


def origin_line(session_id: str, origin: Origin) -> str:
    """Return the last line of our notice to an agent that `strips_keys`. Stored sessions hold it, so it is fixed."""
    return _ORIGIN_LABEL + json.encode([session_id, origin]).decode()


def read_session(adapter: Adapter, streams: Sequence[Stream]) -> Session:
    """Read the session in `streams`, with its native records attached and the reader's notes in its head."""
    log = Log()
    return Session(read_nodes(adapter, streams, log.append), log)


def read_nodes(adapter: Adapter, streams: Sequence[Stream], receive: Callable[[Node], None]) -> Head:
    """Read the session in `streams`, pass each node to `receive`, and return the head."""
    report = Accounts(streams[0].name if streams else "", adapter.bookkeeping)
    nodes = _with_declarations(adapter, streams, report)
    our_prompts: set[str] | None = None
    while True:
        try:
            node = next(nodes)
        except StopIteration as end:
            head: Head = end.value
            report.close(head.leaf)
            return structs.replace(head, adapter=adapter.name, notes=report.notes)
        report.receive(node)
        if node.parts and _has_too_deep_call(node):
            report.count(TOO_LARGE, f"line {node.line}" if node.line else node.id, line=node.line)
            node = structs.replace(node.with_parts(()), role="event")  # Its links still hold the chain together.
        if node.role in ("user", "context", "compaction") and _is_ours(node):
            if node.role == "user":
                if our_prompts is None:
                    our_prompts = _ours_among_prompts(adapter, streams)
                node.role = "context" if node.id in our_prompts else "user"
            node.ours = node.role != "user"
        receive(node)


def _with_declarations(adapter: Adapter, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Return the adapter's reader, with what `strips_keys` and `renumbers_calls` add to its head."""
    nodes = adapter.read(streams, report)
    return _completed(adapter, nodes) if adapter.strips_keys or adapter.renumbers_calls else nodes


def _completed(adapter: Adapter, nodes: Generator[Node, None, Head]) -> Generator[Node, None, Head]:
    origins: dict[str | None, Origin] = {}  # By the session that each was written into.
    while True:
        try:
            node = next(nodes)
        except StopIteration as end:
            head: Head = end.value
            break
        if node.role in ("user", "context") and _is_ours(node):
            line = node.text.partition(_ORIGIN_LABEL)[2].partition("\n")[0]
            if recorded := shaped(Raw(line.encode(errors="replace")), tuple[str, Origin]):
                # A prompt may be a notice that was pasted into another session. Context cannot, so it counts in a fork.
                origins[recorded[0] if node.role == "user" else None] = recorded[1]
        yield node
    meta = {**(head.meta or {}), "call-ids": "unstable"} if adapter.renumbers_calls else head.meta
    return structs.replace(head, origin=head.origin or origins.get(head.session_id) or origins.get(None), meta=meta)


def _has_too_deep_call(node: Node) -> bool:
    for part in node.parts:
        if type(part) is ToolCall and is_too_deep(part.arguments):
            return True
        if type(part) is ToolResult and part.nested and any(is_too_deep(each.call.arguments) for each in part.nested):
            return True
    return False


def is_too_deep(arguments: object) -> bool:
    """Return whether a call's arguments are nested beyond `MAX_DEPTH`."""
    level = [arguments]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent) if isinstance(child, (dict, list))]
        if not level:
            return False
    return True


def _children(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _is_ours(node: Node) -> bool:
    """Return whether this message opens as ours do.

    Only the last part counts: a compaction may quote earlier messages, ours among them, before its summary.
    """
    last = node.parts[-1] if node.parts else None
    return isinstance(last, Text) and last.text.startswith((NOTICE_PREFIX, SUMMARY_OPENING, LOST_START))


def _ours_among_prompts(adapter: Adapter, streams: Sequence[Stream]) -> set[str]:
    """Return the ids of our messages that the reader takes for prompts, since its format has no mark for them.

    A user may also paste one. So the session must have an origin, and ours end with the first notice.
    """
    ids: set[str] = set()
    has_notice = False
    nodes = _with_declarations(adapter, streams, Report())
    while True:
        try:
            node = next(nodes)
        except StopIteration as end:
            return ids if end.value.origin else set()
        if node.role in ("user", "context") and _is_ours(node):
            is_notice = NOTICE_PREFIX in node.text
            if node.role == "user" and not has_notice:
                ids.add(node.id)
            elif node.role == "context" and is_notice:  # This format does mark our messages.
                ids.clear()
            has_notice = has_notice or is_notice
