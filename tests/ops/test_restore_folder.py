"""`restore --workspace`, and the drift that every restore reports."""

import os
import subprocess
import time
from pathlib import Path

import pytest

import dsh_resume
from dsh_resume.ir import Log
from tests.convert.test_round_trip import go_on, move
from tests.support.work import CcSession, branch, kinds


def git(folder, *arguments):
    subprocess.run(["git", "-c", "user.name=T", "-c", "user.email=t@example.org", *arguments], cwd=folder, check=True)


def capture(dsh, *options):
    return dsh.json("capture", "--with-workspace", *options)["id"]


def notice(dsh, restored):
    return list(branch(dsh, restored).context())[-1].text


def drift(restored):
    return {kind: note["message"] for kind, note in kinds(restored).items() if kind.startswith("drift-")}


def write(dsh, session, name, text):
    session.user(f"Write {text}")
    (dsh.project / name).write_text(text)
    session.call("Write", {"file_path": str(dsh.project / name), "content": text})
    session.assistant("Written.")


@pytest.fixture
def session(dsh):
    (dsh.project / "package-lock.json").write_text("{}")
    git(dsh.project, "init", "-q", "-b", "main")
    git(dsh.project, "add", ".")
    git(dsh.project, "commit", "-qm", "First")
    return CcSession(dsh)


@pytest.fixture
def new(dsh):
    return dsh.home / "tries" / "second"


def test_each_turn_gets_the_workspace_saved_nearest_before_it(dsh, session, new):
    for text in ("one", "two", "three", "four"):
        write(dsh, session, "a.txt", text)
        if text in ("two", "four"):
            key = capture(dsh)
    assert "No workspace was stored" in dsh("restore", key, "--turn", 1, "--workspace", new).refusal()
    for turn, text, level in [(2, "two", "info"), (3, "two", "warning"), (4, "four", "info")]:
        restored = dsh.json("restore", key, "--turn", turn, "--workspace", new / str(turn))
        assert (new / str(turn) / "a.txt").read_text() == text
        assert restored["cwd"] == restored["workspace"] == str(new / str(turn))
        near = kinds(restored)["workspace-state"]
        assert ("in turn 2, 4 messages before" in near["message"]) == (level == "warning")
        assert ("later changes are missing" in notice(dsh, restored)) == (level == "warning")
    assert dsh.json("inspect", key)["workspace"]["changes"] == 1


@pytest.mark.parametrize("large", [False, True])
def test_the_workspace_of_an_origin_serves_the_shared_past_and_later_turns(dsh, session, new, large, monkeypatch):
    if large:
        monkeypatch.setitem(Log.__init__.__kwdefaults__, "budget", 0)
    for text in ("one", "two"):
        write(dsh, session, "a.txt", text)
        key = capture(dsh)
    away = dsh.json("restore", key, "--adapter", "pi")
    go_on(dsh, away, "Three")
    go_on(dsh, away, "Four")
    (dsh.project / "a.txt").write_text("four")
    for turn, text in [(1, "one"), (2, "two"), (3, "two")]:
        restored = move(dsh, away, "codex", "--turn", turn, "--workspace", new / str(turn))
        assert (new / str(turn) / "a.txt").read_text() == text
    assert "2 messages before" in kinds(restored)["workspace-state"]["message"]


def test_a_session_of_a_subfolder_goes_to_that_subfolder(dsh, session, new):
    (dsh.project / "web").mkdir()
    key = capture(dsh, "--session", dsh.session("pi", cwd=dsh.project / "web").path)
    restored = dsh_resume.restore(key, workspace=new)
    assert (restored.workspace, restored.cwd) == (str(new), str(new / "web"))
    assert (new / "package-lock.json").read_text() == "{}"


def test_nothing_is_left_unless_the_session_is_written(dsh, session, new):
    write(dsh, session, "a.txt", "one")
    session.turn("Build", "a long log " * 10_000)
    restore = ("restore", capture(dsh), "--adapter", "pi", "--workspace", new)
    assert dsh.json(*restore, "--dry-run")["cwd"] == str(new)
    assert not dsh.json(*restore, "--strict", "--max-tokens", 10_000, code=3)["written"]
    assert "only one" in dsh(*restore, "--cwd", ".").refusal()
    assert not new.parent.exists()

    (dsh.home / ".pi/agent/sessions").mkdir(parents=True)
    (dsh.home / f".pi/agent/sessions/--{str(new).strip('/').replace('/', '-')}--").write_text("in the way")
    dsh(*restore).refusal()
    assert not new.parent.exists()
    new.mkdir(parents=True)
    dsh(*restore).refusal()
    assert list(new.iterdir()) == []


def test_a_folder_with_files_is_refused_even_in_a_dry_run(dsh, session):
    write(dsh, session, "a.txt", "one")
    assert "not an empty folder" in dsh("restore", capture(dsh), "--workspace", ".", "--dry-run").refusal()


def test_drift_from_a_saved_workspace_reaches_the_user_and_the_model(dsh, session):
    write(dsh, session, "committed.txt", "one")
    git(dsh.project, "add", ".")
    git(dsh.project, "commit", "-qm", "Second")
    write(dsh, session, "a.txt", "two")
    key = capture(dsh)
    for name in ("a.txt", "committed.txt"):
        os.utime(dsh.project / name, (time.time() + 60,) * 2)
    assert drift(dsh.json("restore", key)) == {}

    for name in ("a.txt", "package-lock.json"):
        (dsh.project / name).write_text("other")
    (dsh.project / "committed.txt").unlink()
    git(dsh.project, "checkout", "-qb", "topic")
    git(dsh.project, "commit", "-qam", "Third")
    restored = dsh.json("restore", key, "--adapter", "codex")
    messages = drift(restored)
    assert sorted(messages) == ["drift-branch", "drift-commit", "drift-files", "drift-locks"]
    assert messages["drift-files"].endswith(": committed.txt, a.txt.")
    assert all(message in notice(dsh, restored) for message in messages.values())


def test_a_changed_reference_is_drift_and_is_not_built(dsh, session, new):
    write(dsh, session, "a.txt", "one")
    dsh.configure("workspace: {max_file_mb: 1}")
    (dsh.project / "large.bin").write_bytes(bytes(1_000_001))
    key = capture(dsh)
    (dsh.project / "large.bin").write_text("other")
    assert "large.bin" in drift(dsh.json("restore", key))["drift-references"]
    restored = dsh.json("restore", key, "--workspace", new)
    assert kinds(restored)["workspace-reference-failed"]["message"] in notice(dsh, restored)
    assert not Path(new, "large.bin").exists()


def test_without_a_workspace_the_environment_shows_drift(dsh, session):
    for name in ("same.txt", "newer.txt", "gone.txt"):
        write(dsh, session, name, "text")
    session.record("system", gitBranch="main")
    for path in (session.path, dsh.project / "same.txt"):
        os.utime(path, (0, 0))
    for name in ("newer.txt", "package-lock.json"):
        os.utime(dsh.project / name, (2**31 - 1,) * 2)
    key = dsh.json("capture")["id"]
    assert dsh.json("inspect", key)["workspace"] is None
    assert "not read" in dsh("inspect", key).out
    (dsh.project / "gone.txt").unlink()
    git(dsh.project, "checkout", "-qb", "topic")
    messages = drift(dsh.json("restore", key))
    assert sorted(messages) == ["drift-branch", "drift-files", "drift-locks"]
    assert messages["drift-files"].endswith(": newer.txt, gone.txt.")
