"""Converts the content blocks of LangChain messages, which are its own, Anthropic's or OpenAI's, to parts."""

from collections.abc import Iterator, Sequence
from typing import Any

from dsh_resume.ir import Content, Image, Opaque, Part, Reasoning, Text
from dsh_resume.sdk import image_from_url, shaped
from dsh_synapse.messages import CALL_BLOCKS, Message, call_in, section
from dsh_synapse.settings import CHAT_COMPLETIONS

STAND_IN_REASONING = "(Not recorded.)"
"""The `reasoning_content` that we give a response without one, for a model that refuses such a response."""

_REASONING_SIGNERS = {"thinking": "anthropic", "redacted_thinking": "anthropic", "reasoning": CHAT_COMPLETIONS}

# These hold what the provider's own tools did, or what was attached. All that can be read of them travels as context.
_CONTEXT_BLOCKS = frozenset(
    {
        # LangChain
        *("server_tool_call", "server_tool_call_chunk", "server_tool_result", "text-plain"),
        # Anthropic
        *("server_tool_use", "mcp_tool_use", "mcp_tool_result", "tool_result", "document", "search_result"),
        *("web_search_tool_result", "web_fetch_tool_result", "tool_search_tool_result", "advisor_tool_result"),
        *("code_execution_tool_result", "bash_code_execution_tool_result", "text_editor_code_execution_tool_result"),
        # OpenAI
        *("web_search_call", "file_search_call", "code_interpreter_call", "computer_call", "mcp_call"),
        *("mcp_approval_request", "tool_search_call", "apply_patch_call", "apply_patch_call_output"),
        # Google
        *("executable_code", "code_execution_result"),
    }
)

# These list the provider's tools, or summarize messages that are all still in the thread.
_BOOKKEEPING_BLOCKS = ("mcp_list_tools", "tool_search_output", "compaction")

_BOOKKEEPING_KEYS = frozenset(
    {"type", "id", "index", "call_id", "tool_use_id", "tool_call_id", "mime_type", "media_type"}
    | {"cache_control", "signature", "encrypted_index"}
)
_UNREADABLE_KEYS = ("base64", "data", "file_data", "file_id", "encrypted_content")

# An older form of a response has these in `additional_kwargs`, and its provider is sent them.
_EXTRA_BLOCKS = ("function_call", "audio")


def content_of(content: object) -> tuple[Content, ...]:
    """Return the parts of a message's content, which is one block or a list of them."""
    return tuple(part for block in blocks_in(content) for part in _parts(block))


def response_of(message: Message) -> Iterator[Part]:
    """Yield the parts of a response, without its calls."""
    extra = section(message, "additional_kwargs")
    provider = shaped(section(message, "response_metadata").get("model_provider"), str)
    if (thought := shaped(extra.get("reasoning_content"), str)) and thought != STAND_IN_REASONING:
        yield Reasoning(thought, CHAT_COMPLETIONS)  # It has no signature, so every such endpoint is sent it.
    if reasoning := section(extra, "reasoning"):
        yield Reasoning(_thought(reasoning), CHAT_COMPLETIONS)
    yield from content_of(extra.get("tool_outputs"))
    for block in blocks_in(message.get("content")):
        match block:
            case {"type": str(kind)} if kind in _REASONING_SIGNERS:
                yield Reasoning(_thought(block), provider or _REASONING_SIGNERS[kind])
            case {"type": str(kind)} if kind in CALL_BLOCKS and call_in(block):
                pass
            case _:
                yield from _parts(block)
    if refusal := shaped(extra.get("refusal"), str):
        yield Text(refusal, supplied=True)
    for key in _EXTRA_BLOCKS:
        if extra.get(key) and not message.get("tool_calls"):  # Google's client repeats a call as `function_call`.
            yield from unknown(key, extra[key])


def blocks_in(content: object) -> list[Any]:
    """Return a message's content as a list of blocks that are not empty."""
    return [block for block in (content if isinstance(content, list) else [content]) if block]


def is_text_and_images(content: Sequence[Content]) -> bool:
    """Return whether content has an image, and no block that only its native record can hold."""
    return any(isinstance(part, Image) for part in content) and not any(isinstance(part, Opaque) for part in content)


def unknown(kind: str, value: object) -> Iterator[Opaque]:
    """Yield what can be read of an unknown block, and a part without text, which is a loss, if that is not all."""
    lines = list(_lines(value))
    text = _labelled(kind, lines)
    if text:
        yield Opaque(kind, text)
    if not text or None in lines:
        yield Opaque(kind)


def _parts(block: object) -> Iterator[Content]:
    match block:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            yield Text(text)
        case {"type": "refusal", "refusal": str(text)}:
            yield Text(text, supplied=True)
        case (
            {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}
            | {"type": "image", "url": str(url)}
            | {"type": "image", "source": {"url": str(url)}}
        ):
            yield image_from_url(url)
        case (
            {"type": "image", "mime_type": str(media_type), "base64": str(data)}
            | {"type": "image", "mime_type": str(media_type), "data": str(data)}
            | {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}
        ):
            yield Image(media_type, data)
        case {"type": "image_generation_call", "result": str(data), **rest}:
            yield Text(f"[Image generated from the prompt: {rest.get('revised_prompt') or 'unknown'}]", supplied=True)
            yield Image(f"image/{rest.get('output_format') or 'png'}", data)
        case {"type": "non_standard", "value": dict(value)}:
            yield from _parts(value)
        case {"type": str(kind)} if kind in _CONTEXT_BLOCKS:
            yield from (Text(part.text, supplied=True) if part.text else part for part in unknown(kind, block))
        case {"type": str(kind)} if kind in _BOOKKEEPING_BLOCKS:
            yield Text(f"[{kind}]", injected=True)
        case {"type": str(kind)}:
            yield from unknown(kind, block)
        case _:
            yield from unknown("content", block)


def _labelled(kind: str, lines: list[str | None]) -> str:
    readable = list(filter(None, lines))
    return "\n".join([f"[{kind.replace('_', ' ')}]", *readable]) if readable else ""


def _lines(block: object) -> Iterator[str | None]:
    """Yield a line for each value in a block, and `None` for each that is binary, encrypted or kept by a provider."""
    pending: list[tuple[object, object]] = [("", block)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            is_text = "text" in (value.get("type"), value.get("source_type"))  # Then its `data` is no base64.
            members = [("text" if is_text and name == "data" else name, member) for name, member in value.items()]
            pending += (member for member in reversed(members) if member[0] not in _BOOKKEEPING_KEYS)
        elif isinstance(value, list):
            pending += ((key, member) for member in reversed(value))
        elif value is None or value == "":
            continue
        elif isinstance(value, bytes) or key in _UNREADABLE_KEYS or str(value).startswith("data:"):
            yield None
        else:
            yield str(value) if key in ("", "text", "content") else f"{key}: {value}"


def _thought(block: dict[str, Any]) -> str:
    entries = (entry for key in ("summary", "content") for entry in shaped(block.get(key), list[dict[str, Any]]) or ())
    texts = [block.get("thinking"), block.get("reasoning"), *(entry.get("text") for entry in entries)]
    return "\n\n".join(text for text in texts if isinstance(text, str))
