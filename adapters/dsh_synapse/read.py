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
from dsh_synapse.messages import OUR_KEY, Message, calls_of, is_known, is_summary, message_of, our_metadata, section
from dsh_synapse.records import Checkpoint, Record, ThreadInfo, Write, pack
from dsh_synapse.replay import Replay, TreeNode

MAIN_STREAM = "thread.jsonl"
INFO_STREAM = "thread.json"
SUBGRAPH_PREFIX = "subgraphs/"
LINES = Lines(cast("type[Record]", Record))
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")  # They repeat `tool_calls`.
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_COMPACT_COMMAND = "Compact the current context."


def read(streams: Sequence[Stream], report: Report, *, virtual: bool) -> Generator[Node, None, Head]:
    """Yield the nodes of a thread, and return its head.

    `virtual` says that the thread is Synapse's, whose tools see the workspace as `/`.
    """
    by_name = {stream.name: stream for stream in streams}
    info = read_info(by_name.get(INFO_STREAM))
    replay, watcher = Replay(report), _RowWatcher()
    default_maker = NodeMaker(tools.from_virtual if virtual else None, by_name)
    deepagents_maker = NodeMaker(str, by_name)  # Its tools take real paths.
    title, model, origin = info.title, info.model, None
    with streams[0].open() as file:
        for item in replay.nodes(watcher.watch(record for _, _, record in LINES.read(file, MAIN_STREAM, report))):
            make_node = deepagents_maker if watcher.deepagents_code else default_maker
            node = make_node(item)
            origin = shaped(our_metadata(item.message).get("origin"), Origin) or origin
            if not title and node.role == "user":
                title = title_from(node.text)
            model = node.model or model
            yield node
    subgraphs = {
        name.removeprefix(SUBGRAPH_PREFIX).removesuffix(".jsonl"): name for name in by_name if SUBGRAPH_PREFIX in name
    }
    return Head(
        title=title,
        session_id=info.thread_id,
        leaf=replay.tree.tip.id if replay.tree.tip else "",
        environment=Environment(info.cwd, model=model),
        origin=origin,
        subagents=tuple(
            Subagent(key, name, watcher.call_by_task.get(key.rpartition("_")[2])) for key, name in subgraphs.items()
        ),
        meta=replay.status or None,
    )


def read_info(stream: Stream | None) -> ThreadInfo:
    """Decode a thread's `thread.json`. One that is absent or damaged counts as empty."""
    if stream is None:
        return ThreadInfo()
    with stream.open() as file:
        return shaped(Raw(file.read()), ThreadInfo) or ThreadInfo()


class NodeMaker:
    """Converts the nodes of a replayed tree to IR nodes.

    `paths` converts a tool's path for the IR, and is `None` if the application's tools are unknown.
    """

    def __init__(self, paths: tools.Paths | None, streams: Collection[str]) -> None:
        self._paths, self._streams = paths, streams

    def __call__(self, item: TreeNode) -> Node:
        message, metadata = item.message, our_metadata(item.message)
        parent = item.parent.id if item.parent else None
        time = parse_time(metadata.get("time")) or item.time
        node = Node("event", time=time, id=item.id, parent=parent, keeps=item.keeps)
        if item.kind == "error":
            node.error = message["content"]
        elif not metadata.get("shows_results"):  # The results hold those images too.
            node.role, node.parts = self._role_and_parts(item)
            node.native = pack(message) if is_known(message) else None
            if node.role == "context" and message["type"] == "system":
                node.meta = {"kind": "system-prompt"}
        if node.role == "assistant":
            node.reply, node.usage = item.id, _usage(section(message, "usage_metadata"))
            node.model = shaped(section(message, "response_metadata").get("model_name"), str)
        return node

    def _role_and_parts(self, item: TreeNode) -> tuple[Role, tuple[Part, ...]]:
        message = item.message
        if item.kind == "summary" or is_summary(message):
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
                if isinstance(part, Text) and extra.get("synapse_cancel_boundary"):
                    part = Text(part.text, injected=True)
                yield part
        yield from map(self._call, calls_of(message))

    def _call(self, call: dict[str, Any]) -> ToolCall:
        name = str(call.get("name") or "")
        arguments = call.get("args") or {}
        if not isinstance(arguments, str):
            decoded = json.decode(json.encode(arguments))  # msgpack has values that JSON, and so the IR, lacks.
            arguments = decoded if isinstance(decoded, dict | str) else {"input": decoded}
        action = tools.action_of(name, arguments, self._paths) if self._paths else None
        return ToolCall(call["id"], name, arguments, action)

    def _result(self, message: Message) -> ToolResult:
        content = _content(section(message, "artifact").get(OUR_KEY) or message.get("content"))
        text = text_of(content)
        code = tools.exit_code_in(text) if self._paths and message.get("name") == "execute" else None
        spill = next(
            (Spill(f"/{name}", name) for name in side_files.spills_named_in(text) if name in self._streams), None
        )
        if spill and (real_path := shaped(our_metadata(message).get("spill"), str)):
            # Reading gives back what the writer was given, before it made the path virtual.
            content = side_files.replace_path(content, spill.path, real_path)
            spill = Spill(real_path, spill.stream)
        failed = message.get("status") == "error" or bool(code)
        return ToolResult(str(message.get("tool_call_id") or ""), content, failed, code, spill=spill)


class _RowWatcher:
    """Learns from the rows which application wrote them, and which call each task answered."""

    def __init__(self) -> None:
        self.deepagents_code = False
        self.call_by_task: dict[str, str] = {}

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, Checkpoint):
                self.deepagents_code |= record.metadata.get("ls_integration") == "deepagents-code"
            else:
                self._add_write(record)
            yield record

    def _add_write(self, write: Write) -> None:
        if write.channel == "messages" and isinstance(write.value, list) and write.value:
            match message_of(write.value[-1]):
                case {"tool_call_id": str(call_id)}:
                    self.call_by_task[write.task_id] = call_id


def _prompt(message: Message) -> tuple[Role, tuple[Part, ...]]:
    content = message.get("content")
    if content == _COMPACT_COMMAND:
        return "context", (Text(content, injected=True),)
    if section(message, "additional_kwargs").get("coding_steer") and isinstance(content, str) and "\n\n" in content:
        header, _, typed = content.partition("\n\n")
        return "user", (Text(header, injected=True), Text(typed))
    role: Role = "context" if our_metadata(message).get("context") else "user"
    return role, _content(content)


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
    texts = [block.get("thinking"), block.get("reasoning"), *(entry.get("text") for entry in summary)]
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage:
        return None
    details = section(usage, "input_token_details")
    total_input = shaped(usage.get("input_tokens"), int) or 0
    output = shaped(usage.get("output_tokens"), int) or 0
    cache_read = shaped(details.get("cache_read"), int) or 0
    cache_write = shaped(details.get("cache_creation"), int) or 0
    return Usage(max(0, total_input - cache_read - cache_write), output, cache_read, cache_write)
