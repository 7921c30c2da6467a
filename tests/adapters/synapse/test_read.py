import sqlite3
from contextlib import closing

import pytest

from dsh_resume.ir import Image, Read, Reasoning, Subagent, Usage, branch_of
from dsh_synapse import LangGraph
from tests.adapters.synapse.threads import Thread, calling, ext, message, result


@pytest.fixture
def thread(tmp_path):
    return Thread.of(tmp_path)


def test_a_longer_thread_extends_the_bytes_and_nodes_of_a_shorter(thread):
    thread.chat("one", "two").add(calling("a", "b"))
    before, nodes = thread.bytes(), list(thread.read().log)
    Thread(thread.path, "other").chat("not this one")
    assert thread.bytes() == before
    for task in ("b", "a"):  # Results are saved as they finish, and replayed by task.
        thread.write([result(task, "done")], task=task)
        assert thread.bytes().startswith(before)
        before = thread.bytes()
    thread.checkpoint().chat("three")
    assert thread.bytes().startswith(before)
    assert list(thread.read().log)[: len(nodes)] == nodes


def test_a_long_thread_goes_through_a_file(thread, monkeypatch):
    expected = thread.chat("one", "two").bytes()
    monkeypatch.setattr("dsh_resume.system.spool.IN_MEMORY", 200)
    assert thread.bytes() == expected


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ([message("ai", "edited", id="2")], ["one", "edited"]),
        ([message("remove", "", id="1")], ["two"]),
        ([message("remove", "", id="__remove_all__"), message("human", "new")], ["new"]),
        (ext(2, ["langgraph.types", "Overwrite", {"value": [message("human", "new")]}]), ["new"]),
        ({"__overwrite__": [message("human", "new")]}, ["new"]),
        ([["user", "pair"], {"role": "assistant", "content": "dict"}, "text"], ["one", "two", "pair", "dict", "text"]),
        (message("human", "alone", additional_kwargs={1: b"\xff"}), ["one", "two", "alone"]),
    ],
)
def test_writes_are_reduced_as_langgraph_does(thread, update, expected):
    thread.add(message("human", "one", id="1"), message("ai", "two", id="2")).write(update).checkpoint()
    assert thread.context_texts() == expected


def test_the_head_is_the_greatest_id_and_its_parents_may_have_any(thread):
    thread.checkpoint(key="5").write(["one"]).checkpoint(key="3").write(["two"]).checkpoint(key="7")
    thread.head = "5"
    thread.checkpoint({"messages": ["a fork"]}, key="6")
    assert thread.context_texts() == ["one", "two"]


def test_a_missing_checkpoint_is_a_loss_and_the_rest_is_read(thread):
    thread.chat("one", "two", "three").sql("DELETE FROM checkpoints WHERE checkpoint_id = 'c00'")
    assert thread.context_texts() == ["one", "three"]
    assert [(note.kind, note.level) for note in thread.read().head.notes] == [("checkpoint-missing", "loss")]


def test_a_turn_that_is_only_in_the_log_is_read(thread):
    with closing(sqlite3.connect(thread.path)) as held:
        held.execute("SELECT * FROM writes").fetchall()
        thread.chat("only in the log")
        assert b"only in the log" not in thread.path.read_bytes()
        assert thread.context_texts() == ["only in the log"]


def test_work_that_no_checkpoint_took_in_is_recovered(thread):
    thread.chat("go").add(calling("a", "b")).write([result("a", "finished")])
    assert [answer.call_id for node in thread.context() for answer in node.results] == ["a"]
    assert thread.read().head.meta["state"] == "crashed-in-tool"
    assert Thread(thread.path, "new").checkpoint({"__start__": {"messages": ["typed"]}}).context_texts() == ["typed"]


def test_an_error_is_history_but_not_context(thread):
    thread.chat("go").write("HTTP 400", "__error__")
    assert list(branch_of(thread.read()).history())[-1].error == "HTTP 400"
    assert thread.context_texts() == ["go"]


def test_a_summary_hides_the_messages_before_its_cutoff(thread):
    event = {"_summarization_event": {"cutoff_index": 2, "summary_message": message("human", "summary")}}
    thread.chat("one", "two", "three").write([message("ai", "four")]).checkpoint(event)
    thread.write(["five"]).checkpoint(event)
    assert thread.context_texts() == ["summary", "three", "four", "five"]
    assert len(thread.read().log) == 6


def test_content(thread):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    usage = {"input_tokens": 10, "output_tokens": 2, "input_token_details": {"cache_read": 3}}
    thread.add(
        message("human", [picture]),
        message("ai", "", additional_kwargs={"reasoning_content": "hm"}, usage_metadata=usage),
        calling("a", name="read_file", file_path="/src/a.py", offset=4),
        result("a", "no\n[Command failed with exit code 3]"),
    )
    prompt, thought, call, answer = thread.context()
    assert prompt.parts == (Image("image/png", "AAAA"),)
    assert (thought.parts, thought.usage) == ((Reasoning("hm", "openai"),), Usage(7, 2, 3))
    assert call.calls[0].action == Read("src/a.py", 5)
    assert (answer.results[0].is_error, answer.results[0].exit_code) == (True, 3)


def test_a_subagent_is_saved_beside_its_call(thread):
    thread.chat("go").add(calling("a", name="task")).write([result("a", "report")], task="x-1").checkpoint()
    Thread(thread.path, thread.name, "tools:x-1").chat("task", "report")
    assert thread.read().head.subagents == (Subagent("tools_x-1", "subgraphs/tools_x-1.jsonl", "a"),)
    assert thread.context_texts() == ["go"]


def test_only_spills_are_taken_from_the_workspace(thread, tmp_path):
    folder = tmp_path / "large_tool_results"
    folder.mkdir()
    (folder / "call_1").write_text("long")
    (tmp_path / "private").write_text("no")
    (folder / "link").symlink_to(tmp_path / "private")
    thread.chat("/large_tool_results/call_1. /large_tool_results/link /large_tool_results/../private")
    assert [stream.name for stream in thread.streams()][2:] == ["large_tool_results/call_1"]


def test_a_plain_graph_repeats_its_messages_and_each_is_read_once(tmp_path):
    thread = Thread(tmp_path / "app.db").checkpoint().write([["user", "one"]])
    messages = [message("human", "one", id="1"), message("ai", "two", id="2")]
    thread.checkpoint({"messages": messages[:1]}).write(messages[1:]).checkpoint({"messages": messages})
    assert [node.text for node in thread.read(LangGraph).log] == ["one", "two"]
