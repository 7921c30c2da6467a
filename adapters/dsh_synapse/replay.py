"""Replays a thread's checkpoints and writes, and turns its list of messages, which is edited over time, into a tree."""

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

_DAMAGED = Tally(
    "record-skipped",
    "loss",
    "1 damaged value could not be read (checkpoint {which}).",
    "{n} damaged values could not be read (checkpoints {which}).",
)

_PARENT_MISSING = Tally(
    "checkpoint-missing",
    "loss",
    "Checkpoint {which} is missing, and with it any messages that it added.",
    "{n} checkpoints are missing ({which}), and with them any messages that they added.",
)

_PENDING_RECOVERED = Tally(
    "pending-rescued",
    "info",
    "1 message that no checkpoint had taken in yet is part of the conversation.",
    "{n} messages that no checkpoint had taken in yet are part of the conversation.",
)

SUMMARY_CHANNEL = "_summarization_event"
BRANCH_TO = "branch:to:"


class Summary(NamedTuple):
    """A compaction: the model is sent `message` in place of the first `cutoff` messages."""

    cutoff: int
    message: Message


class TreeNode(Struct, gc=False):
    """A message, summary or error in the tree. `summary` is the one that is in force from here on."""

    kind: Literal["message", "summary", "error"]
    id: str
    parent: "TreeNode | None"
    message: Message
    time: datetime | None
    summary: Summary | None
    keeps: tuple[str, ...] = ()


class _Step(NamedTuple):
    """A checkpoint that was replayed. `values` lacks the messages, which `tip` leads to."""

    id: str
    time: datetime | None
    values: dict[str, Any]
    tip: TreeNode | None
    writes: list[Write]


class Replay:
    """Replays the rows of a thread. Once `nodes` is exhausted, the attributes describe the head."""

    def __init__(self, report: Report) -> None:
        self.tree = Tree()
        self.status: dict[str, str] = {}
        self.messages: list[Message] = []
        self.pending: list[Write] = []
        self._report = report
        self._channel = Channel()
        self._steps: dict[str, _Step] = {}
        self._last: _Step | None = None
        self._any_readable = False
        self._unsupported: Unsupported | None = None

    def nodes(self, records: Iterable[Record]) -> Iterator[TreeNode]:
        """Yield each message, summary and error when it first appears."""
        for record in records:
            if isinstance(record, Checkpoint):
                yield from self._checkpoint(record)
            elif step := self._steps.get(record.checkpoint_id, self._last):  # A lost checkpoint's writes still count.
                step.writes.append(record)
            elif record.channel == "messages":
                self._report.count(_PARENT_MISSING, record.checkpoint_id)
        if self._unsupported and not self._any_readable:
            raise self._unsupported
        if self._steps:
            yield from self._finish(self._steps[max(self._steps)])

    def _checkpoint(self, record: Checkpoint) -> Iterator[TreeNode]:
        content = self._content(record)
        if not isinstance(content, dict) or "v" not in content or (content["v"] == FORMAT and not _has_values(content)):
            self._report.count(_DAMAGED, record.checkpoint_id)
            content = {"v": FORMAT, "channel_values": self._last.values if self._last else {}}
        if content["v"] != FORMAT:
            raise Unsupported(
                f"Checkpoint {record.checkpoint_id} has format {content['v']!r}, and dsh reads only format {FORMAT}.",
                hint="If the application is newer than dsh, upgrade dsh; if it is older, upgrade its LangGraph.",
            )
        values, time = dict(section(content, "channel_values")), parse_time(content.get("ts"))
        parent = self._steps.get(record.parent_checkpoint_id or "")
        has_parent = record.parent_checkpoint_id or (self._last and record.metadata.get("source") == "loop")
        if parent is None and "messages" not in values and has_parent:
            self._report.count(_PARENT_MISSING, record.parent_checkpoint_id or f"before {record.checkpoint_id}")
            parent = self._last
        if values.get(SUMMARY_CHANNEL) and not _summary(values):
            self._report.count(_DAMAGED, record.checkpoint_id)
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

    def _finish(self, head: _Step) -> Iterator[TreeNode]:
        """Record the head's state, and yield the messages that no checkpoint has taken in.

        Work that was finished when the process stopped is in the head's writes, and a new prompt is in its input.
        """
        self._go_to(head)
        checkpointed = len(self._channel.messages)
        due = _due(head.values)
        state = _state(head, self._channel.messages, due)
        self.status = {"checkpoint": head.id, "state": state, "next": " ".join(due)}
        yield from self._errors(head)
        had_writes = self._apply(head)
        prompt = section(head.values, "__start__").get("messages")
        if prompt and not had_writes:
            self._update(prompt, Row(checkpoint_id=head.id, type="msgpack"))
        self.messages, self.pending = self._channel.messages, head.writes
        self._report.count(_PENDING_RECOVERED, n=max(0, len(self._channel.messages) - checkpointed))
        yield from self.tree.grow(self._channel.messages, _summary(head.values), head.time)

    def _errors(self, step: _Step) -> Iterator[TreeNode]:
        for write in step.writes:
            if write.channel == "__error__" and write.type == "msgpack":
                yield from self.tree.fail(str(self._content(write)), step.time)

    def _apply(self, step: _Step) -> bool:
        """Apply a step's writes to the messages in LangGraph's order, and return whether there were any."""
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
        self._report.count(_DAMAGED, row.checkpoint_id, n=len(values) - sum(map(_has_content, messages)))
        return messages

    def _content(self, row: Row) -> Any:
        """Return a row's value, or `None` if it is damaged or has an unknown serializer. Pickle is refused."""
        try:
            content = row.content()
        except MALFORMED:
            return None
        except Unsupported as error:
            if row.type == "pickle":
                raise
            self._unsupported = self._unsupported or error
            return None
        self._any_readable = True
        return content


class Tree:
    """A tree of messages that only grows: an edit starts a branch.

    A node's id is a digest of the conversation up to it, since messages may lack ids or repeat them.
    """

    def __init__(self) -> None:
        self.tip: TreeNode | None = None
        self._path: list[TreeNode] = []
        self._messages: list[Message] = []
        self._seen: set[str] = set()

    def go_to(self, tip: TreeNode | None) -> list[Message]:
        """Move the tip to a node, and return the messages that lead to it."""
        self.tip, self._path = tip, []
        while tip:
            if tip.kind == "message":
                self._path.append(tip)
            tip = tip.parent
        self._path.reverse()
        self._messages = [node.message for node in self._path]
        return self._messages

    def grow(self, messages: list[Message], summary: Summary | None, time: datetime | None) -> Iterator[TreeNode]:
        """Move the tip to this state of the messages, and yield the nodes that are new."""
        self._rewind_to_shared(messages)
        while summary is None and self.tip and self.tip.summary:
            self.go_to(self.tip.parent)
        for index in range(len(self._path), len(messages) + 1):
            if summary and index >= min(summary.cutoff, len(messages)) and summary != self._summary_in_force():
                keeps = tuple(node.id for node in self._path[summary.cutoff :])
                yield from self._add(TreeNode("summary", "", self.tip, summary.message, time, summary, keeps))
            if index < len(messages):
                node = TreeNode("message", "", self.tip, messages[index], time, self._summary_in_force())
                self._path.append(node)
                self._messages.append(node.message)
                yield from self._add(node)

    def fail(self, error: str, time: datetime | None) -> Iterator[TreeNode]:
        """Add an error at the tip, and yield its node if it is new."""
        message = {"type": "error", "content": error}
        return self._add(TreeNode("error", "", self.tip, message, time, self._summary_in_force()))

    def _summary_in_force(self) -> Summary | None:
        return self.tip.summary if self.tip else None

    def _rewind_to_shared(self, messages: list[Message]) -> None:
        """Move the tip back to the end of what the current path shares with `messages`."""
        if messages[: len(self._messages)] == self._messages:
            return
        for index, node in enumerate(self._path):
            if index == len(messages) or _identity_of(node.message) != _identity_of(messages[index]):
                self.go_to(node.parent)
                return
            node.message = self._messages[index] = messages[index]  # Only its id or metadata may differ.

    def _add(self, node: TreeNode) -> Iterator[TreeNode]:
        """Give a node its id, make it the tip, and yield it if it is new."""
        identity = [node.parent.id if node.parent else "", node.kind, node.keeps, _identity_of(node.message)]
        try:
            encoded = msgpack.encode(identity)
        except OverflowError:  # An exported thread is JSON, whose integers have no limit.
            encoded = ascii(identity).encode()
        node.id = hashlib.sha256(encoded).hexdigest()[:16]
        self.tip = node
        if node.id not in self._seen:
            self._seen.add(node.id)
            yield node


def _identity_of(message: Message) -> list[object]:
    """Return the fields that make two messages the same."""
    calls = [[call["id"], call.get("name"), call.get("args")] for call in calls_of(message)]
    return [message["type"], message.get("content"), message.get("tool_call_id"), calls]


def _has_values(checkpoint: dict[str, Any]) -> bool:
    return isinstance(checkpoint.get("channel_values"), dict)


def _has_content(message: Message) -> bool:
    """Return whether a message has the field for its content, which only a removal or a bare call can do without."""
    return "content" in message or message["type"] == "remove" or bool(message.get("tool_calls"))


def _whole_list(value: object, row: Row) -> list[Any]:
    """Return the messages that a checkpoint holds in full."""
    messages = value if isinstance(value, list) else payload(value, SNAPSHOT)
    if not isinstance(messages, list):
        form = f"ext type {value[EXT]}" if isinstance(value, dict) and EXT in value else type(value).__name__
        raise Unsupported(
            f"Checkpoint {row.checkpoint_id} stores its messages in a form that dsh does not know ({form}).",
            hint="dsh reads a `messages` channel that is a list or a delta channel. A newer dsh may read more.",
        )
    return messages


def _summary(values: dict[str, Any]) -> Summary | None:
    event = section(values, SUMMARY_CHANNEL)
    cutoff, message = event.get("cutoff_index"), message_of(event.get("summary_message"))
    return Summary(max(cutoff, 0), message) if message and isinstance(cutoff, int) else None


def _due(values: dict[str, Any]) -> list[str]:
    """Return the nodes of the graph that would run next."""
    tasks, nodes = values.get("__pregel_tasks"), []
    for task in tasks if isinstance(tasks, list) else ():
        match instance(task):
            case (_, [str(node), *_]):
                nodes.append(node)
    nodes += (key.removeprefix(BRANCH_TO) for key in map(str, values) if key.startswith(BRANCH_TO))
    if "__start__" in values:
        nodes.append("__start__")
    return nodes


def _state(head: _Step, messages: list[Message], due: list[str]) -> str:
    """Return how the last turn ended. One that is still running looks like one that crashed."""
    pending = {write.channel for write in head.writes}
    answered = {str(message.get("tool_call_id")) for message in messages}
    has_open_calls = any(call["id"] not in answered for message in messages for call in calls_of(message))
    closed = messages and section(messages[-1], "additional_kwargs").get("synapse_cancel_boundary")
    if "__interrupt__" in pending:
        return "approval"
    if "__error__" in pending:
        return "failed"
    if has_open_calls or head.values.get("__pregel_tasks"):
        return "crashed-in-tool"
    if closed and "__start__" not in due:
        return "sealed"
    return "crashed-in-turn" if due or pending else "idle"
