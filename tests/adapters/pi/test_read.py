import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Hunk, Image, Opaque, Reasoning, Run, Text, ToolCall, Usage, branch_of
from tests.adapters.pi.helpers import (
    HEADER,
    TIME,
    assistant,
    call,
    chain,
    context_texts,
    entries,
    jsonl,
    kinds,
    message,
    read,
    result,
    rewrite,
    text,
    user,
)


def compaction(summary, **fields):
    return {"type": "compaction", "summary": summary, **fields}


def test_a_turn_with_thinking_a_call_and_an_image():
    thinking = {"type": "thinking", "thinking": "hm", "thinkingSignature": "sig"}
    session = read(
        chain(
            message("user", [text("look"), {"type": "image", "data": "AAAA", "mimeType": "image/png"}]),
            assistant(thinking, call("c", command="false"), usage={"input": 1, "output": 2, "cacheRead": 3}),
            result("c", "Command exited with code 3", isError=True),
        )
    )
    prompt, response, outcome = session.log
    assert prompt.parts == (Text("look"), Image("image/png", "AAAA"))
    assert response.parts == (Reasoning("hm", "acme"), ToolCall("c", "bash", {"command": "false"}, Run("false")))
    assert (response.reply, response.usage, response.line) == ("e2", Usage(1, 2, 3), 3)
    assert (outcome.results[0].is_error, outcome.results[0].exit_code) == (True, 3)
    head = session.head
    assert (head.session_id, head.title, head.notes) == ("s-1", "look", ())
    assert (head.environment.cwd, head.environment.model) == ("/home/dev/proj", "m1")


def test_an_edit_result_has_its_hunks():
    details = {"patch": "--- a\n+++ a\n@@ -4,1 +4,1 @@\n-x\n+y\n"}
    (node,) = read(chain(result("c", "ok", toolName="edit", details=details))).log
    assert node.results[0].hunks == (Hunk(("-x", "+y"), 4),)


def test_the_last_entry_picks_the_branch_and_the_last_name_wins_on_any():
    summary = {"type": "branch_summary", "summary": "A failed", "parentId": "e1"}
    session = read(chain(user("go"), assistant("A"), {"type": "session_info", "name": "Named"}, summary))
    (_, first), (role, second) = context_texts(session)
    assert (first, role, session.head.title) == ("go", "context", "Named")
    assert second.endswith("A failed")


@pytest.mark.parametrize(("first", "kept"), [("e3", ["two", "2"]), ("e5", []), ("unknown", [])])
def test_a_compaction_keeps_from_its_first_kept_entry(first, kept):
    before = user("one"), assistant("1"), user("two"), assistant("2")
    session = read(chain(*before, compaction("S", firstKeptEntryId=first), user("three")))
    assert [words for _, words in context_texts(session)] == ["S", *kept, "three"]


def test_a_compaction_keeps_across_a_gap():
    orphan = user("two") | {"parentId": "lost"}
    session = read(chain(user("one"), orphan, compaction("S", firstKeptEntryId="e1")))
    assert [words for _, words in context_texts(session)] == ["S", "one", "two"]


@pytest.mark.parametrize("reason", ["error", "aborted"])
def test_a_failed_response_is_history_but_not_context(reason):
    session = read(chain(user("go"), assistant("partial", call("c"), stopReason=reason, errorMessage="429")))
    assert context_texts(session) == [("user", "go")]
    assert (session.log[1].error, session.log[1].text) == ("429", "partial")


def test_context_edits_hide_and_replace():
    def edit(target, replacement):
        return {"type": "context_edit", "targetId": target, "replacement": replacement}

    turn = user("go"), assistant(call("c")), result("c", "long"), assistant("oops")
    session = read(chain(*turn, edit("e4", None), edit("e1", {"content": "GO"}), edit("e3", {"content": []})))
    prompt, _, outcome = branch_of(session).context()
    assert (prompt.text, outcome.results[0].content) == ("GO", (Text(""),))


def test_user_commands_and_extension_messages():
    session = read(
        chain(
            message("bashExecution", command="ls", output="a", exitCode=2),
            message("bashExecution", command="private", output="", excludeFromContext=True),
            {"type": "custom_message", "content": "shown", "display": True},
            message("hookMessage", "hidden", display=False),
        )
    )
    assert [node.parts for node in branch_of(session).context()] == [
        (Text("Ran `ls`\n```\na\n```\n\nCommand exited with code 2"),),
        (Text("shown"),),
        (Text("hidden", supplied=True),),
    ]


@pytest.mark.parametrize("header", [[{"type": "session", "id": "old", "timestamp": TIME}], []])
def test_format_1_has_no_links_and_keeps_by_index(header):
    data = jsonl(*header, user("one"), assistant("1"), user("two"), compaction("S", firstKeptEntryIndex=3))
    assert context_texts(read(data)) == [("compaction", "S"), ("user", "two")]


def test_a_file_without_its_header():
    system = message("system", "", sections={"cwd": "<cwd>\n/home/dev/p\n</cwd>"})
    session = read(chain(system, user("go"), header=None), "2026-01-05T10-00-00-000Z_my_id.jsonl")
    assert (session.head.session_id, session.head.environment.cwd) == ("my_id", "/home/dev/p")
    assert (context_texts(session), kinds(session)) == ([("user", "go")], ["header-missing"])


@pytest.mark.parametrize("foreign", [{"tool": "x"}, {"type": "note", "message": "hi"}, {"type": "note", "id": "n"}])
def test_a_foreign_last_line_does_not_empty_the_context(foreign):
    session = read(chain(user("go")) + jsonl(foreign))
    assert (context_texts(session), kinds(session)) == ([("user", "go")], ["record-unknown"])


def test_a_record_of_the_wrong_shape_costs_only_itself():
    session = read(chain(user("one"), message("assistant", 7), user("two")))
    assert (context_texts(session), kinds(session)) == ([("user", "one"), ("user", "two")], ["record-skipped"])


def test_a_lone_surrogate_costs_nothing():
    assert context_texts(read(chain(user("cut \ud83d")))) == [("user", "cut \ufffd")]


@pytest.mark.parametrize(
    ("entry", "parts"),
    [
        (message("assistant", "plain"), (Text("plain"),)),
        (message("user", [{"type": "audio"}]), (Opaque("audio"),)),
        (assistant(call("c") | {"arguments": [1]}), (ToolCall("c", "bash", "[1]"),)),
    ],
)
def test_a_record_that_pi_cannot_send_is_read_but_not_written_back(entry, parts):
    (node,) = read(chain(entry)).log
    assert (node.parts, node.native) == (parts, None)


RICH = chain(
    {"type": "model_change", "provider": "acme", "modelId": "m1"},
    user("go"),
    assistant("x", call("c", "edit", path="a", edits=[{"oldText": "a", "newText": "b"}]), usage={"input": 1}),
    result("c", "ok", details={"patch": "", "fullOutputPath": "/tmp/pi-bash-ab.log"}),
    {"type": "label", "targetId": "e2", "label": "here"},
    {"type": "context_edit", "targetId": "e2", "replacement": {"content": "GO"}},
    compaction("S", firstKeptEntryId="e2"),
    {"type": "custom_message", "content": "note", "display": True},
    header=HEADER,
)


def _check_survives(data):
    assert entries(rewrite(read(data)))[-1]["name"] == "A title"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(RICH)), st.integers(0, 80), st.binary(max_size=4))
def test_no_change_of_bytes_raises(at, length, junk):
    _check_survives(RICH[:at] + junk + RICH[at + length :])


def _variants(value, odd):
    """Yield `value` with each of its members, at any depth, replaced in turn."""
    yield odd
    if isinstance(value, dict):
        yield from ({**value, key: new} for key in value for new in _variants(value[key], odd))
    elif isinstance(value, list):
        yield from ([*value[:at], new, *value[at + 1 :]] for at, old in enumerate(value) for new in _variants(old, odd))


@pytest.mark.parametrize("odd", [None, -1, 10**30, "", "e7", "\ud800", [], [[]], {}, True], ids=json.dumps)
def test_no_value_in_any_field_raises(odd):
    records = entries(RICH)
    for at, record in enumerate(records):
        for variant in _variants(record, odd):
            _check_survives(jsonl(*records[:at], variant, *records[at + 1 :]))
