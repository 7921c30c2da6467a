"""Reads a transcript and its side files as nodes, and finds the live branch, the title and the id."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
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
    summary_parts,
)
from dsh_cc.records import RECORDS, Attachment, Block, CompactMetadata, Message, Record, Rendered, SubagentMeta, Tokens
from dsh_cc.tools import Tasks, action_of
from dsh_resume.ir import (
    OURS,
    Content,
    Edit,
    Environment,
    Git,
    Head,
    Node,
    Opaque,
    Origin,
    Part,
    Report,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped, title_from

WRONG_SHAPE = (msgspec.DecodeError, UnicodeError, RecursionError)
_SUBAGENT = re.compile(r".*/subagents/(?:.*/)?agent-([^/]+)\.jsonl")
_META_LIMIT = 1 << 20
_SYNTHETIC = "<synthetic>"
_FILLERS = ("No response requested.", "(no content)")
_PERMISSIONS = ("command_permissions", "hook_permission_decision", "auto_mode", "auto_mode_exit")
_decode_message = json.Decoder(Message).decode
_decode_attachment = json.Decoder(Attachment).decode
_decode_rendered = json.Decoder(list[Rendered] | None).decode
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class SessionMetadata:
    """Gathers what the records say of the session as a whole: its id, its title and where it ran.

    `subagent` says that the file holds nothing but a subagent's transcript.
    """

    def __init__(self, file_name: str, *, subagent: bool) -> None:
        self.subagent = subagent
        self.origin: Origin | None = None
        self.cwd: str | None = None
        self.prompt = ""
        self._stem = PurePosixPath(file_name).stem
        self._recorded_id: str | None = None
        self._custom_title = self._ai_title = ""
        self._summaries: dict[str, str] = {}
        self._branch: str | None = None
        self._version: str | None = None
        self._model: str | None = None
        self._uuids: set[str] = set()

    def is_main(self, record: Record) -> bool:
        """Return whether a record belongs to the file's own conversation, and not to a subagent within it."""
        return self.subagent or not record.is_sidechain

    def add_record(self, record: Record) -> None:
        self._custom_title = record.custom_title or self._custom_title
        self._ai_title = record.ai_title or self._ai_title
        if record.type == "summary" and record.leaf_uuid and isinstance(record.summary, str):
            self._summaries[record.leaf_uuid] = record.summary
        if not record.uuid or not self.is_main(record):
            return
        self._uuids.add(record.uuid)
        # The cwd follows the shell. The first one is the project.
        self.cwd = self.cwd or record.cwd
        self._branch = record.git_branch or self._branch
        self._version = record.version if isinstance(record.version, str) else self._version
        if record.dsh_origin:
            self.origin = shaped(record.dsh_origin, Origin)
        if not self.subagent:
            self._recorded_id = record.session_id or self._recorded_id
        elif record.agent_id and not self._recorded_id:
            self._recorded_id = f"agent-{record.agent_id}"

    def add_node(self, node: Node) -> None:
        self._model = node.model or self._model
        if node.role == "user" and not self.prompt:
            self.prompt = title_from(node.text)

    @property
    def session_id(self) -> str:
        """Return the file's name if it is a UUID, else the recorded id.

        Claude Code goes by the file's name, since a fork's first records may have the id of its source.
        """
        if _UUID.fullmatch(self._stem):
            return self._stem
        return self._recorded_id or self._stem

    @property
    def title(self) -> str:
        """Return the best title that the records have, else the first prompt.

        The `summary` records of old releases are often about another session, so their leaf must be in this one.
        """
        summaries = (text for leaf, text in reversed(self._summaries.items()) if leaf in self._uuids)
        return self._custom_title or self._ai_title or next(summaries, "") or self.prompt

    @property
    def environment(self) -> Environment:
        git = Git(branch=self._branch) if self._branch and self._branch != "HEAD" else None
        return Environment(self.cwd, git, agent_version=self._version, model=self._model)


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes of a session, and return its head."""
    main, *side_streams = streams
    with main.open() as file:
        metadata = SessionMetadata(main.name, subagent=is_subagent(record for _, _, record in RECORDS.read(file)))
        file.seek(0)
        reader = _Reader(metadata, side_streams, main.name, report)
        for line, raw, record in RECORDS.read(file, main.name, report):
            yield from reader.take(line, raw, record)
    leaf = reader.chain.leaf
    for node in reader.unrecorded_calls(leaf):
        leaf = node.id
        yield node
    return Head(
        title=metadata.title,
        session_id=metadata.session_id,
        leaf=leaf,
        environment=metadata.environment,
        origin=metadata.origin,
        subagents=tuple(_subagents(side_streams)),
        meta={"kind": "subagent"} if metadata.subagent else None,
    )


def is_subagent(records: Iterable[Record]) -> bool:
    """Return whether there are messages, and all of them are a subagent's."""
    has_messages = False
    for record in records:
        if record.is_message:
            if not record.is_sidechain:
                return False
            has_messages = True
    return has_messages


class _Reader:
    """Turns records into linked nodes, in file order."""

    def __init__(self, metadata: SessionMetadata, side_streams: Sequence[Stream], name: str, report: Report) -> None:
        self.chain = _Chain()
        self._metadata, self._name, self._report = metadata, name, report
        spills = {
            stream.name.rpartition("/")[2]: stream.name for stream in side_streams if "/tool-results/" in stream.name
        }
        self._maker = NodeMaker(spills)
        self._started_calls: dict[str, tuple[int, Record]] = {}
        self._previous: str | None = None

    def take(self, line: int, raw: bytes, record: Record) -> list[Node]:
        """Return the nodes of a record, with their ids and parents."""
        self._metadata.add_record(record)
        if not record.uuid and not record.is_message:
            if record.type == "last-prompt":
                self.chain.set_pointer(record)
            elif record.type == "call-started" and record.tool_use_id and self._metadata.is_main(record):
                self._started_calls[record.tool_use_id] = (line, record)
            return []
        try:
            nodes = self._maker.nodes(record, raw)
        except WRONG_SHAPE:
            self._report.count(SKIPPED, f"{self._name} line {line}", line=line)
            nodes = [Node("event")]  # Its links still hold the chain together.
        key = record.uuid or f"line-{line}"
        parent = (record.parent_uuid or record.logical_parent_uuid) if record.uuid else self._previous
        for number, node in enumerate(nodes, 1):
            node.id = key if number == len(nodes) else f"{key}/results"
            node.parent, node.time, node.line = parent, parse_time(record.timestamp), line
            parent = node.id
            self._assign(record, node)
        return nodes

    def _assign(self, record: Record, node: Node) -> None:
        """Assign a node to its subagent, or add it to the main chain."""
        if not self._metadata.is_main(record):
            node.thread = record.agent_id or "sidechain"
            return
        self.chain.add(record, node)
        self._metadata.add_node(node)
        self._previous = node.id
        if node.role == "user" and record.type == "user":
            self._started_calls.clear()

    def unrecorded_calls(self, parent: str | None) -> Iterator[Node]:
        """Yield the last turn's calls that began while their response was streaming, and were lost with it."""
        reply = None
        for call_id, (line, record) in self._started_calls.items():
            if call_id in self._maker.called or not isinstance(record.name, str) or not parent:
                continue
            call = self._maker.call(call_id, record.name, shaped(record.input, dict[str, Any]))
            key = f"started-{call_id}"
            reply = reply or key
            time = parse_time(record.timestamp)
            yield Node("assistant", (call,), time, id=key, parent=parent, reply=reply, line=line)
            parent = key


class _Chain:
    """Tracks the links between records, to find the live leaf and the messages that a compaction preserves."""

    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._results: set[str] = set()
        self._last: str | None = None
        self._pointer: Record | None = None
        self._grew_since_pointer = False
        self._keeps: tuple[str, ...] = ()

    def set_pointer(self, record: Record) -> None:
        """Take a `last-prompt` record, which points to a leaf."""
        if record.leaf_uuid or record.explicit:
            self._pointer, self._grew_since_pointer = record, False

    def add(self, record: Record, node: Node) -> None:
        """Add a node of the main conversation. A compaction is given what its boundary preserves."""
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
        """Return the last record's id, unless the pointer names another branch. After a kill it merely lags."""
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
        has_gap = bool(ancestors) and self._parents[ancestors[-1]] is not None
        return self._last if has_gap or fork in ancestors else pointed

    def _ancestors(self, key: str | None) -> Iterator[str]:
        seen = set()
        while key is not None and key in self._parents and key not in seen:
            yield key
            seen.add(key)
            key = self._parents[key]

    def _preserved(self, boundary: Record) -> tuple[str, ...]:
        """Return the ids of the messages that stay in the context across a compaction boundary."""
        metadata = shaped(boundary.compact_metadata, CompactMetadata) or CompactMetadata()
        if metadata.preserved_messages:
            return metadata.preserved_messages.uuids
        if segment := metadata.preserved_segment:
            ancestors = list(self._ancestors(segment.tail_uuid))
            if segment.head_uuid in ancestors:
                return tuple(ancestors[ancestors.index(segment.head_uuid) :: -1])
        return ()


class NodeMaker:
    """Converts the records of one file, in order, to nodes that have no links yet."""

    def __init__(self, spills: Mapping[str, str]) -> None:
        self.called: set[str] = set()
        self._spills = spills
        self._edits: set[str] = set()
        self._usage_by_reply: dict[str, Usage] = {}
        self._tasks = Tasks()

    def nodes(self, record: Record, raw: bytes | None = None) -> list[Node]:
        """Return one node, or two for a line with both results and text. Raise one of `WRONG_SHAPE` for damage."""
        if record.type == "assistant":
            return [self._reply(record, raw)]
        if record.type == "user":
            return self._user_nodes(record, raw)
        if record.type == "attachment":
            return [_attachment(record, raw)]
        if record.type != "system" or record.subtype == "compact_boundary":
            return [Node("event")]  # Progress is not worth writing back, and the writer makes its own boundaries.
        if record.subtype == "local_command":
            return [Node("context", _injected_parts(blocks_in(record.content)), native=raw)]
        return [Node("event", native=raw)]

    def call(self, call_id: str, name: str, tool_input: object) -> ToolCall:
        """Return a call with its action, and remember it for its result."""
        arguments = _arguments(tool_input)
        call = ToolCall(call_id, name, arguments, action_of(name, arguments))
        self.called.add(call_id)
        if isinstance(call.action, Edit):
            self._edits.add(call_id)
        plan = self._tasks.plan_after(call)
        return call if plan is None else structs.replace(call, action=plan)

    def _reply(self, record: Record, raw: bytes | None) -> Node:
        message = _decode_message(record.message)
        parts = tuple(self._reply_part(block, literal=bool(record.dsh_role)) for block in blocks_of(message.content))
        if record.is_api_error_message:
            return Node("event", error=text_of(parts) or "API error", native=raw)
        model = None if message.model == _SYNTHETIC else message.model
        node = Node("assistant", parts, reply=message.id or None, model=model, native=raw)
        # Each line of a response repeats its usage. In many releases only the last line has the whole output.
        key = message.id or record.uuid or ""
        usage = _usage(message.usage) if model and message.usage else None
        if usage is not None and usage != self._usage_by_reply.get(key):
            node.usage = self._usage_by_reply[key] = usage
        return node

    def _reply_part(self, block: Block, *, literal: bool) -> Part:
        if block.type == "tool_use":
            return self.call(block.id, block.name, block.input)
        if block.type in ("thinking", "redacted_thinking"):
            return reasoning_of(block)
        if block.text in _FILLERS and not literal:
            return Text(block.text, injected=True)
        return content_of(block)

    def _user_nodes(self, record: Record, raw: bytes | None) -> list[Node]:
        blocks = blocks_of(_decode_message(record.message).content)
        results = tuple(self._result(block, record) for block in blocks if block.type == "tool_result")
        others = [block for block in blocks if block.type != "tool_result"]
        if not results:
            return [_message(record, others, raw)]
        if others:
            return [Node("tool", results), _message(record, others, None)]
        # The provider refuses a reference to a tool that the new session lacks, so such a record is not reused.
        has_reference = any(_is_reference(part) for result in results for part in result.content)
        return [Node("tool", results, native=None if has_reference else raw)]

    def _result(self, block: Block, record: Record) -> ToolResult:
        result = result_of(block, record, self._spills, is_edit=block.tool_use_id in self._edits)
        self._tasks.add_result(result)
        return result


def _subagents(side_streams: Sequence[Stream]) -> Iterator[Subagent]:
    by_name = {stream.name: stream for stream in side_streams}
    for name in by_name:
        if match := _SUBAGENT.fullmatch(name):
            meta = None
            if stream := by_name.get(name.removesuffix(".jsonl") + ".meta.json"):
                with stream.open() as file:
                    meta = shaped(msgspec.Raw(file.read(_META_LIMIT)), SubagentMeta)
            yield Subagent(match[1], name, meta.tool_use_id if meta else None)


def _arguments(tool_input: object) -> dict[str, Any] | str:
    if isinstance(tool_input, dict | str):
        return tool_input
    return {} if tool_input is None else json.encode(tool_input).decode()


def _is_reference(part: Content) -> bool:
    return isinstance(part, Opaque) and part.kind == "tool_reference"


def _message(record: Record, blocks: list[Block], raw: bytes | None) -> Node:
    """Return the node for those blocks of a `user` record that are not results."""
    if record.is_compact_summary:
        return Node("compaction", tuple(part for block in blocks for part in summary_parts(block)), native=raw)
    if record.dsh_role or (blocks and blocks[-1].text.startswith(OURS)):
        return Node("user" if record.dsh_role == "user" else "context", tuple(map(content_of, blocks)), native=raw)
    if record.is_meta:
        return Node("context", _injected_parts(blocks), native=raw)
    parts = tuple(_prompt_parts(blocks))
    return Node("user" if is_prompt(parts) else "context", parts, native=raw)


def _attachment(record: Record, raw: bytes | None) -> Node:
    attachment = _decode_attachment(record.attachment)
    if attachment.type in _PERMISSIONS:
        return Node("event")
    if attachment.type == "prompt_snapshot":
        return Node("event", meta={"kind": "system-prompt"}, native=raw)
    if attachment.type == "queued_command" and not attachment.is_meta:
        # A prompt that was typed while the agent was busy is in the chain only here.
        parts = tuple(_prompt_parts(blocks_in(attachment.prompt)))
        typed = attachment.command_mode in (None, "prompt") and is_prompt(parts)
        return Node("user" if typed else "context", parts, native=raw)
    blocks = [block for rendered in _decode_rendered(record.rendered) or () for block in blocks_of(rendered.content)]
    return Node("context" if blocks else "event", _injected_parts(blocks), native=raw)


def _prompt_parts(blocks: list[Block]) -> Iterator[Content]:
    for block in blocks:
        if block.type == "text":
            yield from split_prompt(block.text)
        else:
            yield content_of(block)


def _injected_parts(blocks: list[Block]) -> tuple[Content, ...]:
    return tuple(Text(block.text, injected=True) if block.type == "text" else content_of(block) for block in blocks)


def _usage(tokens: Tokens) -> Usage:
    return Usage(
        tokens.input_tokens or 0,
        tokens.output_tokens or 0,
        tokens.cache_read_input_tokens or 0,
        tokens.cache_creation_input_tokens or 0,
    )
