"""The OpenAI Chat Completions API."""

import json
from collections import Counter
from collections.abc import Iterator

from tests.conformance.mocks import common
from tests.conformance.mocks.common import Reply, new_id, parts
from tests.conformance.request import Call, Image, Item, Reasoning, Result, Text

THINKING_MODELS = ("deepseek", "kimi")  # They demand the reasoning of every earlier call back.


def problems(body: dict) -> list[str]:
    messages = body.get("messages") or []
    found = [*common.surrogate_problems(body)] if messages else ["there are no messages"]
    for n, message in enumerate(messages):
        found += [f"messages[{n}]: {problem}" for problem in _message_problems(message)]
        if _lacks_reasoning(body, message):
            found.append(f"messages[{n}]: a call in thinking mode has no reasoning_content")
    uses = Counter(item.id for item in items(body) if isinstance(item, Call))
    found += [f"call id {call} is used twice" for call, count in uses.items() if count > 1]
    return found + list(_pairing_problems(messages))


def _lacks_reasoning(body: dict, message: dict) -> bool:
    thinks = str(body.get("model")).startswith(THINKING_MODELS) and body.get("thinking") != {"type": "disabled"}
    return thinks and bool(message.get("tool_calls")) and message.get("reasoning_content") is None


def _message_problems(message: dict) -> Iterator[str]:
    role, calls = message.get("role"), message.get("tool_calls")
    if role not in ("system", "developer", "user", "assistant", "tool"):
        yield f"unknown role {role!r}"
    if calls == []:
        yield "tool_calls is an empty list"
    if message.get("content") is None and not calls:
        yield "the content is null"
    for part in parts(message.get("content")):
        if part.get("type") == "image_url" and role == "user":
            yield from common.image_problems(_image(part))
        elif part.get("type") != "text":
            yield f"a {role} message cannot hold {part.get('type')}"
    for call in calls or []:
        function = call.get("function", {})
        yield from common.word_problems("call id", call.get("id"), 40)
        yield from common.word_problems("tool name", function.get("name"), 64)
        if not isinstance(function.get("arguments"), str):
            yield "a call's arguments are not a string"


def _pairing_problems(messages: list[dict]) -> Iterator[str]:
    """The calls of one message are answered once each, before a message of any other role."""
    waiting: list[str] = []
    for message in [*messages, {}]:
        if message.get("role") != "tool":
            yield from (f"call {call} has no result" for call in waiting)
            waiting = [call.get("id") for call in message.get("tool_calls") or []]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
        else:
            yield f"result {message.get('tool_call_id')} answers no open call"


def _image(part: dict) -> Image:
    return Image.from_url(part.get("image_url", {}).get("url", ""))


def items(body: dict) -> list[Item]:
    found: list[Item] = []
    for message in body.get("messages") or []:
        role = "system" if message.get("role") == "developer" else message.get("role")
        content = parts(message.get("content"))
        if role == "tool":
            found.append(Result(message.get("tool_call_id"), "\n".join(part.get("text", "") for part in content)))
            continue
        if thinking := message.get("reasoning_content") or message.get("reasoning"):
            found.append(Reasoning(thinking))
        found += [_image(p) if p.get("type") == "image_url" else Text(role, p.get("text", "")) for p in content]
        for call in message.get("tool_calls") or []:
            function = call.get("function", {})
            found.append(Call(function.get("name"), common.decode_arguments(function.get("arguments")), call.get("id")))
    return found


def tools(body: dict) -> dict[str, dict | None]:
    return {tool["function"]["name"]: tool["function"].get("parameters") for tool in body.get("tools") or []}


def events(body: dict, reply: Reply, tokens: int) -> Iterator[dict | str]:
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 0, "model": body.get("model")}
    for delta in _deltas(reply):
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, **_end(reply, tokens, delta={})}
    yield "[DONE]"


def completion(body: dict, reply: Reply, tokens: int) -> dict:
    """The answer to a request without `stream`."""
    deltas = list(_deltas(reply))
    message = {key: value for delta in deltas for key, value in delta.items()}
    if reply.calls:
        message["tool_calls"] = [call for delta in deltas for call in delta.get("tool_calls", ())]
    head = {"id": new_id("chatcmpl"), "object": "chat.completion", "created": 0, "model": body.get("model")}
    return {**head, **_end(reply, tokens, message=message)}


def _end(reply: Reply, tokens: int, **fields: dict) -> dict:
    choice = {"index": 0, **fields, "finish_reason": "tool_calls" if reply.calls else "stop"}
    return {
        "choices": [choice],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10},
    }


def _deltas(reply: Reply) -> Iterator[dict]:
    yield {"role": "assistant"}
    if reply.thinking:
        yield {"reasoning_content": reply.thinking}
    if reply.text:
        yield {"content": reply.text}
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        yield {
            "tool_calls": [{"index": index, "id": call.id or new_id("call"), "type": "function", "function": function}]
        }


def error(status: int, message: str) -> dict:
    kind = {400: "invalid_request_error", 429: "rate_limit_exceeded"}.get(status, "server_error")
    return {"error": {"type": kind, "code": kind, "message": message}}


def overflow(tokens: int, window: int) -> dict:
    message = f"This model's maximum context length is {window} tokens, but the messages have {tokens}."
    return {"error": {"type": "invalid_request_error", "code": "context_length_exceeded", "message": message}}
