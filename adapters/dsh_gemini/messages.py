"""Turns the content of one message into nodes.

A node's native record is a list of the API's parts. That is also the form in which a resume writes a message back.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import json, structs

from dsh_gemini.records import API_ERROR, CANCELLED, SIGNER, Record, Tokens, is_dropped, unguarded
from dsh_gemini.tools import TOOLS
from dsh_resume.ir import ContextItem, Node, Part, Reasoning, Text, ToolResult, Usage, text_of
from dsh_resume.sdk import parse_time, shaped
from dsh_resume.sdk.blocks import from_gemini
from dsh_resume.sdk.gemini_style import ACKNOWLEDGEMENT, classified, is_plain, role_of

_NO_SIGNATURE = "skip_thought_signature_validator"
_FILLERS = {
    ACKNOWLEDGEMENT: "acknowledgement",
    "[The previous response was interrupted before it completed.]": "interrupted",
}
_PLAN_ENDED = "User has manually exited Plan Mode."
_PREAMBLE = re.compile(r"\s*<(session|loaded)_context>.*</\1_context>\s*\Z", re.DOTALL)
_INJECTED = re.compile(rf"System: Potential loop detected\.|\[System: You previously |{_PLAN_ENDED}")
_SUPPLIED = re.compile(r"\u200b?<hook_context>.*</hook_context>\s*\Z|\n<system_note>\n", re.DOTALL)
_HOOK_BEFORE_PROMPT = re.compile(r"(\u200b?<hook_context>.*?</hook_context>)\n\n(.+)", re.DOTALL)
_INSTRUCTIONS = re.compile(r"^--- Context from: (.+) ---$", re.MULTILINE)


def blocks_of(content: object) -> list[Any]:
    """Return content as a list of parts. It may also be one part, and a part may be a string."""
    blocks = content if isinstance(content, list) else [content]
    return [{"text": block} if isinstance(block, str) else block for block in blocks if block]


def notice(record: Record) -> Node:
    """Return the event for a message that is only shown."""
    text = text_of(from_gemini(record.content, TOOLS))
    error = text if record.type == "error" and text.startswith(API_ERROR) else None
    meta = {"kind": "cancelled"} if text == CANCELLED else None
    return Node("event", (), parse_time(record.timestamp), error=error, meta=meta)


def response(record: Record) -> Node:
    """Return the node of a model's message, without the results of its calls."""
    thoughts = [
        {"text": f"**{each.subject}** {each.description}" if each.subject else each.description, "thought": True}
        for each in record.thoughts or ()
    ]
    calls = [
        {"functionCall": {"id": call.id, "name": call.name, "args": call.args}} for call in record.tool_calls or ()
    ]
    node = Node(
        "assistant", (), parse_time(record.timestamp), model=record.model, usage=_usage(shaped(record.tokens, Tokens))
    )
    return with_response(structs.replace(node, native=json.encode(thoughts + calls)), record.content)


def with_response(node: Node, content: object) -> Node:
    """Return a response with other content. Its thoughts and its calls stay, unless the content has its own."""
    blocks, earlier = blocks_of(content), json.decode(node.native or b"[]")
    if not _with_key(blocks, "thought"):
        blocks = _with_key(earlier, "thought") + blocks
    if not _with_key(blocks, "functionCall"):
        blocks += _with_key(earlier, "functionCall")
    for block in _with_key(blocks, "thoughtSignature"):
        if block["thoughtSignature"] == _NO_SIGNATURE:
            del block["thoughtSignature"]
    parts = tuple(
        Reasoning(part.text, SIGNER) if isinstance(part, Reasoning) else part
        for part in from_gemini(blocks, TOOLS, SIGNER)
    )
    if len(parts) == 1 and not node.usage and (kind := _FILLERS.get(text_of(parts))):
        return Node("event", (), node.time, line=node.line, meta={"kind": kind})
    return structs.replace(node, role="assistant", parts=parts, native=json.encode(blocks), meta=None)


def with_prompt(node: Node, content: object) -> Node:
    """Return a user's message with other content, without any results. `node` has its time, and any role of ours."""
    blocks = [block for block in blocks_of(content) if not _with_key([block], "functionResponse")]
    meta = {key: value for key, value in (node.meta or {}).items() if key == "role"}
    preambles = [] if meta else [block for block in _with_key(blocks, "text") if _PREAMBLE.match(str(block["text"]))]
    blocks = [block for block in blocks if block not in preambles]
    context = [ContextItem("instructions", path) for each in preambles for path in _INSTRUCTIONS.findall(each["text"])]
    recorded = from_gemini(blocks, TOOLS)
    parts = _unguarded(recorded if meta else tuple(classified(_split(recorded), _INJECTED, _SUPPLIED)))
    if any(isinstance(part, Text) and part.injected and part.text.startswith(_PLAN_ENDED) for part in parts):
        context.append(ContextItem("plan-mode", active=False))
    role = node.role if meta or node.role == "compaction" else role_of(parts) if parts else "event"
    if role == "user" and is_dropped(text_of(recorded[:1])):
        meta["kind"] = "dropped"
    native = None if is_plain(parts) or role == "compaction" else json.encode(blocks)
    return structs.replace(node, role=role, parts=parts, native=native, meta=meta or None, working_context=(*context,))


def beside_results(content: object) -> list[Any]:
    """Return a user's content without its results, and without the files that follow those."""
    blocks = blocks_of(content)
    if not any(isinstance(part, ToolResult) for part in from_gemini(blocks[:1], TOOLS)):
        return blocks
    return blocks[next((at for at, block in enumerate(blocks) if _with_key([block], "text")), len(blocks)) :]


def _with_key(blocks: list[Any], key: str) -> list[Any]:
    return [block for block in blocks if isinstance(block, dict) and block.get(key)]


def _split(parts: tuple[Part, ...]) -> Iterator[Part]:
    for part in parts:
        joined = _HOOK_BEFORE_PROMPT.match(part.text) if isinstance(part, Text) else None
        yield from map(Text, joined.groups()) if joined else [part]


def _unguarded(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    if parts and isinstance(parts[0], Text):
        return structs.replace(parts[0], text=unguarded(parts[0].text)), *parts[1:]
    return parts


def _usage(tokens: Tokens | None) -> Usage | None:
    if tokens is None:
        return None
    return Usage(max(tokens.input - tokens.cached, 0) + tokens.tool, tokens.output + tokens.thoughts, tokens.cached)
