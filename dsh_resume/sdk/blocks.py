"""Converts between the IR's parts and the content of the model APIs, which many agents store as it is sent.

A block that a function does not know becomes `Opaque`, so that a restore reports it. An adapter with blocks of its own
converts those itself, and passes the others on one by one.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import json

from dsh_resume.ir import Content, Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult, text_of
from dsh_resume.sdk.tools import ToolMap
from dsh_resume.sdk.values import data_url, image_from_url

__all__ = [
    "Answer",
    "Step",
    "from_anthropic",
    "from_chat",
    "from_gemini",
    "from_responses",
    "steps_of",
    "to_anthropic",
    "to_chat",
    "to_gemini",
    "to_responses",
]

_Block = dict[str, Any]


class Answer(NamedTuple):
    """A call with its result, and the tool node that holds the result."""

    call: ToolCall
    result: ToolResult
    node: Node


class Step(NamedTuple):
    """The nodes of one response with the answers to its calls, or else one node of another role."""

    nodes: list[Node]
    answers: list[Answer]

    @property
    def node(self) -> Node:
        """The first node, which has the step's role and time."""
        return self.nodes[0]

    @property
    def parts(self) -> list[Part]:
        return [part for node in self.nodes for part in node.parts]


def steps_of(nodes: Iterable[Node]) -> Iterator[Step]:
    """Group a transcript's nodes for a format that keeps a response, or a call and its result, in one record."""
    step: Step | None = None
    calls: dict[str, ToolCall] = {}
    for node in nodes:
        if step and node.role == "tool":
            step.answers.extend(Answer(calls[result.call_id], result, node) for result in node.results)
            continue
        if step and not step.answers and step.node.role == node.role == "assistant" and step.node.reply == node.reply:
            step.nodes.append(node)
        else:
            if step:
                yield step
            step, calls = Step([node], []), {}
        calls.update((call.id, call) for call in node.calls)
    if step:
        yield step


def from_anthropic(content: object, tools: ToolMap, signer: str | None = None) -> tuple[Part, ...]:
    """Read the `content` of a message of the Messages API. `signer` is the provider of any signed thinking."""
    return tuple(_anthropic_part(block, tools, signer) for block in _blocks(content))


def to_anthropic(parts: Iterable[Part]) -> list[_Block]:
    """Write text, images, calls and results as blocks of the Messages API."""
    blocks: list[_Block] = []
    for part in parts:
        match part:
            case Text(text):
                blocks.append({"type": "text", "text": text})
            case Image(media_type, data):
                blocks.append({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
            case ToolCall(call_id, name):
                blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": _as_object(part)})
            case ToolResult(call_id, content, is_error):
                result = {"type": "tool_result", "tool_use_id": call_id, "content": to_anthropic(content)}
                blocks.append(result | {"is_error": True} if is_error else result)
    return blocks


def from_gemini(content: object, tools: ToolMap, signer: str | None = None) -> tuple[Part, ...]:
    """Read the `parts` of Gemini's content. A call without an id gets its name for one, and so does its response."""
    return tuple(_gemini_part(block, tools, signer) for block in _blocks(content))


def to_gemini(parts: Iterable[Part], names: Mapping[str, str] | None = None) -> list[_Block]:
    """Write text, images, calls and results as Gemini's parts. `names` has the tool of each result, by call id."""
    blocks: list[_Block] = []
    for part in parts:
        match part:
            case Text(text):
                blocks.append({"text": text})
            case Image(media_type, data):
                blocks.append({"inlineData": {"mimeType": media_type, "data": data}})
            case ToolCall(call_id, name):
                blocks.append({"functionCall": {"id": call_id, "name": name, "args": _as_object(part)}})
            case ToolResult(call_id, content, is_error):
                response = {"error" if is_error else "output": text_of(content)}
                fields = {"id": call_id, "name": (names or {})[call_id], "response": response}
                images = to_gemini(piece for piece in content if isinstance(piece, Image))
                blocks.append({"functionResponse": fields | {"parts": images} if images else fields})
    return blocks


def from_chat(message: Mapping[str, Any], tools: ToolMap) -> tuple[Part, ...]:
    """Read a message of the Chat Completions API. That of the role `tool` is one result."""
    content = _openai_content(message.get("content"))
    if isinstance(call_id := message.get("tool_call_id"), str):
        return (ToolResult(call_id, content),)
    parts: list[Part] = [Reasoning(text)] if isinstance(text := message.get("reasoning_content"), str) and text else []
    parts += content
    for call in _blocks(message.get("tool_calls")):
        match call:
            case {"id": str(call_id), "function": {"name": str(name), **rest}}:
                parts.append(tools.call(call_id, name, rest.get("arguments")))
            case _:
                parts.append(_opaque(call))
    return tuple(parts)


def to_chat(role: str, parts: Iterable[Part]) -> _Block:
    """Write a message of the Chat Completions API. It has no flag for a failed call: see `with_failure_text`."""
    message: _Block = {"role": role}
    content: list[Part] = []
    for part in parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": json.encode(_as_object(part)).decode()}
            message.setdefault("tool_calls", []).append({"id": part.id, "type": "function", "function": function})
        elif isinstance(part, ToolResult):
            message["tool_call_id"] = part.call_id
            content += part.content
        else:
            content.append(part)
    if not any(isinstance(part, Image) for part in content):
        return message | {"content": text_of(content)}
    return message | {"content": [_chat_block(part) for part in content if isinstance(part, Text | Image)]}


def from_responses(item: Mapping[str, Any], tools: ToolMap, signer: str | None = None) -> tuple[Part, ...]:
    """Read an item of the Responses API. `signer` is the provider of any encrypted reasoning."""
    match item:
        case {"type": "function_call" | "custom_tool_call", "call_id": str(call_id), "name": str(name)}:
            return (tools.call(call_id, name, item.get("arguments", item.get("input"))),)
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": str(call_id)}:
            return (ToolResult(call_id, _openai_content(item.get("output"))),)
        case {"type": "reasoning"}:
            text = text_of(_openai_content(item.get("content") or item.get("summary")))
            return (Reasoning(text, signer if item.get("encrypted_content") else None),)
        case {"role": str(), "content": content}:
            return _openai_content(content)
    return (_opaque(item),)


def to_responses(role: str, parts: Iterable[Part]) -> list[_Block]:
    """Write items of the Responses API: a message of this role for the text and images, then calls and results."""
    content: list[Content] = []
    items: list[_Block] = []
    for part in parts:
        if isinstance(part, ToolCall):
            arguments = json.encode(_as_object(part)).decode()
            items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments})
        elif isinstance(part, ToolResult):
            has_image = any(isinstance(piece, Image) for piece in part.content)
            output = _responses_content(part.content, "input_text") if has_image else text_of(part.content)
            items.append({"type": "function_call_output", "call_id": part.call_id, "output": output})
        elif isinstance(part, Text | Image):
            content.append(part)
    blocks = _responses_content(content, "output_text" if role == "assistant" else "input_text")
    return [{"type": "message", "role": role, "content": blocks}, *items] if blocks else items


def _blocks(content: object) -> list[Any]:
    if content in (None, ""):
        return []
    return content if isinstance(content, list) else [content]


def _as_object(call: ToolCall) -> _Block:
    return call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}


def _opaque(block: object) -> Opaque:
    name = block.get("type") or next(iter(block), None) if isinstance(block, Mapping) else None
    return Opaque(name if isinstance(name, str) else "unknown")


def _content_only(parts: Iterable[Part]) -> tuple[Content, ...]:
    return tuple(part if isinstance(part, Text | Image | Opaque) else Opaque("nested") for part in parts)


def _anthropic_part(block: object, tools: ToolMap, signer: str | None) -> Part:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "thinking", "thinking": str(text), **rest}:
            return Reasoning(text, signer if rest.get("signature") else None)
        case {"type": "redacted_thinking"}:
            return Reasoning("", signer)
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            return Image(media_type, data)
        case {"type": "image", "source": {"url": str(url)}}:
            return image_from_url(url)
        case {"type": "tool_use", "id": str(call_id), "name": str(name), **rest}:
            return tools.call(call_id, name, rest.get("input"))
        case {"type": "tool_result", "tool_use_id": str(call_id), **rest}:
            content = _content_only(from_anthropic(rest.get("content"), tools))
            return ToolResult(call_id, content, is_error=rest.get("is_error") is True)
    return _opaque(block)


def _gemini_part(block: object, tools: ToolMap, signer: str | None) -> Part:
    signer = signer if isinstance(block, dict) and block.get("thoughtSignature") else None
    match block:
        case {"text": str(text), "thought": True}:
            return Reasoning(text, signer)
        case str(text) | {"text": str(text)}:
            return Text(text)
        case {"inlineData": {"mimeType": str(media_type), "data": str(data)}}:
            return Image(media_type, data) if media_type.startswith("image/") else Opaque(media_type)
        case {"functionCall": {"name": str(name), **rest}}:
            call = tools.call(str(rest.get("id") or name), name, rest.get("args"))
            return ToolCall(call.id, name, call.arguments, call.action, signer=signer)
        case {"functionResponse": {"name": str(name), "response": dict(response), **rest}}:
            value = next(iter(response.values())) if set(response) in ({"output"}, {"error"}) else response
            text = value if isinstance(value, str) else json.encode(value).decode()
            content = _content_only(from_gemini([*_blocks(text), *_blocks(rest.get("parts"))], tools))
            return ToolResult(str(rest.get("id") or name), content, is_error="error" in response)
    return _opaque(block)


def _openai_content(content: object) -> tuple[Content, ...]:
    return tuple(map(_openai_part, _blocks(content)))


def _openai_part(block: object) -> Content:
    match block:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return Text(text)
        case {"image_url": str(url) | {"url": str(url)}}:
            return image_from_url(url)
    return _opaque(block)


def _chat_block(part: Text | Image) -> _Block:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _responses_content(content: Iterable[Content], text_type: str) -> list[_Block]:
    return [
        {"type": "input_image", "image_url": data_url(part)}
        if isinstance(part, Image)
        else {"type": text_type, "text": part.text}
        for part in content
    ]
