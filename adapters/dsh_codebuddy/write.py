"""Writes a new session, and puts a saved one back."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import json

from dsh_codebuddy.records import BLOB, OWN_FILE, Ours, place_of
from dsh_resume.ir import Image, Node, Part, Reasoning, Text, text_of
from dsh_resume.sdk import SharedFile, SideFile, Target, Transcript, data_url, derived_uuid, dump_line, milliseconds
from dsh_resume.sdk.blocks import Answer, Step, steps_of, to_chat
from dsh_resume.sdk.original import Original, Placement, chunks_of

_Record = dict[str, Any]

_LIKE_A_SUMMARY = re.compile(r"""<cb_summary\b|<conversation_history_summary\b|data-role=["']compact-summary""", re.I)


def write(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
    for stream in transcript.streams[1:]:
        if stream.name.startswith("subagents/") and not transcript.received:
            yield SideFile(place_of(stream.name, target.path), chunks_of(stream))
    key = target.session_id
    yield _title(transcript.title, key, target.cwd, target.now, Ours(origin=transcript.origin))
    link: _Record = {}
    for position, step in enumerate(steps_of(transcript.nodes)):
        for number, (node, record) in enumerate(_records(step, derived_uuid(key, position))):
            for stale in ("parentId", "logicalParentId", "_meta"):
                record.pop(stale, None)
            record |= {"id": derived_uuid(key, (position, number)), **link, "sessionId": key, "cwd": str(target.cwd)}
            yield dump_line(record | {"timestamp": milliseconds(node.time or target.now)})
            link = {"parentId": record["id"]}


def _records(step: Step, response_id: str) -> Iterator[tuple[Node, _Record]]:
    has_thought = any(isinstance(part, Reasoning) for part in step.parts)
    for node in step.nodes:
        if node.native:
            records = [json.decode(node.native)]
        elif node.role == "assistant":
            records = list(_response(node))
        else:
            records = [_user_message(node)]
        for record in records:
            if node.role == "assistant":
                data = record["providerData"] = record.get("providerData") or {}
                data["messageId"] = node.reply or response_id
                if not has_thought:  # A call repeats the thinking before it.
                    data.pop("reasoning", None)
            yield node, record
    for answer in step.answers:
        yield answer.node, json.decode(answer.node.native) if answer.node.native else _result(answer)


def _response(node: Node) -> Iterator[_Record]:
    data = {"model": node.model} if node.model else {}
    if text := text_of(node.parts):
        content = [{"type": "output_text", "text": text}]
        yield {
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": content,
            "providerData": {**data},
        }
    for call in to_chat("assistant", node.calls).get("tool_calls", ()):
        yield {"type": "function_call", "callId": call["id"], **call["function"], "providerData": {**data}}


def _user_message(node: Node) -> _Record:
    parts: Iterable[Part] = node.parts
    data: _Record = {"dsh": {"role": node.role}, "startsNewUserRequest": node.role == "user"}
    if node.role == "compaction":  # Without these tags, CodeBuddy would send only a `<summary>` that the text quotes.
        parts = [Text(f"<cb_summary>\n{node.text}\n</cb_summary>")]
        data = {"isCompacted": True, "isSummary": True, "isCompactInternal": True}
    elif _LIKE_A_SUMMARY.search(text_of(parts)):  # CodeBuddy would drop all that came before it.
        data["isCompactInternal"] = True
    content = [
        {"type": "input_image", "image": data_url(part)}
        if isinstance(part, Image)
        else {"type": "input_text", "text": text_of([part])}
        for part in parts
    ]
    return {"type": "message", "role": "user", "content": content, "providerData": data}


def _result(answer: Answer) -> _Record:
    call, result, _ = answer
    content = to_chat("tool", result.content)["content"]
    text = content if isinstance(content, str) else json.encode(content).decode()
    outcome = {"is_error": result.is_error} | ({} if result.exit_code is None else {"exitCode": result.exit_code})
    return {
        "type": "function_call_result",
        "callId": call.id,
        "name": call.name,
        "status": "completed",
        "output": {"type": "text", "text": text},
        "providerData": {"toolResult": {"content": text, "rawResponse": outcome}},
    }


def _title(title: str, session_id: str, cwd: Path, now: datetime, ours: Ours) -> bytes:
    record = {"type": "custom-title", "id": derived_uuid(session_id, now), "timestamp": milliseconds(now)}
    record |= {"customTitle": title, "sessionId": session_id, "cwd": str(cwd)}
    return dump_line(record | {"providerData": {"dsh": ours}})


def place(original: Original, folder: Path, home: Path) -> Placement:
    """Place a session in its project's folder. If it has moved, a last line says where to."""
    key, (main, *others) = original.session_id, original.streams
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", key):
        raise original.refusal("CodeBuddy gives no session such an id")
    original.check_names("[^/]+", f"{BLOB}|{OWN_FILE}")
    path, cwd = folder / f"{key}.jsonl", original.project
    move = [_title(original.title, key, cwd, original.now, Ours(cwd=str(cwd)))] if original.moved else []
    files = [SideFile(path, chunks_of(main, *move))]
    for stream in others:
        kind, _, name = stream.name.partition("/")
        if kind == "blobs":
            files.append(SharedFile(home / kind / name[:2] / name, chunks_of(stream)))
        else:
            files.append(SideFile(place_of(stream.name, path), chunks_of(stream)))
    return Placement(path, files)
