"""Writes a transcript as a new rollout.

The conversation is written twice: as the items that the model is sent, and as the display records that the TUI shows.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, tee
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_codex.code_mode import STEP_PREFIX, Script, ScriptCall, parse_script
from dsh_codex.content import is_message, is_privileged, message_of
from dsh_codex.record_types import BARE_ITEMS, BOOKKEEPING_ITEMS, OUTPUT_TYPES
from dsh_codex.records import Item, Provenance
from dsh_codex.tools import SCRIPT, action_of, display_text
from dsh_resume.ir import (
    Action,
    Delete,
    Edit,
    FileChange,
    Image,
    Move,
    Node,
    Part,
    Patch,
    Read,
    Reasoning,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.sdk import Target, Transcript, data_url, derived_uuid, dump_line, format_time, shaped
from dsh_resume.sdk.edits import format_unified, shown_hunks

Json = dict[str, Any]
_ITEM_ID = re.compile(r"([a-z]+)_[\w-]+", re.ASCII)
_MAX_ID_LENGTH = 64
_UNCUT_BYTES = 10_000
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}


class Writer:
    """Writes the lines of one new thread.

    Settings, permissions and instructions are never written: Codex adds the user's own when it resumes.
    """

    def __init__(self, target: Target, version: str) -> None:
        self._target, self._version = target, version
        self._time = format_time(target.now)
        self._ordinal = 0
        self._turn: str | None = None
        self._prompted = False
        self._received = False
        self._reasoned = False
        self._ids: set[str] = set()
        self._calls: dict[str, tuple[ToolCall, str]] = {}  # Open calls, each with the type that its output must have.

    def lines(self, transcript: Transcript) -> Iterator[bytes]:
        """Yield the header, and then the nodes, grouped into turns."""
        self._received = transcript.received
        yield self._line("session_meta", self._header(transcript))
        nodes, ahead = tee(node for node in transcript.nodes if node.role != "event")
        first = next((node for node in ahead if node.role != "context"), None)
        del ahead  # Or it would keep every node in memory.
        # The picker looks for a prompt only near the top, so the first is shown before the context that precedes it.
        opening = first if first and first.role == "user" else None
        for node in nodes:
            self._time = format_time(node.time or self._target.now)
            if self._turn is None or (node.role == "user" and node is not opening):
                yield from self._end_turn()
                self._turn = derived_uuid(self._target.session_id, f"turn {self._ordinal}")
                yield self._line("event_msg", {"type": "task_started", "turn_id": self._turn})
            if opening and not self._prompted:
                yield self._show_prompt(opening)
            yield from self._node(node)
            # The picker hides a thread that shows no prompt.
            stands_in = node.role == "context" and node.ours and not self._prompted
            if stands_in or (node.role == "user" and node is not opening):
                yield self._show_prompt(node)
        yield from self._end_turn()

    def _show_prompt(self, node: Node) -> bytes:
        self._prompted = True
        return self._display_line(_prompt_display(node))

    def _header(self, transcript: Transcript) -> Json:
        header: Json = {
            "id": self._target.session_id,
            "timestamp": self._time,
            "cwd": str(self._target.cwd),
            "originator": "dsh-resume",
            "cli_version": self._version,
            "source": "cli",
            "model_provider": self._target.signer,
            "history_mode": "paginated",
            "dsh": Provenance(transcript.title, transcript.origin),
        }
        # A thread that does not say so gets the first version's subagent tools, which newer models are not offered.
        if self._target.options["config"].multi_agent_version == "v2":
            header["multi_agent_version"] = "v2"
        return header

    def _end_turn(self) -> Iterator[bytes]:
        if self._turn:
            yield self._line("event_msg", {"type": "task_complete", "turn_id": self._turn})

    def _node(self, node: Node) -> Iterator[bytes]:
        record = {} if (node.meta or {}).get("kind") == "system-prompt" else native_record(node)
        native = record if record.get("type") in BARE_ITEMS else record.get("payload", {})
        written_as = record.get("dsh_role") if native else node.role
        if node.role == "assistant":
            yield from self._reply(node, native)
            return
        self._reasoned = False
        if node.role == "tool":
            for result in node.results:
                yield from self._result(result, native)
        elif node.role == "compaction":
            payload = _without_setup(native, written_as, received=self._received) if native else _compacted(node)
            yield self._line("compacted", payload, dsh_role=written_as)
            yield self._display_line({"type": "ContextCompaction"})
        elif native or _content_items(node.parts):
            item = self._with_valid_id(native) or _message("user", node.parts)
            yield self._line("response_item", item, dsh_role=written_as)

    def _reply(self, node: Node, native: Json) -> Iterator[bytes]:
        if native.get("type") == "reasoning":
            self._reasoned = True
        elif not self._reasoned:
            native.pop("id", None)  # The provider refuses an item of its own that has lost its reasoning.
        calls = iter(node.calls)
        for item in [self._with_valid_id(native)] if native else _reply_items(node.parts):
            if item["type"] in OUTPUT_TYPES:
                call = next(calls)
                self._calls[call.id] = call, OUTPUT_TYPES[item["type"]]
            yield self._line("response_item", item)
        yield from map(self._display_line, _reply_displays(node))

    def _result(self, result: ToolResult, native: Json) -> Iterator[bytes]:
        call, kind = self._calls.pop(result.call_id)
        yield from map(self._display_line, _call_displays(call, result, self._target.cwd))
        item = self._with_valid_id(native) if native.get("type") == kind else _output(kind, result)
        # Codex silently cuts a longer output when it loads it. The core has fitted the window already.
        size = sum(len(part.text.encode()) for part in result.content if isinstance(part, Text))
        limit = {"fallback_token_limit_override": size} if size > _UNCUT_BYTES and not native else None
        yield self._line("response_item", item, metadata=limit)

    def _with_valid_id(self, item: Json) -> Json:
        """Return the native item, without its id if the provider would refuse that."""
        item_id = item.get("id")
        if isinstance(item_id, str) and item_id not in self._ids and is_valid_id(item_id, item["type"]):
            self._ids.add(item_id)
        else:
            item.pop("id", None)
        return item

    def _display_line(self, item: Json) -> bytes:
        event = {"type": "item_completed", "thread_id": self._target.session_id, "turn_id": self._turn}
        return self._line("event_msg", event | {"item": {"id": f"item-{self._ordinal}", **item}})

    def _line(self, kind: str, payload: Json, **extra: object) -> bytes:
        line = {"timestamp": self._time, "ordinal": self._ordinal, "type": kind, "payload": payload}
        self._ordinal += 1
        return dump_line(line | {key: value for key, value in extra.items() if value})


def native_record(node: Node) -> Json:
    """Return a node's native record, decoded, or an empty one if it has none."""
    if not node.native:
        return {}
    return shaped(Raw(node.native), Json) or {}


def is_valid_id(item_id: str, kind: object) -> bool:
    """Return whether the provider takes this id for an item of this type."""
    match = _ITEM_ID.fullmatch(item_id) if len(item_id) <= _MAX_ID_LENGTH else None
    if match is None:
        return False
    prefix = _ID_PREFIXES.get(str(kind))
    return prefix is None or prefix == match[1]


def _content_items(parts: Iterable[Part], text_type: str = "input_text") -> list[Json]:
    return [
        {"type": text_type, "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part)}
        for part in parts
        if isinstance(part, Image) or (isinstance(part, Text) and not part.injected)
    ]


def _message(role: str, parts: Iterable[Part]) -> Json:
    return {
        "type": "message",
        "role": role,
        "content": _content_items(parts, "input_text" if role == "user" else "output_text"),
    }


def _reply_items(parts: Iterable[Part]) -> Iterator[Json]:
    for kind, group in groupby(parts, type):
        if kind is Text:
            yield _message("assistant", group)
        elif kind is Image:
            yield _message("user", group)  # The API takes no image from the assistant.
        else:
            yield from (_call(part) for part in group if isinstance(part, ToolCall))


def _call(call: ToolCall) -> Json:
    item = {"call_id": call.id, "name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if isinstance(call.arguments, str):
        return {"type": "custom_tool_call", **item, "input": call.arguments}
    return {"type": "function_call", **item, "arguments": json.encode(call.arguments).decode()}


def _output(kind: str, result: ToolResult) -> Json:
    item = {"type": kind, "call_id": result.call_id}
    if kind == "tool_search_output":
        return item | {"status": "completed", "execution": "client", "tools": []}
    match _content_items(result.content):
        case []:
            return item | {"output": ""}
        case [{"text": text}]:
            return item | {"output": text}
        case pieces:
            return item | {"output": pieces}


def _compacted(node: Node) -> Json:
    texts = [part for part in node.parts if isinstance(part, Text) and not part.injected]
    history = [_message("user", [text]) for text in texts]
    return {"message": texts[-1].text if texts else "", "replacement_history": history}


def _without_setup(compacted: Json, written_as: str | None, *, received: bool) -> Json:
    """Return a native compaction with only its message and the conversation in its history.

    Its other fields describe the old thread's settings and context windows.
    """
    payload = {"message": compacted.get("message", "")}
    if (history := compacted.get("replacement_history")) is not None:
        payload["replacement_history"] = list(_conversation_in(history, written_as, received=received))
    return payload


def _conversation_in(history: Iterable[Json], written_as: str | None, *, received: bool) -> Iterator[Json]:
    """Yield a compaction's items. Of a message that cannot be reused, what is not Codex's own becomes a new one."""
    for entry in history:
        item = shaped(entry, Item)
        if item is None or item.type in BOOKKEEPING_ITEMS or (received and is_privileged(item)):
            continue
        message = message_of(item, written_as) if is_message(item) else None
        if message is None or message.reusable:
            yield entry
        elif _content_items(message.parts):
            yield _message("assistant" if message.role == "assistant" else "user", message.parts)


def _prompt_display(node: Node) -> Json:
    """Return the display record of a prompt."""
    images = ["[image]" for part in node.parts if isinstance(part, Image)]
    return {"type": "UserMessage", "content": [{"type": "text", "text": " ".join([*images, node.text]).strip()}]}


def _reply_displays(node: Node) -> Iterator[Json]:
    """Yield the display records of a response's reasoning and text."""
    for part in node.parts:
        if isinstance(part, Reasoning) and part.text:
            yield {"type": "Reasoning", "summary_text": [part.text]}
        elif isinstance(part, Text) and part.text and not part.supplied:
            yield {"type": "AgentMessage", "content": [{"type": "Text", "text": part.text}]}


def _call_displays(call: ToolCall, result: ToolResult, cwd: Path) -> Iterator[Json]:
    """Yield the display records of a call. A script is shown as the steps that it ran."""
    steps = [(step.call, ToolResult("", step.content, step.is_error, step.exit_code)) for step in result.nested]
    if not steps and call.name == SCRIPT and isinstance(call.arguments, str):
        match parse_script(call.arguments):
            case Script([ScriptCall(name, arguments)], straight=True) if arguments is not None:
                if action_of(name, arguments):
                    steps = [(ToolCall("", name, arguments), result)]
    for index, (step, outcome) in enumerate(steps):
        yield {"id": STEP_PREFIX + derived_uuid(call.id, index), **_call_display(step, outcome, cwd)}
    if not steps:
        yield {"id": call.id, **_call_display(call, result, cwd)}


def _call_display(call: ToolCall, result: ToolResult, cwd: Path) -> Json:
    action: Action | None = call.action or action_of(call.name, call.arguments, call.namespace)
    status = "failed" if result.is_error else "completed"
    output = display_text(result)
    match action:
        case Run():
            return {
                "type": "CommandExecution",
                "command": ["bash", "-lc", action.command],
                "cwd": (cwd / (action.cwd or "")).as_uri(),
                "parsed_cmd": [],
                "source": "agent",
                "status": status,
                "aggregated_output": output,
                "exit_code": _exit_code(result),
            }
        case Write() | Edit() | Delete() | Move() | Patch():
            changes = _changes_display(action.changes if isinstance(action, Patch) else [action], result, cwd)
            return {"type": "FileChange", "status": status, "changes": changes, "stdout": output}
        case Read(image=True) if not result.is_error:
            return {"type": "ImageView", "path": (cwd / action.path).as_uri()}
    return {
        "type": "McpToolCall",
        "server": call.namespace or "tool",
        "tool": call.name,
        "arguments": call.arguments,
        "status": status,
        "result": {"content": [{"type": "text", "text": output}]},
    }


def _exit_code(result: ToolResult) -> int:
    """Return an exit code to display. Codex needs one to show a failure, and drops an item if it exceeds 32 bits."""
    if result.exit_code and abs(result.exit_code) < 1 << 31:
        return result.exit_code
    return 1 if result.is_error else 0


def _changes_display(changes: Sequence[FileChange], result: ToolResult, cwd: Path) -> Json:
    by_path: dict[str, Json] = {}
    for change in changes:
        path = str(cwd / change.path)
        match change:
            case Write():
                by_path[path] = {"type": "add", "content": change.content}
            case Delete():
                by_path[path] = {"type": "delete", "content": ""}
            case Edit():
                by_path[path] = {"type": "update", "unified_diff": format_unified(result.hunks or shown_hunks(change))}
            case Move():
                by_path.setdefault(path, {"type": "update", "unified_diff": ""})["move_path"] = str(cwd / change.to)
    return by_path
