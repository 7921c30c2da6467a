"""Reads the streams of a thread as nodes."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from typing import Any, cast

from msgspec import Raw, json

from dsh_resume.ir import (
    Content,
    Environment,
    Head,
    Image,
    Node,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Report,
    Role,
    Spill,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import Lines, Stream, image_from_url, parse_time, shaped, title_from
from dsh_synapse import side_files, tools
from dsh_synapse.messages import MARK, Message, calls_of, is_known, is_summary, mark_of, message_of, section
from dsh_synapse.records import Checkpoint, Facts, Record, Write, pack
from dsh_synapse.replay import Link, Replay

MAIN, FACTS, SUBGRAPHS = "thread.jsonl", "thread.json", "subgraphs/"

LINES = Lines(cast("type[Record]", Record))


def read(streams: Sequence[Stream], report: Report, *, virtual: bool) -> Generator[Node, None, Head]:
    """`virtual` says that the thread is Synapse's, whose tools see the workspace as `/`."""
    by_name = {stream.name: stream for stream in streams}
    facts, replay, seen = facts_in(by_name.get(FACTS)), Replay(report), _Seen()
    own, coding = Nodes(tools.from_virtual if virtual else None, by_name), Nodes(str, by_name)
    title, model, origin = facts.title, facts.model, None
    with streams[0].open() as file:
        for link in replay.links(seen.watch(record for _, _, record in LINES.read(file, MAIN, report))):
            node = (coding if seen.deepagents_code else own)(link)
            origin = shaped(mark_of(link.message).get("origin"), Origin) or origin
            title = title or (title_from(node.text) if node.role == "user" else "")
            model = node.model or model
            yield node
    subgraphs = {name.removeprefix(SUBGRAPHS).removesuffix(".jsonl"): name for name in by_name if SUBGRAPHS in name}
    return Head(
        title=title,
        session_id=facts.thread_id,
        leaf=replay.tree.tip.id if replay.tree.tip else "",
        environment=Environment(facts.cwd, model=model),
        origin=origin,
        subagents=tuple(Subagent(key, name, seen.calls.get(key.rpartition("_")[2])) for key, name in subgraphs.items()),
        meta=replay.status or None,
    )


def facts_in(stream: Stream | None) -> Facts:
    if stream is None:
        return Facts()
    with stream.open() as file:
        return shaped(Raw(file.read()), Facts) or Facts()


class _Seen:
    """What the rows tell beside the messages: the application, and the call that each task answered."""

    def __init__(self) -> None:
        self.deepagents_code = False
        self.calls: dict[str, str] = {}

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, Checkpoint):
                self.deepagents_code |= record.metadata.get("ls_integration") == "deepagents-code"
            else:
                self._see(record)
            yield record

    def _see(self, write: Write) -> None:
        if write.channel == "messages" and isinstance(write.value, list) and write.value:
            match message_of(write.value[-1]):
                case {"tool_call_id": str(call_id)}:
                    self.calls[write.task_id] = call_id


_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")  # They repeat `tool_calls`.

_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")

_COMPACT_COMMAND = "Compact the current context."


class Nodes:
    """`paths` spells a tool's path for the IR, and is `None` if the application's tools are unknown."""

    def __init__(self, paths: tools.Paths | None, streams: Collection[str]) -> None:
        self._paths, self._streams = paths, streams

    def __call__(self, link: Link) -> Node:
        message, mark = link.message, mark_of(link.message)
        parent = link.parent.id if link.parent else None
        node = Node("event", (), parse_time(mark.get("time")) or link.time, link.id, parent, keeps=link.keeps)
        if link.kind == "error":
            node.error = message["content"]
        elif not mark.get("shows_results"):  # The results hold those images too.
            node.role, node.parts = self._said(link)
            node.native = pack(message) if is_known(message) else None
            if node.role == "context" and message["type"] == "system":
                node.meta = {"kind": "system-prompt"}
        if node.role == "assistant":
            node.reply, node.usage = link.id, _usage(section(message, "usage_metadata"))
            node.model = shaped(section(message, "response_metadata").get("model_name"), str)
        return node

    def _said(self, link: Link) -> tuple[Role, tuple[Part, ...]]:
        message = link.message
        if link.kind == "summary" or is_summary(message):
            return "compaction", _content(message.get("content"))
        match message["type"]:
            case "ai":
                return "assistant", tuple(self._response(message))
            case "tool":
                return "tool", (self._result(message),)
            case "human":
                return _prompt(message)
            case "system":
                return "context", (Text(text_of(_content(message.get("content"))), injected=True),)
        return "context", _content(message.get("content"))

    def _response(self, message: Message) -> Iterator[Part]:
        extra, content = section(message, "additional_kwargs"), message.get("content")
        provider = shaped(section(message, "response_metadata").get("model_provider"), str)
        if thought := shaped(extra.get("reasoning_content"), str):
            yield Reasoning(thought, provider or "openai")
        for block in content if isinstance(content, list) else [content]:
            kind = block.get("type") if isinstance(block, dict) else None
            if isinstance(block, dict) and kind in _REASONING_BLOCKS:
                yield Reasoning(_thought(block), provider or ("openai" if kind == "reasoning" else "anthropic"))
            elif kind not in _CALL_BLOCKS and block:
                part = _block(block)
                yield Text(part.text, True) if isinstance(part, Text) and extra.get("synapse_cancel_boundary") else part
        for call in calls_of(message):
            name, given = str(call.get("name") or ""), call.get("args") or {}
            arguments = given if isinstance(given, str) else json.decode(json.encode(given))
            arguments = arguments if isinstance(arguments, dict | str) else {"input": arguments}
            yield ToolCall(call["id"], name, arguments, self._paths and tools.action_of(name, arguments, self._paths))

    def _result(self, message: Message) -> ToolResult:
        content = _content(section(message, "artifact").get(MARK) or message.get("content"))
        text = text_of(content)
        code = tools.exit_code_in(text) if self._paths and message.get("name") == "execute" else None
        spill = next(
            (Spill(f"/{name}", name) for name in side_files.spills_named_in(text) if name in self._streams), None
        )
        if spill and (given := shaped(mark_of(message).get("spill"), str)):
            # Reading gives back what the writer was given, before it made the path virtual.
            content = tuple(Text(p.text.replace(spill.path, given)) if isinstance(p, Text) else p for p in content)
            spill = Spill(given, spill.stream)
        failed = message.get("status") == "error" or bool(code)
        return ToolResult(str(message.get("tool_call_id") or ""), content, failed, code, spill=spill)


def _prompt(message: Message) -> tuple[Role, tuple[Part, ...]]:
    content = message.get("content")
    if content == _COMPACT_COMMAND:
        return "context", (Text(content, injected=True),)
    if section(message, "additional_kwargs").get("coding_steer") and isinstance(content, str) and "\n\n" in content:
        header, _, typed = content.partition("\n\n")
        return "user", (Text(header, injected=True), Text(typed))
    return "context" if mark_of(message).get("context") else "user", _content(content)


def _content(content: object) -> tuple[Content, ...]:
    return tuple(_block(block) for block in (content if isinstance(content, list) else [content]) if block)


def _block(block: object) -> Content:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} | {"type": "image", "url": str(url)}:
            return image_from_url(url)
        case (
            {"type": "image", "mime_type": str(media_type), "base64": str(data)}
            | {"type": "image", "mime_type": str(media_type), "data": str(data)}
            | {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}
        ):
            return Image(media_type, data)
        case {"type": str(kind)}:
            return Opaque(kind)
    return Opaque("content", json.encode(block).decode())


def _thought(block: dict[str, Any]) -> str:
    summary = shaped(block.get("summary"), list[dict[str, Any]]) or []
    texts = [block.get("thinking"), block.get("reasoning"), *(each.get("text") for each in summary)]
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage:
        return None
    details = section(usage, "input_token_details")
    counts = (
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        *map(details.get, ("cache_read", "cache_creation")),
    )
    whole, output, read, written = (shaped(count, int) or 0 for count in counts)
    return Usage(max(0, whole - read - written), output, read, written)
