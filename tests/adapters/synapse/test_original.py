"""Putting a saved thread back, without Synapse itself."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dsh_synapse import database
from dsh_synapse.records import checkpoint_id, ticks_at
from tests.adapters.synapse.threads import Thread, calling, message, result
from tests.support.work import kinds

TASK = "33878967-4437-a8e0-7568-346de3e2d736"


def rows(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def saved_rows(path):
    tables = [sorted(rows(path, f"SELECT * FROM {table}")) for table in ("checkpoints", "writes")]
    return [(*row[:-1], json.loads(row[-1])) for row in tables[0]], tables[1]


def with_a_spill(dsh):
    thread = Thread.of(dsh.project).add(message("human", "Go"), calling("c"), result("c", "See /large_tool_results/c"))
    (spill := dsh.project / "large_tool_results/c").parent.mkdir()
    spill.write_text("Long output")
    return thread, spill


def test_every_row_and_file_comes_back_with_a_listing_and_a_transcript(dsh):
    thread, spill = with_a_spill(dsh)
    for namespace in (f"tools:{TASK}", f"my_node:{TASK}|1|inner:{TASK}"):
        Thread.of(dsh.project, "t1", namespace).chat("Look", "Seen")
    before = saved_rows(thread.path)
    dsh.json("capture")
    for folder in (thread.path.parent, spill.parent):
        shutil.rmtree(folder)
    assert dsh.json("resume")["action"] == "undelete"
    assert (saved_rows(thread.path), spill.read_text()) == (before, "Long output")
    listing = rows(thread.path.with_name("sessions.sqlite"), "SELECT thread_id, title, updated_at FROM sessions")
    assert listing == [("t1", "Go", "2026-01-05T10:00:00+00:00")]
    events = rows(thread.path.with_name("transcript.sqlite"), "SELECT kind FROM transcript_events")
    assert (events, dsh.json("resume")["action"]) == ([("user",), ("tools",)], "open")


def test_a_locked_list_leaves_no_row_and_no_file(dsh, monkeypatch):
    thread, spill = with_a_spill(dsh)
    dsh.json("capture")
    database.remove_thread(thread.path, "t1")
    spill.unlink()
    monkeypatch.setattr("dsh_resume.sdk.sqlite.BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(thread.path.with_name("sessions.sqlite"))) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "locked" in dsh("restore", "latest", "--original").refusal()
    assert (saved_rows(thread.path), spill.exists()) == (([], []), False)


def test_no_file_is_written_through_a_link(dsh):
    thread, spill = with_a_spill(dsh)
    dsh.json("capture")
    database.remove_thread(thread.path, "t1")
    shutil.rmtree(spill.parent)
    spill.parent.symlink_to(dsh.home)
    assert "link" in dsh("restore", "latest", "--original").refusal()
    assert not (dsh.home / "c").exists()


def test_a_thread_from_the_future_is_refused(dsh):
    key = checkpoint_id(ticks_at(datetime.now(UTC) + timedelta(hours=1)), "")
    thread = Thread.of(dsh.project).checkpoint({"messages": [message("human", "Go")]}, key=key)
    dsh.json("capture")
    thread.path.unlink()
    assert "still to come" in dsh("restore", "latest", "--original").refusal()
    assert dsh.json("resume")["action"] == "convert"


@pytest.mark.parametrize(("model", "binding"), [("acme:big", ("acme:big", "big")), ("acme:gone", (None, None))])
def test_the_model_comes_back_only_with_its_profile(dsh, model, binding):
    thread = Thread.of(dsh.project).chat("Go", "Done")
    sessions = thread.path.with_name("sessions.sqlite")
    with closing(sqlite3.connect(sessions)) as db, db:
        db.execute("CREATE TABLE sessions (thread_id PRIMARY KEY, title, model, active_model, created_at, updated_at)")
        db.execute("INSERT INTO sessions (thread_id, title, model) VALUES ('t1', 'Mine', ?)", [model])
    models = {"default": "small", "models": {"small": {"model": "acme:small"}, "big": {"model": "acme:big"}}}
    thread.path.with_name("models.json").write_text(json.dumps(models))
    dsh.json("capture")
    database.remove_thread(thread.path, "t1")
    database.delete_rows(sessions, "t1", "sessions")
    assert ("model-missing" in kinds(dsh.json("restore", "latest", "--original"))) == (binding[0] is None)
    assert rows(sessions, "SELECT title, model, active_model FROM sessions") == [("Mine", *binding)]


def test_a_thread_of_deepagents_code_goes_into_its_database_and_any_other_needs_one(dsh):
    path = dsh.home / ".deepagents/.state/sessions.db"
    said = {"messages": [message("human", "Go")]}
    Thread(path, "theirs").checkpoint(said, ls_integration="deepagents-code", cwd="/old")
    Thread(path, "plain").checkpoint(said)
    dsh.json("capture", "--all")
    shutil.rmtree(path.parent)
    assert "adapters.langgraph.database" in dsh("restore", "plain", "--original").refusal()
    assert dsh.json("restore", "theirs", "--original", "--cwd", ".")["path"] == str(path)
    assert [each["session_id"] for each in dsh.json("sessions")] == ["theirs"]
