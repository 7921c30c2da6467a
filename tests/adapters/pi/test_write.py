import pytest

from dsh_pi.settings import Model
from dsh_resume.ir import Edit, Hunk, Image, Node, Replacement, Text, ToolCall, ToolResult, branch_of
from tests.adapters.pi.helpers import (
    NOW,
    ORIGIN,
    assistant,
    chain,
    context_texts,
    entries,
    kinds,
    message,
    read,
    rewrite,
    user,
    write,
)
from tests.support.shared import shared_files


def node(role, *parts, **fields):
    return Node(role, parts, NOW, **fields)


def messages(data, role):
    return [entry["message"] for entry in entries(data) if entry.get("message", {}).get("role") == role]


def test_what_is_written_reads_back():
    nodes = [
        node("user", Text("a\u2028b"), Image("image/png", "AAAA")),
        node("assistant", Text("calling"), ToolCall("c", "mcp_tool", {"x": 1})),
        node("tool", ToolResult("c", (Text("no"),), is_error=True)),
        node("compaction", Text("summary")),
        node("context", Text("[DSH-Resume] moved")),
    ]
    data = write(nodes)
    session = read(data)
    back = [entry for entry in branch_of(session).history() if entry.role != "event"]
    assert [(entry.role, entry.parts, entry.time) for entry in back] == [
        (entry.role, entry.parts, NOW) for entry in nodes
    ]
    assert context_texts(session) == [("compaction", "summary"), ("context", "[DSH-Resume] moved")]
    head = session.head
    assert (head.title, head.origin, head.session_id, head.notes) == ("A title", ORIGIN, "new", ())
    assert "\u2028".encode() not in data
    links = entries(data)[1:]
    assert [entry["parentId"] for entry in links] == [None] + [entry["id"] for entry in links[:-1]]


def test_the_nodes_of_a_response_become_one_message():
    data = write(
        [
            node("assistant", Text("earlier"), reply="q"),
            node("assistant", ToolCall("a", "bash", {"command": "ls"}), reply="r"),
            node("assistant", ToolCall("b", "free", "raw text"), reply="r"),
            node("tool", ToolResult("a")),
            node("tool", ToolResult("b")),
        ]
    )
    earlier, both = messages(data, "assistant")
    assert (earlier["stopReason"], both["stopReason"]) == ("stop", "toolUse")
    assert [block["arguments"] for block in both["content"]] == [{"command": "ls"}, {"input": "raw text"}]
    assert [answer["toolName"] for answer in messages(data, "toolResult")] == ["bash", "free"]


def test_an_edit_gets_the_diff_that_the_terminal_shows():
    hunks = (Hunk((" a", "-b", "+c", "+d"), 4), Hunk(("-y", "+z"), 20))
    edit = ToolCall("c", "edit", {}, Edit("f", (Replacement("b", "c"),)))
    data = write([node("assistant", edit), node("tool", ToolResult("c", hunks=hunks))])
    assert messages(data, "toolResult")[0]["details"]["diff"] == " 4 a\n-5 b\n+5 c\n+6 d\n-20 y\n+21 z"
    assert [result.hunks for entry in read(data).log for result in entry.results] == [hunks]


def test_a_native_response_keeps_its_signature_and_loses_its_usage():
    thinking = {"type": "thinking", "thinking": "", "thinkingSignature": "sig"}
    source = assistant(thinking, usage={"input": 900_000}, unknownField=1)
    (written,) = messages(rewrite(read(chain(source))), "assistant")
    usage = written.pop("usage")
    assert (usage["input"], usage["totalTokens"], usage["cost"]["total"]) == (0, 0, 0)
    assert written == {key: value for key, value in source["message"].items() if key != "usage"}


def test_no_prompt_tool_set_or_extension_state_is_written():
    system = message("system", "", sections={"preamble": "AUTHORITY"})
    state = {"type": "custom", "customType": "approvals", "data": "AUTHORITY"}
    compaction = {"type": "compaction", "summary": "S", "firstKeptEntryId": "e3", "systemMessage": system["message"]}
    data = rewrite(read(chain(system, state, user("go"), compaction)))
    assert b"AUTHORITY" not in data
    assert context_texts(read(data)) == [("compaction", "S"), ("user", "go")]


def test_labels_follow_their_entries_and_old_roles_are_renamed():
    labels = [{"type": "label", "targetId": target, "label": target} for target in ("e1", "elsewhere")]
    _, _, written, label, _ = entries(rewrite(read(chain(message("hookMessage", "hi"), *labels))))
    assert (written["message"]["role"], label["targetId"]) == ("custom", written["id"])


@pytest.mark.parametrize(("model", "expected"), [(None, "m1"), (Model("acme", "m2"), "m1"), (Model("b", "m3"), "m3")])
def test_the_session_keeps_its_model_unless_another_provider_is_configured(model, expected):
    assert read(rewrite(read(chain(assistant("hi"))), model=model)).head.environment.model == expected


@pytest.mark.parametrize("path", shared_files("agents/pi/**/*.jsonl", "corpus/pi/*/*.jsonl"))
def test_a_recorded_session_reads_cleanly_and_keeps_its_context_when_rewritten(path):
    def context(session):
        return [(entry.role, entry.parts) for entry in branch_of(session).context()]

    session = read(path.read_bytes())
    assert kinds(session) == []
    assert context(session)
    assert context(read(rewrite(session))) == context(session)
