"""Reads the streams of a thread as nodes."""

from collections.abc import Collection, Generator, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, cast

from msgspec import Raw, json, structs

from dsh_resume.ir import (
    ContextItem,
    Environment,
    Head,
    Node,
    Note,
    Origin,
    Part,
    Read,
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
from dsh_resume.sdk import Lines, Stream, derived_uuid, mark_unknown, parse_time, shaped, title_from
from dsh_synapse import blocks, goals, side_files, tools
from dsh_synapse.blocks import content_of
from dsh_synapse.channels import RowWatcher
from dsh_synapse.messages import (
    OUR_KEY,
    Message,
    calls_of,
    has_id,
    is_known,
    is_summary,
    listed_calls,
    our_metadata,
    section,
)
from dsh_synapse.prompts import real_title, user_message
from dsh_synapse.records import Record, ThreadInfo, pack
from dsh_synapse.replay import Replay, TreeNode

VERSION = 2

# A row's `type` names its serializer, and says nothing of its content. `RowWatcher` classes the rows by channel.
BOOKKEEPING: frozenset[str] = frozenset()

MAIN_STREAM = "thread.jsonl"
INFO_STREAM = "thread.json"
SUBGRAPH_PREFIX = "subgraphs/"
LINES = Lines(cast("type[Record]", Record))

_INFO_UNREADABLE = Note(
    "record-unknown", "The thread's details could not be read, so its title and any goal are missing.", "warning"
)


def read(streams: Sequence[Stream], report: Report, *, virtual: bool) -> Generator[Node, None, Head]:
    """Yield the nodes of a thread, and return its head.

    `virtual` says that the thread is Synapse's, whose tools see the workspace as `/`.
    """
    by_name, main = {stream.name: stream for stream in streams}, streams[0].name
    info = read_info(by_name.get(INFO_STREAM))
    if info.unreadable:
        report.add(_INFO_UNREADABLE)
    replay, watcher = Replay(report), RowWatcher(main, report)
    default_maker = NodeMaker(tools.from_virtual if virtual else None, by_name, synapse=virtual)
    deepagents_maker = NodeMaker(str, by_name, synapse=False)  # Its tools take real paths.
    title, model, origin = real_title(info.title), info.model, None
    with streams[0].open() as file:
        for item in replay.nodes(watcher.watch(LINES.read(file, main, report))):
            make_node = deepagents_maker if watcher.deepagents_code else default_maker
            node = make_node(item)
            if item.kind == "message" and not is_known(item.message):
                node.line = watcher.line
                mark_unknown(report, main, node.line, f"message {item.message['type']}")
            servers = _mcp_servers(node) if virtual else ()
            node.working_context = (*watcher.take_loaded(), *_skills(node, item.message), *servers)
            origin = shaped(our_metadata(item.message).get("origin"), Origin) or origin
            if not title and node.role == "user":
                title = title_from(node.text)
            model = node.model or model
            yield node
    tip = replay.tree.tip
    leaf = tip.id if tip else ""
    if tip and (text := goals.reminder(info.goal, replay.messages[tip.summary.cutoff if tip.summary else 0 :])):
        leaf = derived_uuid(tip.id, text)
        yield Node("context", (Text(text, supplied=True),), tip.time, leaf, tip.id)
    watcher.close()
    subgraphs = {
        name.removeprefix(SUBGRAPH_PREFIX).removesuffix(".jsonl"): name for name in by_name if SUBGRAPH_PREFIX in name
    }
    return Head(
        title=title,
        session_id=info.thread_id,
        leaf=leaf,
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
        return shaped(Raw(file.read()), ThreadInfo) or ThreadInfo(unreadable=True)


class NodeMaker:
    """Converts the nodes of a replayed tree to IR nodes, each after its parent.

    `paths` converts a tool's path for the IR, and is `None` if the application's tools are unknown.
    """

    def __init__(self, paths: tools.Paths | None, streams: Collection[str], *, synapse: bool = True) -> None:
        self._paths, self._streams, self._synapse = paths, streams, synapse
        self._goals: dict[str | None, str] = {}  # The objective that is in force at each node that has one.

    def __call__(self, item: TreeNode) -> Node:
        message, metadata = item.message, our_metadata(item.message)
        parent = item.parent.id if item.parent else None
        time = parse_time(metadata.get("time")) or item.time
        node = Node("event", time=time, id=item.id, parent=parent, keeps=item.keeps)
        goal = self._goals.get(parent)
        if item.kind == "error":
            node.error = message["content"]
        elif not metadata.get("shows_results"):  # The results hold those images too.
            if _is_compaction(item):
                node.role, node.parts = "compaction", content_of(message.get("content"))
            elif message["type"] == "human":
                node.role, node.parts, goal = user_message(message, goal, synapse=self._synapse)
            else:
                node.role, node.parts = self._role_and_parts(message)
            node.native = pack(message) if is_known(message) else None
            if node.role == "context" and message["type"] == "system" and parent is None:
                node.meta = {"kind": "system-prompt"}
        if node.role == "assistant":
            node.reply, node.usage = item.id, _usage(section(message, "usage_metadata"))
            node.model = shaped(section(message, "response_metadata").get("model_name"), str)
            goal = _goal_after(node.calls, goal)
        if goal:
            self._goals[item.id] = goal
        return node

    def _role_and_parts(self, message: Message) -> tuple[Role, tuple[Part, ...]]:
        kind = message["type"]
        if kind == "ai":
            return "assistant", tuple(self._response(message))
        if kind == "tool":
            return "tool", (self._result(message),)
        content = content_of(message.get("content"))
        if kind == "system":  # It may be the application's prompt, but also a hook's output or a summary.
            content = tuple(Text(part.text, supplied=True) if isinstance(part, Text) else part for part in content)
        label = f"[Result of {message.get('name')}]" if kind == "function" else f"[A message with the role {kind}]"
        return "context", (Text(label, supplied=True), *content) if content else ()

    def _response(self, message: Message) -> Iterator[Part]:
        is_boundary = section(message, "additional_kwargs").get("synapse_cancel_boundary")
        for part in blocks.response_of(message):
            yield structs.replace(part, injected=True) if is_boundary and isinstance(part, Text) else part
        for call in listed_calls(message):
            if not has_id(call):
                yield from blocks.unknown("tool_call", call)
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
        content = content_of(section(message, "artifact").get(OUR_KEY) or message.get("content"))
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


def _is_compaction(item: TreeNode) -> bool:
    """Return whether a message replaces all before it. A summary among the messages does if it is first, or ours."""
    if item.kind == "summary":
        return True
    metadata = our_metadata(item.message)
    return is_summary(item.message) and not metadata.get("context") and (item.parent is None or bool(metadata))


def _goal_after(calls: list[ToolCall], goal: str | None) -> str | None:
    """Return the objective that is in force after these calls. A model can set one, and complete it."""
    for call in calls:
        match call.name, call.arguments:
            case "create_goal", {"objective": str(objective)}:
                goal = objective.strip()
            case "update_goal", {"status": "complete"}:
                goal = None
    return goal


def _skills(node: Node, message: Message) -> Iterator[ContextItem]:
    """Yield the skills that a node uses: the model reads a skill's file, or a user of deepagents-code names it."""
    for call in node.calls:
        if isinstance(call.action, Read) and (path := PurePosixPath(call.action.path)).match("*/SKILL.md"):
            yield ContextItem("skill", path.parent.name)
    if name := shaped(section(section(message, "additional_kwargs"), "__skill").get("name"), str):
        yield ContextItem("skill", name)


def _mcp_servers(node: Node) -> Iterator[ContextItem]:
    """Yield the servers of a node's calls. Synapse names their tools `SERVER__TOOL`; the core knows `mcp__…`."""
    for call in node.calls:
        server, _, tool = call.name.partition("__")
        if tool and server not in ("", "mcp"):
            yield ContextItem("mcp", server)


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage:
        return None
    details = section(usage, "input_token_details")
    total_input = shaped(usage.get("input_tokens"), int) or 0
    output = shaped(usage.get("output_tokens"), int) or 0
    cache_read = shaped(details.get("cache_read"), int) or 0
    cache_write = shaped(details.get("cache_creation"), int) or 0
    return Usage(max(0, total_input - cache_read - cache_write), output, cache_read, cache_write)
