"""Converts the records of a transcript to nodes, and says which records are not understood."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, ValidationError, json, structs

from dsh_cc.attachments import attachment_node, is_known
from dsh_cc.content import blocks_in, blocks_of, content_of, reasoning_of, result_of, text_in
from dsh_cc.records import (
    BOOKKEEPING,
    SYSTEM_BOOKKEEPING,
    Attachment,
    Block,
    Message,
    Record,
    Sender,
    SubagentProgress,
    SummarizeMetadata,
    Tokens,
)
from dsh_cc.responses import Responses
from dsh_cc.tools import action_of
from dsh_cc.user_text import UserText, is_prompt, split_summary, with_context_marked
from dsh_cc.working_context import PLAN_MODE_OFF, PLAN_MODE_ON, items_of_result, items_of_text
from dsh_resume.ir import Content, ContextItem, Edit, Node, Opaque, Part, Text, ToolCall, ToolResult, Usage, text_of
from dsh_resume.sdk import shaped
from dsh_resume.sdk.claude_style import Tasks

WRONG_SHAPE = (msgspec.DecodeError, UnicodeError, RecursionError)

_SYNTHETIC = "<synthetic>"
_ONE_HOUR = "ephemeral_1h_input_tokens"
_FILLERS = ("No response requested.", "(no content)")

_NOT_PEOPLE = frozenset(
    {
        *("auto-continuation", "channel", "coordinator", "observer", "observer-activity", "peer", "plugin"),
        *("slack-ping", "task-notification"),
    }
)
"""The senders whose messages are recorded as the user's, and are no prompts."""

_decode_message = json.Decoder(Message).decode
_decode_attachment = json.Decoder(Attachment).decode


class NodeMaker:
    """Converts the records of one file, in order, to nodes that have no links yet.

    `spills` maps the file name of each spill to its stream. `Responses` describes `reused_ids`.
    """

    def __init__(self, spills: Mapping[str, str], reused_ids: Callable[[], Collection[str]] = frozenset) -> None:
        self.called: set[str] = set()
        self.responses = Responses(reused_ids)
        self.plan_mode: bool | None = None  # It is `None` until plan mode is first switched.
        self._spills = spills
        self._open_calls: dict[str, ToolCall] = {}
        self._usage_by_reply: dict[str, Usage] = {}
        self._tasks = Tasks()
        self._user_text = UserText()
        self._after_queued_prompt = False

    def nodes(self, record: Record, raw: bytes | None = None) -> list[Node]:
        """Return one node, or two for a line with both results and text. Raise one of `WRONG_SHAPE` for damage."""
        if record.is_message:
            self._after_queued_prompt = False
        if record.type == "assistant":
            return [self._reply(record, raw)]
        if record.type == "user":
            nodes = self._user_nodes(record, raw)
        elif record.type == "attachment":
            nodes = [self._attachment(record, raw)]
        elif record.type != "system" or record.subtype == "compact_boundary":
            return [Node("event")]  # Progress is not worth writing back, and the writer makes its own boundaries.
        elif record.subtype == "local_command":
            return [self._message(blocks_in(record.content), raw, typed=False)]
        else:
            return [Node("event", native=raw)]
        for node in nodes:
            for item in node.working_context:
                if item.kind == "plan-mode":
                    self.plan_mode = item.active
        return nodes

    def subagent_usage(self, record: Record) -> Node | None:
        """Return an event with the usage that a `progress` record reports of a subagent, unless that is no news."""
        progress = shaped(record.data, SubagentProgress)
        if progress is None or (message := progress.message.message).model == _SYNTHETIC:
            return None
        usage, thread = _usage(message.usage), progress.agent_id or "sidechain"
        key = f"{thread}/{message.id}"
        if usage == self._usage_by_reply.get(key):
            return None
        self._usage_by_reply[key] = usage
        return Node("event", reply=message.id, thread=thread, model=message.model, usage=usage)

    def call(self, call_id: str, name: str, tool_input: object) -> ToolCall:
        """Return a call with its action, and remember it for its result."""
        arguments = _arguments(tool_input)
        call = self._open_calls[call_id] = ToolCall(call_id, name, arguments, action_of(name, arguments))
        self.called.add(call_id)
        plan = self._tasks.plan_after(call)
        return call if plan is None else structs.replace(call, action=plan)

    def _reply(self, record: Record, raw: bytes | None) -> Node:
        message = _decode_message(record.message)
        parts: tuple[Part, ...] = ()
        for block in blocks_of(message.content):
            parts += (*self._reply_parts(block, record, message),)
        if record.is_api_error_message:
            return Node("event", error=text_of(parts) or "API error", native=raw)
        model = None if message.model == _SYNTHETIC else message.model
        node = Node("assistant", parts, reply=self.responses.id_of(record, message), model=model, native=raw)
        # Each line of a response repeats its usage. In many releases only the last line has the whole output.
        key = node.reply or record.uuid or ""
        usage = _usage(message.usage) if model and message.usage else None
        if usage is not None and usage != self._usage_by_reply.get(key):
            node.usage = self._usage_by_reply[key] = usage
        return node

    def _reply_parts(self, block: Block, record: Record, message: Message) -> Sequence[Part]:
        if block.type == "tool_use":
            return [self.call(block.id, block.name, block.input)]
        if block.type in ("thinking", "redacted_thinking"):
            return [reasoning_of(block, message.model)]
        if block.type == "text" and block.text in _FILLERS and not record.dsh_role:
            return [Text(block.text, injected=True)]
        return content_of(block)

    def _user_nodes(self, record: Record, raw: bytes | None) -> list[Node]:
        blocks = blocks_of(_decode_message(record.message).content)
        results = [block for block in blocks if block.type == "tool_result"]
        others = [block for block in blocks if block.type != "tool_result"]
        self.responses.add_user_line(has_result=bool(results))
        if not results:
            return [self._user_node(record, others, raw)]
        if others:
            return [self._tool_node(record, results, None), self._user_node(record, others, None)]
        return [self._tool_node(record, results, raw)]

    def _tool_node(self, record: Record, blocks: list[Block], raw: bytes | None) -> Node:
        results: list[ToolResult] = []
        items: list[ContextItem] = []
        for block in blocks:
            call = self._open_calls.pop(block.tool_use_id, None)
            result = result_of(block, record, self._spills, is_edit=call is not None and isinstance(call.action, Edit))
            results.append(result)
            self._tasks.add_result(result)
            if call and not record.dsh_role:
                items += items_of_result(call, result, record.tool_use_result)
        # The provider refuses a reference to a tool that the new session lacks, so such a record is not reused.
        has_reference = [part for result in results for part in result.content if _is_reference(part)]
        return Node("tool", tuple(results), native=None if has_reference else raw, working_context=tuple(items))

    def _user_node(self, record: Record, blocks: list[Block], raw: bytes | None) -> Node:
        """Return the node for those blocks of a `user` record that are not results."""
        if record.is_compact_summary:
            # "Summarize from here" keeps all that comes before it, so it is no compaction.
            metadata = shaped(record.summarize_metadata, SummarizeMetadata)
            is_partial = metadata is not None and metadata.direction == "from"
            return Node("context" if is_partial else "compaction", tuple(_summary_parts(blocks)), native=raw)
        if record.dsh_role:
            parts = tuple(part for block in blocks for part in content_of(block))
            node = Node("user" if record.dsh_role == "user" else "context", parts, native=raw)
        else:
            node = self._message(blocks, raw, typed=not record.is_meta, sender=record.origin)
        if record.permission_mode == "plan":
            node.working_context += (PLAN_MODE_ON,)
        elif record.permission_mode and self.plan_mode is not None:  # A rewind can go back into plan mode.
            node.working_context += (PLAN_MODE_OFF,)
        return node

    def _message(self, blocks: list[Block], raw: bytes | None, *, typed: bool, sender: Raw | None = None) -> Node:
        """Return a prompt, or context if it is not `typed`, is no person's, or has none of the user's own words."""
        parts: list[Content] = []
        items: list[ContextItem] = []
        for block in blocks:
            if block.type == "text":
                parts += self._user_text.split(text_in(block), typed=typed)
                items += items_of_text(text_in(block))
            else:
                parts += content_of(block)
        content = tuple(with_context_marked(parts))
        is_own = typed and is_prompt(content) and (shaped(sender, Sender) or Sender()).kind not in _NOT_PEOPLE
        return Node("user" if is_own else "context", content, native=raw, working_context=tuple(items))

    def _attachment(self, record: Record, raw: bytes | None) -> Node:
        attachment = _decode_attachment(record.attachment)
        if attachment.type == "queued_command":  # A prompt that was typed while the agent was busy is only here.
            if not (blocks := blocks_in(attachment.prompt)):
                raise ValidationError("A queued message has no text.")
            node = self._message(blocks, raw, typed=not attachment.is_meta, sender=attachment.origin)
            if attachment.command_mode not in (None, "prompt"):
                node.role = "context"
            self._after_queued_prompt = self._after_queued_prompt or node.role == "user"
        else:
            node = attachment_node(attachment.type, record, raw)
        # Claude Code moves attachments ahead of the prompt that they came with, or behind it into a system message.
        if node.role == "context" and node.text:
            if record.rendered_role == "system":
                node.meta = {"sent": "last"}
            elif not self._after_queued_prompt:
                node.meta = {"sent": "first"}
        return node


def unknown_type(record: Record) -> str | None:
    """Return the name of a record's type, given that it holds no message, unless it is known to be bookkeeping."""
    if record.type == "attachment":
        kind = _decode_attachment(record.attachment).type
        return None if is_known(kind) else f"{kind} attachment"
    if record.type == "system":
        # Release 1.0 has no subtypes: its system records are all notices on the screen.
        return None if not record.subtype or record.subtype in SYSTEM_BOOKKEEPING else f"{record.subtype} system record"
    return None if record.type in BOOKKEEPING or record.is_api_error_message else record.type


def _summary_parts(blocks: list[Block]) -> Iterator[Content]:
    for block in blocks:
        yield from split_summary(text_in(block)) if block.type == "text" else content_of(block)


def _arguments(tool_input: object) -> dict[str, Any] | str:
    if isinstance(tool_input, dict | str):
        return tool_input
    return {} if tool_input is None else json.encode(tool_input).decode()


def _is_reference(part: Content) -> bool:
    return isinstance(part, Opaque) and part.kind == "tool_reference"


def _usage(tokens: Tokens) -> Usage:
    for_an_hour = tokens.cache_creation.get(_ONE_HOUR) if isinstance(tokens.cache_creation, dict) else None
    return Usage(
        tokens.input_tokens or 0,
        tokens.output_tokens or 0,
        tokens.cache_read_input_tokens or 0,
        tokens.cache_creation_input_tokens or 0,
        for_an_hour if type(for_an_hour) is int else 0,
        tokens.speed == "fast",
    )
