"""Native records, made one by one so that a test can get them wrong."""

import json

ID = "11111111-2222-4333-8444-555555555555"
TIME = "2026-01-05T10:00:00.000Z"


def line(record):
    """Encode a record as a line. Bytes are taken as they are."""
    return record if isinstance(record, bytes) else json.dumps(record).encode() + b"\n"


def text(words):
    return {"type": "text", "text": words}


def cc(key, parent, role, *content, reply=None, **fields):
    """Build a Claude Code message. A lone string is the content itself, as in a typed prompt."""
    body = content[0] if content and isinstance(content[0], str) else list(content)
    message = {"role": role, "content": body}
    if role == "assistant":
        message |= {"id": reply or f"msg_{key}", "model": "test-model"}
    links = {"uuid": key, "parentUuid": parent, "sessionId": ID, "timestamp": TIME, "cwd": "/old/app"}
    return {"type": role, **links, "message": message, **fields}


def cc_other(key, parent, kind, **fields):
    return {"type": kind, "uuid": key, "parentUuid": parent, "sessionId": ID, "timestamp": TIME, **fields}


def use(key, command="ls"):
    return {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}}


def result(key, content):
    return {"type": "tool_result", "tool_use_id": key, "content": content}


def codex(kind, **payload):
    return {"timestamp": TIME, "type": kind, "payload": payload}


def codex_header(**fields):
    return codex("session_meta", **{"id": ID, "timestamp": TIME, "cwd": "/old/app", "cli_version": "0.100.0", **fields})


def item(kind, **fields):
    return codex("response_item", type=kind, **fields)


def codex_says(role, words, **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[{"type": kind, "text": words}], **fields)


def codex_call(key, arguments='{"cmd": "ls"}', **fields):
    return item("function_call", call_id=key, name="exec_command", arguments=arguments, **fields)


def codex_output(key, output):
    return item("function_call_output", call_id=key, output=output)


def pi_header(**fields):
    return {"type": "session", "version": 3, "id": ID, "timestamp": TIME, "cwd": "/old/app", **fields}


def pi(key, parent, role, *content, **fields):
    message = {"role": role, "content": list(content)}
    if role == "assistant":
        message |= {"provider": "acme", "model": "test-model", "stopReason": "stop"}
    return {"type": "message", "id": key, "parentId": parent, "timestamp": TIME, "message": message | fields}


def pi_call(key):
    return {"type": "toolCall", "id": key, "name": "bash", "arguments": {"command": "ls"}}


def pi_result(key, parent, call, words):
    return pi(key, parent, "toolResult", text(words), toolCallId=call, toolName="bash", isError=False)


def talk(agent, *texts):
    """Build a sound session, with one record for each text after any header. The user speaks first."""
    turns = [(f"m{n}", f"m{n - 1}" if n else None, ("user", "assistant")[n % 2], body) for n, body in enumerate(texts)]
    if agent == "codex":
        return [codex_header(), *(codex_says(role, words) for _, _, role, words in turns)]
    header, make = ([pi_header()], pi) if agent == "pi" else ([], cc)
    return [*header, *(make(key, parent, role, text(words)) for key, parent, role, words in turns)]


def with_call(agent, output):
    """Build a session of `Look`, a command with this output, and `Seen`."""
    start = talk(agent, "Look")
    if agent == "codex":
        return [*start, codex_call("c"), codex_output("c", output), codex_says("assistant", "Seen")]
    if agent == "pi":
        call, answer = pi("a", "m0", "assistant", pi_call("c")), pi_result("r", "a", "c", output)
        return [*start, call, answer, pi("z", "r", "assistant", text("Seen"))]
    call, answer = cc("a", "m0", "assistant", use("c")), cc("r", "a", "user", result("c", output))
    return [*start, call, answer, cc("z", "r", "assistant", text("Seen"))]
