"""Builds sessions of Qwen Code, line by line."""

import json
import re

ID = "a1b2c3d4-0000-4000-8000-000000000002"
ACK = "Got it. Thanks for the additional context!"


def message(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def user(*parts, **fields):
    return {"type": "user", "message": message("user", *parts), **fields}


def model(*parts, **fields):
    return {"type": "assistant", "message": message("model", *parts), **fields}


def call(key, name="run_shell_command", **arguments):
    return {"functionCall": {"id": key, "name": name, "args": arguments or {"command": "ls"}}}


def result(key, **response):
    return user({"functionResponse": {"id": key, "name": "tool", "response": response}}, type="tool_result")


def system(subtype, **payload):
    return {"type": "system", "subtype": subtype, "systemPayload": payload}


def lines(*records, cwd="/work"):
    """Each record is `rN`, and follows the one before unless it says otherwise."""
    common = {"sessionId": ID, "timestamp": "2026-01-05T10:00:00.000Z", "cwd": str(cwd), "version": "0.24.4"}
    links = ({"uuid": f"r{at}", "parentUuid": f"r{at - 1}" if at else None} for at in range(len(records)))
    return "".join(json.dumps(link | common | each) + "\n" for link, each in zip(links, records, strict=True)).encode()


def chat(dsh, *records):
    """Put a session where Qwen Code keeps those of the project."""
    path = dsh.home / ".qwen/projects" / re.sub("[^A-Za-z0-9]", "-", str(dsh.project)) / f"chats/{ID}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lines(*records or (user("Survey it."), model("Done.")), cwd=dsh.project))
    return path
