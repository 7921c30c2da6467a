"""The Gemini API's `generateContent`. The server puts the model, which the URL names, into the body."""

import json
from collections.abc import Iterator

from tests.conformance.mocks import common
from tests.conformance.mocks.common import Reply, new_id, sign
from tests.conformance.request import Call, Image, Item, Reasoning, Result, Text

NO_SIGNATURE = "skip_thought_signature_validator"  # for a call that another model made
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult"}


def problems(body: dict) -> list[str]:
    contents = body.get("contents") or []
    found = [*common.surrogate_problems(body)] if contents else ["there are no contents"]
    is_gemini_3 = body.get("model", "").startswith("gemini-3")
    prompts = [n for n, each in enumerate(contents) if each.get("role") == "user" and _with(each, "text")]
    for n, content in enumerate(contents):
        own = [*_content_problems(content, nests=is_gemini_3)]
        own += _pairing_problems(contents[n - 1] if n else {}, content, *contents[n + 1 : n + 2] or [{}])
        calls = _with(content, "functionCall")
        if is_gemini_3 and calls and n > max(prompts, default=-1) and "thoughtSignature" not in calls[0]:
            own.append("a call of the current turn is missing a thought_signature")
        found += [f"contents[{n}]: {problem}" for problem in own]
    return found


def _with(content: dict, key: str) -> list[dict]:
    return [part for part in content.get("parts") or [] if key in part]


def _signature(part: dict) -> str:
    return sign("gemini", json.dumps(part.get("functionCall", {}).get("args"), sort_keys=True))


def _content_problems(content: dict, *, nests: bool) -> Iterator[str]:
    if content.get("role") not in ("user", "model"):
        yield f"unknown role {content.get('role')!r}"
    if not content.get("parts"):
        yield "parts is empty"
    for part in content.get("parts") or []:
        if len(_DATA & part.keys()) != 1:
            yield "a part must hold exactly one kind of data"
        if part.get("thoughtSignature", NO_SIGNATURE) not in (NO_SIGNATURE, _signature(part)):
            yield "a thought signature is not valid"
        if "functionCall" in part and not isinstance(part["functionCall"].get("args", {}), dict):
            yield "a call's args are not an object"
        response = part.get("functionResponse", {"response": {}})
        if not isinstance(response.get("response"), dict):
            yield "a response is not an object"
        if response.get("parts") and not nests:
            yield "this model takes no file within a response"
        for image in _images([part, *response.get("parts", ())]):
            yield from common.image_problems(image)


def _pairing_problems(before: dict, content: dict, after: dict) -> Iterator[str]:
    """Calls follow a user's turn, and the turn after them has one response for each."""

    def names(turn: dict, key: str) -> list[str]:
        return sorted(part[key]["name"] for part in _with(turn, key))

    if calls := names(content, "functionCall"):
        if content.get("role") != "model" or before.get("role") != "user":
            yield "calls must come right after a user's turn"
        if after.get("role") != "user" or calls != names(after, "functionResponse"):
            yield "the next turn must have one response for each call"
    if _with(content, "functionResponse") and not _with(before, "functionCall"):
        yield "a response must come right after its call"


def _images(parts: list[dict]) -> list[Image]:
    files = (part["inlineData"] for part in parts if "inlineData" in part)
    return [Image.from_base64(file["mimeType"], file["data"]) for file in files if file["mimeType"].startswith("image")]


def items(body: dict) -> list[Item]:
    found: list[Item] = [Text("system", part["text"]) for part in _with(body.get("systemInstruction") or {}, "text")]
    for content in body.get("contents") or []:
        role = "assistant" if content.get("role") == "model" else content.get("role")
        for part in content.get("parts") or []:
            if "text" in part:
                found.append(Reasoning(part["text"]) if part.get("thought") else Text(role, part["text"]))
            elif call := part.get("functionCall"):
                found.append(Call(call["name"], call.get("args"), call.get("id", "")))
            elif result := part.get("functionResponse"):  # `error` is a custom, and no flag of the protocol.
                text = "\n".join(map(str, result["response"].values()))
                found.append(Result(result.get("id", ""), text, tuple(_images(result.get("parts", [])))))
            else:
                found += _images([part])
    return found


def tools(body: dict) -> dict[str, dict | None]:
    functions = (function for tool in body.get("tools") or [] for function in tool.get("functionDeclarations", ()))
    return {function["name"]: function.get("parametersJsonSchema") for function in functions}


def events(body: dict, reply: Reply, tokens: int) -> Iterator[dict]:
    yield completion(body, reply, tokens)


def completion(body: dict, reply: Reply, tokens: int) -> dict:
    parts: list[dict] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    parts += [{"text": reply.text}] if reply.text else []
    calls = [
        {"functionCall": {"id": call.id or new_id("fc"), "name": call.name, "args": call.arguments}}
        for call in reply.calls
    ]
    if calls:
        calls[0]["thoughtSignature"] = _signature(calls[0])
    return {
        "candidates": [{"content": {"role": "model", "parts": parts + calls}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 10, "totalTokenCount": tokens + 10},
    }


def error(status: int, message: str) -> dict:
    kind = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}.get(status, "INTERNAL")
    return {"error": {"code": status, "status": kind, "message": message}}


def overflow(tokens: int, window: int) -> dict:
    return error(400, f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).")
