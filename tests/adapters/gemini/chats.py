"""Builds sessions of Gemini CLI, line by line."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

ID = "a1b2c3d4-0000-4000-8000-000000000001"
ACK = [{"text": "Got it. Thanks for the additional context!"}]


def ago(days=0):
    return f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%M:%S}.000Z"


def digest(cwd):
    return hashlib.sha256(str(cwd).encode()).hexdigest()


def header(cwd="/work", days=0, **fields):
    return {"sessionId": ID, "projectHash": digest(cwd), "startTime": ago(days), "lastUpdated": ago(days), **fields}


def user(key, *parts):
    content = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"id": key, "timestamp": ago(), "type": "user", "content": content}


def model(key, content, *calls, **fields):
    record = {"id": key, "timestamp": ago(), "type": "gemini", "content": content, **fields}
    return record | {"toolCalls": list(calls)} if calls else record


def response(key, output, name="run_shell_command"):
    return {"functionResponse": {"id": key, "name": name, "response": {"output": output}}}


def call(key, output=None, name="run_shell_command", args=None, **fields):
    record = {"id": key, "name": name, "args": args or {"command": "ls"}, "status": "scheduled", **fields}
    return record if output is None else record | {"status": "success", "result": [response(key, output, name)]}


def asked(key, **fields):
    return {"functionCall": {"id": key, "name": "run_shell_command", "args": {"command": "ls"}}, **fields}


def patch(**fields):
    return {"$patch": fields}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def chat(dsh, *records, days=0, folder="my-project", name="session-2026-01-05T10-00-a1b2c3d4.jsonl", document=False):
    """Put a session where Gemini CLI keeps those of the project."""
    path = dsh.home / ".gemini/tmp" / folder / "chats" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(folder) < 64:
        (path.parents[1] / ".project_root").write_text(str(dsh.project))
    first, records = header(dsh.project, days), records or (user("u", "Survey it."), model("m", "Done."))
    whole = json.dumps(first | {"messages": records}, indent=2).encode()
    path.write_bytes(whole if document else lines(first, *records))
    return path
