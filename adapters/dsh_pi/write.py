"""Writes a transcript as a pi session file of format 3, with one chain of entries."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Raw, json, structs

from dsh_pi.records import ORIGIN_TYPE, PLAN_MODE_TYPE
from dsh_pi.settings import Model
from dsh_pi.system_prompt import ADDITION
from dsh_resume.ir import Edit, Hunk, Image, Node, Part, Text, ToolCall, ToolResult
from dsh_resume.sdk import Target, Transcript, dump_line, format_time, shaped
from dsh_resume.sdk.edits import format_unified, shown_hunks

_Fields = dict[str, Any]

IMPORTED = "imported"
"""The provider and API of a translated response. No model has them, so pi adapts it to whichever one is in use."""

_NO_TOKENS = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}

# pi crashes without the whole object, and takes old counts for the context's size, which brings on a compaction.
_NO_USAGE = _NO_TOKENS | {"totalTokens": 0, "cost": _NO_TOKENS | {"total": 0}}

_fields_of = json.Decoder(dict[str, Raw]).decode


def write(transcript: Transcript, target: Target) -> Iterator[bytes]:
    """Yield the lines of the new session. No `system` message is written, since pi would take its tool set from it."""
    now = format_time(target.now)
    yield dump_line(
        {"type": "session", "version": 3, "id": target.session_id, "timestamp": now, "cwd": str(target.cwd)}
    )
    chain = _Chain(target.now)
    yield chain.line({"type": "custom", "customType": ORIGIN_TYPE, "data": transcript.origin})
    for node in _whole_responses(transcript.nodes):
        yield from chain.lines(node)
    # pi resumes with the model that was used last. It must be of the provider that the history was prepared for.
    model: Model | None = target.options.get("model")
    if model and model.provider != chain.provider:
        yield chain.line({"type": "model_change", "provider": model.provider, "modelId": model.id})
    if transcript.plan_mode:  # pi has it only as an extension, and ignores this entry without that.
        yield chain.line({"type": "custom", "customType": PLAN_MODE_TYPE, "data": {"enabled": True}})
    yield chain.line({"type": "session_info", "name": transcript.title})


class _Chain:
    """Gives each entry a new id, and the one before it as its parent."""

    def __init__(self, now: datetime) -> None:
        self.provider: str | None = None
        self._now = now
        self._count = 0
        self._last_id: str | None = None
        self._next_id = f"{1:08x}"
        self._characters = 0  # The length of the context so far.
        self._new_ids: dict[str | None, str] = {}
        self._calls: dict[str, ToolCall] = {}

    def line(self, fields: _Fields, time: datetime | None = None) -> bytes:
        links = {"id": self._next_id, "parentId": self._last_id, "timestamp": format_time(time or self._now)}
        self._count += 1
        self._last_id, self._next_id = self._next_id, f"{self._count + 1:08x}"
        return dump_line({"type": None, **links, **fields, **links})  # The links come first, and replace a record's.

    def lines(self, node: Node) -> Iterator[bytes]:
        if node.role == "assistant":
            self._calls = {call.id: call for call in node.calls}
        record = None if node.meta == ADDITION else node.native  # That one is a `system` message.
        for fields in self._native(record) if record else self._translated(node):
            if record and node.role == "user" and _is_taken_apart(node, fields):
                fields["dshPrompt"] = True
            yield self.line(fields, node.time)
        if node.role == "compaction":
            self._characters = 0
        self._characters += _length(node.parts)

    def _native(self, record: bytes) -> Iterator[_Fields]:
        fields: _Fields = _fields_of(record)
        fields.pop("usage", None)
        match shaped(fields["type"], str):
            case "message":
                fields["message"] = self._native_message(_fields_of(fields["message"]))
            case "compaction":
                fields.pop("systemMessage", None)
                fields.pop("firstKeptEntryIndex", None)
                fields["firstKeptEntryId"] = self._next_id
            case "model_change":
                self.provider = shaped(fields.get("provider"), str)
            case "label":
                fields["targetId"] = self._new_ids.get(shaped(fields.get("targetId"), str))
                if fields["targetId"] is None:
                    return  # It marks an entry of another branch.
        if old_id := shaped(fields.get("id"), str):
            self._new_ids[old_id] = self._next_id
        yield fields

    def _native_message(self, message: _Fields) -> _Fields:
        message.pop("usage", None)
        role = shaped(message.get("role"), str)
        if role == "assistant":
            message["usage"] = _NO_USAGE
            self.provider = shaped(message.get("provider"), str)
        elif role == "hookMessage":
            message["role"] = "custom"
        return message

    def _translated(self, node: Node) -> Iterator[_Fields]:
        if node.role == "compaction":
            # What a compaction keeps follows it in a transcript, so it names itself, which keeps nothing earlier.
            yield {
                "type": "compaction",
                "summary": node.text,
                "firstKeptEntryId": self._next_id,
                "tokensBefore": self._characters // 4,  # It is only shown, and is estimated as pi does.
            }
        elif node.role == "context":
            yield {
                "type": "custom_message",
                "customType": "dsh-resume",
                "content": _blocks(node.parts),
                "display": True,
            }
        else:
            milliseconds = round((node.time or self._now).timestamp() * 1000)
            for message in self._messages(node):
                yield {"type": "message", "message": message | {"timestamp": milliseconds}}

    def _messages(self, node: Node) -> Iterator[_Fields]:
        if node.role == "user":
            yield {"role": "user", "content": _blocks(node.parts)}
        elif node.role == "assistant":
            self.provider = IMPORTED
            yield {
                "role": "assistant",
                "content": _blocks(node.parts),
                "api": IMPORTED,
                "provider": IMPORTED,
                "model": node.model or "unknown",
                "usage": _NO_USAGE,
                "stopReason": "toolUse" if node.calls else "stop",
            }
        else:
            yield from (_result(self._calls[result.call_id], result) for result in node.results)


def _is_taken_apart(prompt: Node, fields: _Fields) -> bool:
    """Return whether the reader made more of a prompt's record than a user's plain message."""
    is_user_message = shaped(fields["type"], str) == "message" and shaped(fields["message"]["role"], str) == "user"
    return not is_user_message or any(isinstance(part, Text) and part.supplied for part in prompt.parts)


def _whole_responses(nodes: Iterable[Node]) -> Iterator[Node]:
    """Join the nodes of each response: pi closes a message's calls as soon as another message follows."""
    pending: Node | None = None
    for node in nodes:
        if pending and pending.role == node.role == "assistant" and pending.reply == node.reply and not pending.native:
            pending = structs.replace(pending, parts=pending.parts + node.parts)
            continue
        if pending:
            yield pending
        pending = node
    if pending:
        yield pending


def _length(parts: Iterable[Part]) -> int:
    """Count the characters of text, in results too."""
    length = 0
    for part in parts:
        if type(part) is Text:
            length += len(part.text)
        elif type(part) is ToolResult:
            length += _length(part.content)
    return length


def _blocks(parts: Iterable[Part]) -> list[_Fields]:
    blocks: list[_Fields] = []
    for part in parts:
        if isinstance(part, Text):
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            blocks.append({"type": "image", "data": part.data, "mimeType": part.media_type})
        elif isinstance(part, ToolCall):
            arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments}
            namespace = {"namespace": part.namespace} if part.namespace else {}
            blocks.append({"type": "toolCall", "id": part.id, "name": part.name, "arguments": arguments, **namespace})
    return blocks


def _result(call: ToolCall, result: ToolResult) -> _Fields:
    details = {"fullOutputPath": result.spill.path} if result.spill else {}
    if isinstance(call.action, Edit) and not result.is_error:
        # Without a recorded diff, the TUI shows none.
        details["diff"] = _numbered_diff(result.hunks or shown_hunks(call.action))
        if result.hunks:
            details["patch"] = f"--- {call.action.path}\n+++ {call.action.path}\n{format_unified(result.hunks)}"
    return {
        "role": "toolResult",
        "toolCallId": call.id,
        "toolName": call.name,
        "content": _blocks(result.content),
        **({"details": details} if details else {}),
        "isError": result.is_error,
    }


def _numbered_diff(hunks: Iterable[Hunk]) -> str:
    """Format hunks as pi's TUI reads a diff: each line has its sign, its number and its text."""
    lines, shift = [], 0
    for hunk in hunks:
        old = hunk.start or 1
        for line in hunk.lines:
            sign = line[:1]
            lines.append(f"{sign}{old + shift if sign == '+' else old} {line[1:]}")
            if sign == "+":
                shift += 1
            else:
                old += 1
                if sign == "-":
                    shift -= 1
    return "\n".join(lines)
