"""Reads a session. A record that this passes over is reported as a loss, unless its type is `bookkeeping`."""

from collections.abc import Generator, Iterator, Sequence

from dsh_quill.records import RECORDS, SIGNER, Record
from dsh_quill.tools import TOOLS
from dsh_resume.ir import Head, Node, Report, Role, ToolResult
from dsh_resume.sdk import Stream, parse_time
from dsh_resume.sdk.blocks import from_anthropic
from dsh_resume.sdk.builder import SessionBuilder

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "note": "context"}


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    session = SessionBuilder(streams, report)
    for record in session.records(RECORDS):
        match record.type:
            case "quill":
                session.session_id, session.title = record.id, record.title
                session.cwd, session.origin = record.cwd, record.origin
                session.ignore()
            case "title":
                session.title = record.title
                session.ignore()
            case "message" if record.id and record.role in _ROLES:
                session.put(record.id, *_nodes(record, session.raw))
            case "summary":
                parts = from_anthropic(record.content, TOOLS)
                session.add(Node("compaction", parts, parse_time(record.time), keeps=record.keeps))
            case "undo":
                session.rewind(record.id)
    return (yield from session.finish())


def _nodes(record: Record, raw: bytes) -> Iterator[Node]:
    """Yield a message's nodes. Results are in a user's message, and each becomes a node of its own."""
    parts, time = from_anthropic(record.content, TOOLS, SIGNER), parse_time(record.time)
    results = [part for part in parts if isinstance(part, ToolResult)]
    yield from (Node("tool", (result,), time) for result in results)
    if others := tuple(part for part in parts if not isinstance(part, ToolResult)):
        role = "context" if results else _ROLES[record.role]
        # Only a response needs its record again, for the signatures of its thinking.
        native = raw if role == "assistant" else None
        yield Node(role, others, time, model=record.model, usage=record.usage, native=native)
