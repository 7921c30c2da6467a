"""Which sessions form one conversation, and which of its states are heads. `tests/properties` tries this at random."""

import json
import shutil

import pytest

from tests.support.corpus import conversations
from tests.support.made_up import made_up
from tests.support.sessions import AGENTS
from tests.support.shared import needs_shared
from tests.support.work import kinds

SUBAGENTS = ("019d7e2f", "019ed628")  # Codex gives each a file of its own, and two are published without their parent.


def cut_before(player, text):
    data = player.path.read_bytes()
    player.path.write_bytes(data[: data.rindex(b"\n", 0, data.index(text.encode())) + 1])


@pytest.mark.parametrize("agent", AGENTS)
def test_a_copy_that_was_cut_short_does_not_stand_for_all_of_its_origin(desk, agent):
    origin = desk.begin("cc", "First", "Second")
    copy = desk.player(desk.dsh.json("switch", agent))
    cut_before(copy, "Second")
    assert desk.heads() == [{origin.id}]
    assert desk.prompts(desk.dsh.json("resume", "--in", agent)) == ["First", "Second"]
    copy.turn("Other")
    assert desk.heads() == [{origin.id, copy.id}]


def test_a_copy_in_other_words_continues_its_origin_even_if_that_snapshot_is_forgotten(desk):
    origin = desk.begin("cc")
    origin.prompt("First")
    origin.call("toolu_1", "make")
    origin.result("toolu_1")
    origin.answer("Done.")
    restored = desk.dsh.json("switch", "pi", "--layers", "base")
    copy = desk.player(restored).turn("Second")
    assert desk.heads() == [{copy.id}]
    desk.dsh.json("forget", restored["snapshot"])
    assert desk.heads() == [{copy.id}]
    shutil.rmtree(desk.home / "dsh")
    assert desk.heads() == [{copy.id}]


def test_a_line_number_that_was_used_again_is_not_taken_for_the_cut(desk):
    origin = desk.begin("codex", "First", "Second")
    restored = desk.dsh.json("switch", "pi")
    copy = desk.player(restored).turn("Third")
    desk.dsh.json("forget", restored["snapshot"])
    cut_before(origin, "Second")
    origin.turn("Other")
    assert desk.heads() == [{origin.id, copy.id}]


def test_a_move_in_the_middle_of_a_streamed_response_is_no_head(desk):
    """The call is known only from a side record, and has another id once Claude Code has written the response."""
    origin = desk.begin("cc")
    origin.prompt("First")
    origin.call("toolu_0", "make")
    origin.result("toolu_0")
    started = {"type": "call-started", "toolUseId": "toolu_1", "name": "Bash", "input": {"command": "dsh switch pi"}}
    with origin.path.open("a") as file:
        print(json.dumps(started), file=file)
    copy = desk.player(desk.dsh.json("switch", "pi", "--layers", "base"))
    assert b"started-toolu_1" in copy.path.read_bytes()
    origin.call("toolu_1", "dsh switch pi")
    origin.result("toolu_1")
    origin.answer("It is moved.")
    copy.turn("Second")
    assert desk.heads() == [{copy.id}]


def test_after_a_move_in_a_longer_command_only_further_work_is_a_head(desk):
    origin = desk.begin("pi", "First")
    origin.prompt("Move")
    origin.call("call_1", "dsh handoff save && dsh switch codex | tail -3")
    copy = desk.move("codex").turn("Second")
    origin.result("call_1")
    origin.answer("It is moved.")
    assert desk.heads() == [{copy.id}]
    origin.call("call_2", "make")
    assert desk.heads() == [{origin.id, copy.id}]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_rewind_without_a_new_turn_is_newer_than_what_it_undid(desk, agent):
    session = desk.begin(agent, "First", "Second")
    desk.dsh.json("switch", "pi")
    session.fork()
    session.rewind("Second")
    assert desk.heads() == [{session.id}]
    assert desk.prompts(desk.dsh.json("resume", "--in", "codex")) == ["First"]


def test_a_fork_that_begins_with_a_summary_belongs_to_its_source(desk):
    source = desk.begin("cc", "First")
    old = desk.dsh.json("capture")["id"]
    source.compact("In short, it is done.")
    source.turn("Second")
    fork = source.fork()
    assert desk.heads() == [{source.id}]
    fork.turn("Third")
    assert desk.heads() == [{fork.id}]
    assert kinds(desk.dsh.json("restore", old, "--dry-run"))["newer-state"]["data"]["id"] == fork.id
    source.turn("Other")
    assert desk.heads() == [{source.id, fork.id}]


def test_the_fork_of_a_copy_is_found_from_any_id(desk):
    origin = desk.begin("cc", "First")
    fork = desk.move("pi").fork().turn("Second")
    assert desk.dsh.json("resume", origin.id)["session_id"] == fork.id


def test_a_conversations_id_stays_while_its_forks_take_turns(desk):
    source = desk.begin("pi", "First")
    fork, ids = source.fork(), set()
    for number, session in enumerate((source, fork, source)):
        session.turn(f"Turn {number}")
        ids.update(row["id"] for row in desk.dsh.json("status")["conversations"])
    assert len(ids) == 1


def test_sessions_that_start_at_one_moment_with_one_prompt_are_not_forks(desk):
    one = desk.begin("cc", "Run the tests")
    other = one.fork()
    other.path.write_text(other.path.read_text().replace('uid": "', 'uid": "f'))
    assert sorted(map(list, desk.heads())) == sorted([[one.id], [other.id]])


def test_a_session_that_went_on_in_another_folder_is_not_taken_for_deleted(desk):
    session = desk.begin("codex", "First")
    desk.dsh.json("capture")
    session.cwd = str(desk.home)
    session.open_and_quit()
    session.turn("Second")
    assert desk.prompts(desk.dsh.json("resume", "--in", "pi")) == ["First", "Second"]


def test_a_pulled_copy_is_found_though_it_was_renamed_and_never_read(desk):
    origin = desk.begin("cc", "First")
    desk.dsh.json("capture")
    desk.travel("home")
    copy = desk.move("pi").turn("Second")
    copy.path.write_text(copy.path.read_text().replace("First (from Claude Code)", "Another name"))
    desk.autosave(copy)
    desk.travel("office")
    assert "newer-state" in kinds(desk.dsh.json("switch", "codex", "--session", origin.id, "--dry-run"))
    assert desk.prompts(desk.dsh.json("resume", origin.id)) == ["First", "Second"]


def test_gc_keeps_both_ways_in_which_two_machines_went_on_in_one_session(desk):
    session = desk.begin("cc", "First")
    shared = session.path.read_bytes()
    desk.autosave(session.turn("At the office"))
    desk.go_to("home")
    there = desk.carried(session, shared)
    for number in range(3):
        desk.autosave(there.turn(f"At home, in the evening, {number}"))
    desk.travel("office")
    desk.travel("hotel")
    desk.configure("storage: {max_snapshots: 1}\nworkspace: {keep_days: 0}")
    assert desk.dsh.json("gc")["pruned"] == 2
    for command in (["resume", session.id], ["inspect", session.id]):
        candidates = desk.dsh.json(*command, code=1)["error"]["candidates"]
        assert sorted(len(desk.prompts(desk.dsh.json("resume", each["id"]))) for each in candidates) == [2, 4]


def test_a_redacted_copy_is_no_head_wherever_it_goes_and_work_on_it_continues_the_original(desk):
    origin = desk.begin("cc", "First", f"Use {made_up()['Anthropic'].text}")
    desk.dsh.json("export", desk.dsh.json("capture")["id"], "--redact", "-o", desk.home / "shared.dsh")
    bundle = desk.home / "shared.dsh"
    desk.dsh.json("push", "--allow-secrets")
    desk.go_to("hotel")
    desk.dsh.json("pull")
    assert desk.heads() == [{origin.id}]
    desk.go_to("colleague")
    desk.dsh.json("import", bundle)
    copy = desk.move("pi").turn("Third")
    desk.autosave(copy)
    desk.travel("office")
    assert desk.heads() == [{copy.id}]


def test_after_a_repair_the_repaired_session_is_opened(desk):
    session = desk.begin("cc", "First")
    session.prompt("Second")
    session.call("toolu_1", "make")
    repaired = desk.dsh.json("repair")
    resumed = desk.dsh.json("resume")
    assert (repaired["changed"], resumed["action"], resumed["session_id"]) == (True, "open", repaired["session_id"])
    session.turn("Third")
    assert desk.dsh.json("resume")["session_id"] == session.id


def test_a_fork_whose_earlier_file_was_deleted_is_not_opened_without_a_warning(desk):
    source = desk.begin("codex", "First")
    fork = source.fork()
    header = json.loads(fork.path.read_text().splitlines()[0])
    header["payload"]["history_base"] = {"thread_id": source.id, "end_ordinal_exclusive": 3}
    fork.path.write_text(json.dumps(header) + "\n")
    fork.turn("Second")
    assert set(kinds(desk.dsh.json("resume"))) == {"pull-old", "agent-missing"}
    source.path.unlink()
    assert "session-damaged" in kinds(desk.dsh.json("resume"))


def test_switch_does_not_ask_because_another_conversation_began_before_the_last_move(desk):
    old = desk.begin("cc", "First")
    desk.begin("cc", "Something else")
    desk.move("pi", old.id).turn("Second")
    assert desk.prompts(desk.dsh.json("switch", "codex")) == ["First", "Second"]


def test_inside_an_agent_that_names_no_session_its_last_active_is_taken_and_said(desk, monkeypatch):
    desk.begin("pi", "Older")
    session = desk.begin("pi", "First")
    desk.begin("cc", "In another agent")
    monkeypatch.setenv("AI_AGENT", "pi")
    done = desk.dsh("resume", "--json")
    assert (json.loads(done.out)["session_id"], "does not say in which of its sessions" in done.err) == (
        session.id,
        True,
    )


def test_a_conversation_that_is_dated_in_the_future_is_taken_with_a_warning(desk):
    with desk.clock(hours=2):
        desk.begin("cc", "First")
    assert desk.dsh("resume").err == ""
    desk.begin("cc", "Later")
    assert "dated in the future" in desk.dsh("resume").err


@needs_shared
def test_each_published_session_is_a_conversation_with_one_head_and_no_warning(dsh):
    keys = {dsh.json("capture", "--session", path)["session_id"] for path in conversations().values()}
    done = dsh("status", "--all", "--json")
    rows = [[head["session_id"] for head in row["heads"]] for row in json.loads(done.out)["conversations"]]
    assert (sorted(rows), done.err) == (sorted([key] for key in keys if not key.startswith(SUBAGENTS)), "")


@pytest.mark.parametrize("command", [["switch", "pi"], ["resume", "--in", "pi"], ["resume"]])
@pytest.mark.parametrize("is_gone", [True, False])
def test_a_conversation_stays_in_the_folder_to_which_it_was_brought(dsh, tmp_path, command, is_gone):
    elsewhere = tmp_path / "elsewhere"
    if not is_gone:
        elsewhere.mkdir()
    session = dsh.session("cc", cwd=str(elsewhere))
    dsh.json("switch", "codex", "--session", session.id, "--cwd", ".")
    assert dsh.json(*command)["cwd"] == str(dsh.project)
