import json
import sys

import pytest

from dsh_resume.ir import Image, Node, Report, Run, Text, ToolCall, ToolResult
from dsh_resume.sdk import Transcript
from tests.adapters.codex import rollouts as r
from tests.adapters.codex.rollouts import item, output, say
from tests.support.windows import IS_WINDOWS, is_private

MOVED = Node("context", (Text("[DSH-Resume] moved"),), ours=True)
IMAGE = Image("image/png", "AAAA")
FOREIGN = [
    Node("user", (Text(r.SETUP_TEXT), IMAGE)),
    Node(
        "assistant",
        (Text("Looking."), ToolCall("a", "exec_command", {"cmd": "ls"}, Run("ls")), ToolCall("b", "t", "x")),
    ),
    Node("tool", (ToolResult("a", (Text("no"),), is_error=True),)),
    Node("tool", (ToolResult("b", (Text("see"), IMAGE)),)),
    Node("context", (Text("a report"),)),
    Node("compaction", (Text("asked"), Text("summary"))),
    Node("user", (Text("next"),)),
    MOVED,
]


def flat(nodes):
    return [(node.role, part) for node in nodes for part in node.parts]


def test_what_is_written_reads_back_even_after_a_native_restore(tmp_path):
    session = r.load(tmp_path, r.write(tmp_path, FOREIGN)[0])
    assert flat(session.log) == flat(FOREIGN)
    assert (session.head.origin, session.head.title, session.head.notes) == (r.ORIGIN, "A title", ())
    assert flat(r.load(tmp_path, r.write(tmp_path, session.log)[0]).log) == flat(FOREIGN)


def test_the_tui_gets_its_own_copy_in_closed_turns(tmp_path):
    _, records = r.write(tmp_path, FOREIGN)
    assert [record["ordinal"] for record in records] == list(range(len(records)))
    assert [event.get("item", event)["type"] for event in r.payloads(records, "event_msg")] == [
        *("task_started", "UserMessage", "AgentMessage", "CommandExecution", "McpToolCall", "ContextCompaction"),
        *("task_complete", "task_started", "UserMessage", "task_complete"),
    ]


def test_a_native_compaction_loses_its_setup(tmp_path):
    conversation = [say("user", "hi")["payload"], {"type": "compaction", "encrypted_content": "x"}]
    history = [say("developer", r.PERMISSIONS)["payload"], say("user", r.SETUP_TEXT)["payload"], *conversation]
    payload = {"message": "", "replacement_history": history, "resume_metadata": {"sandbox": "full"}}
    _, records = r.write(tmp_path, r.read(tmp_path, {"type": "compacted", "payload": payload}).log)
    assert r.payloads(records, "compacted") == [{"message": "", "replacement_history": conversation}]


def test_item_ids_stay_only_with_their_reasoning_and_when_valid(tmp_path):
    thought = item("reasoning", id="rs_1", summary=[], encrypted_content="x")
    nodes = list(r.read(tmp_path, thought, say("assistant", "a", id="msg_1"), say("assistant", "b", id="fc_1")).log)

    def ids(nodes):
        return [payload.get("id") for payload in r.payloads(r.write(tmp_path, nodes)[1], "response_item")]

    assert ids(nodes) == ["rs_1", "msg_1", None]
    assert ids(nodes[1:]) == [None, None]


def test_garbled_arguments_become_free_text_with_a_matching_output(tmp_path):
    session = r.read(tmp_path, item("function_call", call_id="c", name="t", arguments="{oops"), output("c", "no"))
    assert r.payloads(r.write(tmp_path, session.log)[1], "response_item") == [
        {"type": "custom_tool_call", "call_id": "c", "name": "t", "input": "{oops"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "no"},
    ]


def test_a_long_output_is_exempt_from_truncation(tmp_path):
    nodes = [Node("assistant", (ToolCall("a", "t", {}),)), Node("tool", (ToolResult("a", (Text("x" * 90_000),)),))]
    assert r.write(tmp_path, nodes)[1][-2]["metadata"] == {"fallback_token_limit_override": 90_000}


@pytest.mark.parametrize(("code", "text"), [(None, "The tool call failed.\nno"), (2, "Exit code: 2\nOutput:\nno")])
def test_a_failure_is_stated_once(tmp_path, code, text):
    adapter = r.codex(tmp_path)
    result = adapter.present(None, ToolResult("a", (Text("no"),), True, code), None)
    assert result.content == (Text(text),)
    assert adapter.present(None, result, None) == result


@pytest.mark.parametrize(
    ("config", "provider", "window", "subagents"),
    [
        (None, "openai", 272_000, "v2"),
        ('\ufeffmodel_provider = "acme"\r\nmodel_context_window = 9000\r\nmodel = "gpt-5.5"', "acme", 9000, None),
        ('profile = "p"\n[profiles.p]\nmodel_provider = "acme"\nmodel = "local"', "acme", 272_000, None),
    ],
)
def test_the_thread_fits_the_users_config(tmp_path, config, provider, window, subagents):
    header = r.write(tmp_path, [MOVED], config)[1][0]["payload"]
    assert (header["model_provider"], header.get("multi_agent_version")) == (provider, subagents)
    assert r.codex(tmp_path).target(tmp_path, r.NOW).window == window


def install(home, answer=None, config=None):
    """Install a thread, and return its id and the notes. `answer` is what a stand-in for Codex says to each request."""
    if answer is not None:
        (home / "codex").write_text(
            f"#!{sys.executable}\nimport json, os, sys\nfor line in sys.stdin:\n"
            "    open(os.environ['HOME'] + '/asked', 'w').write(line)\n"
            f"    print(json.dumps({{'id': json.loads(line).get('id'), **{answer}}}), flush=True)\n"
        )
        (home / "codex").chmod(0o700)
        if IS_WINDOWS:
            (home / "codex.cmd").write_text(f'@"{sys.executable}" "%~dp0codex" %*\n')
    adapter, report = r.codex(home, config, PATH=str(home)), Report()
    target, transcript = adapter.target(home, r.NOW), Transcript("A title", r.ORIGIN, [MOVED])
    adapter.install(adapter.write(transcript, target), transcript, target, report)
    assert is_private(target.path)
    return target.session_id, report.notes


def test_installing_names_the_thread(tmp_path):
    thread, notes = install(tmp_path, {"result": {}})
    assert json.loads((tmp_path / "asked").read_text())["params"] == {"threadId": thread, "name": "A title"}
    assert notes == ()


@pytest.mark.parametrize(("answer", "reason"), [({"error": {"message": "busy"}}, "busy"), ("1 / 0", "not answer")])
def test_an_unregistered_thread_is_still_written(tmp_path, answer, reason):
    thread, (note,) = install(tmp_path, answer)
    assert reason in note.message
    assert f"codex resume {thread}" in note.message


def test_a_broken_config_is_named(tmp_path):
    _, (note,) = install(tmp_path, {"result": {}}, config="model = ")
    assert (note.kind, "config.toml" in note.message) == ("config-unreadable", True)


def test_a_bare_item_is_not_taken_for_a_line_because_it_has_a_payload(tmp_path):
    """A lost brace can leave the next line's payload inside an item, which is then salvaged without its line."""
    call = {"type": "custom_tool_call", "call_id": "c", "name": "t", "input": "x", "payload": {"type": "other"}}
    session = r.read(tmp_path, say("user", "hi"), call, item("custom_tool_call_output", call_id="c", output="ok"))
    written = r.payloads(r.write(tmp_path, session.log)[1], "response_item")
    assert [each["type"] for each in written] == ["message", "custom_tool_call", "custom_tool_call_output"]
