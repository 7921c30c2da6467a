"""Tests `--turn` and `--branch`, and the numbers that `inspect` shows for them."""

from pathlib import Path

import pytest

from tests.convert.test_round_trip import THINKING, append_pi, blocks, go_on, move
from tests.support.sessions import AGENTS
from tests.support.work import CcSession, branch, kinds, words


def prompts(dsh, restored):
    return [node.text for node in branch(dsh, restored).context() if node.role == "user"]


@pytest.fixture
def three(dsh):
    session = CcSession(dsh)
    for name in ("One", "Two", "Three"):
        session.user(name)
        session.call("Write", {"file_path": f"{dsh.project}/{name}.txt", "content": name}, "ok", THINKING)
        session.assistant(f"Did {name}.")
    return session


@pytest.mark.parametrize(("source", "target", "turn"), [("cc", "cc", 2), ("codex", "codex", -2), ("pi", "cc", 2)])
def test_the_session_ends_with_the_turn(dsh, source, target, turn):
    dsh.session(source, "One", "Did one.", "Two", "Did two.", "Three", "Did three.")
    restored = dsh.json("switch", target, "--from", source, "--turn", turn, "--strict")
    assert restored["grade"] == ("native" if source == target else "translated")
    assert [node.text for node in branch(dsh, restored).context()][:-1] == ["One", "Did one.", "Two", "Did two."]
    assert "three" not in Path(restored["path"]).read_text()
    assert "turn 2 of 3" in kinds(restored)["rewound"]["message"]
    assert "other-branches" not in kinds(restored)


@pytest.mark.parametrize("target", AGENTS)
def test_a_turn_before_a_compaction_comes_back_whole(dsh, three, target):
    three.compact("Three files exist.")
    three.turn("Four")
    dsh.json("capture", "--name", "all")
    before = dsh.json("restore", "all", "--adapter", target, "--turn", 3)
    assert prompts(dsh, before) == ["One", "Two", "Three"]
    assert "Three files exist." not in Path(before["path"]).read_text()
    assert prompts(dsh, dsh.json("restore", "all", "--adapter", target, "--turn", -1)) == ["Four"]


@pytest.mark.parametrize("turn", [1, 3, 4])
def test_the_round_trip_ends_in_the_shared_past_or_after_it(dsh, three, turn):
    away = dsh.json("switch", "pi")
    go_on(dsh, away, "Four")
    go_on(dsh, away, "Five")
    back = move(dsh, away, "cc", "--turn", turn)
    assert prompts(dsh, back) == ["One", "Two", "Three", "Four"][:turn]
    assert blocks(back).count(THINKING) == min(turn, 3)
    assert "origin-unusable" not in kinds(back)


def test_a_session_cut_in_the_shared_past_still_makes_the_round_trip(dsh, three):
    cut = move(dsh, dsh.json("switch", "pi"), "codex", "--turn", 2)
    go_on(dsh, cut, "Another three")
    back = move(dsh, cut, "cc")
    assert prompts(dsh, back) == ["One", "Two", "Another three"]
    assert blocks(back).count(THINKING) == 2


def test_a_dead_branch_is_listed_and_restored(dsh):
    session = dsh.session("pi", "One", "Did one.", "Pink", "It is pink.", "Pinker", "It is pinker.")
    message = {"role": "user", "content": [{"type": "text", "text": "Blue"}]}
    append_pi(session.path, {"type": "message", "parentId": "m1", "message": message})
    dsh.json("capture", "--name", "all")

    (dead,) = dsh.json("inspect", "all")["outline"]["dead_branches"]
    assert dead.items() >= {"number": 1, "opening": "Pink", "shared": 1, "turns": 3}.items()
    assert "Pink" in dsh("inspect", "all").out.partition("Dead branches")[2]
    assert prompts(dsh, dsh.json("restore", "all", "--branch", 1)) == ["One", "Pink", "Pinker"]
    sent = words(branch(dsh, dsh.json("restore", "all", "--branch", 1, "--turn", 2, "--adapter", "cc")).context())
    assert ("It is pink." in sent, "Pinker" in sent, "Blue" in sent) == (True, False, False)


@pytest.mark.parametrize("option", ["--turn=0", "--turn=4", "--turn=-4", "--branch=1", "--branch=0"])
def test_a_point_that_does_not_exist_is_refused(dsh, three, option):
    before = dsh.files()
    assert "dsh inspect" in dsh("switch", "pi", option).refusal()
    assert dsh.files() == before


def test_inspect_shows_turns_files_and_the_plan(dsh, three):
    three.call("TodoWrite", {"todos": [{"content": "Test it", "status": "pending", "activeForm": "Testing"}]})
    dsh.json("capture")
    inspection = dsh.json("inspect", "latest")
    assert inspection["turns"] == 3
    assert [
        (turn["number"], turn["prompt"], turn["calls"], turn["files"]) for turn in inspection["outline"]["turns"]
    ] == [
        (1, "One", 1, ["One.txt"]),
        (2, "Two", 1, ["Two.txt"]),
        (3, "Three", 2, ["Three.txt"]),
    ]
    assert inspection["outline"]["touched"] == ["One.txt", "Two.txt", "Three.txt"]
    assert "[ ] Test it" in dsh("inspect", "latest").out


def test_a_long_list_of_turns_is_whole_only_on_request(dsh):
    dsh.session("pi", *(f"{kind} {number}." for number in range(1, 31) for kind in ("Ask", "Answer")))
    dsh.json("capture")
    short = dsh("inspect", "latest").out
    assert ("Ask 10." in short, "Ask 11." in short, "--all" in short) == (False, True, True)
    assert "Ask 10." in dsh("inspect", "latest", "--all").out
