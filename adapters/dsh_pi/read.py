"""Reads a pi session file, of format 1, 2 or 3, as nodes."""

import re
from collections.abc import Container, Generator, Sequence
from pathlib import PurePosixPath

from msgspec import Raw, json, structs

from dsh_pi import records, tools
from dsh_pi.records import ENTRIES, Block, Body, Details, Entry, Message, Tokens
from dsh_resume.ir import (
    Content,
    Environment,
    Head,
    Image,
    Node,
    Note,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Report,
    Spill,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped, title_from
from dsh_resume.sdk.edits import parse_unified

_HEADER_MISSING = Note(
    "header-missing",
    "The file has lost its header, so pi cannot open it; the session's id is taken from the file's name.",
    "warning",
)

_UNKNOWN = Tally(
    "record-unknown",
    "info",
    "1 record of an unknown kind ({which}) stays in the snapshot only.",
    "{n} records of unknown kinds ({which}) stay in the snapshot only.",
)

_SETTING_TYPES = ("model_change", "thinking_level_change", "label")
_CONVERSATION_TYPES = ("message", "custom_message", "compaction", "branch_summary", "context_edit")
_KNOWN_TYPES = (*_SETTING_TYPES, *_CONVERSATION_TYPES, "session_info", "custom", "usage")
_ROLES = ("system", "user", "assistant", "toolResult", "bashExecution", "custom", "hookMessage")
_SENDABLE = frozenset({"text", "image"})
_SENDABLE_BY_MODEL = frozenset({"text", "thinking", "toolCall"})

# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_SPILL_NAME = re.compile(r"[/\\](pi-bash-[0-9a-f]{1,64}\.log)\Z")


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes of a session, and return its head."""
    main = streams[0]
    reader = Reader(main.name, {stream.name for stream in streams}, report)
    with main.open() as file:
        for line, raw, entry in ENTRIES.read(file, main.name, report):
            if node := reader.take(line, raw, entry):
                yield node
    if reader.header is None and reader.leaf:
        report.add(_HEADER_MISSING)
    return reader.head()


class Reader:
    """Turns entries into nodes, in file order, and gathers the head on the way."""

    def __init__(self, name: str, streams: Container[str], report: Report) -> None:
        self._name, self._streams, self._report = name, streams, report
        self.header: records.Header | None = None
        self.leaf: str | None = None
        self._count = 0
        self._earlier: dict[str, str | None] = {}  # The entry before each one on its branch, across gaps too.
        self._title = self._prompt = ""
        self._cwd: str | None = None
        self._model: str | None = None
        self._origin: Origin | None = None

    def head(self) -> Head:
        """Return the head, as far as the entries have been read."""
        header = self.header or records.Header(_id_in_name(self._name))
        return Head(
            title=self._title or self._prompt,
            session_id=header.id,
            leaf=self.leaf,
            environment=Environment(cwd=header.cwd or self._cwd, model=self._model or header.model_id),
            origin=self._origin,
        )

    def take(self, line: int, raw: bytes, entry: Entry) -> Node | None:
        """Return the entry's node. A header has none, and neither has a line that another program added."""
        if entry.type == "session":
            header = shaped(Raw(raw), records.Header)
            if self.header is None and header and header.id:
                self.header = header
            return None
        self._count += 1
        node = self._body(entry, raw)
        if node is None:
            self._report.count(SKIPPED, f"{self._name} line {line}", line=line)
            node = Node("event")
        has_id = isinstance(entry.id, str) and entry.id != ""
        if not has_id and entry.type not in _CONVERSATION_TYPES + _SETTING_TYPES:
            return None

        # Format 1 has no links: each entry follows the one before.
        node.id = entry.id if has_id else _id_at(self._count)
        node.parent = entry.parent_id if isinstance(entry.parent_id, str | None) and has_id else self.leaf
        node.time, node.line = parse_time(entry.timestamp), line
        if node.role == "assistant":
            node.reply = node.id
            self._model = node.model or self._model
        elif node.role == "user" and not self._prompt:
            self._prompt = title_from(node.text)
        earlier = node.parent if node.parent is None or node.parent in self._earlier else self.leaf
        self._earlier.setdefault(node.id, earlier)
        if node.role == "compaction":
            node.keeps = self._ids_between(node.keeps[0], earlier)
        self.leaf = node.id
        return node

    def _body(self, entry: Entry, raw: bytes) -> Node | None:
        """Return the entry's node without its links, or `None` if the entry has the wrong shape."""
        if entry.type == "message":
            message = shaped(entry.message, records.Message)
            if message and message.role == "system" and not self._cwd:
                self._cwd = _cwd_in_prompt(entry.message)
            if message and message.role not in _ROLES:
                self._report.count(_UNKNOWN, f"{title_from(message.role)} message")
            return _message_node(message, raw, self._streams) if message else None
        if entry.type == "custom_message":
            message = shaped(Raw(raw), records.Message)
            return _message_node(structs.replace(message, role="custom"), raw, self._streams) if message else None
        if entry.type in ("compaction", "branch_summary"):
            return _summary_node(entry.type, raw, self._model)
        if entry.type == "context_edit":
            return _amendment(raw)
        if entry.type not in _KNOWN_TYPES:
            self._report.count(_UNKNOWN, title_from(entry.type) or "no type")
        self._update_head(entry.type, Raw(raw))
        # An extension's own entries are not written back: they may hold approvals.
        return Node("event", native=raw if entry.type in _SETTING_TYPES else None)

    def _update_head(self, kind: str, raw: Raw) -> None:
        """Take the title, the model or the origin from an entry that has one."""
        if kind == "session_info" and (info := shaped(raw, records.SessionInfo)):
            self._title = (info.name or "").strip()
        elif kind == "model_change" and (change := shaped(raw, records.ModelChange)):
            self._model = change.model_id
        elif kind == "custom":
            custom = shaped(raw, records.Custom)
            if custom and custom.custom_type == records.ORIGIN_TYPE:
                self._origin = self._origin or shaped(custom.data, Origin)

    def _ids_between(self, first: str, last: str | None) -> tuple[str, ...]:
        """Return the ids of the entries from `first` to `last`, or none if they are not on one branch."""
        ids = []
        while last is not None and first in self._earlier:
            ids.append(last)
            if last == first:
                return tuple(reversed(ids))
            last = self._earlier[last]
        return ()


def spill_stream_name(path: str) -> str | None:
    """Return the name of the stream for the file at `path`, or `None` if that file is not a spill."""
    match = _SPILL_NAME.search(path)
    return f"outputs/{match[1]}" if match else None


def _summary_node(kind: str, raw: bytes, model: str | None) -> Node | None:
    """Convert a compaction or a branch summary. So far, a compaction's `keeps` holds only its first kept entry."""
    entry = shaped(Raw(raw), records.SummaryEntry)
    if entry is None:
        return None
    if kind == "compaction":
        first = entry.first_kept_entry_id or _id_at(entry.first_kept_entry_index or 0)
        node = Node("compaction", (Text(entry.summary),), keeps=(first,), native=raw)
    elif entry.summary:
        node = Node("context", (Text(f"Summary of a branch that was tried and left:\n\n{entry.summary}"),), native=raw)
    else:
        node = Node("event")
    if usage := _usage_of(entry.usage):
        node.usage, node.model = usage, model
    return node


def _amendment(raw: bytes) -> Node | None:
    """Convert a `context_edit`, which hides or replaces an earlier entry."""
    edit = shaped(Raw(raw), records.ContextEdit)
    if edit is None:
        return None
    if edit.replacement is None:
        return Node("event", amends=edit.target_id)
    # An amendment without parts hides its target, which an empty replacement must not.
    parts = _parts_of(edit.replacement.content) or (Text(""),)
    return Node("event", parts, amends=edit.target_id)


def _id_at(index: int) -> str:
    """Return the id that we give to an entry without one. The header has index 0."""
    return f"#{index}"


def _id_in_name(name: str) -> str:
    """Return the session id in a file's name, which pi makes as `<time>_<id>.jsonl`."""
    stem = PurePosixPath(name).stem
    return stem.partition("Z_")[2] or stem


def _cwd_in_prompt(message: Raw) -> str | None:
    system = shaped(message, records.SystemMessage)
    return system.sections.cwd.removeprefix("<cwd>\n").removesuffix("\n</cwd>") if system else None


def _message_node(message: Message, raw: bytes, streams: Container[str]) -> Node:
    """Return a message's node without its links. A record that pi would fail to send is not attached as `native`."""
    match message.role:
        case "user":
            node = Node("user", _content_of(message.content))
        case "assistant":
            node = _assistant(message)
        case "toolResult":
            node = Node("tool", (_result(message, streams),))
        case "bashExecution":
            node = Node("event" if message.exclude_from_context else "context", (Text(_user_command(message)),))
        case "custom" | "hookMessage":
            node = Node("context", _content_of(message.content, injected=not message.display))
        case _:
            # A `system` message fixes the prompt and the tool set. Without one, pi starts from today's.
            return Node("event")
    node.native = raw if _is_sendable(message) else None
    return node


def _is_sendable(message: Message) -> bool:
    if not isinstance(message.content, list):
        return message.role not in ("assistant", "toolResult")
    if message.role != "assistant":
        return all(block.type in _SENDABLE for block in message.content)
    return all(
        block.type in _SENDABLE_BY_MODEL and (block.type != "toolCall" or isinstance(block.arguments, dict))
        for block in message.content
    )


def _content_of(body: Body, *, injected: bool = False) -> tuple[Content, ...]:
    if isinstance(body, str):
        return (Text(body, injected),)
    return tuple(_content(block, injected) for block in body or ())


def _content(block: Block, injected: bool = False) -> Content:
    if block.type == "text":
        return Text(block.text, injected)
    if block.type == "image":
        return Image(block.mime_type, block.data)
    return Opaque(block.type, block.text)


def _parts_of(body: Body, provider: str | None = None) -> tuple[Part, ...]:
    """Convert content that may also hold thinking and calls."""
    if not isinstance(body, list):
        return _content_of(body)
    return tuple(_part(block, provider) for block in body)


def _part(block: Block, provider: str | None) -> Part:
    if block.type == "thinking":
        return Reasoning(block.thinking, provider)
    if block.type != "toolCall":
        return _content(block)
    arguments = {} if block.arguments is None else block.arguments
    if not isinstance(arguments, dict | str):
        arguments = json.encode(arguments).decode()
    return ToolCall(block.id, block.name, arguments, tools.action_of(block.name, arguments), block.namespace)


def _usage_of(raw: Raw) -> Usage | None:
    """Return the usage, or `None` if it is all zeros, which pi writes where it has no count."""
    tokens = shaped(raw, Tokens)
    if tokens is None or tokens == Tokens():
        return None
    return Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write)


def _assistant(message: Message) -> Node:
    parts = _parts_of(message.content, message.provider)
    node = Node("assistant", parts, model=message.model, usage=_usage_of(message.usage))
    if message.stop_reason in ("error", "aborted"):
        # pi shows such a message but never sends it, nor runs its calls.
        node.role, node.error = "event", message.error_message or message.stop_reason
    return node


def _result(message: Message, streams: Container[str]) -> ToolResult:
    content = _content_of(message.content)
    details = (shaped(message.details, Details) if message.details else None) or Details()
    stream = spill_stream_name(details.full_output_path)
    return ToolResult(
        message.tool_call_id,
        content,
        message.is_error,
        exit_code=tools.exit_code_in(text_of(content)) if message.is_error and message.tool_name == "bash" else None,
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
        rest = f". Full output: {message.full_output_path}" if message.full_output_path else ""
        paragraphs.append(f"[Output truncated{rest}]")
    return "\n\n".join(paragraphs)
