"""Reads content blocks and tool results as IR parts."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Raw, Struct, ValidationError, json

from dsh_cc.records import PROXY_SIGNER, SIGNER, Block, BlockSource, Body, Record
from dsh_cc.user_text import split_result
from dsh_resume.ir import Content, Hunk, Image, Opaque, Reasoning, Replacement, Spill, Text, ToolResult
from dsh_resume.sdk import image_from_url, shaped
from dsh_resume.sdk.claude_style import Change
from dsh_resume.sdk.edits import apply_replacements, exact_hunks

_PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use")

_PROVIDER_RESULTS = {
    "advisor_tool_result": "The advisor's answer",
    "web_search_tool_result": "Results of a web search",
    "web_fetch_tool_result": "A fetched page",
    "code_execution_tool_result": "Output of code that the provider ran",
    "bash_code_execution_tool_result": "Output of a command that the provider ran",
    "text_editor_code_execution_tool_result": "Result of an edit that the provider made",
    "tool_search_tool_result": "Tools that were found",
    "mcp_tool_result": "Result of an MCP tool",
    "search_result": "A search result",
    "compaction": "The provider's summary of earlier turns",
}
"""The blocks with the result of a tool that the provider ran, and the label that each travels under."""

_LONG_BASE64 = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")
_decode_body = json.Decoder(Body | None).decode
_EXIT_CODE = re.compile(r"Exit code (-?\d{1,9})\b")
_SPILL = re.compile(r"saved to:? (.{1,1000}?[/\\]tool-results[/\\]([\w.-]*\w))")
_SPILL_WITHIN = 1500


class _PatchHunk(Struct, rename="camel"):
    old_start: int
    lines: list[str]


class _EditOutcome(Struct, rename="camel"):
    """The `toolUseResult` of an edit."""

    structured_patch: list[_PatchHunk]
    old_string: str = ""
    new_string: str = ""
    replace_all: bool = False
    edits: list[Change] = []
    original_file: str | None = None
    original_file_contents: str | None = None


def blocks_of(body: Body | None) -> list[Block]:
    """Return a message's body as a list of blocks."""
    if isinstance(body, str):
        return [Block("text", body)]
    return body or []


def blocks_in(raw: Raw) -> list[Block]:
    """Decode a body as blocks. Raise `msgspec.DecodeError` if it is neither text nor blocks."""
    return blocks_of(_decode_body(raw))


def content_of(block: Block) -> list[Content]:
    """Convert, literally, a block that is not thinking, a call or a result. One of an unknown type is opaque."""
    if block.type == "text":
        return [Text(text_in(block))]
    source = block.source if isinstance(block.source, BlockSource) else BlockSource()
    if block.type == "image":
        return [Image(source.media_type, source.data) if source.type == "base64" else image_from_url(source.url)]
    if block.type == "tool_reference":
        return [Opaque(block.type, f"[tool loaded: {block.tool_name}]")]
    if block.type == "fallback":
        return [Opaque(block.type, "[The provider changed to another model.]")]
    if block.type in _PROVIDER_CALLS:
        return [Text(f"[The provider ran {block.name}] {json.encode(block.input or {}).decode()}", supplied=True)]
    if block.type in _PROVIDER_RESULTS:
        return _provider_result(block)
    return [Opaque(block.type, source.data if source.type == "text" else block.text or "")]


def text_in(block: Block) -> str:
    """Return the text of a `text` block. Raise `msgspec.DecodeError` if it has none."""
    if block.text is None:
        raise ValidationError("A text block has no text.")
    return block.text


def strings_in(value: object) -> Iterator[str]:
    """Yield the readable text in a JSON value, in order: no names of types, no ciphertext and no base64."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not (key in ("type", "media_type", "mimeType") or _is_unreadable(key, value)):
                yield from strings_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, str) and value.strip():
        yield value


def has_unreadable_content(value: object) -> bool:
    """Return whether a JSON value holds ciphertext or base64, which `strings_in` leaves out."""
    if isinstance(value, dict):
        return any(item and (_is_unreadable(key, value) or has_unreadable_content(item)) for key, item in value.items())
    return isinstance(value, list) and any(map(has_unreadable_content, value))


def reasoning_of(block: Block, model: str | None) -> Reasoning:
    """Convert a thinking block of `model`, and name its signer unless the signature is known to be damaged.

    Other endpoints sign with anything or nothing, and some demand the thinking back. Claude Code sends it only to the
    model that wrote it, and recovers by itself if that refuses it.
    """
    signature = block.signature if block.type == "thinking" else block.data
    if not isinstance(signature, str) or not signature:
        return Reasoning(block.thinking, PROXY_SIGNER)
    if "REDACTED" in signature:
        return Reasoning(block.thinking)
    if len(signature) % 4 != 0 and _LONG_BASE64.fullmatch(signature):  # Anthropic's own would be cut off.
        return Reasoning(block.thinking, None if "claude" in (model or "") else PROXY_SIGNER)
    return Reasoning(block.thinking, SIGNER)


def result_of(block: Block, record: Record, spills: Mapping[str, str], *, is_edit: bool) -> ToolResult:
    """Convert a `tool_result` block. `spills` maps the file name of each spill to its stream."""
    content: list[Content] = []
    for inner in blocks_in(block.content):
        if inner.type != "text" or record.dsh_role:
            content += content_of(inner)
        else:
            content += split_result(text_in(inner))
    text = content[0].text if content and isinstance(content[0], Text) else ""
    exit_line = _EXIT_CODE.match(text) if block.is_error else None
    return ToolResult(
        block.tool_use_id,
        tuple(content),
        is_error=bool(block.is_error),
        exit_code=int(exit_line[1]) if exit_line else None,
        hunks=_hunks(record.tool_use_result) if is_edit and not record.dsh_role else (),
        spill=_spill(text, record, spills) if spills else None,
    )


def _is_unreadable(key: str, fields: dict[str, object]) -> bool:
    is_base64 = key in ("base64", "blob", "image_data") or (key == "data" and fields.get("type") == "base64")
    return is_base64 or key.startswith("encrypted_")


def _provider_result(block: Block) -> list[Content]:
    """Return the readable text of a provider's result, and an opaque part if some of it is only the provider's."""
    source = block.source if isinstance(block.source, str) else ""
    content = json.decode(block.content)
    text = "\n".join(strings_in([source, content]))
    parts: list[Content] = [Text(f"[{_PROVIDER_RESULTS[block.type]}]\n{text}", supplied=True)] if text else []
    if not text or has_unreadable_content(content):
        parts.append(Opaque(block.type))
    return parts


def _spill(text: str, record: Record, spills: Mapping[str, str]) -> Spill | None:
    """Return the spill that a result points to, if it is among the session's streams."""
    pointer = f"saved to {record.dsh_spill}" if record.dsh_spill else text
    match = _SPILL.search(pointer, 0, _SPILL_WITHIN)
    if match is None:
        return None
    path, file_name = match.groups()
    return Spill(path, spills[file_name]) if file_name in spills else None


def _hunks(outcome: Raw) -> tuple[Hunk, ...]:
    """Return the hunks of an edit, computed from the original file if it was recorded.

    The recorded patch is the second choice: it is made for display, with tabs turned into spaces.
    """
    edited = shaped(outcome, _EditOutcome)
    if edited is None:
        return ()
    replacements = [change.replacement() for change in edited.edits]
    replacements = replacements or [Replacement(edited.old_string, edited.new_string, edited.replace_all)]
    before = edited.original_file or edited.original_file_contents
    if before and (after := apply_replacements(before, replacements)) is not None:
        return exact_hunks(before, after)
    if any("\t" in replacement.old + replacement.new for replacement in replacements):
        return ()
    return tuple(
        Hunk(tuple(line or " " for line in hunk.lines if line[:1] != "\\"), hunk.old_start)
        for hunk in edited.structured_patch
    )
