"""Messages as nodes of the IR."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import json

from dsh_resume.ir import (
    Content,
    Image,
    Node,
    Opaque,
    Part,
    Reasoning,
    Role,
    Spill,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import image_from_url, parse_time, shaped
from dsh_synapse import spills, tools
from dsh_synapse.messages import MARK, Message, calls_of, is_known, is_summary, mark_of, section
from dsh_synapse.tree import Link
from dsh_synapse.values import pack

_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")  # They repeat `tool_calls`.
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_COMPACT_COMMAND = "Compact the current context."


class Nodes:
    """`paths` spells a tool's path for the IR, and is `None` if the application's tools are unknown."""

    def __init__(self, paths: tools.Paths | None, streams: Collection[str]) -> None:
        self._paths, self._streams = paths, streams

    def __call__(self, link: Link) -> Node:
        message, mark = link.message, mark_of(link.message)
        parent = link.parent.id if link.parent else None
        node = Node("event", (), parse_time(mark.get("time")) or link.time, link.id, parent, keeps=link.keeps)
        if link.kind == "error":
            node.error = message["content"]
        elif not mark.get("shows_results"):  # The results hold those images too.
            node.role, node.parts = self._said(link)
            node.native = pack(message) if is_known(message) else None
            if node.role == "context" and message["type"] == "system":
                node.meta = {"kind": "system-prompt"}
        if node.role == "assistant":
            node.reply, node.usage = link.id, _usage(section(message, "usage_metadata"))
            node.model = shaped(section(message, "response_metadata").get("model_name"), str)
        return node

    def _said(self, link: Link) -> tuple[Role, tuple[Part, ...]]:
        message = link.message
        if link.kind == "summary" or is_summary(message):
            return "compaction", _content(message.get("content"))
        match message["type"]:
            case "ai":
                return "assistant", tuple(self._response(message))
            case "tool":
                return "tool", (self._result(message),)
            case "human":
                return _prompt(message)
            case "system":
                return "context", (Text(text_of(_content(message.get("content"))), injected=True),)
        return "context", _content(message.get("content"))

    def _response(self, message: Message) -> Iterator[Part]:
        extra, content = section(message, "additional_kwargs"), message.get("content")
        provider = shaped(section(message, "response_metadata").get("model_provider"), str)
        if thought := shaped(extra.get("reasoning_content"), str):
            yield Reasoning(thought, provider or "openai")
        for block in content if isinstance(content, list) else [content]:
            kind = block.get("type") if isinstance(block, dict) else None
            if isinstance(block, dict) and kind in _REASONING_BLOCKS:
                yield Reasoning(_thought(block), provider or ("openai" if kind == "reasoning" else "anthropic"))
            elif kind not in _CALL_BLOCKS and block:
                part = _block(block)
                yield Text(part.text, True) if isinstance(part, Text) and extra.get("synapse_cancel_boundary") else part
        for call in calls_of(message):
            name, given = str(call.get("name") or ""), call.get("args") or {}
            arguments = given if isinstance(given, str) else json.decode(json.encode(given))
            arguments = arguments if isinstance(arguments, dict | str) else {"input": arguments}
            yield ToolCall(call["id"], name, arguments, self._paths and tools.action_of(name, arguments, self._paths))

    def _result(self, message: Message) -> ToolResult:
        content = _content(section(message, "artifact").get(MARK) or message.get("content"))
        text = text_of(content)
        code = tools.exit_code_in(text) if self._paths and message.get("name") == "execute" else None
        spill = next((Spill(f"/{name}", name) for name in spills.named_in(text) if name in self._streams), None)
        if spill and (given := shaped(mark_of(message).get("spill"), str)):
            # Reading gives back what the writer was given, before it made the path virtual.
            content = tuple(Text(p.text.replace(spill.path, given)) if isinstance(p, Text) else p for p in content)
            spill = Spill(given, spill.stream)
        failed = message.get("status") == "error" or bool(code)
        return ToolResult(str(message.get("tool_call_id") or ""), content, failed, code, spill=spill)


def _prompt(message: Message) -> tuple[Role, tuple[Part, ...]]:
    content = message.get("content")
    if content == _COMPACT_COMMAND:
        return "context", (Text(content, injected=True),)
    if section(message, "additional_kwargs").get("coding_steer") and isinstance(content, str) and "\n\n" in content:
        header, _, typed = content.partition("\n\n")
        return "user", (Text(header, injected=True), Text(typed))
    return "context" if mark_of(message).get("context") else "user", _content(content)


def _content(content: object) -> tuple[Content, ...]:
    return tuple(_block(block) for block in (content if isinstance(content, list) else [content]) if block)


def _block(block: object) -> Content:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} | {"type": "image", "url": str(url)}:
            return image_from_url(url)
        case (
            {"type": "image", "mime_type": str(media_type), "base64": str(data)}
            | {"type": "image", "mime_type": str(media_type), "data": str(data)}
            | {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}
        ):
            return Image(media_type, data)
        case {"type": str(kind)}:
            return Opaque(kind)
    return Opaque("content", json.encode(block).decode())


def _thought(block: dict[str, Any]) -> str:
    summary = shaped(block.get("summary"), list[dict[str, Any]]) or []
    texts = [block.get("thinking"), block.get("reasoning"), *(each.get("text") for each in summary)]
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage:
        return None
    details = section(usage, "input_token_details")
    counts = (
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        *map(details.get, ("cache_read", "cache_creation")),
    )
    whole, output, read, written = (shaped(count, int) or 0 for count in counts)
    return Usage(max(0, whole - read - written), output, read, written)
