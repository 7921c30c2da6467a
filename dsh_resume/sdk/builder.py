"""Builds a session from records that add, replace, remove and reorder messages by their ids."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import structs

from dsh_resume.ir import Environment, Head, Log, Node, Origin, Report, Subagent
from dsh_resume.sdk.accounting import mark_bookkeeping, mark_unknown
from dsh_resume.sdk.jsonl import Lines
from dsh_resume.sdk.types import Stream
from dsh_resume.sdk.values import title_from

__all__ = ["SessionBuilder"]

T = TypeVar("T")


class SessionBuilder:
    """Replays a session's records, and then yields its nodes with their ids, links and lines.

    A *message* is what the agent knows by one id, and may be several nodes. One that leaves the live branch stays as a
    dead branch. A record is accounted for if it changes the messages, or is passed to `ignore`. Any other is a loss.

    Set the attributes that the session records. `raw` and `line` are those of the current record.
    """

    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self.session_id = self.title = ""
        self.cwd: str | None = None
        self.model: str | None = None
        self.agent_version: str | None = None
        self.origin: Origin | None = None
        self.subagents: list[Subagent] = []
        self.meta: dict[str, str] = {}
        self.raw, self.line = b"", 0
        self._main, self._stream, self._report = streams[0], streams[0].name, report
        self._log = Log()  # It has every version of every node, and moves their bodies out of memory.
        self._messages: dict[str, range] = {}  # The indexes in the log of each message's newest version.
        self._live: dict[str, None] = {}
        self._dead: dict[str, str | None] = {}  # Each with the message that it followed.

    def records(self, lines: Lines[T], stream: Stream | None = None) -> Iterator[T]:
        """Yield the records of a stream, by default the main one. Each is the current record until the next."""
        stream = stream or self._main
        self._stream = stream.name
        with stream.open() as file:
            for line, raw, record in lines.read(file, stream.name, self._report):
                self.line, self.raw = line, raw
                yield record

    @property
    def ids(self) -> list[str]:
        """The ids of the messages on the live branch, in order."""
        return list(self._live)

    def get(self, message_id: str) -> list[Node]:
        """Return the nodes of a message as they were put, or none if there is no such message."""
        return [self._log[index] for index in self._messages.get(message_id, ())]

    def put(self, message_id: str, *nodes: Node) -> None:
        """Replace the message with this id where it is, or else add it at the end of the live branch.

        The first node gets the id. A compaction's `keeps` and an event's `amends` name messages. A node without a
        `line` gets that of the current record. Without nodes, the message only holds its place.
        """
        start = len(self._log)
        for node in nodes:
            if node.line is None and self.line:
                stream = None if self._stream == self._main.name else self._stream
                node = structs.replace(node, line=self.line, stream=stream)
            self._log.append(node)
        self._messages[message_id] = range(start, len(self._log))
        self._live[message_id] = None
        self._dead.pop(message_id, None)
        if any(node.role != "event" for node in nodes):
            self.ignore()

    def add(self, *nodes: Node) -> str:
        """Put a message that has no id of its own at the end, and return the id that it gets."""
        message_id = f"#{len(self._messages) + 1}"
        self.put(message_id, *nodes)
        return message_id

    def rewind(self, message_id: str) -> None:
        """Take a message, and all after it, off the live branch. An id that is not on it changes nothing."""
        while message_id in self._live:
            last, _ = self._live.popitem()
            self._dead[last] = next(reversed(self._live), None)
        self.ignore()

    def remove(self, message_ids: Iterable[str]) -> None:
        """Take messages off the live branch, as `arrange` does those that it is not given."""
        removed = set(message_ids)
        self.arrange(message_id for message_id in self._live if message_id not in removed)

    def arrange(self, message_ids: Iterable[str]) -> None:
        """Make these messages, in this order, the live branch. Unknown ids are passed over.

        What lies before a compaction among them stays where it is: it is history, and not abandoned.
        """
        listed = dict.fromkeys(message_id for message_id in message_ids if message_id in self._messages)
        before = self.ids
        compactions = (at for at, old in enumerate(before) if old in listed and self._is_compaction(old))
        self._live = dict.fromkeys(before[: max(compactions, default=0)]) | listed
        for previous, message_id in zip([None, *before], before, strict=False):
            if message_id not in self._live:
                self._dead[message_id] = previous
        for message_id in listed:
            self._dead.pop(message_id, None)
        self.ignore()

    def ignore(self) -> None:
        """Say that the current record holds nothing more of the conversation."""
        mark_bookkeeping(self._report, self._stream, self.line)

    def unknown(self, record_type: str) -> None:
        """Say that the current record, or a part of it, is not understood."""
        mark_unknown(self._report, self._stream, self.line, record_type)

    def finish(self) -> Generator[Node, None, Head]:
        """Yield the nodes, each after its parent, and return the head. The title defaults to the first prompt."""
        ends: dict[str | None, str | None] = {None: None}  # The id of the last node up to and including each message.
        prompt, model = "", None
        for message_id, previous in self._in_order():
            parent = ends[previous]
            for node, node_id in zip(self.get(message_id), self._node_ids(message_id), strict=True):
                keeps = tuple(kept for message in node.keeps for kept in self._node_ids(message))
                # Two neighbouring messages are two responses, unless the reader says otherwise.
                reply = node.reply or (message_id if node.role == "assistant" else None)
                yield structs.replace(node, id=node_id, parent=parent, keeps=keeps, reply=reply)
                parent = node_id
                if message_id in self._live:
                    prompt = prompt or (node.text.strip() if node.role == "user" else "")
                    model = node.model or model
            ends[message_id] = parent
        return Head(
            title=self.title or title_from(prompt),
            session_id=self.session_id,
            leaf=ends[next(reversed(self._live), None)] or "",
            environment=Environment(self.cwd, agent_version=self.agent_version, model=self.model or model),
            origin=self.origin,
            subagents=tuple(self.subagents),
            meta=self.meta or None,
        )

    def _node_ids(self, message_id: str) -> list[str]:
        count = len(self._messages.get(message_id, ()))
        return [f"{message_id}/{number}" if number else message_id for number in range(count)]

    def _is_compaction(self, message_id: str) -> bool:
        return any(self._log.outline[index].role == "compaction" for index in self._messages[message_id])

    def _in_order(self) -> Iterator[tuple[str, str | None]]:
        """Yield each message with the one that it follows. A dead branch comes before what took its place."""
        children: dict[str | None, list[str]] = {}
        for message_id in self._messages:
            if message_id in self._dead:
                children.setdefault(self._dead[message_id], []).append(message_id)
        for previous, message_id in zip([None, *self._live], self._live, strict=False):
            children.setdefault(previous, []).append(message_id)
        pending: list[tuple[str, str | None]] = [(child, None) for child in reversed(children.get(None, []))]
        while pending:
            yield (pair := pending.pop())
            pending += ((child, pair[0]) for child in reversed(children.get(pair[0], [])))
