"""The order of a history: compactions, rewinds, wrong links, and responses that share an id."""

import pytest

from dsh_resume.ir import branch_of, dead_branches, turns_of
from tests.adapters.cc.build import (
    assistant,
    attachment,
    chained,
    context_texts,
    pointer,
    problems,
    read,
    record,
    result,
    use,
    user,
)

TWO_TURNS = chained(
    user("u1", None, "one"),
    attachment("t1", None, "date"),
    assistant("c1", None, use("x")),
    result("r1", None, "x"),
    assistant("a1", None, "first"),
    user("u2", None, "two"),
    assistant("a2", None, "second"),
)


def compaction(logical_parent, keeps=(), **fields):
    metadata = {"preservedMessages": {"uuids": keeps}}
    boundary = record(
        "system", "b", None, subtype="compact_boundary", logicalParentUuid=logical_parent, compactMetadata=metadata
    )
    return boundary, user("s", "b", "summary", isCompactSummary=True, **fields)


def said(session):
    return [text for _, text in context_texts(session) if text]


def test_a_boundary_that_names_an_unrecorded_message_is_no_broken_link():
    session = read(*TWO_TURNS, *compaction("only on the screen"))
    assert (said(session), len(turns_of(session)), problems(session)) == (["summary"], 2, [])


def test_a_summary_from_here_follows_what_it_keeps():
    summary = compaction("a1", ["u1", "t1", "c1", "r1", "a1"], summarizeMetadata={"direction": "from"})
    assert said(read(*TWO_TURNS, *summary)) == ["one", "first", "summary"]


def test_a_summary_up_to_here_leaves_the_later_turns_alive():
    session = read(*TWO_TURNS, *compaction("a1", ["u2", "a2"]))
    assert (said(session), len(turns_of(session)), dead_branches(session)) == (["summary", "two", "second"], 2, [])


def test_a_prompt_that_follows_a_preserved_message_follows_the_summary():
    session = read(*TWO_TURNS, *compaction("a2", ["a2"]), user("u3", "a2", "three"))
    assert (said(session), problems(session)) == (["summary", "second", "three"], [])


@pytest.mark.parametrize("parent", ["u1", "t1", "c1", "r1", "a2"])
def test_a_link_to_before_a_compaction_is_joined(parent):
    session = read(*TWO_TURNS, *compaction("a2"), user("u3", parent, "three"))
    assert (said(session), problems(session)) == (["summary", "three"], ["gap-bridged"])


@pytest.mark.parametrize(
    "later",
    [
        [user("u3", "t1", "three")],
        [user("u3", "r1", "three")],
        [record("system", "e", "t1", subtype="api_error"), user("u3", "e", "three")],
        [record("progress", "p", "t1"), user("u3", "p", "three")],
    ],
)
def test_a_link_into_the_middle_of_an_earlier_turn_is_joined(later):
    session = read(*TWO_TURNS, *later)
    assert (said(session), problems(session)) == (["one", "first", "two", "second", "three"], ["gap-bridged"])


def test_a_wrong_link_that_a_later_summary_covers_is_no_damage():
    assert problems(read(*TWO_TURNS, user("u3", "t1", "three"), *compaction("u3"))) == []


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param([*TWO_TURNS, user("u3", "a1", "three")], ["one", "first", "three"], id="to before a prompt"),
        pytest.param(
            [*TWO_TURNS, *compaction("a2"), user("u3", "a1", "three")], ["one", "first", "three"], id="across a summary"
        ),
        pytest.param([*TWO_TURNS, user("u3", "c1", "three")], ["one", "three"], id="to a response"),
        pytest.param(
            [*TWO_TURNS, pointer("t1", explicit=True), user("u3", "t1", "three")], ["one", "three"], id="by a pointer"
        ),
        pytest.param(
            [*TWO_TURNS[:3], user("u2", "c1", "two"), user("u3", "t1", "three")],
            ["one", "three"],
            id="past an open call",
        ),
        pytest.param([*TWO_TURNS[:5], assistant("a9", "t1", "again")], ["one", "again"], id="a retried response"),
    ],
)
def test_a_rewind_stays_a_dead_branch(records, expected):
    session = read(*records)
    assert (said(session), problems(session)) == (expected, [])


def steps(*records):
    branch = branch_of(read(*chained(user("u", None, "go"), *records)))
    return [" ".join(node.id for node in branch.load(step)) for step in branch.steps[1:]]


def interleaved(first=None, second=None):
    calls = (
        assistant("x", None, use("x"), "m", **(first or {})),
        assistant("y", None, use("y"), "m", **(second or {})),
    )
    return calls[0], result("rx", None, "x"), calls[1], result("ry", None, "y")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, ["x y rx ry"]),
        ({"requestId": "a"}, {"requestId": "a"}, ["x y rx ry"]),
        ({"requestId": "a"}, {"requestId": "b"}, ["x rx", "y ry"]),
        ({"apiBlockIndex": 0}, {"apiBlockIndex": 1}, ["x y rx ry"]),
        ({"apiBlockIndex": 0}, {"apiBlockIndex": 0}, ["x rx", "y ry"]),
    ],
)
def test_calls_with_a_result_between_them_are_one_response_unless_they_say_otherwise(first, second, expected):
    assert steps(*interleaved(first, second)) == expected


def test_an_id_that_is_reused_later_separates_the_earlier_responses_too():
    assert steps(*interleaved(), assistant("z", None, "done", "m")) == ["x rx", "y ry", "z"]


def test_parallel_calls_stay_together_under_a_reused_id():
    first, first_result, second, second_result = interleaved()
    assert steps(first, second, first_result, second_result, assistant("z", None, "done", "m")) == ["x y rx ry", "z"]


def test_a_rewound_answer_with_the_same_id_stays_off_the_branch():
    turns = chained(user("u1", None, "one"), assistant("a1", None, "first", "m"), user("u2", None, "two"))
    session = read(
        *turns, assistant("a2", "u2", "left", "m"), user("u3", "a1", "three"), assistant("a3", "u3", "right", "m")
    )
    assert said(session) == ["one", "first", "three", "right"]
