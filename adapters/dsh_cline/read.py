"""Reads a session's messages in order, and puts the compaction that lies beside them where it took effect."""

import re
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import Any

from msgspec import Raw, json, structs

from dsh_cline.files import COMPACTION, MANIFEST, MESSAGES, Compaction, Manifest, Message, Metadata, content_of, split
from dsh_cline.tools import read_call, read_result
from dsh_resume.ir import (
    ContextItem,
    Head,
    Image,
    Node,
    Note,
    Opaque,
    Part,
    Reasoning,
    Report,
    Subagent,
    Text,
    ToolCall,
    Usage,
)
from dsh_resume.sdk import Lines, Stream, parse_time, shaped
from dsh_resume.sdk.builder import SessionBuilder

_CUT = Note("document-cut", "The list of messages is cut off or broken, so later ones may be missing.", "loss")
_JUNK = Note("document-damaged", "The file is damaged after its last message.", "warning")
_BAD_COMPACTION = Note(
    "compaction-ignored", "The compaction is damaged or of another history; the messages count in full.", "warning"
)

_MESSAGES = Lines(Message)
_TYPED = re.compile(r"<(user_input|user_command)\b([^>]*)>(.*)</\1>", re.DOTALL)
_MODE = re.compile(r'<user_input mode="(\w+)"')
_MODE_NOTICE = re.compile(r"<mode_notice>.*?</mode_notice>\s*", re.DOTALL)
_TOKENS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    main, others = streams[0], {stream.name: stream for stream in streams[1:]}
    document, stem = split(content_of(main)), main.name.removesuffix(MESSAGES)
    report.add(*[_CUT] * document.is_cut, *[_JUNK] * document.has_junk)
    side = {end: Raw(content_of(others[stem + end])) for end in (MANIFEST, COMPACTION) if stem + end in others}
    manifest, compaction = shaped(side.get(MANIFEST), Manifest) or Manifest(), shaped(side.get(COMPACTION), Compaction)

    reader = _Reader(SessionBuilder(streams, report), compaction)
    session = reader.session
    for message in session.records(_MESSAGES, Stream(main.name, partial(BytesIO, document.lines))):
        reader.add(message)
    if COMPACTION in side and not reader.is_compacted:
        report.add(_BAD_COMPACTION)

    session.session_id = document.header.get("sessionId") or manifest.session_id or stem
    session.cwd, session.agent_version = manifest.cwd, document.header.get("version")
    session.title = shaped(manifest.metadata.get("title"), str) or ""
    if document.header.get("agent") in ("subagent", "teammate"):
        session.meta["kind"] = "subagent"
    session.subagents += [Subagent(name.removesuffix(MESSAGES), name) for name in others if name.endswith(MESSAGES)]
    return (yield from session.finish())


class _Reader:
    def __init__(self, session: SessionBuilder, compaction: Compaction | None) -> None:
        self.session, self.is_compacted, self._compaction = session, False, compaction
        self._ids: set[str] = set()
        self._sent = 0
        self._calls: dict[str, ToolCall] = {}
        self._is_planning = False

    def add(self, message: Message) -> None:
        metadata = message.metadata or Metadata()
        self.session.origin = metadata.dsh_origin or self.session.origin
        if metadata.display_only:
            if metadata.display_role == "error":
                text = "\n".join(part.text for part in self._parts(message) if isinstance(part, Text))
                self.session.add(Node("event", time=parse_time(message.ts), error=text))
            self.session.ignore()
            return
        self._put(message, self.session.raw)
        self._sent += 1
        if self._compaction and self._compaction.source_message_count == self._sent:
            key = self._compaction.source_last_message_key
            if not key.startswith("id:") or key == f"id:{message.id}":
                self._compact(self._compaction)

    def _put(self, message: Message, raw: bytes) -> None:
        if message.role not in ("user", "assistant"):
            self.session.unknown(message.role)
            return
        nodes = list(self._response(message, raw) if message.role == "assistant" else self._prompt(message, raw))
        if message.id and message.id not in self._ids:
            self._ids.add(message.id)
            self.session.put(message.id, *nodes)
        else:
            self.session.add(*nodes)
        self.session.ignore()

    def _compact(self, compaction: Compaction) -> None:
        """Add the summary. The messages that follow it are copies of earlier ones, as far as their ids tell."""
        messages = [message for raw in compaction.messages if (message := shaped(raw, Message))]
        if len(messages) < len(compaction.messages):
            return
        count = int(bool(messages) and messages[0].role == "user" and messages[0].id not in self._ids)
        parts = tuple(part for summary in messages[:count] for part in self._parts(summary))
        are_copies = all(message.id in self._ids for message in messages[count:])
        keeps = tuple(message.id for message in messages[count:]) if are_copies else ()
        self.session.add(Node("compaction", parts, parse_time(compaction.updated_at), keeps=keeps))
        for message, raw in zip(messages[count:], compaction.messages[count:], strict=True):
            if not are_copies:
                self._put(structs.replace(message, metrics=None), bytes(raw))
        self.is_compacted = True

    def _response(self, message: Message, raw: bytes) -> Iterator[Node]:
        fresh, output, cached, stored = (shaped((message.metrics or {}).get(key), int) or 0 for key in _TOKENS)
        usage = Usage(max(0, fresh - cached - stored), output, cached, stored) if message.metrics else None
        model = shaped((message.model_info or {}).get("id"), str)
        if parts := tuple(self._parts(message)):
            node = Node("assistant", parts, parse_time(message.ts), model=model, usage=usage, native=raw)
            self._calls.update((call.id, call) for call in node.calls)
            yield structs.replace(node, working_context=tuple(_used(node)))

    def _prompt(self, message: Message, raw: bytes) -> Iterator[Node]:
        """Yield a node for each result, and one for whatever else a message of the user's side holds."""
        time, metadata, blocks = parse_time(message.ts), message.metadata or Metadata(), _blocks(message)
        others = []
        for block in blocks:
            match block:
                case {"type": "tool_result", "tool_use_id": str(call_id)}:
                    result = read_result(block, self._calls.get(call_id))
                    yield Node("tool", (result,), time, native=json.encode({"role": "user", "content": [block]}))
                case _:
                    others.append(block)
        if not (parts := tuple(self._parts(structs.replace(message, content=others)))):
            return
        node = Node("user", parts, time, native=raw if len(others) == len(blocks) else None)
        mode = _MODE.match(str(others[0].get("text"))) if isinstance(others[0], dict) else None
        if mode and self._is_planning != (mode[1] == "plan"):
            self._is_planning = not self._is_planning
            node.working_context = (ContextItem("plan-mode", active=self._is_planning),)
        if metadata.kind == "compaction_summary" and not self._sent:
            node.role = "compaction"
        elif not mode and (metadata.kind or metadata.user_run_span == 0 or len(others) < len(blocks)):
            node.role = "context"
        yield node

    def _parts(self, message: Message) -> Iterator[Part]:
        signer = shaped((message.model_info or {}).get("provider"), str)
        is_reminder = message.metadata is not None and message.metadata.kind == "completion_reminder"
        for block in _blocks(message):
            match block:
                case {"type": "text", "text": str(text)}:
                    yield Text(_as_typed(text) if message.role == "user" else text, injected=is_reminder)
                case {"type": "thinking", "thinking": str()} | {"type": "redacted_thinking"}:
                    yield Reasoning(shaped(block.get("thinking"), str) or "", signer)
                case {"type": "image", "mediaType": str(media_type), "data": str(data)}:
                    yield Image(media_type, data)
                case {"type": "file", "path": str(path), "content": str(text)}:
                    yield Text(f"The file {path}:\n{text}", supplied=True)
                case {"type": "tool_use", "id": str(key), "name": str(name)} if message.role == "assistant":
                    call = read_call(key, name, block.get("input"))
                    yield structs.replace(call, signer=signer or "cline") if block.get("signature") else call
                case _:
                    yield Opaque(str(block.get("type")) if isinstance(block, dict) else "unknown")


def _blocks(message: Message) -> list[Any]:
    return [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content


def _as_typed(text: str) -> str:
    """Return a prompt without the tags around it. Only one that Cline has wrapped can hold its notice of the mode."""
    if not (typed := _TYPED.fullmatch(text)):
        return text
    return _as_typed(_MODE_NOTICE.sub("", typed[3])) if typed[2] else typed[3]


def _used(response: Node) -> Iterator[ContextItem]:
    for call in response.calls:
        if call.name == "skills" and isinstance(call.arguments, dict) and (name := call.arguments.get("skill")):
            yield ContextItem("skill", str(name))
        elif "__" in call.name and not call.name.startswith("mcp__"):
            yield ContextItem("mcp", call.name.partition("__")[0])
