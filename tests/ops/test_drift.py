"""Which project a command means, and what a snapshot knows of its repository."""

import subprocess
import sys

import pytest


def git(*args):
    command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.invalid", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def repository(dsh):
    git("init", "-b", "topic")
    git("commit", "--allow-empty", "-m", "Start")


def test_git_facts_without_the_remotes_password(dsh, repository):
    git("remote", "add", "origin", "https://dev:hunter2@example.invalid/app.git")
    dsh.session("cc", version="1.2.3")
    dsh.json("capture")
    facts = {"remote": "https://example.invalid/app.git", "branch": "topic", "commit": git("rev-parse", "HEAD")}
    facts["root_commit"] = facts["commit"]
    git("commit", "--allow-empty", "-m", "Later")
    expected = {"git": facts, "platform": sys.platform, "agent_version": "1.2.3", "model": "test-model"}
    assert dsh.json("inspect", "latest")["environment"].items() >= expected.items()
    assert "topic" in dsh("inspect", "latest").out


def test_a_subfolder_of_the_repository_is_the_same_project(dsh, repository, monkeypatch):
    session = dsh.session("cc")
    (dsh.project / "src").mkdir()
    monkeypatch.chdir("src")
    assert dsh.json("capture")["session_id"] == session.id
    assert dsh.json("restore", "latest")["cwd"] == str(dsh.project)


def test_a_project_that_was_recorded_through_a_link(dsh):
    (dsh.home / "link").symlink_to(dsh.project)
    dsh.session("codex", cwd=dsh.home / "link")
    assert dsh.json("capture")["id"] == dsh.json("inspect", "latest")["id"]


def test_latest_is_what_was_captured_last_even_if_unchanged(dsh):
    dsh.session("cc")
    dsh.session("pi", started=5)
    for agent in ("cc", "pi", "cc"):
        dsh.json("capture", "--adapter", agent)
        assert dsh.json("inspect", "latest")["adapter"] == agent


def test_a_store_that_git_would_track_is_pointed_out(dsh, repository):
    dsh.configure(f"storage: {{path: '{dsh.project}/kept'}}")
    dsh.session("cc")
    assert ".gitignore" in dsh("capture").err
    (dsh.project / ".gitignore").write_text("kept/\n")
    dsh.session("cc", started=5)
    assert dsh("capture").err == ""
