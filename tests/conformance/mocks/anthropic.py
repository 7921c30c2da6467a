"""The Anthropic Messages API."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tests.conformance.mocks import common
from tests.conformance.mocks.common import Reply, new_id, parts
from tests.conformance.request import Call, Image, Item, Reasoning, Result, Text

_KEYS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}
_UNCHECKED = {"document", "search_result", "server_tool_use", "web_search_tool_result"}
_UNCHECKED |= {"advisor_tool_result", "tool_reference", "tool_addition", "tool_removal"}
_LARGEST_IMAGE = 5 * 2**20  # in base64


@dataclass(frozen=True)
class AnthropicReply(Reply):
    """A reply that can also have the answer of an advisor that the provider ran, and a relay's id and signature."""

    advice: str = ""
    message_id: str = ""
    short_signature: bool = False


def sign(thinking: str) -> str:
    """The signature of a thinking block; `sign("")` is also the only valid redacted block."""
    return common.sign("anthropic", thinking)


def short_sign(thinking: str) -> str:
    """The signature of another provider that speaks this protocol."""
    return f"relay-{sign(thinking)[:9]}"


def problems(body: dict) -> list[str]:
    messages = body.get("messages") or []
    found = [*common.surrogate_problems(body)] if messages else ["there are no messages"]
    asked: list[str] = []
    for n, message in enumerate(messages):
        blocks = parts(message.get("content"))
        here = [*_message_problems(message.get("role"), blocks), *_pairing_problems(asked, blocks)]
        found += [f"messages.{n}: {problem}" for problem in here]
        asked = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
    found += [f"call {call} has no result" for call in asked]
    uses = Counter(item.id for item in items(body) if isinstance(item, Call))
    return found + [f"call id {call} is used twice" for call, count in uses.items() if count > 1]


def _message_problems(role: str, blocks: list[dict]) -> Iterator[str]:
    if role not in ("user", "assistant", "system"):
        yield f"unknown role {role!r}"
    if not blocks and role != "system":
        yield "the content is empty"
    if blocks and blocks[-1].get("type") == "thinking":
        yield "the message ends in thinking"
    for block in blocks:
        owner = {"tool_use": "assistant", "thinking": "assistant", "tool_result": "user", "image": "user"}
        if owner.get(block.get("type"), role) != role:
            yield f"a {role} message cannot hold {block['type']}"
        yield from _block_problems(block)


def _pairing_problems(asked: list[str], blocks: list[dict]) -> Iterator[str]:
    """The calls of one message are answered once each, before anything else in the next."""
    answered = [block.get("tool_use_id") for block in blocks if block.get("type") == "tool_result"]
    if any(block.get("type") != "tool_result" for block in blocks[: len(answered)]):
        yield "results do not come first"
    for call in Counter(asked) - Counter(answered):
        yield f"call {call} has no result"
    for call in Counter(answered) - Counter(asked):
        yield f"result {call} answers no open call"


def _block_problems(block: dict) -> Iterator[str]:
    kind = block.get("type")
    if kind not in _KEYS:
        if kind not in _UNCHECKED:
            yield f"unknown block type {kind!r}"
        return
    if extra := block.keys() - _KEYS[kind] - {"type", "cache_control"}:
        yield f"{kind} has extra keys {sorted(extra)}"
    match kind:
        case "text" if not (block.get("text") or "").strip():
            yield "a text block is blank"
        case "thinking" if block.get("signature") not in (
            signer(block.get("thinking", "")) for signer in (sign, short_sign)
        ):
            yield "Invalid `signature` in `thinking` block"  # Claude Code recognises this wording
        case "redacted_thinking" if block.get("data") != sign(""):
            yield "Invalid `data` in `redacted_thinking` block"
        case "tool_use":
            yield from _call_problems(block)
        case "tool_result":
            yield from _result_problems(block)
        case "image":
            yield from common.image_problems(_image(block))
            if len(block.get("source", {}).get("data", "")) > _LARGEST_IMAGE:
                yield "an image exceeds 5 MB"


def _call_problems(block: dict) -> Iterator[str]:
    yield from common.word_problems("call id", block.get("id"), 64)
    yield from common.word_problems("tool name", block.get("name"), 200)
    if not isinstance(block.get("input"), dict):
        yield "a call's input is not an object"


def _result_problems(block: dict) -> Iterator[str]:
    inner = parts(block.get("content") or None)
    if block.get("is_error") and {part.get("type") for part in inner} != {"text"}:
        yield "an error result must hold text, and only text"
    if isinstance(block.get("content"), list):
        for part in inner:
            yield from _block_problems(part)


def _image(block: dict) -> Image:
    source = block.get("source", {})
    return Image.from_base64(source.get("media_type", ""), source.get("data", ""))


def items(body: dict) -> list[Item]:
    found: list[Item] = [Text("system", block.get("text", "")) for block in parts(body.get("system"))]
    for message in body.get("messages") or []:
        for block in parts(message.get("content")):
            match block.get("type"):
                case "text":
                    found.append(Text(message.get("role"), block.get("text", "")))
                case "image":
                    found.append(_image(block))
                case "thinking" | "redacted_thinking":
                    found.append(Reasoning(block.get("thinking", ""), block.get("signature") or block.get("data")))
                case "tool_use":
                    found.append(Call(block.get("name"), block.get("input"), block.get("id")))
                case "tool_result":
                    inner = parts(block.get("content"))
                    text = "\n".join(part.get("text", "") for part in inner if part.get("type") == "text")
                    images = tuple(_image(part) for part in inner if part.get("type") == "image")
                    found.append(Result(block.get("tool_use_id"), text, images, bool(block.get("is_error"))))
    return found


def tools(body: dict) -> dict[str, dict | None]:
    return {tool["name"]: tool.get("input_schema") for tool in body.get("tools") or []}


def events(body: dict, reply: Reply, tokens: int) -> Iterator[dict]:
    usage = {"input_tokens": tokens, "output_tokens": 10}
    reply = AnthropicReply(**vars(reply))
    message = {
        "id": reply.message_id or new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
    }
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    for index, (start, *deltas) in enumerate(_streamed_blocks(reply)):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _streamed_blocks(reply: AnthropicReply) -> Iterator[tuple[dict, ...]]:
    if reply.thinking:
        yield (
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": reply.thinking},
            {"type": "signature_delta", "signature": (short_sign if reply.short_signature else sign)(reply.thinking)},
        )
    if reply.advice:
        call_id, answer = new_id("srvtoolu"), {"type": "advisor_result", "text": reply.advice}
        yield ({"type": "server_tool_use", "id": call_id, "name": "advisor", "input": {}},)
        yield ({"type": "advisor_tool_result", "tool_use_id": call_id, "content": answer},)
    if reply.text:
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    for call in reply.calls:
        yield (
            {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)},
        )


def error(status: int, message: str) -> dict:
    kind = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def overflow(tokens: int, window: int) -> dict:
    return error(400, f"prompt is too long: {tokens} tokens > {window} maximum")
