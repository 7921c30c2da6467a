"""A list of messages that is edited over time, as a tree that only grows."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct, msgpack

from dsh_resume.ir import Report, Tally
from dsh_resume.sdk import parse_time
from dsh_synapse.messages import Channel, Message, calls_of, message_of, overwritten, section
from dsh_synapse.records import (
    EXT,
    FORMAT,
    MALFORMED,
    SNAPSHOT,
    Checkpoint,
    Record,
    Row,
    Unsupported,
    Write,
    instance,
    payload,
)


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
        try:
            encoded = msgpack.encode(said)
        except OverflowError:  # An exported thread is JSON, whose integers have no limit.
            encoded = ascii(said).encode()
        link.id, self.tip = hashlib.sha256(encoded).hexdigest()[:16], link
        if link.id not in self._seen:
            self._seen.add(link.id)
            yield link


def _essence(message: Message) -> list[object]:
    calls = [[call["id"], call.get("name"), call.get("args")] for call in calls_of(message)]
    return [message["type"], message.get("content"), message.get("tool_call_id"), calls]


DAMAGED = Tally(
    "record-skipped",
    "loss",
    "1 damaged value could not be read (checkpoint {which}).",
    "{n} damaged values could not be read (checkpoints {which}).",
)

PARENT_MISSING = Tally(
    "checkpoint-missing",
    "loss",
    "Checkpoint {which} is missing, and with it any messages that it added.",
    "{n} checkpoints are missing ({which}), and with them any messages that they added.",
)

RESCUED = Tally(
    "pending-rescued",
    "info",
    "1 message that no checkpoint had taken in yet is part of the conversation.",
    "{n} messages that no checkpoint had taken in yet are part of the conversation.",
)

SUMMARY_CHANNEL = "_summarization_event"

BRANCH_TO = "branch:to:"


class _Step(NamedTuple):
    """A checkpoint that was replayed. `values` lacks the messages, which `tip` leads to."""

    id: str
    time: datetime | None
    values: dict[str, Any]
    tip: Link | None
    writes: list[Write]


class Replay:
    """`links` yields each message when it first appears. After that, the attributes describe the head."""

    def __init__(self, report: Report) -> None:
        self.tree = Tree()
        self.status: dict[str, str] = {}
        self.messages: list[Message] = []
        self.pending: list[Write] = []
        self._report = report
        self._channel = Channel()
        self._steps: dict[str, _Step] = {}
        self._last: _Step | None = None

    def links(self, records: Iterable[Record]) -> Iterator[Link]:
        for record in records:
            if isinstance(record, Checkpoint):
                yield from self._checkpoint(record)
            elif step := self._steps.get(record.checkpoint_id, self._last):  # A lost checkpoint's writes still count.
                step.writes.append(record)
        if self._steps:
            yield from self._finish(self._steps[max(self._steps)])

    def _checkpoint(self, record: Checkpoint) -> Iterator[Link]:
        content = self._content(record)
        if not isinstance(content, dict) or "v" not in content:
            self._report.count(DAMAGED, record.checkpoint_id)
            content = {"v": FORMAT, "channel_values": self._last.values if self._last else {}}
        if content["v"] != FORMAT:
            raise Unsupported(
                f"Checkpoint {record.checkpoint_id} has format {content['v']!r}, and dsh reads only format {FORMAT}.",
                hint="If the application is newer than dsh, upgrade dsh; if it is older, upgrade its LangGraph.",
            )
        values, time = dict(section(content, "channel_values")), parse_time(content.get("ts"))
        parent = self._steps.get(record.parent_checkpoint_id or "")
        if parent is None and record.parent_checkpoint_id and "messages" not in values:
            self._report.count(PARENT_MISSING, record.parent_checkpoint_id)
            parent = self._last
        self._go_to(parent)
        if parent:
            yield from self._errors(parent)
        began = time
        if "messages" in values:
            self._channel.reset(self._messages(_whole_list(values.pop("messages"), record), record))
        elif parent:
            self._apply(parent)
            began = parent.time
        yield from self.tree.grow(self._channel.messages, _summary(values), began)
        self._last = self._steps[record.checkpoint_id] = _Step(record.checkpoint_id, time, values, self.tree.tip, [])

    def _go_to(self, step: _Step | None) -> None:
        if step is not self._last:
            self._channel.reset(self.tree.go_to(step.tip if step else None))

    def _finish(self, head: _Step) -> Iterator[Link]:
        """Work that was finished when the process stopped lies in the head's writes, and a prompt in its input."""
        self._go_to(head)
        settled = len(self._channel.messages)
        due = _due(head.values)
        state = _state(head, self._channel.messages, due)
        self.status = {"checkpoint": head.id, "state": state, "next": " ".join(due)}
        yield from self._errors(head)
        if not self._apply(head) and (prompt := section(head.values, "__start__").get("messages")):
            self._update(prompt, Row(checkpoint_id=head.id, type="msgpack"))
        self.messages, self.pending = self._channel.messages, head.writes
        self._report.count(RESCUED, n=max(0, len(self._channel.messages) - settled))
        yield from self.tree.grow(self._channel.messages, _summary(head.values), head.time)

    def _errors(self, step: _Step) -> Iterator[Link]:
        for write in step.writes:
            if write.channel == "__error__" and write.type == "msgpack":
                yield from self.tree.fail(str(self._content(write)), step.time)

    def _apply(self, step: _Step) -> bool:
        writes = [write for write in step.writes if write.channel == "messages"]
        for write in sorted(writes, key=lambda write: (write.task_path, write.task_id, write.idx)):
            self._update(self._content(write), write)
        return bool(writes)

    def _update(self, update: object, row: Row) -> None:
        if (whole := overwritten(update)) is not None:
            self._channel.reset(self._messages(whole, row))
        else:
            for message in self._messages(update if isinstance(update, list) else [update], row):
                self._channel.add(message)

    def _messages(self, values: list[Any], row: Row) -> list[Message]:
        messages = [message for value in values if (message := message_of(value))]
        self._report.count(DAMAGED, row.checkpoint_id, n=len(values) - len(messages))
        return messages

    @staticmethod
    def _content(row: Row) -> Any:
        try:
            return row.content()
        except MALFORMED:
            return None


def _whole_list(value: object, row: Row) -> list[Any]:
    messages = value if isinstance(value, list) else payload(value, SNAPSHOT)
    if not isinstance(messages, list):
        form = f"ext type {value[EXT]}" if isinstance(value, dict) and EXT in value else type(value).__name__
        raise Unsupported(
            f"Checkpoint {row.checkpoint_id} keeps its messages in a form that dsh does not know ({form}).",
            hint="dsh reads a `messages` channel that is a list or a delta channel. A newer dsh may read more.",
        )
    return messages


def _summary(values: dict[str, Any]) -> Summary | None:
    event = section(values, SUMMARY_CHANNEL)
    cutoff, message = event.get("cutoff_index"), message_of(event.get("summary_message"))
    return Summary(max(cutoff, 0), message) if message and isinstance(cutoff, int) else None


def _due(values: dict[str, Any]) -> list[str]:
    """The nodes of the graph that would run next."""
    tasks, nodes = values.get("__pregel_tasks"), []
    for task in tasks if isinstance(tasks, list) else ():
        match instance(task):
            case (_, [str(node), *_]):
                nodes.append(node)
    nodes += (key.removeprefix(BRANCH_TO) for key in map(str, values) if key.startswith(BRANCH_TO))
    return nodes + ["__start__"] * ("__start__" in values)


def _state(head: _Step, messages: list[Message], due: list[str]) -> str:
    """How the last turn ended. One that is still running looks like one that crashed."""
    pending = {write.channel for write in head.writes}
    answered = {str(message.get("tool_call_id")) for message in messages}
    open_calls = any(call["id"] not in answered for message in messages for call in calls_of(message))
    sealed = messages and section(messages[-1], "additional_kwargs").get("synapse_cancel_boundary")
    if "__interrupt__" in pending:
        return "approval"
    if "__error__" in pending:
        return "failed"
    if open_calls or head.values.get("__pregel_tasks"):
        return "crashed-in-tool"
    if sealed and "__start__" not in due:
        return "sealed"
    return "crashed-in-turn" if due or pending else "idle"
