"""Converts pi's messages to nodes without links, and tells the user's own words from what pi put around them."""

import re
from collections.abc import Container, Iterator
from pathlib import PurePosixPath

from msgspec import UNSET, Raw, UnsetType, json

from dsh_pi import tools
from dsh_pi.records import Block, Body, Details, Message, NestedCalls, Tokens
from dsh_resume.ir import (
    Content,
    ContextItem,
    Image,
    Node,
    Opaque,
    Part,
    Read,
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

EXTENSION_ROLES = ("custom", "hookMessage")
ROLES = ("user", "assistant", "toolResult", "bashExecution", "branchSummary", "compactionSummary", *EXTENSION_ROLES)
"""The roles that pi sends, besides `system`."""

BRANCH_LABEL = "Summary of a branch that was tried and left:\n\n"

_SENDABLE = frozenset({"text", "image"})
_SENDABLE_BY_MODEL = frozenset({"text", "thinking", "toolCall"})

# The `customType` and opening of the one hidden message that is boilerplate. Its extension stops sending it when plan
# mode ends, so it must not stay in another agent's history.
_PLAN_REMINDER = "plan-mode-context", "[PLAN MODE ACTIVE]"

# What pi puts in a prompt: for `/skill:NAME`, for `@FILE` arguments, and about an image that it converted or scaled.
_SKILL = re.compile(r'<skill name="([^"]+)" location="([^"]+)">\n(.*?)\n</skill>(?:\n\n(.+))?', re.DOTALL)
_FILE_START = re.compile(r'(?:\A|</file>\n)<file name="([^"\n]+)">')
_FILE_END = "</file>\n"
_IMAGE_HINT = re.compile(r"\[Image(?:: original \d| converted from | omitted: ).*\]")

# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_SHELLS = ("bash", "powershell")
_SPILL_NAME = re.compile(
    r"[/\\](pi-(?:(?:bash|powershell)-[0-9a-f]{1,64}\.log|(?:codemode|mcp)-[0-9a-f]{1,64}\.txt))\Z"
)


def message_node(message: Message, raw: bytes, streams: Container[str]) -> Node | None:
    """Return the node of a message with one of `ROLES`, or `None` if the message lacks its content.

    A record that pi would fail to send is not attached as `native`.
    """
    match message.role:
        case "toolResult":
            node = Node("tool", (_result(message, streams),), working_context=_servers_used(message.nested_calls))
        case "bashExecution":
            node = Node("event" if message.exclude_from_context else "context", (Text(_user_command(message)),))
        case "branchSummary" | "compactionSummary":
            if message.summary is None:
                return None
            label = BRANCH_LABEL if message.role == "branchSummary" else "Summary of earlier turns:\n\n"
            node = Node("context", (Text(label + message.summary, supplied=True),))
        case _ if message.content is UNSET:
            return None
        case "user":
            node = Node("user", _content_of(message.content))
        case "assistant":
            node = _assistant(message)
        case _:
            node = _extension_message(message)
    node.native = raw if _is_sendable(message) else None
    return node


def take_apart(prompt: Node) -> None:
    """Split the text of a prompt into what the user typed and what pi supplied, in the order in which pi sends it."""
    if not prompt.parts or not isinstance(first := prompt.parts[0], Text):
        return
    text, after = first.text, []
    if text.endswith("]"):
        before, gap, hints = text.rpartition("\n\n")
        if gap and before.strip() and all(map(_IMAGE_HINT.fullmatch, hints.split("\n"))):
            text, after = before, [Text(hints, supplied=True)]
    if skill := _SKILL.fullmatch(text):
        name, path, body, arguments = skill.groups("")
        parts = [
            Text(f"The skill {name}, from {path}:\n{body}", supplied=True),
            Text(f"/skill:{name} {arguments}".strip()),
        ]
        prompt.working_context = (ContextItem("skill", name),)
    elif _FILE_START.match(text) and _FILE_END in text:
        parts = list(_attached_files(text))
    else:
        parts = [Text(text)]
    prompt.parts = (*parts, *after, *prompt.parts[1:])


def spill_stream_name(path: str) -> str | None:
    """Return the name of the stream for the file at `path`, or `None` if that file is not a spill."""
    match = _SPILL_NAME.search(path)
    return f"outputs/{match[1]}" if match else None


def parts_of(body: Body | UnsetType, message: Message | None = None) -> tuple[Part, ...]:
    """Convert content that may also hold thinking and calls. Without its `message`, nobody can verify the thinking."""
    if not isinstance(body, list):
        return _content_of(body)
    return tuple(_part(block, message) for block in body)


def usage_of(raw: Raw) -> Usage | None:
    """Return the usage, or `None` if it is all zeros, which pi writes where it has no count."""
    tokens = shaped(raw, Tokens)
    if tokens is None or tokens == Tokens():
        return None
    return Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write)


def _attached_files(text: str) -> Iterator[Text]:
    """Yield each file that opens a prompt, and then the user's words. If there are none, the files' names were all."""
    files, _, words = text.rpartition(_FILE_END)
    pieces = _FILE_START.split(files)
    paths, contents = pieces[1::2], pieces[2::2]
    if pieces[0] or not paths:
        yield Text(text)
        return
    for path, content in zip(paths, contents, strict=True):
        content = content.removeprefix("\n").removesuffix("\n")
        yield Text(f"Attached file {path}:\n{content}" if content else f"Attached file {path}", supplied=True)
    yield Text(words if words.strip() else " ".join(f"@{PurePosixPath(path).name}" for path in paths))


def _extension_message(message: Message) -> Node:
    """Convert what an extension gave the model. `display` only says whether pi shows it too."""
    content = _content_of(message.content)
    if message.display:
        return Node("context", content)
    custom_type, opening = _PLAN_REMINDER
    is_reminder = message.custom_type == custom_type and text_of(content).startswith(opening)
    parts = (Text(part.text, is_reminder, not is_reminder) if isinstance(part, Text) else part for part in content)
    return Node("context", tuple(parts), working_context=(ContextItem("plan-mode"),) if is_reminder else ())


def _is_sendable(message: Message) -> bool:
    if not isinstance(message.content, list):
        return message.role not in ("assistant", "toolResult")
    allowed = _SENDABLE_BY_MODEL if message.role == "assistant" else _SENDABLE
    return all(
        block.type in allowed
        and (block.type != "text" or block.text is not None)
        and (block.type != "toolCall" or isinstance(block.arguments, dict))
        for block in message.content
    )


def _content_of(body: Body | UnsetType) -> tuple[Content, ...]:
    if isinstance(body, str):
        return (Text(body),)
    return tuple(map(_content, body)) if isinstance(body, list) else ()


def _content(block: Block) -> Content:
    if block.type == "text" and block.text is not None:
        return Text(block.text)
    if block.type == "image":
        return Image(block.mime_type, block.data)
    return Opaque(block.type, block.text or "")


def _part(block: Block, message: Message | None) -> Part:
    if block.type == "thinking":
        is_intact = message is not None and not _is_damaged(block.thinking_signature, message.api or "")
        return Reasoning(block.thinking, message.provider if message and is_intact else None)
    if block.type != "toolCall":
        return _content(block)
    arguments = {} if block.arguments is None else block.arguments
    if not isinstance(arguments, dict | str):
        arguments = json.encode(arguments).decode()
    return ToolCall(block.id, block.name, arguments, tools.action_of(block.name, arguments), block.namespace)


def _is_damaged(signature: object, api: str) -> bool:
    """Return whether a signature was masked, or is not the JSON that pi parses for a Responses API."""
    if not isinstance(signature, str) or not signature:
        return bool(signature)
    return "REDACTED" in signature or (api.endswith("-responses") and shaped(Raw(signature), dict[str, Raw]) is None)


def _assistant(message: Message) -> Node:
    parts = parts_of(message.content, message)
    node = Node("assistant", parts, model=message.model, usage=usage_of(message.usage))
    if message.stop_reason in ("error", "aborted"):
        # pi shows such a message but never sends it, nor runs its calls.
        node.role, node.error = "event", message.error_message or message.stop_reason
        return node
    for part in parts:
        # A model takes up a skill by reading its file.
        if isinstance(part, ToolCall) and isinstance(part.action, Read) and part.action.path.endswith("SKILL.md"):
            path = PurePosixPath(part.action.path.replace("\\", "/"))
            if path.name == "SKILL.md" and "skills" in path.parts[:-2]:
                node.working_context += (ContextItem("skill", path.parent.name),)
    return node


def _servers_used(nested_calls: Raw) -> tuple[ContextItem, ...]:
    """Return the MCP servers that a script called, which is how pi reaches them by default."""
    nested = shaped(nested_calls, NestedCalls) if nested_calls else None
    if nested is None:
        return ()
    servers = (call.name.split("__")[1] for call in nested.calls if call.name.startswith("mcp__"))
    return tuple(ContextItem("mcp", server) for server in dict.fromkeys(servers))


def _result(message: Message, streams: Container[str]) -> ToolResult:
    content = _content_of(message.content)
    details = (shaped(message.details, Details) if message.details else None) or Details()
    stream = spill_stream_name(details.full_output_path)
    return ToolResult(
        message.tool_call_id,
        content,
        message.is_error,
        exit_code=tools.exit_code_in(text_of(content)) if message.is_error and message.tool_name in _SHELLS else None,
        hunks=parse_unified(details.patch) if message.tool_name == "edit" else (),
        spill=Spill(details.full_output_path, stream) if stream and stream in streams else None,
    )


def _user_command(message: Message) -> str:
    """Return a `!command` and its output, laid out as pi sends them to its model."""
    output = f"```\n{message.output}\n```" if message.output else "(no output)"
    paragraphs = [f"Ran `{message.command}`\n{output}"]
    if message.cancelled:
        paragraphs.append("(command cancelled)")
    elif message.exit_code:
        paragraphs.append(f"Command exited with code {message.exit_code}")
    if message.truncated:
        rest = f". Could not save the full output: {message.full_output_error}" if message.full_output_error else ""
        rest = f". Full output: {message.full_output_path}" if message.full_output_path else rest
        paragraphs.append(f"[Output truncated{rest}]")
    return "\n\n".join(paragraphs)
