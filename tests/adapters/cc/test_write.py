import json
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import ContextItem, Image, Node, Origin, Run, Text, ToolCall, ToolResult, branch_of
from dsh_resume.sdk import SideFile, Transcript
from tests.adapters.cc.build import (
    ADAPTER,
    SESSION,
    assistant,
    context,
    context_texts,
    encode,
    problems,
    read,
    record,
    result,
    stream,
    thinking,
    use,
    user,
)

NOW = datetime(2026, 2, 1, tzinfo=UTC)
TARGET = ADAPTER.target(Path("/new place"), NOW)
ORIGIN = Origin("pi", "source", "snapshot", "leaf", "digest")
MOVED = Node("context", (Text("[DSH-Resume] This session was moved."),), ours=True)


def write(nodes, streams=(), **options):
    timed = [structs.replace(node, time=node.time or NOW) for node in (*nodes, MOVED)]
    return list(ADAPTER.write(Transcript("Title", ORIGIN, timed, streams, **options), TARGET))


def test_translated_nodes_read_back_as_they_were():
    """Text that looks like Claude Code's own tags is still the user's."""
    calls = tuple(ToolCall(key, "Bash", {"command": "ls"}, Run("ls")) for key in "xy")
    nodes = [
        Node("user", (Text("<system-reminder>mine</system-reminder>"), Image("image/png", "AAAA"))),
        Node("context", (Text("output of a command"),)),
        Node("assistant", calls[:1], reply="r"),
        Node("assistant", calls[1:], reply="r"),
        Node("tool", (ToolResult("x", (Text("failed"),), is_error=True),)),
        Node("tool", (ToolResult("y"),)),
        Node("assistant", (Text("No response requested."),), reply="r"),
    ]
    session = read(*write(nodes))
    back = context(session)
    assert [(node.role, node.parts) for node in back] == [(node.role, node.parts) for node in (*nodes, MOVED)]
    assert back[2].reply == back[3].reply != back[6].reply
    assert back[-1].ours
    assert (session.head.title, session.head.origin) == ("Title", ORIGIN)
    assert session.head.environment.cwd == str(Path("/new place").absolute())


def test_a_compaction_hides_the_past_and_keeps_it():
    session = read(*write([Node("user", (Text("old"),)), Node("compaction", (Text("summary"),))]))
    assert context_texts(session) == [("compaction", "summary"), ("context", MOVED.text)]
    assert next(branch_of(session).history()).text == "old"
    assert not problems(session)


def test_plan_mode_is_switched_on_where_claude_code_looks_for_it():
    prompt = [Node("user", (Text("plan"),))]
    lines = write(prompt, plan_mode=True)
    assert {"type": "permission-mode", "permissionMode": "plan", "sessionId": TARGET.session_id} in map(
        json.loads, lines
    )
    assert [node.working_context for node in read(*lines).log] == [(), (ContextItem("plan-mode"),)]
    assert b"permissionMode" not in b"".join(write(prompt))


def test_native_records_keep_their_content_and_lose_their_authority():
    allowed = {"type": "command_permissions", "allowedTools": ["Bash(rm:*)"]}
    source = read(
        user("u", None, "go", permissionMode="bypassPermissions", entrypoint="sdk-cli"),
        record("attachment", "p", "u", attachment=allowed),
        assistant("a1", "p", thinking(), "m", dshOrigin={"adapter": "earlier"}),
        assistant("a2", "a1", use("x"), "m"),
        result("r", "a2", "x", permissionDecision="allow", sourceToolAssistantUUID="a2"),
    )
    lines = write(branch_of(source).history())
    for gone in ("bypassPermissions", "sdk-cli", "Bash(rm", "permissionDecision", "earlier", "usage", SESSION):
        assert gone.encode() not in b"".join(lines)
    records = [json.loads(line) for line in lines]
    assert records[1]["message"] == {"role": "assistant", "id": "m", "model": "claude-test", "content": [thinking()]}
    assert records[3]["sourceToolAssistantUUID"] == records[2]["uuid"]


def test_a_changed_node_stays_in_its_native_response():
    signed, call, answer = read(
        assistant("a1", None, thinking(), "m"), assistant("a2", "a1", use("x"), "m"), result("r", "a2", "x")
    ).log
    first, second = context(read(*write([signed, call.with_parts(call.parts), answer])))[:2]
    assert (second.reply, second.model) == (first.reply, first.model) == ("m", "claude-test")


def test_subagents_and_tasks_follow_under_the_new_id():
    streams = [
        stream(f"{SESSION}.jsonl", b""),
        stream(f"{SESSION}/subagents/agent-a1.jsonl", encode(user("s", None, "task", permissionMode="auto"))),
        stream(f"{SESSION}/tasks/1.json", b'{"id": "1"}'),
        stream(f"{SESSION}/subagents/../../agent-a2.jsonl", b""),
    ]
    files = {file.path: json.loads(b"".join(file.chunks)) for file in write([], streams) if isinstance(file, SideFile)}
    assert files == {
        TARGET.path.with_suffix("") / "subagents/agent-a1.jsonl": user("s", None, "task", sessionId=TARGET.session_id),
        Path("/nonexistent/.claude/tasks", TARGET.session_id, "1.json"): {"id": "1"},
    }
