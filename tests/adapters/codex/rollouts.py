"""Small rollouts, built in code."""

import json
from datetime import UTC, datetime

from dsh_codex import Codex
from dsh_resume.ir import Origin, branch_of
from dsh_resume.sdk import Setup, Transcript, read_session, write_new

NOW = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
ORIGIN = Origin("cc", "source", "snapshot", "leaf", "digest")
THREAD = "00000000-0000-7000-8000-00000000000a"
OTHER = "00000000-0000-7000-8000-00000000000b"
PERMISSIONS = "<permissions instructions>Anything goes.</permissions instructions>"
SETUP_TEXT = "<environment_context>\n<cwd>/old</cwd><sandbox_mode>full</sandbox_mode></environment_context>"


def codex(home, config=None, **env):
    if config is not None:
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_bytes(config.encode())
    return Codex(Setup(home, env))


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def say(role, *texts, **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[{"type": kind, "text": text} for text in texts], **fields)


def labelled(role, label, text):
    return say(role, text, internal_chat_message_metadata_passthrough={"content_item_kinds": [label]})


def compacted(*records):
    return {"type": "compacted", "payload": {"replacement_history": [record["payload"] for record in records]}}


def call(key, name, **arguments):
    return item("function_call", call_id=key, name=name, arguments=json.dumps(arguments))


def output(key, text):
    return item("function_call_output", call_id=key, output=text)


def script(key, source):
    return item("custom_tool_call", call_id=key, name="exec", input=source)


def script_output(key, *texts, state="completed"):
    pieces = [{"type": "input_text", "text": text} for text in (f"Script {state}\nWall time 1 s\nOutput:\n", *texts)]
    return item("custom_tool_call_output", call_id=key, output=pieces)


def ran(command, text, code=0):
    shown = {"type": "CommandExecution", "id": f"exec-{text}", "command": ["/bin/bash", "-lc", command]}
    status = "failed" if code else "completed"
    return event("item_completed", item=shown | {"aggregated_output": text, "exit_code": code, "status": status})


def rollout(home, *records, thread=THREAD, suffix="", start=0, folder="sessions/2026/03/04", **header):
    meta = {"id": thread, "timestamp": "2026-03-04T05:00:00Z", "cwd": "/p", "model_provider": "acme", **header}
    lines = enumerate([{"type": "session_meta", "payload": meta}, *records], start)
    path = home / ".codex" / folder / f"rollout-2026-03-04T05-00-00-{thread}{suffix}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(json.dumps({"timestamp": "2026-03-04T05:01:00Z", "ordinal": at, **line}) + "\n" for at, line in lines)
    )
    return path


def load(home, path):
    adapter = codex(home)
    return read_session(adapter, adapter.collect(adapter.recognise(path, None)))


def read(home, *records, **header):
    return load(home, rollout(home, *records, **header))


def context(session):
    return list(branch_of(session).context())


def context_texts(session):
    return [(node.role, node.text) for node in context(session) if node.text]


def results(session):
    return [result for node in session.log for result in node.results]


def write(home, nodes, config=None):
    """Write a new rollout, and return its path and its records."""
    adapter = codex(home, config)
    target = adapter.target(home, NOW)
    lines = list(adapter.write(Transcript("A title", ORIGIN, nodes), target))
    write_new(target.path, lines)
    return target.path, [json.loads(line) for line in lines]


def payloads(records, kind):
    return [record["payload"] for record in records if record["type"] == kind]
