"""Tests `dsh sync` between two machines."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dsh_resume.ops.runtime import Runtime
from tests.conformance.processes import wait_until
from tests.support.agents import PLAYERS
from tests.support.laptops import work
from tests.support.made_up import made_up


def titles(conversations):
    return [(each["title"], each["turns"]) for each in conversations]


def test_two_machines_take_turns_by_sync_and_resume_alone(dsh, desk):
    desk.begin("cc", "Turn 1")
    for number, machine in enumerate(["home", "office"] * 2, 1):
        left = dsh.json("sync")
        assert (titles(left["sent"]), left["received"]) == ([("Turn 1", number)], [])
        desk.go_to(machine)
        arrived = dsh.json("sync")
        assert (titles(arrived["received"]), arrived["sent"]) == ([("Turn 1", number)], [])
        resumed = dsh.json("resume")
        assert dsh("sync").out == "Synced with drive: nothing new.\n"
        assert desk.prompts(resumed) == [f"Turn {each}" for each in range(1, number + 1)]
        desk.player(resumed).turn(f"Turn {number + 1}")
    assert list(map(len, desk.heads())) == [1]


def kinds(notes):
    return [note["kind"] for note in notes]


def test_resume_and_status_say_when_the_last_whole_pull_is_old(dsh, desk, monkeypatch):
    first = desk.begin("cc", "One")
    desk.begin("pi", "Two")
    assert "No whole pull from drive" in dsh("resume", "--print").out
    dsh.json("sync")
    assert "pull-old" not in kinds(dsh.json("resume")["notes"])
    with monkeypatch.context() as patch:
        patch.setattr(Runtime, "now", lambda _: datetime.now(UTC) + timedelta(hours=50))
        assert "pull from drive was 2 days ago" in dsh("resume", "--print").out
        assert dsh.json("status")["next"] == "dsh sync"
    desk.go_to("home")
    dsh.json("pull", "--session", first.id)
    assert "pull-old" in kinds(dsh.json("resume")["notes"])


def test_a_secret_holds_back_only_its_session_and_the_sync_is_not_called_complete(dsh, desk):
    desk.begin("cc", "Clean")
    desk.begin("pi", "Not clean", f"Use {made_up()['Anthropic'].text}")
    done = dsh("sync")
    assert (done.code, "is not complete" in done.out, "Synced" in done.out) == (3, True, False)
    assert dsh("sync").code == 3
    desk.go_to("home")
    assert titles(dsh.json("sync")["received"]) == [("Clean", 1)]


def test_sync_does_not_save_a_forgotten_or_excluded_session(dsh, desk):
    forgotten = desk.begin("cc", "One")
    dsh.json("sync")
    dsh.json("forget", "--session", forgotten.id, "--yes")
    forgotten.turn("Two")
    assert dsh.json("sync")["saved"] == []
    desk.begin("pi", "Three")
    desk.configure(f"exclude: ['{dsh.project}']")
    assert dsh.json("sync")["saved"] == []
    status = dsh("status").out
    assert "2 sessions, 2 of them forgotten or excluded." in status
    assert "dsh sync" not in status


def test_each_sync_says_that_a_session_forgotten_elsewhere_no_longer_leaves(dsh, desk):
    player = desk.begin("cc", "One")
    dsh.json("sync")
    desk.go_to("home")
    dsh.json("sync")
    dsh.json("forget", "--session", player.id, "--yes")
    dsh.json("sync")
    desk.go_to("office")
    for prompt in ("Two", "Three"):
        player.turn(prompt)
        synced = dsh.json("sync")
        assert (len(synced["saved"]), synced["sent"], kinds(synced["notes"])) == (1, [], ["deletion-declined"])
    assert "Run `dsh sync`" not in dsh("status").out
    dsh.json("capture", "--all")
    (note,) = dsh.json("sync")["notes"]
    assert "syncs again" in dsh(*note["message"].split("`")[1].split()[1:]).err
    assert dsh.json("sync")["notes"] == []
    desk.go_to("home")
    assert titles(dsh.json("sync")["received"]) == [("One", 3)]


@pytest.mark.parametrize(
    "command", [("resume", "--in", "pi"), ("resume", "--apply", "--in", "pi"), ("capture", "--all")]
)
def test_a_command_that_saves_a_forgotten_session_again_says_so(dsh, desk, command):
    dsh.json("forget", "--session", desk.begin("cc", "One").id, "--yes")
    assert "You had forgotten" in dsh(*command).err
    assert "You had forgotten" not in dsh(*command).err


def test_nothing_advises_to_save_a_forgotten_session_that_expires(dsh):
    session = dsh.session()
    os.utime(session.path, (0, 0))
    assert all("capture --all" in dsh(command).out for command in ("status", "doctor"))
    dsh.json("forget", "--session", session.id, "--yes")
    assert all("capture --all" not in dsh(command).out for command in ("status", "doctor"))


def test_sync_does_not_send_a_stored_session_of_an_excluded_project(dsh, desk):
    desk.configure(f"exclude: ['{dsh.project}']")
    desk.begin("cc", "For a client")
    desk.move("pi")  # That takes a snapshot.
    assert dsh.json("sync")["sent"] == dsh.json("push", "--skip-excluded")["snapshots"] == []
    assert "dsh sync" not in dsh("status").out.replace("Sync skips", "")
    assert len(dsh.json("push")["snapshots"]) == 1


def test_sync_sends_what_a_subagent_did_while_the_main_file_stood_still(dsh, desk):
    player = desk.begin("cc", "One")
    dsh.json("sync")
    subagent = player.path.with_suffix("") / "subagents/agent-a1.jsonl"
    subagent.parent.mkdir(parents=True)
    for count in (1, 2, 20, 21):
        subagent.write_bytes(player.path.read_bytes() * count)
        status = dsh.json("status")
        assert (status["unsaved"], status["unsynced"]) == (1, {"drive": 1})
        assert len(dsh.json("sync")["pushed"]["snapshots"]) == 1
        assert dsh.json("status")["unsynced"] == {"drive": 0}


def test_status_asks_for_no_sync_of_what_left_redacted(dsh, desk):
    desk.begin("pi", "Not clean", f"Use {made_up()['Anthropic'].text}")
    dsh.json("sync", "--redact")
    assert dsh.json("status")["unsynced"] == {"drive": 0}


@pytest.mark.parametrize("agent", PLAYERS)
@pytest.mark.parametrize("syncs_first", [False, True])
def test_a_session_that_was_put_back_in_another_clone_gets_the_files_of_its_last_turn(laptops, agent, syncs_first):
    dsh, desk = laptops.dsh, laptops.desk
    laptops.player = PLAYERS[agent].begin(desk.home, laptops.root, desk._now)
    laptops.turn("echo changed > src/a.txt")
    laptops.travel()
    dsh.json("restore", "--original", "--all", "--cwd", laptops.root)
    if syncs_first:
        dsh.json("sync")
    assert "--apply" in dsh("resume").out
    assert laptops.apply()["action"] == "open"
    assert work(laptops.root) == work(laptops.other)


@pytest.mark.parametrize("forgets", ["office", "home"])
def test_forgetting_names_a_copy_that_tidy_saved_and_none_that_it_erases(dsh, desk, forgets):
    first = desk.begin("cc", "One")
    dsh.json("sync")
    desk.go_to("home")
    dsh.json("sync")
    copy = desk.move("pi")
    dsh.json("tidy", "--yes")
    desk.go_to(forgets)
    notes = dsh.json("forget", "--session", first.id, "--yes")["notes"]
    if forgets == "office":
        dsh.json("sync")
        desk.go_to("home")
        notes = dsh.json("pull")["notes"]
    assert [note for note in notes if f"`dsh forget --session {copy.id}`" in note["message"]]
    desk.move("codex").turn("Two")
    dsh.json("capture", "--all")
    assert "The stored" not in dsh("forget", dsh.json("status")["conversations"][0]["id"], "--yes").out


def test_forgetting_names_the_copies_that_undo_keeps_on_any_machine(laptops):
    dsh = laptops.dsh
    laptops.turn("echo private > src/a.txt")
    first = laptops.player
    laptops.travel()
    laptops.apply()
    dsh.json("undo")
    laptops.player = first
    laptops.go_to("office")
    laptops.turn("echo public > src/a.txt")
    laptops.rewind("1")
    dsh.json("undo")
    for command in (("forget", "--session", first.id, "--yes"), ("sync",)):
        notes = dsh.json(*command)["notes"]
        named = [Path(note["message"].split("delete ")[1]) for note in notes if "dsh undo" in note["message"]]
        kept = [file for file in (laptops.desk.home / "dsh/undo").rglob("a.txt") if file.read_text() == "private\n"]
        assert set(named) >= {file.parents[2] for file in kept} != set()
        dsh.json("sync")
        laptops.go_to("home")


def test_the_daemon_pulls_and_pushes(dsh, desk):
    desk.begin("cc", "From the office")
    dsh.json("sync")
    desk.go_to("home")
    dsh.json("capture", "--session", desk.begin("pi", "From home").path)
    drive = dsh.json("remote", "remove", "drive")["url"]
    added = dsh("remote", "add", "drive", drive, "--auto-sync").out
    assert "not encrypted" in added
    assert "--recipient" in added
    assert dsh.process("daemon", "start").code == 0
    try:
        wait_until(lambda: len(dsh.json("list")) == 2, lambda: dsh("daemon", "status").out, 60)
        wait_until(lambda: dsh.json("status")["unsynced"] == {"drive": 0}, lambda: dsh("status").out, 60)
    finally:
        dsh("daemon", "stop")
    desk.go_to("office")
    assert titles(dsh.json("sync")["received"]) == [("From home", 1)]


def test_resume_does_not_credit_an_option_that_was_not_given(laptops):
    laptops.turn()
    laptops.travel()
    laptops.apply()
    (note,) = (note for note in laptops.dsh.json("resume")["notes"] if note["kind"] == "project-found")
    assert "an earlier restore" in note["message"]
