"""Writes a session as one chain of records."""

from collections.abc import Iterator

from msgspec import json, structs

from dsh_qwen.records import Message, Ours, Outcome, Record
from dsh_resume.ir import text_of
from dsh_resume.sdk import Target, Transcript, derived_uuid, dump_line, format_time
from dsh_resume.sdk.blocks import Step, steps_of, to_gemini
from dsh_resume.sdk.gemini_style import ACKNOWLEDGEMENT

_COMPRESSED = {"originalTokenCount": 0, "newTokenCount": 0, "compressionStatus": 1}


def write(transcript: Transcript, target: Target, version: str | None) -> Iterator[bytes]:
    """Yield the records. The title comes last, where Qwen Code looks for it, and the first record has the origin."""
    parent = None
    for number, record in enumerate(_records(transcript, target)):
        record.uuid, record.parent_uuid = derived_uuid(target.session_id, number), parent
        record.session_id, record.cwd, record.version = target.session_id, str(target.cwd), version
        if parent is None:
            record.dsh = structs.replace(record.dsh or Ours(), origin=transcript.origin)
        yield dump_line(record)
        parent = record.uuid


def _records(transcript: Transcript, target: Target) -> Iterator[Record]:
    for step in steps_of(transcript.nodes):
        yield structs.replace(_message(step), timestamp=format_time(step.node.time or target.now))
        for call, result, node in step.answers:
            yield Record(
                *("", None),
                type="tool_result",
                timestamp=format_time(node.time or target.now),
                message=Message("user", to_gemini([result], {call.id: call.name})),
                tool_call_result=Outcome(call.id, "error" if result.is_error else "success", text_of(result.content)),
            )
    title = {"customTitle": transcript.title, "titleSource": "manual"}
    yield Record("", None, "", format_time(target.now), "system", "custom_title", system_payload=title)


def _message(step: Step) -> Record:
    node = step.node
    parts = [
        part for each in step.nodes for part in (json.decode(each.native) if each.native else to_gemini(each.parts))
    ]
    if node.role == "assistant":
        return Record("", None, type="assistant", model=node.model, message=Message("model", parts))
    if node.role == "compaction":
        history = [Message("user", parts), Message("model", [{"text": ACKNOWLEDGEMENT}])]
        payload = {"info": _COMPRESSED, "compressedHistory": history}
        return Record("", None, type="system", subtype="chat_compression", system_payload=payload)
    return Record(
        "", None, type="user", message=Message("user", parts), dsh=None if node.native else Ours(role=node.role)
    )
