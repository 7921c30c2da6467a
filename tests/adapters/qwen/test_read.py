"""The reader gives what Qwen Code would send after a resume."""

from pathlib import Path

import pytest

from dsh_qwen import Qwen
from dsh_resume.contract.bench import in_memory
from dsh_resume.ir import ContextItem, Fetch, Read, Report, Usage, branch_of
from dsh_resume.sdk import Setup, read_session
from tests.adapters.gemini.test_read import said
from tests.adapters.qwen.chats import ACK, call, lines, message, model, result, system, user

TURNS = [user("One?"), model("One."), system("ui_telemetry"), user("Two?"), model("Two.")]


def read(*records, **side):
    return read_session(Qwen(Setup(Path("/nowhere"))), in_memory({"s.jsonl": lines(*records), **side}))


def context(*records):
    session = read(*records)
    assert session.head.notes == ()
    return said(branch_of(session).context())


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([system("rewind") | {"parentUuid": "r2"}], ["One?", "One."]),
        ([system("rewind") | {"parentUuid": None}], []),
        ([system("session_artifact_event") | {"parentUuid": "r0"}], ["One?", "One.", "Two?", "Two."]),
        ([model("More.", uuid="r4", parentUuid="r3")], ["One?", "One.", "Two?", "Two.", "More."]),
        (
            [user("/stats"), system("slash_command", phase="result", rawCommand="/stats")],
            ["One?", "One.", "Two?", "Two."],
        ),
    ],
)
def test_the_last_record_on_the_chain_decides(more, expected):
    assert context(*TURNS, *more) == expected


def test_a_broken_link_is_bridged_even_through_bookkeeping():
    report, session = Report(), read(*TURNS[:2], system("ui_telemetry") | {"parentUuid": "lost"}, *TURNS[3:])
    assert said(branch_of(session, report).context()) == ["One?", "One.", "Two?", "Two."]
    assert "gap-bridged" in [note.kind for note in report.notes]


def test_a_compaction_is_its_summary_and_what_came_back_with_it():
    summary = message("user", "In short.\n\nResume the prior task using the summary above. Go on.")
    history = [summary, message("model", ACK), message("user", "A file."), message("model", call("c"))]
    records = [*TURNS, model(call("c")), system("chat_compression", compressedHistory=history), result("c", output="a")]
    assert context(*records) == ["In short.", "A file.", "a"]
    assert branch_of(read(*records)).turns == 2


def test_a_compaction_without_a_summary_keeps_its_messages():
    history = [message("user", "Two?"), message("model", "2.")]
    assert context(*TURNS, system("chat_compression", compressedHistory=history)) == ["Two?", "2."]


def test_what_the_user_did_not_type_is_no_prompt():
    hook = "<qwen:user-prompt-submit-context>\nDue Friday.\n</qwen:user-prompt-submit-context>"
    counts = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 2, "totalTokenCount": 15}
    session = read(user("Mend it.", hook), model("Yes.", usageMetadata=counts), user("Done.", subtype="notification"))
    assert [(node.role, node.text) for node in session.log][::2] == [("user", "Mend it."), ("context", "Done.")]
    assert (session.log[0].parts[1].supplied, session.log[1].usage) == (True, Usage(6, 5, 4))


def test_calls_have_their_actions_and_results_their_outcomes():
    calls = [
        call("c1"),
        call("c2", "read_file", file_path="/a", offset=10, limit=5),
        {"functionCall": {"id": "c3", "name": "tool_call", "args": {"name": "web_fetch", "arguments": {"url": "u"}}}},
        call("c4", command="serve", is_background=True),
        call("c5", "agent", prompt="Count."),
    ]
    failed = "Command: ls\nOutput: no\nError: (none)\nExit Code: 3\nSignal: (none)\nProcess Group PGID: 7"
    results = [result("c1", error=failed), result("c4", output="Background shell started.\nid: bg1\n")]
    session = read(user("Go."), model(*calls), *results, **{"subagents/agent-helper-c5.jsonl": b""})
    assert [each.action for each in session.log[1].calls[1:3]] == [Read("/a", 11, 5), Fetch("u")]
    assert session.log[2].results[0].exit_code == 3
    assert session.log[3].working_context == (ContextItem("job", "bg1", about="serve"),)
    assert [each.call_id for each in session.head.subagents] == ["c5"]


def test_an_odd_count_of_tokens_costs_no_message():
    assert context(user("Go."), model("Yes.", usageMetadata={"promptTokenCount": "n/a"})) == ["Go.", "Yes."]


def test_only_the_error_of_a_turn_ends_it():
    error = system("ui_telemetry", uiEvent={"event.name": "qwen-code.api_error", "error_message": "429 quota"})
    assert [node.error for node in read(user("Go."), error).log] == [None, "429 quota"]
    assert [node.error for node in read(user("Go."), model("Done."), error).log] == [None, None]


@pytest.mark.parametrize(
    "record",
    [system("dream"), system("chat_compression"), {"type": "voice"}, {"type": "user", "message": {"text": "a"}}],
)
def test_what_is_not_understood_is_a_loss_and_keeps_the_chain(record):
    session = read(*TURNS[:2], record, *TURNS[3:])
    assert [note.level for note in session.head.notes] == ["loss"]
    assert len(said(branch_of(session).context())) == 4
