"""Writes a new thread as one checkpoint that holds all messages. It names no node, so it fits any graph."""

from collections.abc import Iterable
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from dsh_resume.ir import Image, Node, Part, Plan, Text, ToolResult, text_of
from dsh_resume.sdk import Target, Transcript, data_url, derived_uuid
from dsh_synapse import side_files, tools
from dsh_synapse.blocks import STAND_IN_REASONING, is_text_and_images
from dsh_synapse.messages import OUR_KEY, Message, our_metadata, section, serialized
from dsh_synapse.records import FORMAT, Checkpoint, checkpoint_id, pack, ticks_at, unpack
from dsh_synapse.replay import SUMMARY_CHANNEL

ARCHIVE_BYTES = 16 << 20  # A thread is one row, which is built in memory, and saved again at each step.

_FIRST_VERSION = f"{1:032}.0.5"
_IMAGES_FOLLOW = "[The image follows in the next message.]"
_IMAGES_LABEL = "[The images that the calls above returned]"


def write(transcript: Transcript, target: Target, metadata: dict[str, str]) -> bytes:
    """Return the new thread's one checkpoint, encoded as a record."""
    thread = _Thread(target)
    for node in transcript.nodes:
        thread.add(node)
    our_metadata(thread.messages[-1])["origin"] = msgspec.to_builtins(transcript.origin)
    values = thread.channels()
    key = checkpoint_id(ticks_at(target.now), target.session_id)
    checkpoint = {
        "v": FORMAT,
        "id": key,
        "ts": target.now.astimezone(UTC).isoformat(),
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, _FIRST_VERSION),
        "versions_seen": {},
        "updated_channels": None,
    }
    our_fields = {"title": transcript.title, "cwd": str(target.cwd)}
    row_metadata = {"source": "update", "step": 0, "parents": {}, **metadata, OUR_KEY: our_fields}
    # Only `decode_written` reads this, and JSON would cost several more copies of the whole thread.
    row = Checkpoint(checkpoint_id=key, metadata=row_metadata, type="msgpack", blob=pack(checkpoint))
    return msgspec.msgpack.encode(row)


def decode_written(records: Iterable[bytes]) -> Checkpoint:
    """Return the checkpoint in the record that `write` made."""
    (record,) = records
    return msgspec.msgpack.decode(record, type=Checkpoint)


class _Thread:
    """Collects nodes as LangChain messages."""

    def __init__(self, target: Target) -> None:
        self.messages: list[Message] = []
        self._target = target
        self._tool_names: dict[str, str] = {}
        self._images: list[Image] = []
        self._summary_index: int | None = None
        self._plan: Plan | None = None

    def add(self, node: Node) -> None:
        if node.role != "tool" and self._images:
            image_message = {"type": "human", "content": _content([Text(_IMAGES_LABEL), *self._images])}
            self._append(_annotate(image_message, shows_results=True), node)
            self._images = []
        for call in node.calls:
            self._tool_names[call.id] = call.name
            if isinstance(call.action, Plan):
                self._plan = call.action
        if node.role == "compaction":
            self._summary_index = len(self.messages)
        if node.role != "event":
            message = self._message(node)
            if message["type"] == "ai":
                self._fit_reasoning(message)
            self._append(message, node)

    def channels(self) -> dict[str, Any]:
        """Return the values of the channels.

        The last summary goes where Synapse stores its own. Earlier ones stay among the messages that it hides.
        """
        messages = [serialized(message) for message in self.messages]
        values: dict[str, Any] = {"messages": messages}
        if self._summary_index is not None:
            summary = messages.pop(self._summary_index)
            values[SUMMARY_CHANNEL] = {
                "cutoff_index": self._summary_index,
                "summary_message": summary,
                "file_path": None,
            }
        if self._plan:
            values["todos"] = tools.todos_of(self._plan)
        return values

    def _append(self, message: Message, node: Node) -> None:
        message["id"] = derived_uuid(self._target.session_id, len(self.messages))
        self.messages.append(_annotate(message, time=(node.time or self._target.now).isoformat()))

    def _message(self, node: Node) -> Message:
        if node.role == "tool" and (node.native is None or is_text_and_images(node.results[0].content)):
            return self._result(node.results[0])
        message: Message = unpack(node.native) if node.native else _translated(node)
        message.pop("usage_metadata", None)  # An old count near the window's size would start a compaction at once.
        if node.role == "compaction":
            message["additional_kwargs"] = section(message, "additional_kwargs") | {"lc_source": "summarization"}
        elif node.role == "context" and message["type"] == "human":
            _annotate(message, context=True)
        return message

    def _fit_reasoning(self, response: Message) -> None:
        """Give a response without reasoning our stand-in if the model demands some, and otherwise take that away."""
        extra = section(response, "additional_kwargs")
        if not self._target.options.get("needs_reasoning"):
            if extra.get("reasoning_content") == STAND_IN_REASONING:
                del extra["reasoning_content"]
        elif not extra.get("reasoning_content"):  # Synapse does not send an empty one.
            response["additional_kwargs"] = extra | {"reasoning_content": STAND_IN_REASONING}

    def _result(self, result: ToolResult) -> Message:
        message: Message = {
            "type": "tool",
            "tool_call_id": result.call_id,
            "name": self._tool_names.get(result.call_id),
            "status": "error" if result.is_error else "success",
        }
        content = result.content
        if result.spill and self._target.spill_dir and Path(result.spill.path).parent == self._target.spill_dir:
            real_path = result.spill.path
            virtual = "/" + Path(real_path).relative_to(self._target.cwd).as_posix()
            content = side_files.replace_path(content, real_path, virtual)
            _annotate(message, spill=real_path)
        if images := _images(result):  # Chat Completions refuses an image in a tool message.
            self._images += images
            return message | {"content": text_of(content) or _IMAGES_FOLLOW, "artifact": {OUR_KEY: _content(content)}}
        return message | {"content": "\n".join(part.text for part in content if isinstance(part, Text))}


def _translated(node: Node) -> Message:
    if node.role == "assistant":
        calls = [
            {"name": call.name, "args": _object(call.arguments), "id": call.id, "type": "tool_call"}
            for call in node.calls
        ]
        return {"type": "ai", "content": node.text, "tool_calls": calls}
    return {"type": "human", "content": _content(node.parts)}


def _object(arguments: dict[str, Any] | str) -> dict[str, Any]:
    return {"input": arguments} if isinstance(arguments, str) else arguments


def _images(result: ToolResult) -> list[Image]:
    return [part for part in result.content if isinstance(part, Image)]


def _content(parts: Iterable[Part]) -> str | list[dict[str, Any]]:
    sendable = [part for part in parts if isinstance(part, Text | Image)]
    if not any(isinstance(part, Image) for part in sendable):
        return text_of(sendable)
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in sendable
    ]


def _annotate(message: Message, **fields: object) -> Message:
    """Add fields to our metadata in a message, and return the message."""
    message["response_metadata"] = section(message, "response_metadata") | {OUR_KEY: our_metadata(message) | fields}
    return message
