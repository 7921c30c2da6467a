"""The OpenAI Responses API, used without server-side storage.

A scripted call named `goals.update_goal` is in the namespace `goals`. One named after a type in `_HOSTED` is a tool
that the provider ran, and its arguments are the item's fields.
"""

import json
from collections import Counter
from collections.abc import Iterator

from tests.conformance.mocks import common
from tests.conformance.mocks.common import Reply, new_id, parts
from tests.conformance.request import Call, Image, Item, Reasoning, Result, Text

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_HOSTED = {"web_search_call": "ws", "image_generation_call": "ig"}
_ID_PREFIX = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}


def sign(thinking: str) -> str:
    """The `encrypted_content` of a reasoning item with this summary."""
    return common.sign("openai", thinking)


def problems(body: dict) -> list[str]:
    entries = body.get("input") or []
    found = [*common.surrogate_problems(body)] if entries else ["there is no input"]
    for n, entry in enumerate(entries):
        found += [f"input[{n}]: {problem}" for problem in _entry_problems(entry)]
    ids = Counter(entry["id"] for entry in entries if entry.get("id"))
    found += [f"item id {used} is used twice" for used, count in ids.items() if count > 1]
    return found + list(_pairing_problems(entries))


def _entry_problems(entry: dict) -> Iterator[str]:
    kind = entry.get("type", "message")
    if entry.get("id") is not None:
        yield from common.word_problems("item id", entry["id"], 64)
        prefix = _ID_PREFIX.get(kind.removesuffix("_output"), "")
        if not str(entry["id"]).startswith(prefix):
            yield f"item id {entry['id']!r} does not begin with {prefix!r}"
    if kind == "message":
        if entry.get("role") not in ("system", "developer", "user", "assistant"):
            yield f"unknown role {entry.get('role')!r}"
        yield from _content_problems(entry.get("content"), from_model=entry.get("role") == "assistant")
    elif kind == "reasoning":
        if entry.get("content"):
            yield "reasoning has plain content"
        if entry.get("encrypted_content") != sign(_summary(entry)):
            yield "the encrypted content of reasoning could not be verified"
    elif kind == "compaction":
        if entry.get("encrypted_content") != sign("compaction"):
            yield "the encrypted content of a compaction could not be verified"
    elif kind in _CALLS:
        yield from _call_problems(entry)
    elif kind in _OUTPUTS:
        yield from _content_problems(entry.get("output"), from_model=False)


def _call_problems(entry: dict) -> Iterator[str]:
    if not 0 < len(entry.get("call_id") or "") <= 64:
        yield f"call id {entry.get('call_id')!r} is not 1 to 64 characters"
    yield from common.word_problems("tool name", entry.get("name"), 128)
    if not isinstance(entry.get("arguments" if entry["type"] == "function_call" else "input"), str):
        yield "a call's arguments are not a string"


def _content_problems(content: object, *, from_model: bool) -> Iterator[str]:
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        yield "content is neither a string nor a list"
        return
    allowed = ("output_text", "refusal") if from_model else ("input_text", "input_image", "input_file")
    for part in content:
        if part.get("type") not in allowed:
            yield f"part type {part.get('type')!r} is not one of {allowed}"
        elif part["type"] == "input_image":
            yield from common.image_problems(Image.from_url(part.get("image_url", "")))


def _pairing_problems(entries: list[dict]) -> Iterator[str]:
    """Each call is followed by an output of its own kind. A code-mode call may have several.

    An output with a name and no call id needs no call.
    """
    answered: dict[tuple[str, str], bool] = {}
    for entry in entries:
        kind, call = entry.get("type"), entry.get("call_id")
        if kind in _CALLS:
            if (kind, call) in answered:
                yield f"call id {call} is used twice"
            answered[kind, call] = False
        elif kind in _OUTPUTS and (call or not entry.get("name")):
            key = (kind.removesuffix("_output"), call)
            if key not in answered:
                yield f"result {call} answers no open call"
            answered[key] = True
    yield from (f"call {call} has no result" for (_, call), done in answered.items() if not done)


def _summary(entry: dict) -> str:
    return "".join(part.get("text", "") for part in entry.get("summary") or [])


def items(body: dict) -> list[Item]:
    found: list[Item] = [Text("system", body["instructions"])] if body.get("instructions") else []
    for entry in body.get("input") or []:
        match entry.get("type", "message"):
            case "message":
                found += _content(entry.get("role"), entry.get("content"))
            case "agent_message":
                found += _content("user", entry.get("content"))
            case "image_generation_call":
                found += [Text("assistant", entry["revised_prompt"]), Image.from_base64("image/png", entry["result"])]
            case "reasoning":
                found.append(Reasoning(_summary(entry), entry.get("encrypted_content")))
            case "function_call":
                arguments = common.decode_arguments(entry.get("arguments"))
                found.append(Call(entry.get("name"), arguments, entry.get("call_id")))
            case "custom_tool_call":
                found.append(Call(entry.get("name"), entry.get("input"), entry.get("call_id")))
            case "function_call_output" | "custom_tool_call_output":
                output = _content("tool", entry.get("output"))
                text = "\n".join(part.text for part in output if isinstance(part, Text))
                found.append(Result(entry.get("call_id"), text, tuple(p for p in output if isinstance(p, Image))))
    return found


def _content(role: str, content: object) -> list[Text | Image]:
    role = "system" if role == "developer" else role
    return [
        Image.from_url(part.get("image_url", ""))
        if part.get("type") == "input_image"
        else Text(role, part.get("text", ""))
        for part in parts(content)
    ]


def tools(body: dict) -> dict[str, dict | None]:
    """Code-mode models get their tools inside the input. A tool in a namespace is listed under its own name."""
    offered = [*(body.get("tools") or [])]
    for entry in body.get("input") or []:
        if entry.get("type") == "additional_tools":
            offered += entry.get("tools", [])
    flat = [tool for group in offered for tool in group.get("tools", [group])]
    return {tool.get("name", tool["type"]): tool.get("parameters") for tool in flat}


def asks_for_compaction(body: dict) -> bool:
    return any(entry.get("type") == "compaction_trigger" for entry in body.get("input") or [])


def events(body: dict, reply: Reply, tokens: int) -> Iterator[dict]:
    response = {"id": new_id("resp"), "model": body.get("model")}
    if asks_for_compaction(body):
        output = [{"type": "compaction", "id": new_id("cmp"), "encrypted_content": sign("compaction")}]
    else:
        output = list(_output(reply))
    yield {"type": "response.created", "response": response}
    for index, entry in enumerate(output):
        yield {"type": "response.output_item.done", "output_index": index, "item": entry}
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    yield {
        "type": "response.completed",
        "response": {**response, "status": "completed", "output": output, "usage": usage},
    }


def _output(reply: Reply) -> Iterator[dict]:
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        yield {"type": "reasoning", "id": new_id("rs"), "summary": summary, "encrypted_content": sign(reply.thinking)}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text}]
        phase = "commentary" if reply.calls else "final_answer"
        yield {"type": "message", "id": new_id("msg"), "role": "assistant", "phase": phase, "content": content}
    for call in reply.calls:
        namespace, _, name = call.name.rpartition(".")
        head = {"name": name, "call_id": call.id or new_id("call"), "status": "completed"}
        if namespace:
            head["namespace"] = namespace
        if name in _HOSTED:
            yield {"type": name, "id": new_id(_HOSTED[name]), "status": "completed", **call.arguments}
        elif isinstance(call.arguments, str):
            yield {"type": "custom_tool_call", "id": new_id("ctc"), **head, "input": call.arguments}
        else:
            yield {"type": "function_call", "id": new_id("fc"), **head, "arguments": json.dumps(call.arguments)}


def error(status: int, message: str) -> dict:
    kind = {400: "invalid_request_error", 429: "rate_limit_exceeded"}.get(status, "server_error")
    return {"error": {"type": kind, "code": kind, "message": message}}


def overflow(tokens: int, window: int) -> list[dict]:
    """This API reports an overflow inside the stream, not as an HTTP error."""
    failure = {"code": "context_length_exceeded", "message": f"{tokens} tokens exceed the context window of {window}"}
    return [{"type": "response.failed", "response": {"id": new_id("resp"), "status": "failed", "error": failure}}]
