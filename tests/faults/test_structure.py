"""Broken links, forks and repeats give the conversation that took place."""

import json

import pytest

from tests.faults.moving import move_records
from tests.faults.records import (
    cc,
    cc_other,
    codex,
    pi,
    result,
    talk,
    text,
    use,
)

TEXTS = ["One", "Two", "Three", "Four"]


@pytest.fixture
def target():
    """The branch is chosen before any target comes into it."""
    return "cc"


def test_a_missing_parent_is_bridged_and_the_recovered_are_counted(move):
    aside = cc("s", None, "user", "A subagent's task", isSidechain=True)
    later = [cc("c", "gone", "user", "Three"), cc("d", "c", "assistant", text("Four"))]
    moved = move([*talk("cc", "One", "Two"), aside, *later])
    assert (moved.texts, moved.warnings) == (TEXTS, {"gap-bridged"})
    assert moved.notes["messages-recovered"]["count"] == 2


def test_the_null_parent_of_a_compaction_is_no_gap(move):
    boundary = cc_other("b", None, "system", subtype="compact_boundary", logicalParentUuid="m1")
    summary = cc("s", "b", "user", "The summary", isCompactSummary=True)
    moved = move([*talk("cc", "One", "Two"), boundary, summary, cc("c", "s", "user", "Three")])
    assert (moved.texts, moved.warnings) == (["Three"], set())
    assert "The summary" in moved.text


def test_late_progress_does_not_become_the_leaf(move):
    moved = move([*talk("cc", *TEXTS), cc_other("p", "m0", "progress", data={"type": "hook_progress"})])
    assert (moved.texts, moved.warnings) == (TEXTS, set())


def test_a_prompt_that_hangs_from_a_subagents_progress_keeps_the_main_conversation(move):
    progress = cc_other("p", "m1", "progress", data={"type": "agent_progress"}, isSidechain=True, agentId="x")
    later = [cc("c", "p", "user", "Three"), cc("d", "c", "assistant", text("Four"))]
    assert move([*talk("cc", "One", "Two"), progress, *later]).texts == TEXTS


def test_a_prompt_that_hangs_from_a_subagents_own_chain_keeps_the_main_conversation(move):
    task = cc("s", None, "user", "A subagent's task", isSidechain=True, agentId="x")
    progress = cc_other("p", "s", "progress", data={"type": "hook_progress"}, isSidechain=True, agentId="x")
    later = [cc("c", "p", "user", "Three"), cc("d", "c", "assistant", text("Four"))]
    moved = move([*talk("cc", "One", "Two"), task, progress, *later])
    assert (moved.texts, moved.warnings) == (TEXTS, {"gap-bridged"})


def test_parallel_results_beside_the_chain_answer_their_calls(move):
    moved = move(
        [
            *talk("cc", "Look"),
            cc("a1", "m0", "assistant", use("x"), reply="msg_1"),
            cc("a2", "a1", "assistant", use("y"), reply="msg_1"),
            cc("r2", "a2", "user", result("y", "second")),
            cc("r1", "a1", "user", result("x", "first")),
            cc("z", "r1", "assistant", text("Seen")),
        ]
    )
    assert (moved.outputs, moved.warnings) == (["first", "second"], set())


def test_records_that_are_appended_again_count_once(move):
    records = talk("cc", *TEXTS)
    moved = move([*records, *records[:2]])
    assert (moved.texts, moved.warnings) == (TEXTS, set())


def test_a_cycle_of_parents_loses_nothing(move):
    first, *rest = talk("cc", *TEXTS)
    assert move([first | {"parentUuid": "m3"}, *rest]).texts == TEXTS


def test_of_two_writers_the_last_is_followed_whatever_its_session_id(move):
    other = {"sessionId": "another"}
    later = [cc("c", "m1", "user", "Three", **other), cc("d", "c", "assistant", text("Four"), **other)]
    moved = move([*talk("cc", "One", "Two", "Left", "behind"), *later])
    assert moved.texts == TEXTS
    assert moved.notes["other-branches"]["count"] == 2


def test_of_two_pi_writers_the_last_is_followed(move):
    later = [pi("c", "m1", "user", text("Three")), pi("d", "c", "assistant", text("Four"))]
    moved = move([*talk("pi", "One", "Two", "Left", "behind"), *later])
    assert moved.texts == TEXTS
    assert moved.notes["other-branches"]["count"] == 2


def test_what_pi_does_not_define_is_noted_and_keeps_the_chain_whole(dsh):
    *start, last = talk("pi", *TEXTS)
    unknown = [{"type": "bookmark", "id": "u", "parentId": "m2"}, pi("v", "u", "narrator", text("Aside"))]
    moved = move_records(dsh, [*start, *unknown, last | {"parentId": "v"}, {"type": "backup-mark"}], "pi")
    assert (moved.texts, moved.notes["record-unknown"]["level"]) == (TEXTS, "loss")
    assert "(bookmark, narrator message, backup-mark)" in moved.notes["record-unknown"]["message"]
    assert all("id" in record for record in _records(moved))


def test_repeated_ordinals_are_read_in_file_order_and_written_without_gaps(dsh):
    records = [record | {"ordinal": n} for record, n in zip(talk("codex", *TEXTS), (0, 1, 1, 9, 2), strict=True)]
    moved = move_records(dsh, records, "codex")
    ordinals = [record["ordinal"] for record in _records(moved)]
    assert (moved.texts, ordinals) == (TEXTS, list(range(len(ordinals))))


def test_a_turn_that_was_never_closed_is_closed_in_the_copy(dsh):
    header, *rest = talk("codex", "One", "Two")
    moved = move_records(dsh, [header, codex("event_msg", type="task_started", turn_id="t"), *rest], "codex")
    kinds = [record["payload"].get("type", "") for record in _records(moved)]
    assert [kind for kind in kinds if kind.startswith("task_")] == ["task_started", "task_complete"]


def _records(moved):
    return map(json.loads, moved.path.read_bytes().splitlines())
