"""Turns one message of the context into a node."""

import base64
import mimetypes
import posixpath
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import json, structs

from dsh_kimi.records import Message
from dsh_kimi.tools import TOOLS
from dsh_resume.ir import Content, ContextItem, Node, Opaque, Part, Reasoning, Spill, Text, ToolResult, text_of
from dsh_resume.sdk import Stream, image_from_url

_REMINDERS = """
    agents_md agents_md_change background_task_status compaction_continuation compaction_elision date_change
    dynamic_tool_schema notify_user_nudge permission_mode plan_mode plugin_change swarm_mode swarm_mode_exit
    todo_list_reminder tower_mode
""".split()  # noqa: SIM905 (a list would take a line for each)

_REFERENCE = re.compile(r"blobref:(?P<type>[^;]*);(?P<blob>.+)|kimi-file://(?P<file>[^?]+)")
_EXIT_CODE = re.compile(r"^Command failed with exit code: (-?\d{1,10})\.?$", re.MULTILINE)
_SPILL = re.compile(r"^output_path: (.*[/\\](agents[/\\].+))$", re.MULTILINE)


def is_prompt(message: Message) -> bool:
    """Return whether the user typed a message, or the command that it stands for."""
    origin = message.origin or {"kind": "user"}
    return message.role == "user" and (origin.get("kind") == "user" or origin.get("trigger") == "user-slash")


class Messages:
    """Reads messages. `alias` names the model that is answering, and `is_signed` is set once thinking is encrypted."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.alias, self.is_signed = "unknown", False
        self._streams = {stream.name: stream for stream in streams}
        self._media = {posixpath.splitext(name)[0]: name for name in self._streams if name.startswith("media/")}
        self._blobs = posixpath.join(posixpath.dirname(streams[0].name), "blobs")

    def node(self, message: Message, time: datetime | None) -> Node | None:
        """Return a message's node, or `None` for an unknown role. Its record has the media inline, to stand alone."""
        message = structs.replace(message, content=[self._with_media(block) for block in message.content])
        parts, origin = tuple(map(self._part, message.content)), message.origin or {}
        if message.role == "tool" and message.tool_call_id is not None:
            node = Node("tool", (self._result(message.tool_call_id, message, parts),))
        elif message.role == "assistant":
            node = Node("assistant", (*parts, *map(self._call, message.tool_calls)))
        elif message.role in ("user", "system"):
            node = _from_user_side(message, parts)
        else:
            return None
        # A permission must not travel, and a reference to a missing file would mean nothing in a new session.
        is_local = message.role == "system" or origin.get("variant") == "permission_mode"
        if not is_local and not any(_REFERENCE.match(_url_of(block)) for block in message.content):
            node.native = json.encode({"message": message, "modelAlias": self.alias})
        node.time = time
        return node

    def _with_media(self, block: Any) -> Any:
        if reference := _REFERENCE.match(_url_of(block)):
            name = f"{self._blobs}/{reference['blob']}" if reference["blob"] else f"media/{reference['file']}"
            if stream := self._streams.get(self._media.get(name, name)):
                with stream.open() as file:
                    media_type = reference["type"] or mimetypes.guess_type(stream.name)[0] or "image/webp"
                    url = f"data:{media_type};base64,{base64.b64encode(file.read()).decode()}"
                return {"type": block["type"], block["type"].replace("_url", "Url"): {"url": url}}
        return block

    def _part(self, block: Any) -> Part:
        match block:
            case {"type": "text", "text": str(text)}:
                return Text(text)
            case {"type": "think", "think": str(text)}:
                self.is_signed = self.is_signed or bool(block.get("encrypted"))
                return Reasoning(text, self.alias)
            case {"type": "image_url"}:
                return image_from_url(_url_of(block))
            case {"type": str(kind)}:
                return Opaque(kind.removesuffix("_url"))
        return Opaque("unknown")

    def _call(self, call: dict[str, Any]) -> Part:
        match call:
            case {"id": str(call_id), "name": str(name)}:
                read = TOOLS.call(call_id, name, call.get("arguments"))
                self.is_signed = self.is_signed or bool(call.get("extras"))
                return structs.replace(read, signer=self.alias) if call.get("extras") else read
        return Opaque("call")

    def _result(self, call_id: str, message: Message, parts: tuple[Part, ...]) -> ToolResult:
        content = [part for part in parts if isinstance(part, Content)]
        text = text_of(content)
        codes = _EXIT_CODE.findall(text) if message.is_error else []
        spills = (Spill(path, name.replace("\\", "/")) for path, name in _SPILL.findall(text))
        return ToolResult(
            call_id,
            (*content, Text(message.note)) if message.note else tuple(content),
            is_error=bool(message.is_error),
            exit_code=int(codes[-1]) if codes else None,
            spill=next((spill for spill in spills if spill.stream in self._streams), None),
        )


def _from_user_side(message: Message, parts: tuple[Part, ...]) -> Node:
    origin = message.origin or {}
    if origin.get("kind") == "injection" and origin.get("variant") in _REMINDERS:
        return Node("context", tuple(Text(part.text, injected=True) for part in parts if isinstance(part, Text)))
    skill = origin.get("skillName")
    items = (ContextItem("skill", skill),) if isinstance(skill, str) else ()
    if not is_prompt(message):
        return Node("context", parts, working_context=items)
    if items and parts and isinstance(parts[0], Text):  # The record has the skill's text in place of what was typed.
        typed = f"/skill:{skill} {origin.get('skillArgs') or ''}".strip()
        parts = (Text(parts[0].text, supplied=True), Text(typed), *parts[1:])
    return Node("user", parts, working_context=items)


def _url_of(block: Any) -> str:
    match block:
        case {"type": str(kind)} if kind.endswith("_url"):
            media = block.get(kind.replace("_url", "Url"))
            return str(media.get("url")) if isinstance(media, dict) else ""
    return ""
