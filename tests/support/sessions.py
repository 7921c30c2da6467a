"""Small sessions in each agent's own format and place."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

AGENTS = ("cc", "codex", "pi")
_START = datetime(2026, 1, 5, 10, tzinfo=UTC)


class NativeSession(NamedTuple):
    id: str
    path: Path

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)


def write_session(home, agent, said=(), *, cwd, session_id=None, started=0, active=None, version="0.0.1"):
    """`said` alternates between user and assistant. `started` and `active` are minutes after a fixed time.

    With the same `session_id`, a longer `said` is the same session continued.
    """
    session_id = session_id or str(uuid4())
    first, later = (_time(minutes) for minutes in (started, started if active is None else active))
    messages = [
        (("user", "assistant")[number % 2], text, later if number else first)
        for number, text in enumerate(said or ("Fix the parser", "It is fixed."))
    ]
    name, records = _FORMATS[agent](session_id, str(cwd), first, version, messages)
    path = home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return NativeSession(session_id, path)


def _time(minutes):
    return f"{_START + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%S}.000Z"


def _cc(session_id, cwd, _started, version, messages):
    records = [
        {
            "type": role,
            "uuid": f"m{number}",
            "parentUuid": f"m{number - 1}" if number else None,
            "sessionId": session_id,
            "cwd": cwd,
            "version": version,
            "timestamp": time,
            "message": {"role": role, "content": [{"type": "text", "text": text}]}
            | ({"id": f"msg_{number}", "model": "test-model"} if role == "assistant" else {}),
        }
        for number, (role, text, time) in enumerate(messages)
    ]
    return f".claude/projects/{re.sub('[^A-Za-z0-9]', '-', cwd)}/{session_id}.jsonl", records


def _codex(session_id, cwd, started, version, messages):
    header = {"id": session_id, "timestamp": started, "cwd": cwd, "cli_version": version, "source": "cli"}
    records = [{"timestamp": started, "type": "session_meta", "payload": header}]
    for role, text, time in messages:
        content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
        payload = {"type": "message", "role": role, "content": content}
        records.append({"timestamp": time, "type": "response_item", "payload": payload})
    return f".codex/sessions/2026/01/05/rollout-{started[:19].replace(':', '-')}-{session_id}.jsonl", records


def _pi(session_id, cwd, started, _version, messages):
    records = [{"type": "session", "version": 3, "id": session_id, "timestamp": started, "cwd": cwd}]
    for number, (role, text, time) in enumerate(messages):
        message = {"role": role, "content": [{"type": "text", "text": text}]}
        if role == "assistant":
            message |= {"provider": "acme", "model": "test-model", "stopReason": "stop"}
        parent = f"m{number - 1}" if number else None
        records.append(
            {"type": "message", "id": f"m{number}", "parentId": parent, "timestamp": time, "message": message}
        )
    folder = re.sub(r"[/\\:]", "-", cwd.strip("/"))
    return f".pi/agent/sessions/--{folder}--/{session_id}.jsonl", records


_FORMATS = {"cc": _cc, "codex": _codex, "pi": _pi}
