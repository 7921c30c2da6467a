"""Writes a session. The transcript is valid as it is, so nothing is dropped, invented or reported here."""

from collections.abc import Iterator

from msgspec import json, structs

from dsh_quill.records import Record
from dsh_resume.sdk import Target, Transcript, derived_uuid, dump_line, format_time
from dsh_resume.sdk.blocks import Step, steps_of, to_anthropic


def write(transcript: Transcript, target: Target) -> Iterator[bytes]:
    cwd = str(target.cwd)
    yield dump_line(Record("quill", target.session_id, cwd=cwd, title=transcript.title, origin=transcript.origin))
    records = (record for step in steps_of(transcript.nodes) for record in _records(step, target))
    for number, record in enumerate(records):
        yield dump_line(structs.replace(record, id=derived_uuid(target.session_id, number)))


def _records(step: Step, target: Target) -> Iterator[Record]:
    node, time = step.node, format_time(step.node.time or target.now)
    if node.native:
        yield structs.replace(json.decode(node.native, type=Record), usage=None)
    elif node.role == "compaction":
        yield Record("summary", time=time, content=node.text)
    else:
        role = "note" if node.role == "context" else node.role
        yield Record("message", time=time, role=role, content=to_anthropic(step.parts), model=node.model)
    if step.answers:  # All the results of a response are in one message.
        results = to_anthropic(answer.result for answer in step.answers)
        yield Record("message", time=time, role="user", content=results)
