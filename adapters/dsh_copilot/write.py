"""Writes a new session, and puts a saved one back."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

import yaml
from msgspec import json

from dsh_copilot.events import CUSTOM, MAIN, OURS, WORKSPACE, Data
from dsh_copilot.messages import Ours
from dsh_copilot.read import workspace_of
from dsh_resume.ir import Image, Node, Part, ToolCall, text_of
from dsh_resume.sdk import SideFile, Target, Transcript, derived_uuid, dump_line, format_time
from dsh_resume.sdk.blocks import Answer, Step, steps_of
from dsh_resume.sdk.original import Original, Placement, chunks_of

_Event = tuple[str, Data]
_PORTABLE = ("id", "name", "summary", "client_name", "created_at", "updated_at")


def write(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
    """Yield the session. It names no model and no permission: Copilot CLI would take up both when it resumes."""
    now = format_time(target.now)
    workspace = {"id": target.session_id, "cwd": str(target.cwd), "name": transcript.title, "user_named": True}
    yield _workspace(target.path, workspace | {"created_at": now, "updated_at": now})
    previous = None
    for number, (time, (event_type, data)) in enumerate(_events(transcript, target)):
        key = derived_uuid(target.session_id, number)
        if event_type == "assistant.message":
            data = {"messageId": key} | data
        yield _line(event_type, data, key, time, previous)
        previous = key


def _line(event_type: str, data: Data, key: str, time: datetime, parent: str | None) -> bytes:
    return dump_line({"type": event_type, "data": data, "id": key, "timestamp": format_time(time), "parentId": parent})


def _workspace(main: Path, settings: Data) -> SideFile:
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=1 << 20)
    return SideFile(main.with_name(WORKSPACE), [text.encode()])


def _events(transcript: Transcript, target: Target) -> Iterator[tuple[datetime, _Event]]:
    start = {
        "sessionId": target.session_id,
        "version": 1,
        "producer": "dsh-resume",
        "copilotVersion": target.options["version"],
        "startTime": format_time(target.now),
        "context": {"cwd": str(target.cwd)},
        OURS: Ours(transcript.origin),
    }
    yield target.now, ("session.start", start)
    for step in steps_of(transcript.nodes):
        for node, events in _response(step) if step.node.role == "assistant" else [(step.node, _message(step.node))]:
            yield from ((node.time or target.now, event) for event in events)
    if transcript.plan_mode:
        yield target.now, ("session.mode_changed", {"previousMode": "interactive", "newMode": "plan"})


def _native(node: Node) -> list[_Event]:
    return [(event["type"], event["data"]) for event in map(json.decode, (node.native or b"").splitlines())]


def _message(node: Node) -> list[_Event]:
    if node.native:
        return _native(node)
    if node.role == "compaction":  # Unless the context is cleared first, every earlier prompt is quoted again.
        summary = {"success": True, "summaryContent": node.text}
        return [("session.context_cleared", {"messagesCleared": 0, OURS: {}}), ("session.compaction_complete", summary)]
    assets, attachments = _images(node.parts)
    data: Data = {"content": text_of(node.parts)} | ({"attachments": attachments} if attachments else {})
    if node.time and not data["content"]:  # It would be sent as an empty block, which providers refuse.
        data["transformedContent"] = f"<current_datetime>{format_time(node.time)}</current_datetime>"
    return [*assets, ("user.message", data if node.role == "user" else data | {"source": OURS})]


def _images(parts: Iterable[Part]) -> tuple[list[_Event], list[Data]]:
    """Return the events that hold the images, and the attachments that name them."""
    assets, attachments = [], []
    for image in (part for part in parts if isinstance(part, Image)):
        data = base64.b64decode(image.data)
        key = f"sha256:{hashlib.sha256(data).hexdigest()}"
        fields = {"assetId": key, "mimeType": image.media_type, "byteLength": len(data)}
        assets.append(("session.binary_asset", {**fields, "type": "image", "data": image.data}))
        attachments.append({"type": "blob", **fields})
    return assets, attachments


def _response(step: Step) -> Iterator[tuple[Node, list[_Event]]]:
    """Yield a response, its results, and a message with their images: Copilot CLI does not send a result's own."""
    if all(node.native for node in step.nodes):
        events = [event for node in step.nodes for event in _native(node)]
    else:
        calls = [_request(answer.call) for answer in step.answers]
        events = [("assistant.message", {"content": text_of(step.parts), "toolRequests": calls})]
    yield step.node, events
    requests = [request for _, data in events for request in data.get("toolRequests") or ()]
    images: list[Data] = []
    for request, answer in zip(requests, step.answers, strict=True):
        key = {"toolCallId": request["toolCallId"]}
        *assets, (event_type, data) = _native(answer.node) or _outcome(answer)
        images += data.get(OURS, {}).get("images", ())
        started = "tool.execution_start", key | {"toolName": answer.call.name, "arguments": answer.call.arguments}
        yield answer.node, [started, *assets, (event_type, data | key)]
    if images:
        copy = {"content": "Images from the results above:", "attachments": images, "source": OURS}
        yield step.answers[-1].node, [("user.message", copy | {OURS: Ours(copy=True)})]


def _request(call: ToolCall) -> Data:
    prefix, kind = (CUSTOM, "custom") if isinstance(call.arguments, str) else ("", "function")
    return {"toolCallId": prefix + call.id, "name": call.name, "arguments": call.arguments, "type": kind}


def _outcome(answer: Answer) -> list[_Event]:
    result = answer.result
    assets, images = _images(result.content)
    text = text_of(result.content)
    data: Data = {"success": not result.is_error}
    data |= {"error": {"message": text}} if result.is_error else {"result": {"content": text}}
    if result.exit_code and result.is_error:
        data["shellExecution"] = {"exitCode": result.exit_code}
    return [*assets, ("tool.execution_complete", data | {OURS: {"images": images}} if images else data)]


def place(original: Original, session_dir: Path) -> Placement:
    """Place a session in its folder. If the project has moved, a last event and `workspace.yaml` say where to."""
    if not re.fullmatch(r"[\w-]+", original.session_id):
        raise original.refusal("Copilot CLI gives no session such an id")
    original.check_names(r"[^/]+\.jsonl", re.escape(WORKSPACE))
    path, (main, *others) = session_dir / original.session_id / MAIN, original.streams
    if not original.moved:
        files = [SideFile(path.with_name(WORKSPACE), chunks_of(stream)) for stream in others]
        return Placement(path, [SideFile(path, chunks_of(main)), *files])
    where = {"cwd": str(original.project.resolve())}
    moved = _line("session.context_changed", where, derived_uuid(original.session_id, where), original.updated, None)
    files = [_workspace(path, _portable(workspace_of(stream)) | where) for stream in others]
    return Placement(path, [SideFile(path, chunks_of(main, moved)), *files])


def _portable(workspace: dict[str, str]) -> Data:
    """Return the settings that hold in any folder."""
    kept: Data = {key: value for key, value in workspace.items() if key in _PORTABLE}
    return kept | {"user_named": workspace.get("user_named") == "true"}
