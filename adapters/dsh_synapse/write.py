"""A new thread: one checkpoint that holds all messages. It names no node, so it fits any graph."""

from collections.abc import Iterable
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from dsh_resume.ir import Image, Node, Part, Plan, Text, ToolResult, text_of
from dsh_resume.sdk import Target, Transcript, data_url, derived_uuid
from dsh_synapse import tools
from dsh_synapse.messages import MARK, Message, mark_of, section, serialized
from dsh_synapse.records import FORMAT, Checkpoint, checkpoint_id, pack, ticks_at, unpack
from dsh_synapse.replay import SUMMARY_CHANNEL

ARCHIVE_BYTES = 16 << 20  # A thread is one row, which is built in memory, and saved again at each step.

_FIRST_VERSION = f"{1:032}.0.5"
_IMAGES_FOLLOW = "[The image follows in the next message.]"
_IMAGES_LABEL = "[The images that the calls above returned]"


def write(transcript: Transcript, target: Target, metadata: dict[str, str]) -> bytes:
    thread = _Thread(target)
    for node in transcript.nodes:
        thread.add(node)
    mark_of(thread.messages[-1])["origin"] = msgspec.to_builtins(transcript.origin)
    values, key = thread.channels(), checkpoint_id(ticks_at(target.now), target.session_id)
    checkpoint = {
        "v": FORMAT,
        "id": key,
        "ts": target.now.astimezone(UTC).isoformat(),
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, _FIRST_VERSION),
        "versions_seen": {},
        "updated_channels": None,
    }
    ours = {"title": transcript.title, "cwd": str(target.cwd)}
    about = {"source": "update", "step": 0, "parents": {}, **metadata, MARK: ours}
    # Only `written` reads this, and JSON would cost several more copies of the whole thread.
    return msgspec.msgpack.encode(Checkpoint(checkpoint_id=key, metadata=about, type="msgpack", blob=pack(checkpoint)))


def written(records: Iterable[bytes]) -> Checkpoint:
    (record,) = records
    return msgspec.msgpack.decode(record, type=Checkpoint)


class _Thread:
    def __init__(self, target: Target) -> None:
        self.messages: list[Message] = []
        self._target = target
        self._names: dict[str, str] = {}
        self._images: list[Image] = []
        self._summary: int | None = None
        self._plan: Plan | None = None

    def add(self, node: Node) -> None:
        if node.role != "tool" and self._images:
            shown = {"type": "human", "content": _content([Text(_IMAGES_LABEL), *self._images])}
            self._append(_marked(shown, shows_results=True), node)
            self._images = []
        for call in node.calls:
            self._names[call.id] = call.name
            self._plan = call.action if isinstance(call.action, Plan) else self._plan
        if node.role == "compaction":
            self._summary = len(self.messages)
        if node.role != "event":
            self._append(self._message(node), node)

    def channels(self) -> dict[str, Any]:
        """The last summary goes where Synapse keeps its own. Earlier ones stay among the messages that it hides."""
        messages = [serialized(message) for message in self.messages]
        values: dict[str, Any] = {"messages": messages}
        if self._summary is not None:
            summary = messages.pop(self._summary)
            values[SUMMARY_CHANNEL] = {"cutoff_index": self._summary, "summary_message": summary, "file_path": None}
        if self._plan:
            values["todos"] = tools.todos_of(self._plan)
        return values

    def _append(self, message: Message, node: Node) -> None:
        message["id"] = derived_uuid(self._target.session_id, len(self.messages))
        self.messages.append(_marked(message, time=(node.time or self._target.now).isoformat()))

    def _message(self, node: Node) -> Message:
        if node.role == "tool" and (node.native is None or _images(node.results[0])):
            return self._result(node.results[0])
        message: Message = unpack(node.native) if node.native else _plain(node)
        message.pop("usage_metadata", None)  # An old count near the window's size would start a compaction at once.
        if node.role == "compaction":
            message["additional_kwargs"] = section(message, "additional_kwargs") | {"lc_source": "summarization"}
        return message

    def _result(self, result: ToolResult) -> Message:
        message: Message = {
            "type": "tool",
            "tool_call_id": result.call_id,
            "name": self._names.get(result.call_id),
            "status": "error" if result.is_error else "success",
        }
        content = result.content
        if result.spill and self._target.spill_dir and Path(result.spill.path).parent == self._target.spill_dir:
            given = result.spill.path
            virtual = "/" + Path(given).relative_to(self._target.cwd).as_posix()
            content = tuple(Text(p.text.replace(given, virtual)) if isinstance(p, Text) else p for p in content)
            _marked(message, spill=given)
        if images := _images(result):  # Chat Completions refuses an image in a tool message.
            self._images += images
            return message | {"content": text_of(content) or _IMAGES_FOLLOW, "artifact": {MARK: _content(content)}}
        return message | {"content": "\n".join(part.text for part in content if isinstance(part, Text))}


def _plain(node: Node) -> Message:
    if node.role == "assistant":
        calls = [{"name": c.name, "args": _object(c.arguments), "id": c.id, "type": "tool_call"} for c in node.calls]
        return {"type": "ai", "content": node.text, "tool_calls": calls}
    message = {"type": "human", "content": _content(node.parts)}
    return _marked(message, context=True) if node.role == "context" else message


def _object(arguments: dict[str, Any] | str) -> dict[str, Any]:
    return {"input": arguments} if isinstance(arguments, str) else arguments


def _images(result: ToolResult) -> list[Image]:
    return [part for part in result.content if isinstance(part, Image)]


def _content(parts: Iterable[Part]) -> str | list[dict[str, Any]]:
    shown = [part for part in parts if isinstance(part, Text | Image)]
    if not any(isinstance(part, Image) for part in shown):
        return text_of(shown)
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in shown
    ]


def _marked(message: Message, **facts: object) -> Message:
    message["response_metadata"] = section(message, "response_metadata") | {MARK: mark_of(message) | facts}
    return message
