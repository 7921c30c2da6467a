"""What the commands make of a session that moved to a worktree, and of one with a wrong link."""

import json
import subprocess
from pathlib import Path

import pytest

from dsh_cc.locate import folder_name
from tests.adapters.cc.build import SESSION, assistant, encode, user
from tests.adapters.cc.test_links import TWO_TURNS, compaction


def git(folder, *arguments):
    identity = ("-c", "user.name=Dev", "-c", "user.email=dev@example.test")
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def install(dsh, cwd, *records):
    path = dsh.home / ".claude/projects" / folder_name(str(cwd)) / f"{SESSION}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(*records))
    return path


@pytest.fixture
def worktree(dsh):
    git(dsh.project, "init")
    git(dsh.project, "commit", "--allow-empty", "-m", "Start")
    git(dsh.project, "worktree", "add", ".claude/worktrees/fix")
    return dsh.project / ".claude/worktrees/fix"


def moved_session(dsh, worktree):
    moved = {"type": "relocated", "relocatedCwd": str(worktree)}
    records = (user("u", None, "go", cwd=str(dsh.project)), moved, assistant("a", "u", "done", cwd=str(worktree)))
    return install(dsh, worktree, *records)


def test_a_session_continues_in_its_worktree_and_saves_its_files(dsh, worktree, monkeypatch):
    moved_session(dsh, worktree)
    (worktree / "note.txt").write_text("new")
    restored = dsh.json("switch", "pi")
    assert restored["cwd"] == str(worktree)
    dsh.json(
        "restore", dsh.json("capture", "--adapter", "cc", "--with-workspace")["id"], "--workspace", dsh.home / "again"
    )
    assert (dsh.home / "again/note.txt").read_text() == "new"
    monkeypatch.chdir(worktree)
    assert SESSION in [session["session_id"] for session in dsh.json("sessions")]


def test_a_worktree_that_is_gone_is_a_warning(dsh, worktree):
    path = moved_session(dsh, worktree)
    git(dsh.project, "worktree", "remove", worktree)
    restored = dsh.json("switch", "pi", "--session", path)
    (warning,) = (note for note in restored["notes"] if note["kind"] == "folder-gone")
    assert (restored["cwd"], warning["level"], str(worktree) in warning["message"]) == (
        str(dsh.project),
        "warning",
        True,
    )


@pytest.mark.parametrize("agent", ["cc", "codex", "pi"])
def test_the_worktrees_of_a_repository_are_one_project(dsh, worktree, monkeypatch, agent):
    beside, unrelated = dsh.home / "beside", dsh.project / "vendor"
    git(dsh.project, "worktree", "add", beside)
    git(dsh.project, "init", unrelated)
    ids = {dsh.session(agent, "One", "Two", cwd=folder).id for folder in (dsh.project, worktree, beside)}
    dsh.session(agent, "One", "Two", cwd=unrelated)
    (dsh.bin / "git").unlink()
    for folder in (dsh.project, beside):
        monkeypatch.chdir(folder)
        assert {session["session_id"] for session in dsh.json("sessions")} == ids


def test_doctor_names_a_wrong_link_and_a_repair_joins_it(dsh):
    records = (*TWO_TURNS, *compaction("a2"), user("u3", "t1", "Go on."), assistant("a3", "u3", "Going."))
    path = install(dsh, dsh.project, *(line | {"cwd": str(dsh.project)} for line in records))
    (session,) = dsh.json("doctor", "--session", path, code=3)["sessions"]
    (finding,) = (finding for finding in session["findings"] if finding["level"] == "problem")
    assert (session["state"], finding["kind"], finding["line"]) == ("damaged", "link-broken", 10)
    assert "lose 6 messages" in finding["message"]
    repaired = dsh.json("repair", "--session", path)["path"]
    assert dsh.json("doctor", "--session", repaired)["sessions"][0]["state"] == "healthy"
    assert dsh.json("capture", "--session", repaired)["turns"] == 3


def test_a_session_in_another_config_folder_is_opened_there(dsh):
    session = dsh.session("cc")
    other = (dsh.home / ".claude").rename(dsh.home / "work")
    dsh.configure(f"adapters: {{cc: {{session_dir: '{other}/projects'}}}}")
    assert dsh.json("resume")["argv"] == ["env", f"CLAUDE_CONFIG_DIR={other}", "claude", "--resume", session.id]


def test_only_a_prompt_that_claude_code_would_take_for_a_command_is_escaped(dsh):
    dsh.session("cc")
    sent = {"update": "update ", " /clear it": "\\/clear it", "/usr/bin is full": "/usr/bin is full", "-p": "-p"}
    assert {typed: dsh.json("resume", f"--prompt={typed}")["argv"][-1] for typed in sent} == sent


def test_a_session_that_is_put_back_in_another_folder_leaves_its_worktree(dsh):
    session = dsh.session("cc", cwd="/old")
    entered = {"type": "worktree-state", "worktreeSession": {"originalCwd": "/old", "worktreePath": "/old/tree"}}
    session.append(json.dumps(entered).encode())  # The line has no end.
    dsh.json("capture", "--all")
    session.path.unlink()
    path = Path(dsh.json("restore", session.id, "--original", "--cwd", ".")["path"])
    *_, kept, relocated, left = map(json.loads, path.read_text().splitlines())
    assert (kept, relocated["relocatedCwd"], left["worktreeSession"]) == (entered, str(dsh.project), None)
