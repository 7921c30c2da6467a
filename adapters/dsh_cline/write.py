"""Writes a new session, and puts a saved one back."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, json

from dsh_cline.files import COMPACTION, MANIFEST, MESSAGES, Metadata, content_of, sibling
from dsh_resume.ir import Image, Node, Part, Text, ToolCall, text_of
from dsh_resume.sdk import SideFile, Target, Transcript, derived_uuid, format_time, milliseconds, shaped
from dsh_resume.sdk.blocks import Answer, steps_of
from dsh_resume.sdk.original import Original, Placement, chunks_of

_Json = dict[str, Any]


def write(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
    """Yield the document with a message on each line, the manifest, and the last compaction."""
    now = format_time(target.now)
    header = {"version": 1, "updated_at": now, "agent": "lead", "sessionId": target.session_id}
    yield json.format(json.encode(header)).removesuffix(b"\n}") + b',\n  "messages": ['
    sent: list[str] = []
    compaction: _Json | None = None
    for number, (node, message) in enumerate(_messages(transcript)):
        key = derived_uuid(target.session_id, number)
        if node.role == "compaction" and sent:  # The mark in its place shows the summary, and is not sent.
            compaction = {"source_message_count": len(sent), "source_last_message_key": f"id:{sent[-1]}"}
            compaction |= {"version": 1, "updated_at": format_time(node.time or target.now), "messages": [message]}
            message = message | {"metadata": Metadata(display_only=True, display_role="system", user_run_span=0)}
        else:
            sent.append(key)
        time = milliseconds(node.time or target.now)
        yield (b",\n    " if number else b"\n    ") + json.encode(message | {"id": key, "ts": time})
    yield b"\n  ]\n}\n"
    if compaction:
        yield _file(sibling(target.path, COMPACTION), compaction)
    yield _file(sibling(target.path, MANIFEST), _manifest(transcript.title, target))


def _file(path: Path, value: _Json) -> SideFile:
    return SideFile(path, [json.format(json.encode(value)), b"\n"])


def _manifest(title: str, target: Target) -> _Json:
    now = format_time(target.now)
    return {
        "version": 1,
        "session_id": target.session_id,
        "source": "cli",
        "pid": 0,
        "started_at": now,
        "ended_at": now,
        "status": "completed",
        "interactive": True,
        "provider": target.options["provider"],
        "model": target.options["model"],
        "cwd": str(target.cwd),
        "workspace_root": str(target.cwd),
        "enable_tools": True,
        "enable_spawn": False,
        "enable_teams": False,
        "metadata": {"title": title},
        "messages_path": str(target.path),
    }


def _messages(transcript: Transcript) -> Iterator[tuple[Node, _Json]]:
    """Yield a message for each result, as Cline does: a compaction counts them, and they must not be split later."""
    for step in steps_of(transcript.nodes):
        node = step.node
        if all(each.native for each in step.nodes):
            yield from ((each, _native(each)) for each in step.nodes)
        elif node.role == "assistant":
            yield node, {"role": "assistant", "content": _blocks(step.parts)}
        else:
            yield node, {"role": "user", "content": _blocks(map(_guarded, node.parts)), **_metadata(node, transcript)}
        yield from ((each.node, _native(each.node) if each.node.native else _result(each)) for each in step.answers)


def _guarded(part: Part) -> Part:
    """Put tags around a text that starts with such tags, since reading takes a pair off."""
    is_tagged = isinstance(part, Text) and part.text.startswith(("<user_input", "<user_command"))
    return Text(f"<user_input>{text_of([part])}</user_input>") if is_tagged else part


def _native(node: Node) -> _Json:
    """Return a message without what its own session has counted or come from."""
    message: _Json = json.decode(node.native or b"")
    message.pop("metrics", None)
    (message.get("metadata") or {}).pop("dshOrigin", None)
    return message


def _metadata(node: Node, transcript: Transcript) -> _Json:
    if node.role == "compaction":
        return {"metadata": {"kind": "compaction_summary", "displayRole": "system", "summary": node.text}}
    origin = transcript.origin if node.ours else None
    context = Metadata(display_role="system", user_run_span=0, dsh_origin=origin)
    return {"metadata": context} if node.role == "context" else {}


def _blocks(parts: Iterable[Part]) -> list[_Json]:
    blocks: list[_Json] = []
    for part in parts:
        match part:
            case Text(text):
                blocks.append({"type": "text", "text": text})
            case Image(media_type, data):
                blocks.append({"type": "image", "data": data, "mediaType": media_type})
            case ToolCall(key, name, arguments):
                blocks.append({"type": "tool_use", "id": key, "name": name, "input": arguments})
    return blocks


def _result(answer: Answer) -> _Json:
    call, result, _ = answer
    has_image = any(isinstance(part, Image) for part in result.content)
    content = _blocks(result.content) if has_image else text_of(result.content)
    block = {"type": "tool_result", "tool_use_id": call.id, "name": call.name, "content": content}
    return {"role": "user", "content": [block | {"is_error": True} if result.is_error else block]}


def place(original: Original, session_dir: Path) -> Placement:
    """Place a session in its folder. Cline reads and writes the paths in the manifest, so they must be those here."""
    key = original.session_id
    if not re.fullmatch(r"[\w-]+", key):
        raise original.refusal("Cline gives no session such an id")
    endings = "|".join(map(re.escape, (key + MANIFEST, key + COMPACTION)))
    original.check_names(re.escape(key + MESSAGES), rf"{endings}|[\w-]+{re.escape(MESSAGES)}")
    path = session_dir / key / (key + MESSAGES)
    streams = {stream.name: stream for stream in original.streams}
    manifest = shaped(Raw(content_of(streams[key + MANIFEST])), _Json) if key + MANIFEST in streams else None
    if not manifest:
        raise original.refusal("its manifest is missing or damaged")
    changes = {"session_id": key, "messages_path": str(path)}
    if "compaction_path" in manifest:
        changes["compaction_path"] = str(sibling(path, COMPACTION))
    if original.moved:
        changes |= dict.fromkeys(("cwd", "workspace_root"), str(original.project.resolve()))
    files = {name: SideFile(path.with_name(name), chunks_of(stream)) for name, stream in streams.items()}
    if manifest | changes != manifest:
        files[key + MANIFEST] = _file(sibling(path, MANIFEST), manifest | changes)
    return Placement(path, list(files.values()))
