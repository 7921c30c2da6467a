"""`dsh resume` continues the newest state of a conversation, and `dsh status` shows it as one row."""

import shutil

import pytest

from tests.convert.test_round_trip import go_on
from tests.support.windows import END
from tests.support.work import CcSession, branch, kinds

LIMIT = {"role": "assistant", "model": "<synthetic>", "content": [{"type": "text", "text": "You've hit your limit"}]}


@pytest.fixture
def session(dsh):
    session = CcSession(dsh)
    session.turn("Fix the total")
    return session


def prompts(dsh, resumed):
    return [node.text for node in branch(dsh, resumed).history() if node.role == "user"]


def rows(dsh):
    conversations = dsh.json("status")["conversations"]
    return [(row["title"], row["turns"], [head["adapter"] for head in row["heads"]]) for row in conversations]


def test_an_intact_session_is_opened_and_nothing_is_written(dsh, session):
    before = dsh.files()
    resumed = dsh.json("resume")
    assert (resumed["action"], resumed["session_id"], resumed["written"]) == ("open", session.id, False)
    assert dsh("resume").out.endswith(f"claude --resume {session.id}{END}\n")
    assert (dsh.files(), dsh.store.exists()) == (before, False)


def test_one_task_through_three_agents_is_one_row_with_one_id(dsh, session):
    said, conversation = ["Fix the total"], dsh.json("status")["conversations"][0]["id"]
    for agent in ("codex", "pi", "cc", "pi"):
        resumed = dsh.json("resume", "--in", agent)
        assert (resumed["action"], resumed["conversation"], prompts(dsh, resumed)) == ("convert", conversation, said)
        said.append(f"Step {len(said)}")
        go_on(dsh, resumed, said[-1])
        assert rows(dsh) == [("Fix the total", len(said), [agent])]
        assert dsh.json("resume")["session_id"] == resumed["session_id"]


def test_an_untouched_copy_is_no_head_and_is_reused_until_its_origin_goes_on(dsh, session):
    first, again = (dsh.json("resume", "--in", "pi") for _ in range(2))
    assert (again["session_id"], again["written"]) == (first["session_id"], False)
    assert rows(dsh) == [("Fix the total", 1, ["cc"])]
    session.turn("And the tax")
    assert prompts(dsh, dsh.json("resume", "--in", "pi")) == ["Fix the total", "And the tax"]


def test_a_copy_with_less_in_it_is_not_reused(dsh, session):
    plain = dsh.json("switch", "pi", "--layers", "base")
    assert dsh.json("resume", "--in", "pi")["session_id"] != plain["session_id"]


def test_two_heads_are_listed_with_what_each_added(dsh, session):
    in_pi = dsh.json("resume", "--in", "pi")
    go_on(dsh, in_pi, "Round it")
    session.turn("Floor it")
    for command in (["resume"], ["switch", "codex"]):
        candidates = {each["id"]: each["description"] for each in dsh.json(*command, code=1)["error"]["candidates"]}
        assert candidates[session.id].endswith("1 turn of its own, last: Floor it")
        assert candidates[in_pi["session_id"]].endswith("1 turn of its own, last: Round it")
    assert prompts(dsh, dsh.json("resume", in_pi["session_id"], "--in", "codex")) == ["Fix the total", "Round it"]


def test_what_an_agent_says_after_moving_its_own_session_is_no_head(dsh, session):
    session.user("Go on in pi")
    session.assistant({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "dsh switch pi"}})
    in_pi = dsh.json("switch", "pi")
    session.user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Restored"}])
    session.assistant("Run the command above.")
    go_on(dsh, in_pi, "Round it")
    assert rows(dsh) == [("Fix the total", 3, ["pi"])]


def test_a_fork_that_went_on_is_the_head_and_a_like_session_is_another_conversation(dsh, session):
    fork = session.path.with_stem("99999999-0000-4000-8000-000000000000")
    fork.write_text(session.path.read_text().replace(session.id, fork.stem))
    CcSession(dsh, {"session_id": fork.stem, "path": fork}).turn("Round it")
    assert dsh.json("resume", session.id)["session_id"] == fork.stem
    dsh.session("cc", "Fix the total", "Done.", started=5)
    assert [turns for _, turns, _ in rows(dsh)] == [1, 2]


def test_a_file_that_shrank_loses_to_its_snapshot(dsh, session):
    short = session.path.read_bytes()
    session.turn("And the tax")
    dsh.json("capture")
    session.path.write_bytes(short)
    resumed = dsh.json("resume")
    assert (resumed["action"], prompts(dsh, resumed)) == ("convert", ["Fix the total", "And the tax"])


def test_switch_takes_the_head_and_a_stale_state_is_called_so(dsh, session):
    old = dsh.json("capture")["id"]
    go_on(dsh, dsh.json("switch", "pi"), "Round it")
    assert prompts(dsh, dsh.json("switch", "codex", "--from", "cc")) == ["Fix the total", "Round it"]
    for command in (["switch", "codex", "--session", session.id], ["restore", old]):
        assert "went on in pi" in kinds(dsh.json(*command))["newer-state"]["message"]
        assert "Nothing of the conversation is lost" not in dsh(*command).out
    assert "not the newest state" in dsh("export", old, "-o", "old.md").err


def test_latest_goes_back_only_for_an_explicit_capture(dsh):
    old = dsh.session("cc", "Old work", "Done.")
    dsh.session("pi", "New work", "Done.", started=60)
    dsh.json("capture")
    dsh.json("capture", "--all")
    dsh.json("switch", "codex", "--session", old.id, "--dry-run")
    assert dsh.json("inspect", "latest")["title"] == "New work"
    dsh.json("capture", "--session", old.id)
    dsh.json("capture", "--all")
    assert dsh.json("inspect", "latest")["title"] == "Old work"


def test_any_id_works_anywhere(dsh, session):
    conversation = dsh.json("status")["conversations"][0]["id"]
    snapshot = dsh.json("inspect", session.id[:13])["id"]
    for key in (conversation[:12], session.id[:13], snapshot[:12]):
        assert dsh.json("restore", key, "--dry-run")["snapshot"] == snapshot
        assert dsh.json("switch", "pi", "--session", key, "--dry-run")["snapshot"] == snapshot
        assert dsh.json("resume", key)["session_id"] == session.id
        assert dsh.json("capture", "--session", key)["id"] == snapshot
        assert [each["id"] for each in dsh.json("list", "--session", key)] == [snapshot]


def test_forgetting_a_conversation_erases_all_its_snapshots(dsh, session):
    go_on(dsh, dsh.json("resume", "--in", "pi"), "Round it")
    dsh.json("capture", "--all")
    assert len(dsh.json("forget", dsh.json("status")["conversations"][0]["id"])["snapshots"]) == 2
    assert dsh.json("list") == []


def test_inside_an_agent_a_command_means_that_session_and_launches_nothing(dsh, session, monkeypatch):
    dsh.session("cc", "Another tab", "Done.", started=60)
    dsh.program("codex", "echo LAUNCHED")
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", session.id)
    assert dsh.json("capture")["session_id"] == session.id
    assert dsh.json("switch", "pi")["title"].startswith("Fix the total")
    shown = dsh.terminal("resume", "--in", "codex").out
    assert ("Fix the total" in shown, "codex resume" in shown, "LAUNCHED" in shown) == (True, True, False)


def test_a_doubt_is_shown_before_the_agent_takes_the_screen(dsh, session):
    dsh.program("claude", "echo LAUNCHED")
    shown = dsh.terminal("resume").out
    assert ("LAUNCHED" in shown, "anyway?" in shown) == (True, False)
    session = dsh.session("cc", "One", "Done.", "Two", "Done.", started=60)
    dsh.json("restore", dsh.json("capture", "--session", session.id)["id"], "--turn", "1")
    for keys, starts in (("n\n", False), ("\n", True)):
        shown = dsh.terminal("resume", session.id, keys=keys).out
        assert ("Start cc anyway?" in shown, "LAUNCHED" in shown) == (True, starts)


def test_at_a_usage_limit_the_other_agents_are_offered(dsh, session):
    session.record("assistant", message=LIMIT, isApiErrorMessage=True)
    dsh.program("claude", "echo CLAUDE")
    dsh.program("pi", 'echo PI "$1"; exit 7')
    assert "--in pi" in kinds(dsh.json("resume"))["usage-limit"]["message"]
    assert "CLAUDE" in dsh.terminal("resume", keys="0\n").out
    for keys in ("\n", "9\npi\n"):
        done = dsh.terminal("resume", keys=keys)
        assert (done.code, "PI --session" in done.out) == (7, True)


def test_an_agent_that_exits_at_its_limit_is_followed_by_the_offer(dsh, session):
    before = session.path.read_bytes()
    session.record("assistant", message=LIMIT, isApiErrorMessage=True)
    shutil.copy(session.path, dsh.home / "limited")
    session.path.write_bytes(before)
    dsh.program("claude", f"{shutil.which('cp', path='/bin:/usr/bin')} ~/limited '{session.path}'")
    dsh.program("pi", "echo PI")
    shown = dsh.terminal("resume", keys="1\n").out
    assert shown.index("usage limit") < shown.index("PI\n")


def test_a_redacted_copy_is_no_row_and_not_the_latest(dsh, session):
    snapshot = dsh.json("capture")["id"]
    dsh.json("export", snapshot, "--redact", "-o", "shared.dsh")
    assert len(dsh.json("list")) == 2
    assert (rows(dsh), dsh.json("inspect", "latest")["id"]) == ([("Fix the total", 1, ["cc"])], snapshot)


def test_a_deleted_or_damaged_cache_gives_the_same_answers(dsh, session):
    go_on(dsh, dsh.json("resume", "--in", "pi"), "Round it")
    expected = dsh.json("status")
    files = list((dsh.data / "cache/conversations").iterdir())
    assert len(files) >= 2
    for file in files:
        data = bytearray(file.read_bytes())
        data[len(data) * 3 // 4] ^= 1
        file.write_bytes(data)
    assert dsh.json("status") == expected
    shutil.rmtree(dsh.data / "cache")
    assert dsh.json("status") == expected


@pytest.mark.parametrize(("word", "advice"), [("claude", "resume --in claude"), ("work.dsh", "import work.dsh")])
def test_an_agent_or_a_bundle_is_not_taken_for_a_word_that_a_conversation_mentions(dsh, session, word, advice):
    session.turn(f"Ask {word} about it")
    assert advice in dsh("resume", word).refusal()
    assert dsh.json("resume", "ask", word)["session_id"] == session.id
