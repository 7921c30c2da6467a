"""One pi message as the content of a node."""

from collections.abc import Container

from msgspec import Raw, json

from dsh_pi import spills, tools
from dsh_pi.records import Block, Body, Details, Message, Tokens
from dsh_resume.ir import (
    Content,
    Image,
    Node,
    Opaque,
    Part,
    Reasoning,
    Spill,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import parse_unified

_SENDABLE = frozenset({"text", "image"})
_SENDABLE_BY_MODEL = frozenset({"text", "thinking", "toolCall"})


def node_of(message: Message, raw: bytes, streams: Container[str]) -> Node:
    """The node without its links. A record that pi itself would fail to send is not attached as `native`."""
    match message.role:
        case "user":
            node = Node("user", content_of(message.content))
        case "assistant":
            node = _assistant(message)
        case "toolResult":
            node = Node("tool", (_result(message, streams),))
        case "bashExecution":
            node = Node("event" if message.exclude_from_context else "context", (Text(_user_command(message)),))
        case "custom" | "hookMessage":
            node = Node("context", content_of(message.content, injected=not message.display))
        case _:
            # A `system` message fixes the prompt and the tool set. Without one, pi starts from today's.
            return Node("event")
    node.native = raw if _is_sendable(message) else None
    return node


def _is_sendable(message: Message) -> bool:
    if not isinstance(message.content, list):
        return message.role not in ("assistant", "toolResult")
    if message.role != "assistant":
        return all(block.type in _SENDABLE for block in message.content)
    return all(
        block.type in _SENDABLE_BY_MODEL and (block.type != "toolCall" or isinstance(block.arguments, dict))
        for block in message.content
    )


def content_of(body: Body, *, injected: bool = False) -> tuple[Content, ...]:
    if isinstance(body, str):
        return (Text(body, injected),)
    return tuple(_content(block, injected) for block in body or ())


def _content(block: Block, injected: bool = False) -> Content:
    if block.type == "text":
        return Text(block.text, injected)
    if block.type == "image":
        return Image(block.mime_type, block.data)
    return Opaque(block.type, block.text)


def parts_of(body: Body, provider: str | None = None) -> tuple[Part, ...]:
    """Content that may hold thinking and calls too."""
    if not isinstance(body, list):
        return content_of(body)
    return tuple(_part(block, provider) for block in body)


def _part(block: Block, provider: str | None) -> Part:
    if block.type == "thinking":
        return Reasoning(block.thinking, provider)
    if block.type != "toolCall":
        return _content(block)
    arguments = {} if block.arguments is None else block.arguments
    if not isinstance(arguments, dict | str):
        arguments = json.encode(arguments).decode()
    return ToolCall(block.id, block.name, arguments, tools.action_of(block.name, arguments), block.namespace)


def usage_of(raw: Raw) -> Usage | None:
    """pi writes zeros where it has no count."""
    tokens = shaped(raw, Tokens)
    if tokens is None or tokens == Tokens():
        return None
    return Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write)


def _assistant(message: Message) -> Node:
    parts = parts_of(message.content, message.provider)
    node = Node("assistant", parts, model=message.model, usage=usage_of(message.usage))
    if message.stop_reason in ("error", "aborted"):
        # pi shows such a message but never sends it, nor runs its calls.
        node.role, node.error = "event", message.error_message or message.stop_reason
    return node


def _result(message: Message, streams: Container[str]) -> ToolResult:
    content = content_of(message.content)
    details = (shaped(message.details, Details) if message.details else None) or Details()
    stream = spills.stream_name(details.full_output_path)
    return ToolResult(
        message.tool_call_id,
        content,
        message.is_error,
        exit_code=tools.exit_code_in(text_of(content)) if message.is_error and message.tool_name == "bash" else None,
        hunks=parse_unified(details.patch) if message.tool_name == "edit" else (),
        spill=Spill(details.full_output_path, stream) if stream and stream in streams else None,
    )


def _user_command(message: Message) -> str:
    """A `!command`, laid out as pi's model is sent it."""
    output = f"```\n{message.output}\n```" if message.output else "(no output)"
    paragraphs = [f"Ran `{message.command}`\n{output}"]
    if message.cancelled:
        paragraphs.append("(command cancelled)")
    elif message.exit_code:
        paragraphs.append(f"Command exited with code {message.exit_code}")
    if message.truncated:
        rest = f". Full output: {message.full_output_path}" if message.full_output_path else ""
        paragraphs.append(f"[Output truncated{rest}]")
    return "\n\n".join(paragraphs)
