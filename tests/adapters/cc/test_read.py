from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_cc import ClaudeCode
from dsh_resume.ir import Hunk, Plan, PlanItem, Spill, Subagent, Text, Usage, branch_of
from dsh_resume.sdk import Setup
from tests.adapters.cc.build import (
    ADAPTER,
    SESSION,
    SIGNATURE,
    assistant,
    context,
    context_texts,
    encode,
    pointer,
    problems,
    read,
    record,
    result,
    stream,
    thinking,
    use,
    user,
)

TURN = (user("u1", None, "one"), assistant("a1", "u1", "first"))
FORKED = (*TURN, user("u2", "a1", "left"), user("u3", "a1", "right"))
PARALLEL = (
    user("u1", None, "go"),
    assistant("a1", "u1", use("x"), "m"),
    assistant("a2", "a1", use("y"), "m"),
    result("r2", "a2", "y"),
    result("r1", "a1", "x"),
)


def test_parallel_calls_are_whole_and_their_usage_counts_once():
    nodes = context(read(*PARALLEL))
    assert [call.id for node in nodes for call in node.calls] == ["x", "y"]
    assert {answer.call_id for node in nodes for answer in node.results} == {"x", "y"}
    assert [node.usage for node in nodes if node.usage] == [Usage(7, 3)]


def test_a_later_line_corrects_the_usage_of_its_response():
    last = assistant("a2", "a1", "done", "m")
    last["message"]["usage"]["output_tokens"] = 90
    nodes = context(read(user("u1", None, "go"), assistant("a1", "u1", "well", "m"), last))
    assert [node.usage for node in nodes if node.usage] == [Usage(7, 3), Usage(7, 90)]


@pytest.mark.parametrize(
    ("records", "leaf"),
    [
        pytest.param(FORKED, "u3", id="the last record"),
        pytest.param((*FORKED, pointer("u2")), "u2", id="a pointer to another branch"),
        pytest.param((*FORKED, pointer("a1")), "u3", id="a pointer that lags"),
        pytest.param((*FORKED, pointer("a1", explicit=True)), "a1", id="an explicit pointer"),
        pytest.param((*FORKED, pointer("u2"), pointer("0000")), "u3", id="a cleared pointer"),
        pytest.param((*FORKED, pointer(None, explicit=True)), "", id="an emptied session"),
        pytest.param((*FORKED, record("progress", "p", "u2")), "u3", id="progress"),
        pytest.param((*FORKED, user("s", None, "task", isSidechain=True)), "u3", id="a subagent in the main file"),
        pytest.param((*FORKED, TURN[0]), "u3", id="a repeated record"),
        pytest.param((*TURN, pointer("a1"), user("u2", "lost", "two")), "u2", id="a pointer before a gap"),
        pytest.param((*PARALLEL, pointer("r1"), assistant("a3", "r2", "ok")), "a3", id="a pointer beside the chain"),
    ],
)
def test_the_live_leaf(records, leaf):
    assert read(*records).head.leaf == leaf


@pytest.mark.parametrize(
    "preserved",
    [{"preservedMessages": {"uuids": ["a1"]}}, {"preservedSegment": {"headUuid": "a1", "tailUuid": "a1"}}],
)
def test_a_compaction_keeps_what_it_preserves_and_the_history_stays(preserved):
    boundary = record(
        "system", "b", None, subtype="compact_boundary", logicalParentUuid="a1", compactMetadata=preserved
    )
    session = read(*TURN, boundary, user("s", "b", "summary", isCompactSummary=True), user("u2", "s", "two"))
    assert context_texts(session) == [("compaction", "summary"), ("assistant", "first"), ("user", "two")]
    assert next(branch_of(session).history()).text == "one"
    assert not problems(session)


@pytest.mark.parametrize(
    ("text", "role", "spoken"),
    [
        ("<system-reminder>x</system-reminder>", "context", "[Context]\nx"),
        ("<system-reminder>\nThe user named this session x.\n</system-reminder>", "context", ""),
        ("[DSH-Resume] is what it printed", "user", "[DSH-Resume] is what it printed"),
        ("<ide_selection>x</ide_selection>fix it", "user", "fix it"),
        ("fix it\n<system-reminder>x</system-reminder>\n", "user", "fix it\n"),
        ("what is <system-reminder>x</system-reminder>", "user", "what is <system-reminder>x</system-reminder>"),
        ("<command-name>/clear</command-name>\n <command-args></command-args>", "context", ""),
        (
            "<command-message>x</command-message><command-name>/fix</command-name><command-args>it</command-args>",
            "user",
            "/fix it",
        ),
        ("<bash-stdout>out</bash-stdout>", "context", "[Output]\nout"),
    ],
)
def test_injected_text_is_distinguished_from_a_prompt(text, role, spoken):
    assert context_texts(read(user("u", None, text))) == [(role, spoken)]


@pytest.mark.parametrize(("mode", "role"), [("prompt", "user"), ("task-notification", "context")])
def test_queued_input(mode, role):
    queued = record("attachment", "q", "a1", attachment={"type": "queued_command", "prompt": "hi", "commandMode": mode})
    assert context_texts(read(*TURN, queued))[-1] == (role, "hi")


def test_an_api_error_is_never_sent():
    session = read(TURN[0], assistant("e", "u1", "Limit reached", model="<synthetic>", isApiErrorMessage=True))
    assert context_texts(session) == [("user", "one")]
    assert session.log[1].error == "Limit reached"
    assert session.head.environment.model is None


def test_a_call_that_started_in_a_lost_response_is_rebuilt_for_the_last_turn_only():
    started = {"type": "call-started", "toolUseId": "x", "name": "Bash", "input": {"command": "rm a"}}
    assert context(read(TURN[0], started))[-1].calls[0].action.command == "rm a"
    assert len(read(TURN[0], started, assistant("a1", "u1", use("x"))).log) == 2
    assert len(read(TURN[0], started, user("u2", "u1", "two")).log) == 2


@pytest.mark.parametrize(
    ("signature", "model", "at_anthropic", "elsewhere"),
    [
        (SIGNATURE, "claude-test", True, True),
        ("c2ln", "claude-test", True, True),
        ("7b0e-11aa", "local-coder", True, True),
        ("", "local-coder", False, True),
        (None, "claude-test", False, True),
        (SIGNATURE[:-1], "local-coder", False, True),
        (SIGNATURE[:-1], "claude-test", False, False),
        (SIGNATURE + "REDACTED", "local-coder", False, False),
    ],
)
def test_thinking_goes_back_unless_its_receiver_is_known_to_refuse_it(signature, model, at_anthropic, elsewhere):
    signer = read(assistant("a", None, thinking(signature), model=model)).log[0].parts[0].signer
    relayed = ClaudeCode(Setup(Path("/nonexistent"), {"ANTHROPIC_BASE_URL": "http://relay.test"}))
    targets = (adapter.target(Path("/proj"), datetime.now(UTC)) for adapter in (ADAPTER, relayed))
    assert [target.verifies(signer) for target in targets] == [at_anthropic, elsewhere]


def last_result(*records, side=()):
    return context(read(*records, side=side))[-1].results[0]


def test_a_result_has_its_exit_code_and_its_reminder_marked():
    known, new = (
        f"<system-reminder>{text}</system-reminder>\n" for text in ("Whenever you read a file, look.", "Empty.")
    )
    answer = last_result(result("r", None, "x", f"Exit code 3\n{known}{new}", is_error=True))
    assert answer.exit_code == 3
    assert answer.content == (Text("Exit code 3\n"), Text(known, injected=True), Text(new, supplied=True))


def test_hunks_keep_the_tabs_that_the_recorded_patch_lost():
    call = assistant("a", None, use("x", "Edit", file_path="/f", old_string="b", new_string="c"))
    patch = [{"oldStart": 1, "lines": [" a", "-  b", "+  c"]}]
    outcome = {"oldString": "b", "newString": "c", "originalFile": "a\n\tb\n", "structuredPatch": patch}
    assert last_result(call, result("r", "a", "x", toolUseResult=outcome)).hunks == (Hunk((" a", "-\tb", "+\tc"), 1),)


def test_side_files_are_linked():
    path, saved, agent = "/old/tool-results/o.txt", f"{SESSION}/tool-results/o.txt", f"{SESSION}/subagents/agent-a1"
    side = [stream(saved, b"all"), stream(f"{agent}.jsonl", b""), stream(f"{agent}.meta.json", b'{"toolUseId":"x"}')]
    pointing = result("r", None, "x", f"<persisted-output>\nFull output saved to: {path}\n")
    assert last_result(pointing, side=side).spill == Spill(path, saved)
    assert last_result(pointing).spill is None
    assert read(pointing, side=side).head.subagents == (Subagent("a1", f"{agent}.jsonl", "x"),)


def test_task_calls_add_up_to_a_plan():
    session = read(
        assistant("a1", None, use("x", "TaskCreate", subject="Parse")),
        assistant("a2", "a1", use("y", "TaskCreate", subject="Test")),
        result("r1", "a2", "x", "Task #4 created successfully: Parse"),
        assistant("a3", "r1", use("z", "TaskUpdate", taskId="4", status="completed")),
    )
    assert session.log[3].calls[0].action == Plan((PlanItem("Parse", "completed"), PlanItem("Test", "pending")))


def test_a_tasks_description_is_in_the_plan_that_sets_it():
    session = read(
        assistant("a1", None, use("x", "TaskCreate", subject="Parse", description="Mind the quotes")),
        assistant("a2", "a1", use("y", "TaskCreate", subject="Test", description="Test")),
    )
    texts = [[item.text for item in node.calls[0].action.items] for node in session.log]
    assert texts == [["Parse (Mind the quotes)"], ["Parse", "Test"]]


def test_a_line_with_a_result_and_text_gives_both():
    mixed = user("u2", "a1", [{"type": "tool_result", "tool_use_id": "x"}, {"type": "text", "text": "stop"}])
    session = read(TURN[0], assistant("a1", "u1", use("x")), mixed)
    assert context_texts(session) == [("user", "one"), ("assistant", ""), ("tool", ""), ("user", "stop")]


def test_a_subagent_file_alone_is_a_conversation():
    session = read(*({**line, "isSidechain": True} for line in TURN))
    assert context_texts(session) == [("user", "one"), ("assistant", "first")]


def test_titles():
    own, other = ({"type": "summary", "summary": leaf, "leafUuid": leaf} for leaf in ("a1", "elsewhere"))
    assert read(other, *TURN).head.title == "one"
    assert read(own, other, *TURN).head.title == "a1"
    named = ({"type": "custom-title", "customTitle": "mine"}, {"type": "ai-title", "aiTitle": "made up"})
    assert read(own, *TURN, *named).head.title == "mine"


def test_a_record_of_the_wrong_shape_costs_only_itself():
    session = read(*TURN, user("bad", "a1", 5), user("u2", "bad", "two"))
    assert [text for _, text in context_texts(session)] == ["one", "first", "two"]
    assert problems(session) == ["record-skipped"]


def test_a_lone_surrogate_costs_only_itself():
    assert context_texts(read(user("u", None, "a\ud83db"))) == [("user", "a\ufffdb")]


WHOLE = encode(*PARALLEL, assistant("a3", "r1", thinking()), pointer("a3"))
JUNK = [b"", b"\0", b"\xff", b"\n", b'"', b"null", b"[]", b"{}", b"1e999", b"\\ud800", b"[" * 5000]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(WHOLE)), st.integers(0, 40), st.sampled_from(JUNK))
def test_damage_costs_only_the_lines_that_it_touches(start, length, junk):
    session = read(WHOLE[:start] + junk + WHOLE[start + length :])
    list(branch_of(session).history())
    assert len(session.log) >= 4
