"""Cline's document reads whole or damaged, and a restore writes the files that it needs."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_cline import Cline
from dsh_resume.contract.bench import in_memory
from dsh_resume.contract.samples import IMAGE
from dsh_resume.ir import Read, Run, Text, Usage, Write, branch_of, text_of
from dsh_resume.sdk import Setup, Source, read_session
from tests.support.shared import SHARED, needs_shared
from tests.support.work import CcSession

ID = "1767607200000_abcde"


def message(key, role, *content, **fields):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    return {"id": key, "role": role, "content": blocks, "ts": 1767607200000, **fields}


def user(key, text, *more, mode="act"):
    return message(key, "user", f'<user_input mode="{mode}">{text}</user_input>', *more)


def use(key, name, **arguments):
    return {"type": "tool_use", "id": key, "name": name, "input": arguments}


def result(key, name, content):
    return {"type": "tool_result", "tool_use_id": key, "name": name, "content": content}


TALK = [user("u1", "One"), message("a1", "assistant", "1"), user("u2", "Two"), message("a2", "assistant", "2")]
SUMMARY = message("", "user", "In short", metadata={"kind": "compaction_summary"})


def document(*messages, updated="2026-01-05T10:00:00.000Z"):
    header = {"version": 1, "updated_at": updated, "agent": "lead", "sessionId": ID}
    return json.dumps(header | {"messages": messages or TALK, "system_prompt": 'A "role".'}, indent=2).encode()


def read(data, compaction=None):
    side = {} if compaction is None else {f"{ID}.compaction.json": json.dumps(compaction).encode()}
    return read_session(Cline(Setup(Path())), in_memory({f"{ID}.messages.json": data, **side}))


def said(session):
    return [text_of(node.parts) for node in branch_of(session).context()]


def kinds(session):
    return {note.kind for note in session.head.notes}


def session_file(dsh, *messages, **fields):
    path = dsh.home / f".cline/data/sessions/{ID}/{ID}.messages.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(document(*messages))
    manifest = {"session_id": ID, "cwd": str(dsh.project), "status": "completed", "messages_path": str(path)}
    path.with_name(f"{ID}.json").write_text(json.dumps(manifest | fields))
    return path


@pytest.mark.parametrize(
    "data",
    [
        document(),
        b"\xef\xbb\xbf" + document().replace(b"\n", b"\r\n"),
        json.dumps(json.loads(document())).encode(),
        json.dumps(json.loads(document()), indent="\t", sort_keys=True).encode(),
    ],
    ids=["as Cline writes it", "Windows", "one line", "sorted"],
)
def test_a_document_reads_in_any_layout(data, tmp_path):
    (tmp_path / "copy").write_bytes(data)
    assert Cline(Setup(tmp_path)).recognise(tmp_path / "copy", None)
    session = read(data)
    assert (said(session), kinds(session), session.head.session_id) == (["One", "1", "Two", "2"], set(), ID)


def test_a_cut_document_gives_its_whole_messages_and_a_loss():
    data, whole = document(), said(read(document()))
    for length in range(data.index(b"\n  ]") + 3):
        session = read(data[:length])
        assert said(session) == whole[: data[:length].count(b"\n    }")]
        assert "document-cut" in kinds(session)


def test_a_damaged_message_costs_only_itself_and_is_named_by_its_line():
    data = document().replace(b'"id": "a1",', b'"id": "a1" \xff]')
    session = read(data)
    assert said(session) == ["One", "Two", "2"]
    assert [note.data["line"] for note in session.head.notes] == [data[: data.index(b'"a1"')].count(b"\n")]


def test_a_compaction_counts_only_the_messages_that_are_sent():
    error = message("e", "assistant", "Refused", metadata={"displayOnly": True, "displayRole": "error"})
    data = document(*TALK[:2], error, *TALK[2:], user("u3", "Three"))
    compaction = {"source_message_count": 4, "source_last_message_key": "id:a2", "messages": [SUMMARY, *TALK[2:]]}
    session = read(data, compaction)
    assert (said(session), branch_of(session).turns) == (["In short", "Two", "2", "Three"], 3)
    assert [node.error for node in session.log if node.error] == ["Refused"]
    other = compaction | {"messages": [SUMMARY, message("new", "assistant", "Shortened")]}
    assert said(read(data, other)) == ["In short", "Shortened", "Three"]


@pytest.mark.parametrize(
    "change", [{"source_last_message_key": "id:gone"}, {"source_message_count": 9}, {"messages": [7]}, {"messages": 7}]
)
def test_a_compaction_that_does_not_fit_hides_nothing(change):
    compaction = {"source_message_count": 2, "source_last_message_key": "id:a1", "messages": [SUMMARY]}
    session = read(document(), compaction | change)
    assert (said(session), kinds(session)) == (["One", "1", "Two", "2"], {"compaction-ignored"})


def test_a_prompt_is_told_from_what_was_added_to_it():
    file = {"type": "file", "path": "/a", "content": "Cents"}
    prompt = user("u", "<mode_notice>Switched.</mode_notice>\nPlan it", file, mode="plan")
    hook = message("h", "user", "Due Friday", metadata={"userRunSpan": 0, "displayRole": "system"})
    first, second = read(document(prompt, hook)).log
    assert (first.text, "Cents" in text_of(first.parts), first.working_context[0].kind) == (
        "Plan it",
        True,
        "plan-mode",
    )
    assert (second.role, second.text) == ("context", "Due Friday")


def test_outcomes_become_text_and_a_list_becomes_several_calls():
    calls = [
        use("a", "run_commands", commands=["ls", "false"]),
        use("b", "editor", path="a", new_text="x"),
        use("c", "read_files", files=[{"path": "a.png", "start_line": None}]),
        use("d", "editor", path="a", new_text="x", insert_line=3),
    ]
    failed = {"query": "false", "result": "", "error": "Command exited with code 1", "success": False}
    picture = [{"type": "image", "data": IMAGE.data, "mediaType": IMAGE.media_type}]
    results = [
        result("a", "run_commands", [{"query": "ls", "result": "a\n", "success": True}, failed]),
        result("b", "editor", json.dumps({"query": "edit:a", "result": "Made", "success": True})),
        result("c", "read_files", [{"query": "a.png", "result": picture, "success": True}]),
        result("d", "editor", [{"query": "a", "result": "", "success": True, "future": "Kept"}]),
    ]
    tokens = {"inputTokens": 100, "cacheReadTokens": 70, "outputTokens": 5}
    response = message("m", "assistant", *calls, metrics=tokens)
    _, asked, *answers = read(document(TALK[0], response, message("r", "user", *results))).log
    ran, made, seen, future = (node.results[0] for node in answers)
    assert [call.action for call in asked.calls] == [None, Write("a", "x"), Read("a.png", image=True), None]
    assert [(each.call.action, each.exit_code) for each in ran.nested] == [(Run("ls"), None), (Run("false"), 1)]
    assert (made.content, seen.content, asked.usage) == ((Text("Made"),), (IMAGE,), Usage(30, 5, 70))
    assert "Kept" in text_of(future.content)


@needs_shared
def test_the_recorded_sample_has_no_unknown_record():
    adapter, (path,) = Cline(Setup(Path())), SHARED.glob("agents/cline/samples/*/*.messages.json")
    session = read_session(adapter, adapter.collect(Source.of_file(path)))
    assert (session.head.notes, branch_of(session).turns, "SIDE-ANSWER" in said(session)[0]) == ((), 4, True)


def test_a_subagent_is_captured_with_its_parent_and_no_setting_is(dsh):
    path = session_file(dsh, metadata={"title": "Survey"})
    path.with_name("agent_1.messages.json").write_bytes(document().replace(b'"lead"', b'"subagent"'))
    path.with_name("secrets.json").write_text("{}")
    assert [(session["session_id"], session["title"]) for session in dsh.json("sessions")] == [(ID, "Survey")]
    dsh.json("export", dsh.json("capture")["id"], "--format", "native", "-o", dsh.home / "out")
    assert {file.name for file in (dsh.home / "out").iterdir()} == {path.name, f"{ID}.json", "agent_1.messages.json"}


@pytest.mark.parametrize(("model", "tool"), [("gpt-5", "apply_patch"), ("claude", "editor")])
def test_the_configured_model_decides_the_tool_and_a_long_result_is_a_loss(dsh, model, tool):
    settings = {"lastUsedProvider": "acme", "providers": {"acme": {"settings": {"model": model, "apiKey": "hush"}}}}
    (dsh.home / ".cline/data/settings").mkdir(parents=True)
    (dsh.home / ".cline/data/settings/providers.json").write_text(json.dumps(settings))
    source = CcSession(dsh)
    source.user("<user_input>Write it</user_input>")
    source.call("Write", {"file_path": str(dsh.project / "a"), "content": "x\n"}, "long " * 2000)
    restored = dsh.json("switch", "cline", "--session", source.path)
    path = Path(restored["path"])
    prompt, response, answer, _ = read(path.read_bytes()).log
    assert (prompt.text, response.calls[0].name) == ("<user_input>Write it</user_input>", tool)
    assert len(text_of(answer.results[0].content)) <= 8000
    assert "loss" in [note["level"] for note in restored["notes"]]
    manifest = path.with_name(f"{restored['session_id']}.json").read_text()
    assert (json.loads(manifest)["model"], "hush" in manifest) == (model, False)


def test_a_manifest_is_put_back_with_the_paths_of_this_machine(dsh):
    path = session_file(dsh, messages_path="/home/other/.profile", compaction_path="/home/other/.bashrc")
    assert "manifest-wrong" in dsh("doctor", "--json").out
    snapshot = dsh.json("capture")["id"]
    shutil.rmtree(path.parent)
    dsh.json("restore", snapshot, "--original")
    assert "/home/other" not in path.with_name(f"{ID}.json").read_text()
    assert "manifest-wrong" not in dsh("doctor", "--json").out


def test_a_damaged_document_is_a_problem_that_repair_mends(dsh):
    path = session_file(dsh)
    path.write_bytes(document()[:-60])
    assert "document-invalid" in dsh("doctor", "--json").out
    mended = dsh.json("repair", "--session", ID)
    assert "Two" in json.dumps(json.loads(Path(mended["path"]).read_bytes()))


def test_an_overwritten_conversation_outlives_pruning_and_is_still_listed(dsh):
    dsh.configure("storage: {max_snapshots: 1}")
    saved = []
    for messages in (TALK[:2], TALK, [user("n1", "Anew"), message("n2", "assistant", "Yes")]):
        session_file(dsh, *messages)
        saved.append(dsh.autosave("cline", ID))
    assert dsh.json("gc")["pruned"] == 1
    assert sum(len(row["heads"]) for row in dsh.json("status")["conversations"]) == 2
    path = Path(dsh.json("restore", saved[1], "--adapter", "cline")["path"])
    assert said(read(path.read_bytes()))[:-1] == ["One", "1", "Two", "2"]


def test_a_capture_in_the_middle_of_a_write_does_not_hide_the_last_turn(dsh):
    path = session_file(dsh)
    path.write_bytes(document()[: document().index(b"Two")])
    dsh.autosave("cline", ID)
    path.write_bytes(document())
    assert [(row["turns"], len(row["heads"])) for row in dsh.json("status")["conversations"]] == [(2, 1)]


def test_tidy_removes_only_its_own_row_from_the_index(dsh):
    copy = dsh.json("switch", "cline", "--session", dsh.session("pi").path)["session_id"]
    (dsh.home / ".cline/data/db").mkdir()
    with closing(sqlite3.connect(dsh.home / ".cline/data/db/sessions.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE sessions (session_id)")
        db.execute("INSERT INTO sessions VALUES (?), (?)", [copy, ID])
        dsh.json("tidy", "--yes")
        assert db.execute("SELECT * FROM sessions").fetchall() == [(ID,)]
    assert list((dsh.home / ".cline/data/sessions").iterdir()) == []


def test_a_session_is_live_while_the_process_that_began_it_runs(dsh):
    for status, is_live in {"idle": True, "completed": False}.items():
        session_file(dsh, status=status, pid=os.getpid(), started_at=datetime.now(UTC).isoformat())
        assert [session["live"] for session in dsh.json("sessions")] == [is_live]


def test_a_hook_waits_for_a_whole_document_that_is_as_new_as_its_event(dsh):
    payload = {"hookName": "agent_end", "timestamp": "2026-01-05T10:00:01Z", "sessionContext": {"rootSessionId": ID}}
    event, path = Cline(Setup(dsh.home)).hooks().event(json.dumps(payload).encode()), session_file(dsh)
    newer = document(updated="2026-01-05T10:00:02Z")
    for data, is_written in {document(): False, newer[:300]: False, newer: True}.items():
        path.write_bytes(data)
        assert (event.trigger, event.is_written(Source.of_file(path))) == ("turn-end", is_written)
