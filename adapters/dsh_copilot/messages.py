"""Turns the data of Copilot CLI's messages into parts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from dsh_copilot.events import CUSTOM, SIGNER
from dsh_copilot.tools import read_call
from dsh_resume.ir import Content, Image, Opaque, Origin, Part, Reasoning, Role, Text, ToolResult, Usage

_OPENING = re.compile(r"\s*<current_datetime>[^<]*</current_datetime>\s*")
_BOILERPLATE = re.compile(
    r"\[\[PLAN\]\]|</?(system_)?reminder>|<(sql_tables|todo_status)>.*?</\2>"
    r"|^The user mentioned images and they have been attached[^\n]*",
    re.DOTALL | re.MULTILINE,
)


class Attachment(Struct, rename="camel"):
    """What is attached to a prompt or a result. Its bytes are in `data`, or in an earlier event with its `asset_id`."""

    type: str
    mime_type: str = ""
    data: str | None = None
    asset_id: str | None = None
    tagged_files_entry: str | None = None
    text: str | None = None
    url: str | None = None
    path: str | None = None

    def part(self, assets: Mapping[str, "Attachment"]) -> Content:
        stored = assets.get(self.asset_id or "", self)
        if stored.data is not None and stored.mime_type.startswith("image/"):
            return Image(stored.mime_type, stored.data)
        if self.tagged_files_entry:
            return Text(f"Attached: {self.tagged_files_entry}", supplied=True)
        if stored.mime_type or self.asset_id:
            return Opaque(stored.mime_type or self.type)
        named = self.text or self.url or self.path
        return Text(f"Attached: {named}", supplied=True) if named else Opaque(self.type)


class Ours(Struct, omit_defaults=True):
    """What we add to an event. A result's `images` are sent in a message after it, which is marked as their `copy`."""

    origin: Origin | None = None
    images: list[Attachment] = []
    copy: bool = False


class Prompt(Struct, rename="camel"):
    """A message from the user's side. `transformed_content` is what the model is sent."""

    content: str
    transformed_content: str | None = None
    attachments: list[Attachment] | None = None
    source: str | None = None
    is_autopilot_continuation: bool | None = None
    dsh: Ours = field(default_factory=Ours)

    @property
    def role(self) -> Role:
        is_asked = not self.source or self.source.startswith(("user", "command-", "schedule-"))
        return "user" if is_asked and not self.is_autopilot_continuation else "context"

    def parts(self, assets: Mapping[str, Attachment]) -> Iterator[Part]:
        sent = self.transformed_content or self.content
        start = opening.end() if self.transformed_content and (opening := _OPENING.match(sent)) else 0
        own = self.content if self.content in sent[start:] else self.content.strip()
        before, found, after = sent[start:].partition(own) if own else ("", "", sent[start:])
        if own and not found:  # A command, which is shown by its name and sent as its text.
            before, after = "", before
        yield from _added(before)
        if self.content:
            yield Text(self.content)
        yield from _added(after)
        yield from (attachment.part(assets) for attachment in self.attachments or ())


def _added(text: str) -> list[Text]:
    supplied = _BOILERPLATE.sub("", text).strip()
    return [Text(supplied, supplied=True)] if supplied else []


class _Request(Struct, rename="camel"):
    tool_call_id: str
    name: str
    arguments: Any = None
    mcp_server_name: str | None = None


class Response(Struct, rename="camel"):
    """A model's response, or one of its `chunk_count` pieces."""

    content: str
    tool_requests: list[_Request] | None = None
    reasoning_text: str | None = None
    reasoning_opaque: str | None = None
    encrypted_content: str | None = None
    server_tools: dict[str, Any] | None = None
    model: str | None = None
    api_call_id: str | None = None
    chunk_count: int | None = None
    output_tokens: int | None = None

    def parts(self) -> Iterator[Part]:
        if self.reasoning_text or self.reasoning_opaque or self.encrypted_content:
            yield Reasoning(self.reasoning_text or "", SIGNER)
        if any(value for key, value in (self.server_tools or {}).items() if key != "provider"):
            yield Opaque("server-tools")
        if self.content:
            yield Text(self.content)
        for call in self.tool_requests or ():
            yield read_call(call.tool_call_id.removeprefix(CUSTOM), call.name, call.arguments)


class _Output(Struct, rename="camel"):
    content: str
    binary_results_for_llm: list[Attachment] | None = None


class _Error(Struct):
    message: str


class _Shell(Struct, rename="camel"):
    exit_code: int | None = None


class Outcome(Struct, rename="camel"):
    """The end of a call. A command that exits with a code other than 0 is still a `success`."""

    tool_call_id: str
    success: bool
    result: _Output | None = None
    error: _Error | None = None
    shell_execution: _Shell = field(default_factory=_Shell)
    dsh: Ours = field(default_factory=Ours)

    @property
    def attachments(self) -> list[Attachment]:
        return [*((self.result and self.result.binary_results_for_llm) or ()), *self.dsh.images]

    def part(self, assets: Mapping[str, Attachment]) -> ToolResult:
        output = self.result.content if self.result else ""
        text = self.error.message if self.error and not (self.success and output) else output
        content = (*([Text(text)] if text else ()), *(each.part(assets) for each in self.attachments))
        code = self.shell_execution.exit_code
        return ToolResult(self.tool_call_id.removeprefix(CUSTOM), content, not self.success or bool(code), code)


class Tokens(Struct, rename="camel"):
    """The tokens of one request. `input_tokens` includes the cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def usage(self) -> Usage:
        fresh = max(0, self.input_tokens - self.cache_read_tokens - self.cache_write_tokens)
        return Usage(fresh, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens)
