"""Small Claude Code sessions, built in code."""

import io
import json
from pathlib import Path

from dsh_cc import ClaudeCode
from dsh_resume.ir import Report, branch_of
from dsh_resume.sdk import Setup, Stream, read_session

SESSION = "11111111-2222-4333-8444-555555555555"
SIGNATURE = "c2lnbmVk" * 8
ADAPTER = ClaudeCode(Setup(Path("/nonexistent")))


def record(kind, uuid, parent, **fields):
    common = {"sessionId": SESSION, "cwd": "/home/dev/proj", "timestamp": "2026-01-05T10:00:00.000Z"}
    return {"type": kind, "uuid": uuid, "parentUuid": parent, **common, **fields}


def user(uuid, parent, content, **fields):
    return record("user", uuid, parent, message={"role": "user", "content": content}, **fields)


def assistant(uuid, parent, block, reply=None, model="claude-test", **fields):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    usage = {"input_tokens": 7, "output_tokens": 3}
    message = {"role": "assistant", "id": reply or f"msg_{uuid}", "model": model, "content": [block], "usage": usage}
    return record("assistant", uuid, parent, message=message, **fields)


def attachment(uuid, parent, kind, rendered=None, role=None, **fields):
    sent = {"rendered": [{"content": f"<system-reminder>\n{rendered}\n</system-reminder>"}]} if rendered else {}
    return record("attachment", uuid, parent, attachment={"type": kind, **fields}, renderedRole=role, **sent)


def chained(*records):
    """Give each record the one before it as its parent."""
    parent, lines = None, []
    for line in records:
        lines.append(line | {"parentUuid": parent} if "uuid" in line else line)
        parent = line.get("uuid", parent)
    return lines


def use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {"command": "ls"}}


def result(uuid, parent, call_id, content="done", is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
    return user(uuid, parent, [block], **fields)


def thinking(signature=SIGNATURE):
    return {"type": "thinking", "thinking": "Hmm.", "signature": signature}


def pointer(leaf, **fields):
    return {"type": "last-prompt", "leafUuid": leaf, **fields}


def encode(*records):
    return b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in records)


def stream(name, data):
    return Stream(name, lambda: io.BytesIO(data))


def read(*records, side=()):
    return read_session(ADAPTER, [stream(f"{SESSION}.jsonl", encode(*records)), *side])


def context(session):
    return list(branch_of(session).context())


def context_texts(session):
    return [(node.role, node.text) for node in context(session)]


def problems(session):
    report = Report(session.head.notes)
    branch_of(session, report)
    return [note.kind for note in report.notes if note.level != "info"]
