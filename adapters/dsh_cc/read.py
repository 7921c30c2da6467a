"""Reads a transcript and its side files as nodes."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import json, structs

from dsh_cc.content import (
    blocks_in,
    blocks_of,
    content_of,
    is_prompt,
    reasoning_of,
    result_of,
    split_prompt,
    summary_of,
)
from dsh_cc.facts import Facts
from dsh_cc.records import RECORDS, Attachment, Block, CompactMetadata, Message, Record, Rendered, SubagentMeta, Tokens
from dsh_cc.tools import Tasks, action_of
from dsh_resume.ir import (
    OURS,
    Content,
    Edit,
    Head,
    Node,
    Opaque,
    Part,
    Report,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped

WRONG_SHAPE = (msgspec.DecodeError, UnicodeError, RecursionError)

_SUBAGENT = re.compile(r".*/subagents/(?:.*/)?agent-([^/]+)\.jsonl")

_META_LIMIT = 1 << 20


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    main, *side = streams
    with main.open() as file:
        facts = Facts(main.name, subagent=is_subagent(record for _, _, record in RECORDS.read(file)))
        file.seek(0)
        reader = _Reader(facts, side, main.name, report)
        for line, raw, record in RECORDS.read(file, main.name, report):
            yield from reader.take(line, raw, record)
    leaf = reader.chain.leaf
    for node in reader.unrecorded_calls(leaf):
        leaf = node.id
        yield node
    return Head(
        title=facts.title,
        session_id=facts.session_id,
        leaf=leaf,
        environment=facts.environment,
        origin=facts.origin,
        subagents=tuple(_subagents(side)),
        meta={"kind": "subagent"} if facts.subagent else None,
    )


def is_subagent(records: Iterable[Record]) -> bool:
    """Whether there are messages, and all are a subagent's."""
    found = False
    for record in records:
        if record.is_message:
            if not record.is_sidechain:
                return False
            found = True
    return found


class _Reader:
    def __init__(self, facts: Facts, side: Sequence[Stream], name: str, report: Report) -> None:
        self.chain = Chain()
        self._facts, self._name, self._report = facts, name, report
        spills = {stream.name.rpartition("/")[2]: stream.name for stream in side if "/tool-results/" in stream.name}
        self._maker = NodeMaker(spills)
        self._started: dict[str, tuple[int, Record]] = {}
        self._previous: str | None = None

    def take(self, line: int, raw: bytes, record: Record) -> list[Node]:
        self._facts.see(record)
        if not record.uuid and not record.is_message:
            if record.type == "last-prompt":
                self.chain.point(record)
            elif record.type == "call-started" and record.tool_use_id and self._facts.is_main(record):
                self._started[record.tool_use_id] = (line, record)
            return []
        try:
            nodes = self._maker.nodes(record, raw)
        except WRONG_SHAPE:
            self._report.count(SKIPPED, f"{self._name} line {line}", line=line)
            nodes = [Node("event")]  # Its links still hold the chain together.
        key = record.uuid or f"line-{line}"
        parent = (record.parent_uuid or record.logical_parent_uuid) if record.uuid else self._previous
        for node in nodes:
            node.id = key if node is nodes[-1] else f"{key}/results"
            node.parent, node.time, node.line = parent, parse_time(record.timestamp), line
            parent = node.id
            self._place(record, node)
        return nodes

    def _place(self, record: Record, node: Node) -> None:
        if not self._facts.is_main(record):
            node.thread = record.agent_id or "sidechain"
            return
        self.chain.add(record, node)
        self._facts.see_node(node)
        self._previous = node.id
        if node.role == "user" and record.type == "user":
            self._started.clear()

    def unrecorded_calls(self, parent: str | None) -> Iterator[Node]:
        """Calls of the last turn that began while their response was still streaming, and died with it."""
        reply = None
        for call_id, (line, record) in self._started.items():
            if call_id in self._maker.called or not isinstance(record.name, str) or not parent:
                continue
            call = self._maker.call(call_id, record.name, shaped(record.input, dict[str, Any]))
            key = f"started-{call_id}"
            reply = reply or key
            yield Node("assistant", (call,), parse_time(record.timestamp), key, parent, reply, line=line)
            parent = key


def _subagents(side: Sequence[Stream]) -> Iterator[Subagent]:
    by_name = {stream.name: stream for stream in side}
    for name in by_name:
        if match := _SUBAGENT.fullmatch(name):
            meta = None
            if stream := by_name.get(name.removesuffix(".jsonl") + ".meta.json"):
                with stream.open() as file:
                    meta = shaped(msgspec.Raw(file.read(_META_LIMIT)), SubagentMeta)
            yield Subagent(match[1], name, meta.tool_use_id if meta else None)


class Chain:
    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._results: set[str] = set()
        self._last: str | None = None
        self._pointer: Record | None = None
        self._grew_since_pointer = False
        self._keeps: tuple[str, ...] = ()

    def point(self, record: Record) -> None:
        """Take a `last-prompt` record."""
        if record.leaf_uuid or record.explicit:
            self._pointer, self._grew_since_pointer = record, False

    def add(self, record: Record, node: Node) -> None:
        """Take a node of the main thread. A compaction is given what its boundary preserves."""
        repeated = node.id in self._parents
        self._parents.setdefault(node.id, node.parent)
        if record.subtype == "compact_boundary":
            self._pointer, self._keeps = None, self._preserved(record)
        elif node.role == "compaction":
            node.keeps, self._keeps = self._keeps, ()
        elif node.role == "tool":
            self._results.add(node.id)
        if record.type in ("user", "assistant", "attachment", "system") and not repeated:
            self._last, self._grew_since_pointer = node.id, True

    @property
    def leaf(self) -> str | None:
        """The last record, unless the pointer names another branch. After a kill the pointer merely lags."""
        if self._pointer is None:
            return self._last
        pointed = self._pointer.leaf_uuid or ""
        if self._pointer.explicit and not self._grew_since_pointer and (not pointed or pointed in self._parents):
            return pointed
        if pointed not in self._parents:
            return self._last
        ancestors = list(self._ancestors(self._last))
        # The results of parallel calls hang beside the chain, and are no branch.
        fork = self._parents[pointed] if pointed in self._results else pointed
        broken = self._parents[ancestors[-1]] is not None if ancestors else False
        return self._last if broken or fork in ancestors else pointed

    def _ancestors(self, key: str | None) -> Iterator[str]:
        seen = set()
        while key is not None and key in self._parents and key not in seen:
            yield key
            seen.add(key)
            key = self._parents[key]

    def _preserved(self, boundary: Record) -> tuple[str, ...]:
        metadata = shaped(boundary.compact_metadata, CompactMetadata) or CompactMetadata()
        if metadata.preserved_messages:
            return metadata.preserved_messages.uuids
        if segment := metadata.preserved_segment:
            ancestors = list(self._ancestors(segment.tail_uuid))
            if segment.head_uuid in ancestors:
                return tuple(ancestors[ancestors.index(segment.head_uuid) :: -1])
        return ()


_SYNTHETIC = "<synthetic>"

_FILLERS = ("No response requested.", "(no content)")

_PERMISSIONS = ("command_permissions", "hook_permission_decision", "auto_mode", "auto_mode_exit")

_decode_message = json.Decoder(Message).decode

_decode_attachment = json.Decoder(Attachment).decode

_decode_rendered = json.Decoder(list[Rendered] | None).decode


class NodeMaker:
    """Takes the records of one file in order. The nodes have no links yet."""

    def __init__(self, spills: Mapping[str, str]) -> None:
        self.called: set[str] = set()
        self._spills = spills
        self._edits: set[str] = set()
        self._counted: dict[str, Usage] = {}
        self._tasks = Tasks()

    def nodes(self, record: Record, raw: bytes | None = None) -> list[Node]:
        """One node, or two for a line with both results and text. Raises `msgspec.DecodeError` for a wrong shape."""
        if record.type == "assistant":
            return [self._reply(record, raw)]
        if record.type == "user":
            return self._user_side(record, raw)
        if record.type == "attachment":
            return [_attachment(record, raw)]
        if record.type != "system" or record.subtype == "compact_boundary":
            return [Node("event")]  # Progress is not worth writing back, and the writer makes its own boundaries.
        if record.subtype == "local_command":
            return [Node("context", _injected(blocks_in(record.content)), native=raw)]
        return [Node("event", native=raw)]

    def call(self, call_id: str, name: str, given: object) -> ToolCall:
        arguments = given if isinstance(given, dict | str) else {} if given is None else json.encode(given).decode()
        call = ToolCall(call_id, name, arguments, action_of(name, arguments))
        self.called.add(call_id)
        if isinstance(call.action, Edit):
            self._edits.add(call_id)
        plan = self._tasks.plan_after(call)
        return call if plan is None else structs.replace(call, action=plan)

    def _reply(self, record: Record, raw: bytes | None) -> Node:
        message = _decode_message(record.message)
        parts = tuple(self._said(block, literal=bool(record.dsh_role)) for block in blocks_of(message.content))
        if record.is_api_error_message:
            return Node("event", error=text_of(parts) or "API error", native=raw)
        model = None if message.model == _SYNTHETIC else message.model
        node = Node("assistant", parts, reply=message.id or None, model=model, native=raw)
        # Each line of a response repeats its usage. In many releases only the last line has the whole output.
        key = message.id or record.uuid or ""
        if model and message.usage and (usage := _usage(message.usage)) != self._counted.get(key):
            node.usage = self._counted[key] = usage
        return node

    def _said(self, block: Block, *, literal: bool) -> Part:
        if block.type == "tool_use":
            return self.call(block.id, block.name, block.input)
        if block.type in ("thinking", "redacted_thinking"):
            return reasoning_of(block)
        if block.text in _FILLERS and not literal:
            return Text(block.text, injected=True)
        return content_of(block)

    def _user_side(self, record: Record, raw: bytes | None) -> list[Node]:
        blocks = blocks_of(_decode_message(record.message).content)
        results = tuple(self._result(block, record) for block in blocks if block.type == "tool_result")
        others = [block for block in blocks if block.type != "tool_result"]
        if not results:
            return [_message(record, others, raw)]
        if others:
            return [Node("tool", results), _message(record, others, None)]
        # The provider refuses a reference to a tool that the new session lacks, so such a record is not reused.
        refers = any(_is_reference(part) for result in results for part in result.content)
        return [Node("tool", results, native=None if refers else raw)]

    def _result(self, block: Block, record: Record) -> ToolResult:
        result = result_of(block, record, self._spills, is_edit=block.tool_use_id in self._edits)
        self._tasks.settle(result)
        return result


def _is_reference(part: Content) -> bool:
    return isinstance(part, Opaque) and part.kind == "tool_reference"


def _message(record: Record, blocks: list[Block], raw: bytes | None) -> Node:
    if record.is_compact_summary:
        return Node("compaction", tuple(part for block in blocks for part in summary_of(block)), native=raw)
    if record.dsh_role or (blocks and blocks[-1].text.startswith(OURS)):
        return Node("user" if record.dsh_role == "user" else "context", tuple(map(content_of, blocks)), native=raw)
    if record.is_meta:
        return Node("context", _injected(blocks), native=raw)
    parts = tuple(_split(blocks))
    return Node("user" if is_prompt(parts) else "context", parts, native=raw)


def _attachment(record: Record, raw: bytes | None) -> Node:
    attachment = _decode_attachment(record.attachment)
    if attachment.type in _PERMISSIONS:
        return Node("event")
    if attachment.type == "prompt_snapshot":
        return Node("event", meta={"kind": "system-prompt"}, native=raw)
    if attachment.type == "queued_command" and not attachment.is_meta:
        # A prompt that was typed while the agent was busy is in the chain only here.
        parts = tuple(_split(blocks_in(attachment.prompt)))
        typed = attachment.command_mode in (None, "prompt") and is_prompt(parts)
        return Node("user" if typed else "context", parts, native=raw)
    blocks = [block for rendered in _decode_rendered(record.rendered) or () for block in blocks_of(rendered.content)]
    return Node("context" if blocks else "event", _injected(blocks), native=raw)


def _split(blocks: list[Block]) -> Iterator[Content]:
    for block in blocks:
        if block.type == "text":
            yield from split_prompt(block.text)
        else:
            yield content_of(block)


def _injected(blocks: list[Block]) -> tuple[Content, ...]:
    return tuple(Text(block.text, injected=True) if block.type == "text" else content_of(block) for block in blocks)


def _usage(tokens: Tokens) -> Usage:
    return Usage(
        tokens.input_tokens or 0,
        tokens.output_tokens or 0,
        tokens.cache_read_input_tokens or 0,
        tokens.cache_creation_input_tokens or 0,
    )
