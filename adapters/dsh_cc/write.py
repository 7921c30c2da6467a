"""From a transcript to the lines of a new session: one chain, and then its title."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from dsh_cc.display import display_of
from dsh_cc.native import adopt, fields_of
from dsh_cc.records import ORIGIN_KEY, ROLE_KEY, SPILL_KEY
from dsh_resume.ir import Image, Node, Origin, Part, Text, ToolCall, ToolResult
from dsh_resume.sdk import Target, Transcript, derived_uuid, dump_line, format_time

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
