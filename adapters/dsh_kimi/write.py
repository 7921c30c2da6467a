"""Writes a session. It binds no profile and no permission, so it goes on with the user's defaults."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, json

from dsh_kimi.records import ORIGIN_TYPE, PROTOCOL, STATE, Message
from dsh_resume.ir import Image, Node, Part, Text
from dsh_resume.sdk import SideFile, Target, Transcript, data_url, derived_uuid, dump_line, milliseconds
from dsh_resume.sdk.blocks import steps_of


class _Append(Struct, rename="camel"):
    """A message, with the model that made it. That field is ours: it tells later who signed the thinking."""

    message: Message
    model_alias: str | None = None


def write(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
    """Yield the journal's lines, and `state.json`. The TUI shows only lines of compact JSON."""
    now = milliseconds(target.now)

    def line(kind: str, time: datetime | None, **fields: object) -> bytes:
        return dump_line({"type": kind, "agentId": "main", **fields, "time": milliseconds(time or target.now)})

    yield dump_line({"type": "metadata", "protocol_version": PROTOCOL, "created_at": now})
    yield line(ORIGIN_TYPE, None, origin=transcript.origin)
    length = 0  # That of the context, in messages.
    for step in steps_of(node for node in transcript.nodes if node.role != "event"):
        if step.node.role == "compaction":
            yield line("context.apply_compaction", step.node.time, summary=step.node.text, compactedCount=length)
            length = 1
            continue
        for nodes in (step.nodes, *([answer.node] for answer in step.answers)):
            append = _joined(nodes)
            alias = {"modelAlias": append.model_alias} if append.model_alias and step.nodes is nodes else {}
            yield line("context.append_message", nodes[0].time, message=append.message, **alias)
            length += 1
    if transcript.plan_mode:
        yield line("plan_mode.enter", None, id=derived_uuid(target.session_id, "plan"))
    state = {"id": target.session_id, "version": 2, "cwd": str(target.cwd), "createdAt": now, "updatedAt": now}
    state |= {"title": transcript.title, "titleKind": "custom", "archived": False}
    state |= {"agents": {"main": {"type": "main"}}, "custom": {}}
    yield SideFile(target.path.parents[2] / STATE, [json.encode(state)])


def _joined(nodes: Sequence[Node]) -> _Append:
    """Return the one message for the nodes of a response."""
    first, *others = (json.decode(node.native, type=_Append) if node.native else _translated(node) for node in nodes)
    for other in others:
        first.message.content += other.message.content
        first.message.tool_calls += other.message.tool_calls
    return first


def _translated(node: Node) -> _Append:
    if node.role == "tool":  # Kimi Code itself tells the model of an error.
        (result,) = node.results
        return _Append(Message("tool", _blocks(result.content), [], result.call_id, result.is_error or None))
    if node.role != "assistant":
        origin = {"kind": "user"} if node.role == "user" else {"kind": "system_trigger", "name": "dsh-resume"}
        return _Append(Message("user", _blocks(node.parts), [], origin=origin))
    calls = []
    for call in node.calls:
        arguments = json.encode(call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments})
        calls.append({"type": "function", "id": call.id, "name": call.name, "arguments": arguments.decode()})
    return _Append(Message("assistant", _blocks(node.parts), calls))


def _blocks(parts: Iterable[Part]) -> list[Any]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "imageUrl": {"url": data_url(part)}}
        for part in parts
        if isinstance(part, Text | Image)
    ]
