"""The repair in place, through the command line."""

import sqlite3
from contextlib import closing

import pytest

from dsh_resume.ir import text_of
from tests.adapters.synapse.threads import Thread, calling, message, result
from tests.conformance.agents.synapse import thread_rows

FUTURE = "2f000000-0000-6000-8000-000000000000"


@pytest.fixture
def crashed(dsh):
    """Return a thread in which one of two calls has finished, and whose head has a time far in the future."""
    thread = Thread.of(dsh.project).checkpoint(key="0").add(message("human", "Go.")).write([calling("a", "b")])
    return thread.checkpoint({"branch:to:tools": None}, key=FUTURE).write([result("b", "done")])


def stored(thread):
    return thread_rows(thread.name, thread.path)


def results(thread):
    return [(answer.call_id, text_of(answer.content)[:11]) for node in thread.context() for answer in node.results]


def transcript_events(thread):
    rows = thread_rows(thread.name, thread.path.with_name("transcript.sqlite"))
    return [(row[3], "[cancelled]" in row[4]) for row in rows["transcript_events"]]


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_a_repair_only_adds_and_undo_takes_exactly_that_back(dsh, crashed):
    before = stored(crashed)
    plan = dsh.json("repair", "--dry-run")
    assert (plan["needed"], plan["changed"], stored(crashed)) == (True, False, before)

    outcome = dsh.json("repair")
    after = stored(crashed)
    assert (outcome["changed"], outcome["session_id"], outcome["notes"]) == (True, "t1", plan["notes"])
    assert set(before["checkpoints"]) < set(after["checkpoints"])
    assert results(crashed) == [("b", "done"), ("a", "[cancelled]")]
    assert transcript_events(crashed) == [("user", False), ("tools", True)]

    assert not dsh.json("repair")["changed"]
    assert not dsh.json("repair", "--undo", "--dry-run")["changed"]
    assert stored(crashed) == after

    assert "Reverted" in dsh("repair", "--undo").out
    assert stored(crashed) == before
    assert transcript_events(crashed) == [("user", False), ("tools", False)]


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_undo_is_refused_without_a_repair_and_after_a_turn(dsh, crashed):
    assert "does not end with a repair" in dsh("repair", "--undo").refusal()
    dsh.json("repair")
    Thread.of(dsh.project).write([message("human", "More.")])
    before = stored(crashed)
    assert "does not end with a repair" in dsh("repair", "--undo").refusal()
    assert stored(crashed) == before


@pytest.mark.parametrize("seen", [True, False])
def test_an_open_database_is_refused_even_where_processes_cannot_be_seen(dsh, crashed, monkeypatch, seen):
    if not seen:
        monkeypatch.setattr("dsh_resume.system.processes._PROCESSES", dsh.home / "none")
        monkeypatch.setattr("dsh_resume.sdk.sqlite.BUSY_SECONDS", 0.01)
    before = stored(crashed)
    with closing(sqlite3.connect(crashed.path)) as idle:
        idle.execute("SELECT 1 FROM checkpoints").fetchall()
        assert str(crashed.path) in dsh("repair").refusal()
        assert "may be open" in dsh("repair", "--dry-run").err
    assert stored(crashed) == before


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_a_transcript_that_cannot_be_written_leaves_the_thread_as_it_was(dsh, crashed):
    crashed.path.with_name("transcript.sqlite").write_text("not a database")
    before = stored(crashed)
    assert "transcript.sqlite" in dsh("repair").refusal()
    assert stored(crashed) == before


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_a_call_left_open_before_a_summary_does_not_move_the_cut(dsh):
    messages = [message("human", "Go."), calling("a"), message("human", "Again."), message("ai", "Done.")]
    event = {"cutoff_index": 2, "summary_message": message("human", "In short.")}
    thread = Thread.of(dsh.project).checkpoint({"messages": messages, "_summarization_event": event}, key=FUTURE)
    assert dsh.json("repair")["in_place"]
    assert thread.context_texts() == ["In short.", "Again.", "Done."]
    assert results(thread) == []


def test_a_thread_with_an_unreadable_row_is_written_anew(dsh):
    thread = Thread.of(dsh.project).chat("One.", "Two.", "Three.", "Four.")
    thread.sql("UPDATE writes SET value = x'c1' WHERE rowid = 2")
    before = stored(thread)
    outcome = dsh.json("repair")
    assert (outcome["changed"], outcome["in_place"], stored(thread)) == (True, False, before)
    assert "Three." in " ".join(Thread(thread.path, outcome["session_id"]).context_texts())
