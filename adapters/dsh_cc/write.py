"""Writes a transcript as the lines of a new session: one chain, and then its title."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw, json

from dsh_cc.records import ORIGIN_KEY, ROLE_KEY, SPILL_KEY
from dsh_cc.tools import action_of
from dsh_resume.ir import (
    Delegate,
    Edit,
    Hunk,
    Image,
    Node,
    Origin,
    Part,
    Read,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk import Lines, SideFile, Stream, Target, Transcript, derived_uuid, dump_line, format_time, shaped
from dsh_resume.sdk.edits import new_lines, old_lines, shown_hunks

_Fields = dict[str, Any]

_STRIPPED_KEYS = (
    "permissionMode",
    "permissionDecision",
    "entrypoint",  # The entry point of a headless run hides the session from the picker.
    "forkedFrom",
    ORIGIN_KEY,
)

_SUBAGENT_LABEL = ("agentType", "description", "toolUseId", "spawnDepth", "isBuiltIn", "finished")
_SIDE_FILE = re.compile(r"[^/]+/(subagents/agent-[\w-]+\.(?:jsonl|meta\.json)|tasks/\d+\.json)")
_decode_fields = json.Decoder(dict[str, Raw]).decode
_LINES = Lines(dict[str, Raw])


class _WrittenCall(NamedTuple):
    call: ToolCall
    line_uuid: str | None


def write(transcript: Transcript, target: Target) -> Iterator[bytes]:
    """Yield the lines of the new session."""
    writer = _Writer(target, transcript.origin, plan_mode=transcript.plan_mode)
    for (role, _), nodes in groupby(transcript.nodes, lambda node: (node.role, node.reply)):
        if role == "assistant":
            yield from writer.response(list(nodes))
        else:
            for node in nodes:
                yield from writer.other(node)
    if transcript.plan_mode:
        yield dump_line({"type": "permission-mode", "permissionMode": "plan", "sessionId": target.session_id})
    # The picker looks for a title only near the ends of a file.
    yield dump_line({"type": "custom-title", "customTitle": transcript.title, "sessionId": target.session_id})


def side_files(transcript: Transcript, target: Target, tasks_dir: Path) -> Iterator[SideFile]:
    """Yield the files of the task list, and of the subagents, so that they can be opened and continued."""
    for stream in transcript.streams[1:]:
        is_beside = "/" not in stream.name  # Later releases than 2.0 look for a subagent below its session.
        if match := _SIDE_FILE.fullmatch(f"./subagents/{stream.name}" if is_beside else stream.name):
            kind, _, name = match[1].partition("/")
            folder = tasks_dir / target.session_id if kind == "tasks" else target.path.with_suffix("") / kind
            yield SideFile(folder / name, _copy_side_file(stream, target.session_id, transcript.received))


class _Writer:
    """Writes nodes as lines, each with a new uuid and the line before it as its parent."""

    def __init__(self, target: Target, origin: Origin, *, plan_mode: bool) -> None:
        self._target, self._origin, self._plan_mode = target, origin, plan_mode
        self._count = 0
        self._last: str | None = None
        self._replies: set[str] = set()
        self._calls: dict[str, _WrittenCall] = {}

    def response(self, nodes: Sequence[Node]) -> Iterator[bytes]:
        """Yield the lines of one model response.

        Claude Code merges lines by `message.id`, so these must share an id that no other response has.
        """
        native = next((node for node in nodes if node.native), None)
        reply = native.reply if native else None
        if not reply or reply in self._replies:
            reply = "msg_" + derived_uuid(self._target.session_id, f"reply {self._count}").replace("-", "")
        self._replies.add(reply)
        self._calls.clear()
        for node in nodes:
            if node.native:
                record = self._native(node.native)
                message = _fields_of(record["message"])
                message.pop("usage", None)  # It would stand for the size of a history that may have changed.
                yield self._line(node, record | {"message": message | {"id": reply}})
                self._calls.update((call.id, _WrittenCall(call, self._last)) for call in node.calls)
                continue
            for part in node.parts:
                message = {"role": "assistant", "id": reply, "content": [_block(part)]}
                if native and native.model:
                    message["model"] = native.model  # Thinking is sent only to the model that is named.
                yield self._line(node, {"type": "assistant", "message": message, ROLE_KEY: node.role})
                if isinstance(part, ToolCall):
                    self._calls[part.id] = _WrittenCall(part, self._last)

    def other(self, node: Node) -> Iterator[bytes]:
        """Yield the lines of a node that is not part of a response."""
        if node.role == "compaction":
            yield self._boundary(node)
        if node.native:
            yield self._line(node, self._native(node.native) | self._link_to_call(node.results))
        elif node.role == "tool":
            yield from (self._line(node, self._result(result)) for result in node.results)
        elif node.role != "event":
            is_notice = node.ours and node.role == "context"
            mode = {"permissionMode": "plan"} if self._plan_mode and is_notice else {}
            yield self._line(node, _user_record(node) | mode)

    def _native(self, raw: bytes) -> _Fields:
        record = _copy_record(raw, self._target.session_id)
        for key in ("agentId", "logicalParentUuid"):
            record.pop(key, None)
        return record

    def _link_to_call(self, results: Sequence[ToolResult]) -> _Fields:
        """Return the field that links a result's line to the line of its call."""
        if not results or results[0].call_id not in self._calls:
            return {}
        return {"sourceToolAssistantUUID": self._calls[results[0].call_id].line_uuid}

    def _result(self, result: ToolResult) -> _Fields:
        return {
            "type": "user",
            "message": {"role": "user", "content": [_block(result)]},
            "toolUseResult": _display_of(self._calls[result.call_id].call, result),
            ROLE_KEY: "tool",
            **({SPILL_KEY: result.spill.path} if result.spill else {}),  # Other agents word it in their own ways.
            **self._link_to_call([result]),
        }

    def _boundary(self, node: Node) -> bytes:
        """Return the line that marks a compaction.

        What a compaction kept already follows it in the transcript, so the boundary preserves nothing. Unlike Claude
        Code's own, it has a parent: the TUI then shows the turns before it, which are still not sent.
        """
        record = {
            "type": "system",
            "subtype": "compact_boundary",
            "content": "Conversation compacted",
            "level": "info",
            "logicalParentUuid": self._last,
            "compactMetadata": {"trigger": "manual", "preTokens": 0},
        }
        return self._line(node, record)

    def _line(self, node: Node, record: _Fields) -> bytes:
        target = self._target
        links = {"parentUuid": self._last, "isSidechain": False}
        self._last = derived_uuid(target.session_id, self._count)
        identity = {
            "uuid": self._last,
            "timestamp": format_time(node.time or target.now),
            "cwd": str(target.cwd),
            "sessionId": target.session_id,
        }
        origin = {} if self._count else {ORIGIN_KEY: self._origin}
        self._count += 1
        return dump_line(links | record | links | identity | origin)  # The links come first, as in Claude Code's lines.


def _user_record(node: Node) -> _Fields:
    record: _Fields = {
        "type": "user",
        "message": {"role": "user", "content": _content(node.parts)},
        ROLE_KEY: node.role,
    }
    if node.role == "compaction":
        record |= {"isCompactSummary": True, "isVisibleInTranscriptOnly": True}
    elif node.role == "context":
        record["isMeta"] = True
    return record


def _content(parts: Sequence[Part]) -> str | list[_Fields]:
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else [_block(part) for part in parts]


def _block(part: Part) -> _Fields:
    match part:
        case Image():
            return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}
        case ToolCall():
            arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments}
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        case ToolResult():
            block = {"type": "tool_result", "tool_use_id": part.call_id, "content": _content(part.content)}
            return block | {"is_error": True} if part.is_error else block
        case _:
            return {"type": "text", "text": part.text}


def _fields_of(raw: bytes | Raw) -> _Fields:
    """Split a JSON object into its fields, and leave their values undecoded."""
    return _decode_fields(raw)


def _copy_record(raw: bytes, session_id: str) -> dict[str, Any]:
    """Return a record under the new session id, without its permissions or earlier origin."""
    record = {key: value for key, value in _fields_of(raw).items() if key not in _STRIPPED_KEYS}
    record.update({key: session_id for key in ("sessionId", "session_id") if key in record})
    return record


def _copy_side_file(stream: Stream, session_id: str, received: bool) -> Iterator[bytes]:
    """Yield a side file under the new session id. Of a received snapshot, only the conversation is copied."""
    with stream.open() as file:
        if not stream.name.endswith(".jsonl"):
            label_only = received and stream.name.endswith(".meta.json")
            yield _copy_document(file.read(), session_id, label_only=label_only)
            return
        records = (_copy_record(raw, session_id) for _, raw, _ in _LINES.read(file))
        yield from map(dump_line, _conversation_only(records) if received else records)


def _conversation_only(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield only messages and compactions, and link them across all else, such as the system prompt and hooks."""
    bridged: dict[str | None, str | None] = {}
    for record in records:
        kind, subtype, key, parent = (
            shaped(record[name], str) if name in record else None for name in ("type", "subtype", "uuid", "parentUuid")
        )
        parent = bridged.get(parent, parent)
        if kind in ("user", "assistant") or (kind, subtype) == ("system", "compact_boundary"):
            yield record | {"parentUuid": parent}
        elif key:
            bridged[key] = parent


def _copy_document(data: bytes, session_id: str, *, label_only: bool) -> bytes:
    """Return a JSON side file under the new session id. `label_only` strips all but what labels a subagent."""
    try:
        fields = _copy_record(data.removeprefix(BOM_UTF8), session_id)
    except (ValueError, RecursionError):
        return b"{}" if label_only else data
    return dump_line({key: value for key, value in fields.items() if not label_only or key in _SUBAGENT_LABEL})


def _display_of(call: ToolCall, result: ToolResult) -> dict[str, Any] | str:
    """Return the `toolUseResult` from which the TUI draws a result."""
    text = text_of(result.content)
    if result.is_error:
        return f"Error: {text}"
    match action := action_of(call.name, call.arguments):
        case Run():
            return {"stdout": text, "stderr": "", "interrupted": False}
        case Read():
            return _read_display(action, result, text)
        case Write():
            return {"type": "create", "content": action.content, **_patch_display(action.path, ())}
        case Edit():
            first = action.replacements[0]
            strings = {"oldString": first.old, "newString": first.new, "replaceAll": first.everywhere}
            return {**strings, **_patch_display(action.path, result.hunks or shown_hunks(action))}
        case Delegate():
            return _report_display(action, text)
        case _:
            return text


def _read_display(action: Read, result: ToolResult, text: str) -> dict[str, Any]:
    if image := next((part for part in result.content if isinstance(part, Image)), None):
        size = len(image.data) * 3 // 4
        return {"type": "image", "file": {"base64": "", "type": image.media_type, "originalSize": size}}
    lines = text.removesuffix("\n").count("\n") + 1 if text else 0
    extent = {"numLines": lines, "startLine": action.first or 1, "totalLines": lines}
    return {"type": "text", "file": {"filePath": action.path, "content": text, **extent}}


def _report_display(action: Delegate, text: str) -> dict[str, Any]:
    """Return a subagent's report with all the fields that the TUI needs to draw it."""
    unknown = ("cache_creation_input_tokens", "cache_read_input_tokens", "server_tool_use", "service_tier")
    return {
        "status": "completed",
        "agentId": "",
        "prompt": action.task,
        "content": [{"type": "text", "text": text}],
        **dict.fromkeys(("totalDurationMs", "totalTokens", "totalToolUseCount"), 0),
        "usage": {"input_tokens": 0, "output_tokens": 0, "cache_creation": None, **dict.fromkeys(unknown)},
    }


def _patch_display(path: str, hunks: tuple[Hunk, ...]) -> dict[str, Any]:
    patch, shift = [], 0
    for hunk in hunks:
        start = hunk.start or 1
        old, new = len(old_lines(hunk)), len(new_lines(hunk))
        extent = {"oldStart": start, "oldLines": old, "newStart": max(1, start + shift), "newLines": new}
        patch.append({**extent, "lines": hunk.lines})
        shift += new - old
    return {"filePath": path, "structuredPatch": patch, "originalFile": None, "userModified": False}
