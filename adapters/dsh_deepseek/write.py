"""Writes a session in format 4. The Harness refuses a whole file for one event that is out of place.

No event of settings is written, so the session has the user's model and permissions.
"""

import base64
import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import json

from dsh_deepseek.files import image_path
from dsh_deepseek.records import FORMAT, NOTE_KIND, ORIGIN_TYPE, SUMMARY_KIND
from dsh_resume.ir import Image, Node, Part, Text, ToolCall
from dsh_resume.sdk import SharedFile, Target, Transcript, derived_uuid, dump_line, milliseconds
from dsh_resume.sdk.blocks import Answer, Step, steps_of
from dsh_resume.sdk.images import dimensions_of

_Fields = dict[str, Any]

_EXIF = re.compile(rb"(?:Exif\0\0|eXIf|EXIF....)(?=II\*\0|MM\0\*)", re.DOTALL)
_ORIENTATION = 0x112


def write(transcript: Transcript, target: Target, objects: Path) -> Iterator[bytes | SharedFile]:
    """Yield the lines, not yet compressed. An image goes to `objects`, which all sessions share."""
    log = _Log(target)
    header = {"type": "session", "version": FORMAT, "id": target.session_id, "createdAt": log.time}
    yield dump_line(header | {"cwd": str(target.cwd), "isSeeded": False, "delegationDepth": 0})
    yield from log.begin()
    for step in steps_of(node for node in transcript.nodes if node.role != "event"):
        for part in (*step.parts, *(part for answer in step.answers for part in answer.result.content)):
            if isinstance(part, Image):
                data = base64.b64decode(part.data)
                yield SharedFile(image_path(objects, hashlib.sha256(data).hexdigest()), [data])
        log.time = milliseconds(step.node.time or target.now)
        yield from log.response(step) if step.node.role == "assistant" else log.from_user_side(step.node)
    yield from log.end_turn()
    if transcript.plan_mode:
        yield log.event("plan/mode", {"active": True})
    if transcript.title.strip():
        yield log.event("session/title", {"title": transcript.title, "messageSeqs": [], "source": {"kind": "user"}})
    yield log.event(ORIGIN_TYPE, transcript.origin, ignorable=True)


class _Log:
    """Numbers the events, and opens and closes the turns and steps around them."""

    def __init__(self, target: Target) -> None:
        self.time = milliseconds(target.now)
        self._session_id = target.session_id
        self._seq = self._turn = self._step = 0
        self._in_turn = self._in_step = self._has_prompt = False
        self._surface: list[int] = []  # It leaves out the system message, which nothing may replace.

    def event(self, kind: str, data: object, **fields: object) -> bytes:
        self._seq += 1
        return dump_line({"type": kind, "seq": self._seq - 1, "time": self.time, "data": data, **fields})

    def begin(self) -> Iterator[bytes]:
        """Hold the place of the system prompt. Without that, the file is refused after its first resume."""
        yield from self._start_step()
        message = {"id": self._id(), "role": "system", "content": [], "source": {"kind": "system-prompt"}}
        yield self.event("system/message", self._place() | {"message": message}, surfaceOp="append")

    def from_user_side(self, node: Node) -> Iterator[bytes]:
        if node.role == "user":
            if self._has_prompt:
                yield from self.end_turn()
            yield from self._start_step()
            self._has_prompt = True
        elif node.role == "context" and node.ours:
            yield from self.end_turn()
        source = {"kind": "user" if node.role == "user" else NOTE_KIND}
        message = json.decode(node.native) if node.native else {"content": _blocks(node.parts), "source": source}
        message |= {"id": self._id(), "role": "user"}
        if node.role == "compaction":
            message["source"] = {"kind": SUMMARY_KIND}  # The Harness's own kind needs the events of its compactor.
        if node.role == "compaction" and self._surface:
            replaced, self._surface = self._surface, [self._seq]
            operation = {"op": "replace", "startSeq": replaced[0], "endSeq": replaced[-1]}
            yield self.event("user/message", message, surfaceOp=operation, sourceEventSeqs=replaced)
        else:
            yield self._append("user/message", message)

    def response(self, step: Step) -> Iterator[bytes]:
        yield from self._start_step()
        if step.node.native:
            recorded = json.decode(step.node.native)["message"]
            content, source = recorded["content"], recorded["source"]
        else:
            content = _blocks(step.parts)
            source = {"kind": "model", "provider": "imported", "model": step.node.model or "unknown"}
        message = {"id": self._id(), "role": "assistant", "content": content, "source": source}
        yield self._append("assistant/message", self._place() | {"message": message, "stream": []})
        blocks = {block.get("id"): block for block in content if isinstance(block, dict)}
        for answer in step.answers:
            block = blocks[answer.call.id]
            call = {"callId": answer.call.id, "name": block["name"], "arguments": block["arguments"]}
            yield self.event("tool/call", self._place() | call)
            yield self._append("tool/result", self._result(answer), sourceEventSeqs=[self._seq - 1])
        yield from self._end_step()

    def end_turn(self) -> Iterator[bytes]:
        yield from self._end_step()
        if self._in_turn:
            self._in_turn = self._has_prompt = False
            yield self.event("turn/end", {"turn": self._turn, "reason": {"kind": "completed"}})

    def _result(self, answer: Answer) -> _Fields:
        if answer.node.native:
            data: _Fields = json.decode(answer.node.native)
        else:
            data = {"message": {"content": _blocks(answer.result.content), "isError": answer.result.is_error}}
        source = {"kind": "tool", "callId": answer.call.id}
        data["message"] |= {"id": self._id(), "role": "tool", "source": source, "toolCallId": answer.call.id}
        return data | self._place()

    def _start_step(self) -> Iterator[bytes]:
        if not self._in_turn:
            self._in_turn, self._turn, self._step = True, self._turn + 1, 0
            yield self.event("turn/start", {"turn": self._turn})
        if not self._in_step:
            self._in_step, self._step = True, self._step + 1
            yield self.event("step/start", self._place())

    def _end_step(self) -> Iterator[bytes]:
        if self._in_step:
            self._in_step = False
            yield self.event("step/end", self._place())

    def _append(self, kind: str, data: _Fields, **fields: object) -> bytes:
        self._surface.append(self._seq)
        return self.event(kind, data, surfaceOp="append", **fields)

    def _place(self) -> _Fields:
        return {"turn": self._turn, "step": self._step}

    def _id(self) -> str:
        return derived_uuid(self._session_id, self._seq)


def _blocks(parts: Iterable[Part]) -> list[_Fields]:
    return [_block(part) for part in parts if isinstance(part, Text | Image | ToolCall)]


def _block(part: Text | Image | ToolCall) -> _Fields:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments}
        return {"type": "tool-call", "id": part.id, "name": part.name, "arguments": json.encode(arguments).decode()}
    data = base64.b64decode(part.data)
    width, height = dimensions_of(part)[:: -1 if _is_turned(data) else 1]
    attachment = {"attachmentId": f"sha256:{hashlib.sha256(data).hexdigest()}", "mediaType": part.media_type}
    return {"type": "image", "attachment": attachment | {"bytes": len(data), "width": width, "height": height}}


def _is_turned(image: bytes) -> bool:
    """Return whether EXIF turns an image on its side. Every turn fails unless its size is given as it is shown."""
    if exif := _EXIF.search(image):
        start = exif.end()
        order = "<" if image[start] == ord("I") else ">"
        with suppress(struct.error):
            table = start + struct.unpack_from(f"{order}I", image, start + 4)[0]
            for number in range(struct.unpack_from(f"{order}H", image, table)[0]):
                tag, value = struct.unpack_from(f"{order}H6xH", image, table + 2 + 12 * number)
                if tag == _ORIENTATION:
                    return bool(5 <= value <= 8)
    return False
