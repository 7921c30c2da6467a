"""Small pi sessions, built in code."""

import io
import json
from datetime import UTC, datetime
from pathlib import Path

from dsh_pi import Pi
from dsh_resume.ir import Origin, branch_of
from dsh_resume.sdk import Setup, Stream, Target, Transcript, read_session

NOW = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
TIME = "2026-01-05T10:00:00.000Z"
HEADER = {"type": "session", "version": 3, "id": "s-1", "timestamp": TIME, "cwd": "/home/dev/proj"}
ORIGIN = Origin("cc", "source", "snapshot", "leaf", "digest")
PI = Pi(Setup(Path("/nonexistent")))


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def message(role, content=None, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def text(words):
    return {"type": "text", "text": words}


def call(call_id, name="bash", **arguments):
    return {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}


def user(words):
    return message("user", [text(words)])


def assistant(*blocks, **fields):
    content = [text(block) if isinstance(block, str) else block for block in blocks]
    return message("assistant", content, **{"provider": "acme", "model": "m1", "stopReason": "stop", **fields})


def result(call_id, words, **fields):
    return message("toolResult", [text(words)], **{"toolCallId": call_id, "toolName": "bash", **fields})


def jsonl(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def chain(*entries, header=HEADER):
    """Return a file whose entries are `e1`, `e2`, … and follow each other, unless they name a parent."""
    linked = [
        {"id": f"e{number}", "parentId": f"e{number - 1}" if number > 1 else None, "timestamp": TIME, **entry}
        for number, entry in enumerate(entries, 1)
    ]
    return jsonl(*([header] if header else []), *linked)


def read(data, name="session.jsonl"):
    return read_session(PI, [Stream(name, lambda: io.BytesIO(data))])


def context_texts(session):
    return [(node.role, node.text) for node in branch_of(session).context()]


def kinds(session):
    return [note.kind for note in session.head.notes]


def write(nodes, **options):
    target = Target(session_id="new", path=Path("new.jsonl"), cwd=Path("/home/dev/new"), now=NOW, options=options)
    return b"".join(PI.write(Transcript("A title", ORIGIN, nodes), target))


def rewrite(session, **options):
    return write([node for node in branch_of(session).history() if node.native], **options)


def entries(data):
    return [json.loads(line) for line in data.split(b"\n")[:-1]]
