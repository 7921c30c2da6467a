"""Tests `dsh sync` between two machines."""

from datetime import UTC, datetime, timedelta

from dsh_resume.ops.runtime import Runtime
from tests.conformance.processes import wait_until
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
