"""Writes a transcript as the lines of a new session: one chain, and then its title."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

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

Fields = dict[str, Any]


def write(transcript: Transcript, target: Target) -> Iterator[bytes]:
    writer = _Writer(target, transcript.origin)
    for (role, _), nodes in groupby(transcript.nodes, lambda node: (node.role, node.reply)):
        if role == "assistant":
            yield from writer.response(list(nodes))
        else:
            for node in nodes:
                yield from writer.other(node)
    # The picker looks for a title only near the ends of a file.
    yield dump_line({"type": "custom-title", "customTitle": transcript.title, "sessionId": target.session_id})


class _Writer:
    def __init__(self, target: Target, origin: Origin) -> None:
        self._target, self._origin = target, origin
        self._count = 0
        self._last: str | None = None
        self._replies: set[str] = set()
        self._calls: dict[str, tuple[ToolCall, str | None]] = {}

    def response(self, nodes: Sequence[Node]) -> Iterator[bytes]:
        """Lines are merged by `message.id`, so those of one response must share one that no other has."""
        native = next((node for node in nodes if node.native), None)
        reply = native.reply if native else None
        if not reply or reply in self._replies:
            reply = "msg_" + derived_uuid(self._target.session_id, f"reply {self._count}").replace("-", "")
        self._replies.add(reply)
        self._calls.clear()
        for node in nodes:
            if node.native:
                record = self._native(node.native)
                message = fields_of(record["message"])
                message.pop("usage", None)  # It would stand for the size of a history that may have changed.
                yield self._line(node, record | {"message": message | {"id": reply}})
                self._calls.update((call.id, (call, self._last)) for call in node.calls)
                continue
            for part in node.parts:
                message = {"role": "assistant", "id": reply, "content": [_block(part)]}
                if native and native.model:
                    message["model"] = native.model  # Thinking is sent only to the model that is named.
                yield self._line(node, {"type": "assistant", "message": message, ROLE_KEY: node.role})
                if isinstance(part, ToolCall):
                    self._calls[part.id] = (part, self._last)

    def other(self, node: Node) -> Iterator[bytes]:
        if node.role == "compaction":
            yield self._boundary(node)
        if node.native:
            yield self._line(node, self._native(node.native) | self._source_of(node.results))
        elif node.role == "tool":
            yield from (self._line(node, self._result(result)) for result in node.results)
        elif node.role != "event":
            yield self._line(node, _user_side(node))

    def _native(self, raw: bytes) -> Fields:
        record = adopt(raw, self._target.session_id)
        for key in ("agentId", "logicalParentUuid"):
            record.pop(key, None)
        return record

    def _source_of(self, results: Sequence[ToolResult]) -> Fields:
        if not results or results[0].call_id not in self._calls:
            return {}
        return {"sourceToolAssistantUUID": self._calls[results[0].call_id][1]}

    def _result(self, result: ToolResult) -> Fields:
        return {
            "type": "user",
            "message": {"role": "user", "content": [_block(result)]},
            "toolUseResult": display_of(self._calls[result.call_id][0], result),
            ROLE_KEY: "tool",
            **({SPILL_KEY: result.spill.path} if result.spill else {}),  # Other agents word it in their own ways.
            **self._source_of([result]),
        }

    def _boundary(self, node: Node) -> bytes:
        """What a compaction kept already follows it in the transcript, so the boundary preserves nothing.

        Unlike Claude Code's own it has a parent: the TUI then shows the turns before it, which are still not sent.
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

    def _line(self, node: Node, record: Fields) -> bytes:
        target = self._target
        links = {"parentUuid": self._last, "isSidechain": False}
        self._last = derived_uuid(target.session_id, self._count)
        place = {
            "uuid": self._last,
            "timestamp": format_time(node.time or target.now),
            "cwd": str(target.cwd),
            "sessionId": target.session_id,
        }
        origin = {} if self._count else {ORIGIN_KEY: self._origin}
        self._count += 1
        return dump_line(links | record | links | place | origin)  # The links come first, as in Claude Code's lines.


def _user_side(node: Node) -> Fields:
    record: Fields = {"type": "user", "message": {"role": "user", "content": _content(node.parts)}, ROLE_KEY: node.role}
    if node.role == "compaction":
        record |= {"isCompactSummary": True, "isVisibleInTranscriptOnly": True}
    elif node.role == "context":
        record["isMeta"] = True
    return record


def _content(parts: Sequence[Part]) -> str | list[Fields]:
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else [_block(part) for part in parts]


def _block(part: Part) -> Fields:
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


_LEFT_BEHIND = (
    "permissionMode",
    "permissionDecision",
    "entrypoint",  # That of a headless run hides the session from the picker.
    "forkedFrom",
    ORIGIN_KEY,
)

_SUBAGENT_LABEL = ("agentType", "description", "toolUseId", "spawnDepth", "isBuiltIn", "finished")

_SIDE_FILE = re.compile(r"[^/]+/(subagents/agent-[\w-]+\.(?:jsonl|meta\.json)|tasks/\d+\.json)")

_decode_fields = json.Decoder(dict[str, Raw]).decode

_LINES = Lines(dict[str, Raw])


def fields_of(raw: bytes | Raw) -> dict[str, Any]:
    return _decode_fields(raw)


def adopt(raw: bytes, session_id: str) -> dict[str, Any]:
    """The record under the new id, without permissions or earlier provenance."""
    record = {key: value for key, value in fields_of(raw).items() if key not in _LEFT_BEHIND}
    record.update({key: session_id for key in ("sessionId", "session_id") if key in record})
    return record


def side_files(transcript: Transcript, target: Target, tasks: Path) -> Iterator[SideFile]:
    """The subagents, so that they can be opened and continued, and the task list."""
    for stream in transcript.streams[1:]:
        if match := _SIDE_FILE.fullmatch(stream.name):
            folder, _, name = match[1].partition("/")
            place = tasks / target.session_id if folder == "tasks" else target.path.with_suffix("") / folder
            yield SideFile(place / name, _adopted(stream, target.session_id, transcript.received))


def _adopted(stream: Stream, session_id: str, received: bool) -> Iterator[bytes]:
    with stream.open() as file:
        if not stream.name.endswith(".jsonl"):
            yield _adopted_document(file.read(), session_id, received and stream.name.endswith(".meta.json"))
            return
        records = (adopt(raw, session_id) for _, raw, _ in _LINES.read(file))
        yield from map(dump_line, _conversation(records) if received else records)


def _conversation(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Messages and compactions, with the chain closed over all else, such as the system prompt and hooks."""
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


def _adopted_document(data: bytes, session_id: str, label_only: bool) -> bytes:
    try:
        fields = adopt(data.removeprefix(BOM_UTF8), session_id)
    except (ValueError, RecursionError):
        return b"{}" if label_only else data
    return dump_line({key: value for key, value in fields.items() if not label_only or key in _SUBAGENT_LABEL})


def display_of(call: ToolCall, result: ToolResult) -> dict[str, Any] | str:
    text = text_of(result.content)
    if result.is_error:
        return f"Error: {text}"
    match action := action_of(call.name, call.arguments):
        case Run():
            return {"stdout": text, "stderr": "", "interrupted": False}
        case Read():
            return _read(action, result, text)
        case Write():
            return {"type": "create", "content": action.content, **_patch(action.path, ())}
        case Edit():
            first = action.replacements[0]
            strings = {"oldString": first.old, "newString": first.new, "replaceAll": first.everywhere}
            return {**strings, **_patch(action.path, result.hunks or shown_hunks(action))}
        case Delegate():
            return _report(action, text)
        case _:
            return text


def _read(action: Read, result: ToolResult, text: str) -> dict[str, Any]:
    if image := next((part for part in result.content if isinstance(part, Image)), None):
        size = len(image.data) * 3 // 4
        return {"type": "image", "file": {"base64": "", "type": image.media_type, "originalSize": size}}
    lines = text.removesuffix("\n").count("\n") + 1 if text else 0
    extent = {"numLines": lines, "startLine": action.first or 1, "totalLines": lines}
    return {"type": "text", "file": {"filePath": action.path, "content": text, **extent}}


def _report(action: Delegate, text: str) -> dict[str, Any]:
    """The TUI draws a report only if all these fields are there."""
    unknown = ("cache_creation_input_tokens", "cache_read_input_tokens", "server_tool_use", "service_tier")
    return {
        "status": "completed",
        "agentId": "",
        "prompt": action.task,
        "content": [{"type": "text", "text": text}],
        **dict.fromkeys(("totalDurationMs", "totalTokens", "totalToolUseCount"), 0),
        "usage": {"input_tokens": 0, "output_tokens": 0, "cache_creation": None, **dict.fromkeys(unknown)},
    }


def _patch(path: str, hunks: tuple[Hunk, ...]) -> dict[str, Any]:
    patch, shift = [], 0
    for hunk in hunks:
        start, old, new = hunk.start or 1, len(old_lines(hunk)), len(new_lines(hunk))
        extent = {"oldStart": start, "oldLines": old, "newStart": max(1, start + shift), "newLines": new}
        patch.append({**extent, "lines": hunk.lines})
        shift += new - old
    return {"filePath": path, "structuredPatch": patch, "originalFile": None, "userModified": False}
