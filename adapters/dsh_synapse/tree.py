"""A list of messages that is edited over time, as a tree that only grows."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from dsh_synapse.messages import Message, calls_of


class Summary(NamedTuple):
    """The model is sent `message` in place of the first `cutoff` messages."""

    cutoff: int
    message: Message


class Link(Struct, gc=False):
    """`summary` is the one in force from here on."""

    kind: Literal["message", "summary", "error"]
    id: str
    parent: "Link | None"
    message: Message
    time: datetime | None
    summary: Summary | None
    keeps: tuple[str, ...] = ()


class Tree:
    """An edit starts a branch. An id depends on what was said up to there, since messages may lack or repeat theirs."""

    def __init__(self) -> None:
        self.tip: Link | None = None
        self._path: list[Link] = []
        self._messages: list[Message] = []
        self._seen: set[str] = set()

    def go_to(self, tip: Link | None) -> list[Message]:
        self.tip, self._path = tip, []
        while tip:
            if tip.kind == "message":
                self._path.append(tip)
            tip = tip.parent
        self._path.reverse()
        self._messages = [link.message for link in self._path]
        return self._messages

    def grow(self, messages: list[Message], summary: Summary | None, time: datetime | None) -> Iterator[Link]:
        """Make the tip stand for this state, and yield the links that are new."""
        self._keep_shared(messages)
        while summary is None and self.tip and self.tip.summary:
            self.go_to(self.tip.parent)
        for at in range(len(self._path), len(messages) + 1):
            if summary and at >= min(summary.cutoff, len(messages)) and summary != self._in_force():
                keeps = tuple(link.id for link in self._path[summary.cutoff :])
                yield from self._add(Link("summary", "", self.tip, summary.message, time, summary, keeps))
            if at < len(messages):
                link = Link("message", "", self.tip, messages[at], time, self._in_force())
                self._path.append(link)
                self._messages.append(link.message)
                yield from self._add(link)

    def fail(self, error: str, time: datetime | None) -> Iterator[Link]:
        return self._add(Link("error", "", self.tip, {"type": "error", "content": error}, time, self._in_force()))

    def _in_force(self) -> Summary | None:
        return self.tip.summary if self.tip else None

    def _keep_shared(self, messages: list[Message]) -> None:
        if messages[: len(self._messages)] == self._messages:
            return
        for at, link in enumerate(self._path):
            if at == len(messages) or _essence(link.message) != _essence(messages[at]):
                self.go_to(link.parent)
                return
            link.message = self._messages[at] = messages[at]

    def _add(self, link: Link) -> Iterator[Link]:
        said = [link.parent.id if link.parent else "", link.kind, link.keeps, _essence(link.message)]
        link.id, self.tip = hashlib.sha256(msgpack.encode(said)).hexdigest()[:16], link
        if link.id not in self._seen:
            self._seen.add(link.id)
            yield link


def _essence(message: Message) -> list[object]:
    calls = [[call["id"], call.get("name"), call.get("args")] for call in calls_of(message)]
    return [message["type"], message.get("content"), message.get("tool_call_id"), calls]
