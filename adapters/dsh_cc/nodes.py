"""What one chain record says: its role and its parts."""

from collections.abc import Iterator, Mapping

from msgspec import json, structs

from dsh_cc.content import blocks_in, blocks_of, content_of, is_prompt, reasoning_of, split_prompt, summary_of
from dsh_cc.records import Attachment, Block, Message, Record, Rendered, Tokens
from dsh_cc.results import result_of
from dsh_cc.tasks import Tasks
from dsh_cc.tools import action_of
from dsh_resume.ir import OURS, Content, Edit, Node, Opaque, Part, Text, ToolCall, ToolResult, Usage, text_of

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
