"""`log` and `tag`."""

import json
from itertools import permutations
from uuid import uuid4

import pytest

from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import save_snapshot
from tests.support.sessions import AGENTS
from tests.support.work import CcSession

KEY = str(uuid4())


def talk(*prompts):
    return [text for prompt in prompts for text in (prompt, f"Did {prompt}")]


def capture(dsh, session):
    return dsh.json("capture", "--session", session.path)["id"]


def automatic(session):
    """Save a snapshot as a hook does, without making its IR."""
    with Runtime() as runtime:
        return save_snapshot(runtime, choose_session(runtime, None, str(session.path)), trigger="turn-end")[0].id


def edges(dsh, *ref):
    nodes = dsh.json("log", *ref)["nodes"]
    return {node["id"]: (*node["parents"], node["link"], node["from_turn"]) for node in nodes}


@pytest.mark.parametrize("order", list(permutations(["a", "ab", "axy"])))
def test_two_continuations_are_a_fork_in_any_order_of_saving(dsh, order):
    ids = {prompts: automatic(dsh.session("pi", *talk(*prompts), session_id=KEY)) for prompts in order}
    assert edges(dsh) == {
        ids["a"]: (None, None),
        ids["ab"]: (ids["a"], "continued", None),
        ids["axy"]: (ids["a"], "forked", 1),
    }


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agents_own_fork_is_found_and_a_session_that_only_says_the_same_is_not(dsh, agent):
    first, second = (capture(dsh, dsh.session(agent, *talk(*prompts), session_id=KEY)) for prompts in ("a", "abc"))
    fork = capture(dsh, dsh.session(agent, *talk(*"abx")))
    capture(dsh, dsh.session(agent, *talk(*"abx"), started=5))
    expected = {first: (None, None), second: (first, "continued", None), fork: (first, "forked", 2)}
    assert edges(dsh, first) == edges(dsh, fork) == expected


def test_a_rewind_inside_one_file_is_a_fork(dsh):
    session = dsh.session("cc", *talk(*"ab"))
    before = automatic(session)
    retry = json.loads(session.path.read_text().splitlines()[2]) | {"uuid": "again"}
    session.append(json.dumps(retry | {"message": {"role": "user", "content": "x"}}).encode() + b"\n")
    after = automatic(session)
    assert edges(dsh) == {before: (None, None), after: ("forked", 1)}
    assert dsh("log").out.endswith("|/\no no snapshot is common to them\n")


def test_restores_are_followed_up_and_down(dsh):
    one, two = (capture(dsh, dsh.session("cc", *talk(*prompts), session_id=KEY)) for prompts in ("a", "ab"))

    def moved(ref, *options):
        return dsh.json("capture", "--session", dsh.json("restore", ref, *options)["path"])["id"]

    codex = moved(two, "--adapter", "codex")
    back, rewound = moved(codex, "--adapter", "cc"), moved(two, "--turn", 1)
    pending = dsh.json("restore", back, "--adapter", "pi")["session_id"]
    expected = {
        one: (None, None),
        two: (one, "continued", None),
        codex: (two, "restored", 2),
        back: (codex, "restored", 2),
        rewound: (one, "restored", 1),
    }
    assert edges(dsh, one) == edges(dsh, back) == expected
    shown = dsh("log", one).out
    assert f"restored from {two[:12]} at turn 1\n" in shown
    assert f"\n@ {one[:12]}" in shown.partition("\n|/\n")[2]
    assert pending in shown


def test_automatic_snapshots_collapse_and_have_turn_counts_unread(dsh):
    session, ids = CcSession(dsh), []
    for number in range(10):
        session.turn(f"step \x1b[2J{number}")
        ids.append(automatic(session))
    dsh.json("tag", ids[4], "good")
    assert [node["turns"] for node in dsh.json("log")["nodes"]] == list(range(10, 0, -1))
    shown = dsh("log").out
    assert [key[:12] in shown for key in ids] == [index in (0, 4, 9) for index in range(10)]
    assert ": 4 automatic snapshots, turns 6 to 9\n" in shown
    assert "5 turns  turn-end  (good)" in shown
    assert "\x1b" not in shown
    assert dsh("log", "--all").out.count("turn-end") == 10


def test_a_taken_name_moves_only_on_request(dsh):
    one, two = (capture(dsh, dsh.session()) for _ in range(2))
    for _ in range(2):
        assert dsh.json("tag", one, "good") == {"id": one, "name": "good", "removed_from": []}
    assert "--move" in dsh("tag", two, "good").refusal()
    assert dsh.json("inspect", "good")["id"] == one
    assert dsh.json("tag", two, "good", "--move")["removed_from"] == [one]
    assert (dsh.json("inspect", "good")["id"], dsh.json("inspect", one)["name"]) == (two, None)
    assert "does not have" in dsh("tag", "-d", one, "good").refusal()
    assert dsh.json("tag", "-d", "good")["removed_from"] == [two]
    for bad in (("-d", "good"), (one, "latest"), (one, "a\x1bb"), (one, two[:6]), ("nothing", "x")):
        dsh("tag", *bad).refusal()
    for wrong in ((one,), (one, "a", "b"), ("-d", "--move", "x")):
        assert dsh("tag", *wrong).code == 2


def test_a_name_protects_from_pruning_until_it_is_removed(dsh):
    ids = [automatic(dsh.session("pi", *talk(*prompts), session_id=KEY)) for prompts in ("a", "ab", "abc")]
    dsh.configure("storage: {max_snapshots: 1}")
    dsh.json("tag", ids[0], "good")
    dsh.json("gc")
    assert set(edges(dsh)) == {ids[0], ids[2]}
    dsh.json("tag", "--delete", "good")
    dsh.json("gc")
    assert set(edges(dsh)) == {ids[2]}
