"""Finding, refusing and writing, through the command line."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from msgspec import msgpack

from dsh_resume.ir import text_of
from dsh_resume.sdk import Setup
from dsh_synapse import LangGraph, Synapse, locate
from tests.adapters.synapse.threads import Thread, calling, message, result

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def sql(path, *statements):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


def capture(dsh, thread):
    return dsh.json("capture", "--session", f"{thread.path}#{thread.name}")


def restored(dsh, thread, *options):
    outcome = dsh.json("restore", capture(dsh, thread)["id"], *options)
    return Thread(dsh.home / outcome["path"], outcome["session_id"])


def test_the_catalog_leads_to_other_projects_and_a_broken_one_hides_none(dsh):
    broken, other = Thread.of(dsh.home / "a").chat("lost"), Thread.of(dsh.home / "b", "far").chat("hello")
    broken.path.write_text("not a database")
    rows = f"INSERT INTO projects VALUES ('{dsh.home / 'a'}'), ('{dsh.home / 'b'}'), ('{dsh.home / 'gone'}')"
    sql(dsh.home / ".synapse/catalog.sqlite", "CREATE TABLE projects (workspace_path)", rows)
    outcome = dsh("sessions", "--all")
    assert other.name in outcome.out
    assert "not a database" in outcome.err
    assert other.name not in dsh("sessions").out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", '\ufeffexport CHECKPOINT_PATH="~/all.db" # moved\r\n'),
        (".synapse/settings.json", '{"checkpoint_path": "~/all.db"}'),
    ],
)
def test_a_shared_database_gives_a_project_only_its_threads(dsh, name, text):
    for key in ("mine", "theirs"):
        Thread(dsh.home / "all.db", key).chat("hello")
    row = "INSERT INTO sessions VALUES ('mine', 'Named', NULL)"
    sql(dsh.project / ".synapse/sessions.sqlite", "CREATE TABLE sessions (thread_id, title, model)", row)
    (dsh.project / name).write_bytes(text.encode())
    outcome = dsh.json("capture")
    assert (outcome["session_id"], outcome["title"]) == ("mine", "Named")
    assert "theirs" not in dsh("sessions").out


def test_the_window_is_that_of_the_chosen_model(tmp_path):
    layers = {
        tmp_path: {"default": "a", "models": {"a": {"context_window": 1}, "b": {"model": "anthropic:x"}}},
        tmp_path / "project": {"default": "b", "models": {"b": {"max_input_tokens": "64000"}}},
    }
    for folder, layer in layers.items():
        (folder / ".synapse").mkdir(parents=True)
        (folder / ".synapse/models.json").write_text(json.dumps(layer))
    target = Synapse(Setup(tmp_path)).target(tmp_path / "project", datetime.now(UTC))
    assert (target.window, target.signer) == (64000, "anthropic")


def test_a_file_with_several_threads_is_ambiguous(dsh):
    path = dsh.home / "app.db"
    Thread(path, "first").chat("hello")
    assert dsh.json("capture", "--session", path)["adapter"] == "langgraph"
    Thread(path, "second").chat("hello")
    outcome = dsh("capture", "--session", path)
    assert outcome.code
    assert "app.db#first" in outcome.err
    assert "app.db#second" in outcome.err
    assert "no thread `third`" in dsh("capture", "--session", f"{path}#third").refusal()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda thread: thread.checkpoint(kind="pickle"), "`pickle`"),
        (lambda thread: thread.write("x", kind="pickle").checkpoint(), "`pickle`"),
        (lambda thread: thread.checkpoint(v=5), "format 5"),
        (lambda thread: thread.checkpoint({"messages": msgpack.Ext(8, b"\x90")}), "ext type 8"),
        (lambda thread: thread.path.write_bytes(thread.path.read_bytes()[:100] + b"\xff" * 9000), "malformed"),
        (lambda thread: thread.sql("DROP TABLE checkpoints"), "is not a session"),
    ],
)
def test_what_cannot_be_read_is_refused(dsh, spoil, cause):
    thread = Thread.of(dsh.project).chat("one", "two")
    spoil(thread)
    assert cause in dsh("switch", "pi", "--session", f"{thread.path}#{thread.name}").refusal()


def test_a_locked_database_is_refused_and_gets_no_half_thread(dsh, monkeypatch):
    thread = Thread.of(dsh.project).chat("one", "two")
    snapshot = capture(dsh, thread)["id"]
    monkeypatch.setattr("dsh_resume.sdk.sqlite.BUSY_SECONDS", 0.01)
    thread.sql("PRAGMA journal_mode=DELETE")
    with closing(sqlite3.connect(thread.path)) as held:
        held.execute("BEGIN EXCLUSIVE")
        assert "locked" in dsh("capture").refusal()
        assert "locked" in dsh("restore", snapshot).refusal()
    assert sql(thread.path.with_name("sessions.sqlite"), "SELECT name FROM sqlite_master") == []


def test_a_written_thread_is_listed_shown_and_keeps_its_origin_after_a_turn(dsh):
    source = Thread.of(dsh.project).chat("Session one").add(calling("a", command="ls"), result("a", "x"))
    thread = restored(dsh, source)
    [(title,)] = sql(thread.path.with_name("sessions.sqlite"), "SELECT title FROM sessions")
    assert title == "Restored: Session one"
    transcript = thread.path.with_name("transcript.sqlite")
    assert sql(transcript, "SELECT kind, turn_seq FROM transcript_events") == [("user", 1), ("tools", 1), ("user", 2)]
    assert sql(transcript, "SELECT source_checkpoint_id FROM transcript_meta") == [(thread.head,)]
    assert thread.chat("later").context_texts() == ["Session one", "later"]
    assert thread.read().head.origin.session_id == source.name


def test_a_compaction_and_the_plan_are_written_as_synapse_stores_them(dsh):
    todos = [{"content": "Fix", "status": "pending"}]
    source = Thread.of(dsh.project).chat("one").add(calling("a", name="write_todos", todos=todos), result("a", "ok"))
    event = {"cutoff_index": 3, "summary_message": message("human", "summary")}
    source.write(["two"]).checkpoint({"_summarization_event": event})
    thread = restored(dsh, source)
    channels = thread.channels()
    assert (channels["todos"], channels["_summarization_event"]["cutoff_index"]) == (todos, 3)
    assert thread.context_texts() == ["summary", "two"]


def test_an_image_in_a_result_is_sent_in_a_user_message_once(dsh):
    picture = [{"type": "image", "base64": PNG, "mime_type": "image/png"}]
    source = Thread.of(dsh.project).chat("look").add(calling("a"), result("a", picture))
    _, _, answer, shown, _ = restored(dsh, restored(dsh, source)).channels()["messages"]
    assert isinstance(answer["content"], str)
    assert (shown["type"], shown["content"][1]["image_url"]["url"]) == ("human", f"data:image/png;base64,{PNG}")


def test_a_spill_outlives_its_source(dsh):
    old = dsh.home / "old"
    source = Thread.of(old).chat("go").add(calling("a"), result("a", "Saved at /large_tool_results/a"))
    (old / "large_tool_results").mkdir()
    (old / "large_tool_results/a").write_text("all of it")
    snapshot = capture(dsh, source)["id"]
    shutil.rmtree(old)
    thread = Thread.of(dsh.project, dsh.json("restore", snapshot, "--cwd", dsh.project)["session_id"])
    virtual = thread.channels()["messages"][2]["content"].removeprefix("Saved at /")
    assert (dsh.project / virtual).read_text() == "all of it"
    [answer] = [answer for node in thread.context() for answer in node.results]
    assert (answer.spill.stream, text_of(answer.content)) == (virtual, f"Saved at {dsh.project / virtual}")


def test_langgraph_needs_a_database_and_a_folder_and_has_no_command(dsh):
    source = Thread(dsh.home / "app.db").chat("one", "two")
    snapshot = capture(dsh, source)["id"]
    assert "--cwd" in dsh("restore", snapshot).refusal()
    assert "adapters.langgraph.database" in dsh("restore", snapshot, "--cwd", ".").refusal()
    dsh.configure("adapters: {langgraph: {database: ~/app.db}}")
    outcome = dsh("restore", snapshot, "--cwd", ".", "--launch")
    assert "no command" in outcome.err
    assert Thread(source.path, outcome.out.split()[-1]).context_texts(LangGraph) == ["one", "two"]


def test_an_id_is_looked_up_without_reading_other_threads(dsh):
    for key in ("ab", "ab_1", "abc", "é1"):
        Thread.of(dsh.project, key).chat(key)
    Thread.of(dsh.project, "zz").checkpoint(kind="pickle")
    adapter = Synapse(Setup(dsh.home, cwd=dsh.project))
    assert [source.thread for source in adapter.locate_id("ab")] == ["ab", "ab_1", "abc"]
    assert not list(adapter.locate_id("\udcff"))
    for prefix, expected in {"ab": "ab", "ab_": "ab_1", "é": "é1"}.items():
        assert dsh.json("capture", "--session", prefix)["session_id"] == expected
    assert "pickle" not in dsh("capture", "--session", "none").refusal()


def compacted(project):
    event = {
        "cutoff_index": 2,
        "summary_message": message(
            "human", "See /conversation_history/t1.md.", additional_kwargs={"lc_source": "summarization"}
        ),
    }
    thread = Thread.of(project).chat("one", "There is /conversation_history/other.md")
    thread.write(["two"]).checkpoint({"_summarization_event": event}, **locate.SYNAPSE_METADATA)
    (project / "conversation_history").mkdir()
    for name in ("t1", "other"):
        (project / f"conversation_history/{name}.md").write_text(f"hidden in {name}")
    return thread


def test_the_history_that_a_summary_names_outlives_its_source_and_replaces_nothing(dsh):
    snapshot = capture(dsh, compacted(dsh.home / "old"))["id"]
    shutil.rmtree(dsh.home / "old")
    dsh.json("restore", snapshot, "--cwd", dsh.project)
    [path] = (dsh.project / "conversation_history").iterdir()
    assert (path.name, path.read_text()) == ("t1.md", "hidden in t1")
    path.write_text("edited")
    dsh.json("restore", snapshot, "--cwd", dsh.project)
    assert path.read_text() == "edited"


def test_an_exported_thread_is_captured_again(dsh):
    thread, out = compacted(dsh.project), dsh.home / "out"
    Thread.of(dsh.project, "t1", "tools:a").chat("sub")
    first = capture(dsh, thread)
    dsh.json("export", first["id"], "--format", "native", "-o", out)
    again = dsh.json("capture", "--session", out / "thread.jsonl")
    assert (again["id"], again["unchanged"]) == (first["id"], True)
    alone = dsh.json("capture", "--session", shutil.copy(out / "thread.jsonl", dsh.home / "renamed"))
    assert (alone["adapter"], alone["messages"]) == ("synapse", first["messages"])


def test_a_mistaken_database_gets_no_tables(dsh):
    source, other = Thread(dsh.home / "app.db").chat("one", "two"), dsh.home / "shop.db"
    snapshot = capture(dsh, source)["id"]
    sql(other, "CREATE TABLE orders (item)")
    dsh.configure("adapters: {langgraph: {database: $HOME/shop.db}}")
    assert "without LangGraph's tables" in dsh("restore", snapshot, "--cwd", ".").refusal()
    assert sql(other, "SELECT name FROM sqlite_master") == [("orders",)]
    assert "no thread" in dsh("capture", "--session", f"{source.path}#\udcff").refusal()
