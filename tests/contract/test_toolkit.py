"""Adapters that are built on the toolkit, driven through the real core."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import structs

from dsh_resume.autosave.hook import handle_event
from dsh_resume.sdk import SharedFile
from dsh_resume.sdk.hooks import OWN_FILE
from dsh_resume.sdk.plugin_hooks import PluginHooks
from tests.contract.conftest import ROOT
from tests.contract.rich import losses, rich_session
from tests.contract.rows import Rows
from tests.support.windows import IS_WINDOWS

QUILL = ROOT / "examples" / "dsh-quill"


def test_both_bases_pass_the_contract(site):
    site.register(quill="dsh_quill:Quill", rows="tests.contract.rows:Rows")
    suite = site.contract("-k", "quill or rows", path=(QUILL, ROOT))
    assert suite.returncode == 0, suite.stdout
    for name in ("quill", "rows"):
        assert f"test_an_expressed_action_reads_back_as_the_same_call[{name}] PASSED" in suite.stdout


class Agent:
    """Does to the database what the made-up agent would."""

    def __init__(self, dsh):
        self.dsh, self.database, self.count = dsh, dsh.home / ".rows/rows.db", 0
        Rows.contract_setup(dsh.home, dsh.project)

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.database)) as db, db:
            return db.execute(statement, parameters).fetchall()

    def say(self, chat, *texts):
        self.sql("INSERT OR IGNORE INTO chat VALUES (?, 'A chat', ?, NULL)", chat, str(self.dsh.project))
        for number, text in enumerate(texts):
            self.count += 1
            data = json.dumps({"role": ("user", "assistant")[number % 2], "content": text})
            time = f"2026-01-05T10:{self.count:02}:00Z"
            self.sql("INSERT INTO line VALUES (?, ?, ?, ?)", f"m{self.count}", chat, time, data)

    def undo(self, *texts):
        for text in texts:
            self.sql("DELETE FROM line WHERE data LIKE ?", f'%"{text}"%')

    def capture(self):
        return self.dsh.json("capture", "--adapter", "rows")

    def heads(self):
        return [
            [(head["adapter"], head["turns"]) for head in row["heads"]]
            for row in self.dsh.json("status")["conversations"]
        ]


@pytest.fixture
def agent(dsh, site):
    site.register(rows="tests.contract.rows:Rows")
    return Agent(dsh)


def test_an_undo_raises_no_alarm_and_leaves_one_head(agent):
    agent.say("c", "one", "1", "two", "2")
    agent.capture()
    agent.undo("two", "2")
    assert agent.heads() == [[("rows", 1)]]
    assert agent.capture()["notes"] == []
    agent.say("c", "another two", "a much longer answer", "three", "3")
    agent.capture()
    assert agent.heads() == [[("rows", 3)]]
    agent.sql("DELETE FROM line")
    assert agent.heads() == [[("rows", 3)]]


def test_a_session_that_was_emptied_and_used_again_keeps_its_old_head(agent):
    agent.say("c", "one", "1", "two", "2")
    agent.capture()
    agent.sql("DELETE FROM line")
    agent.say("c", "afresh", "yes")
    assert sorted(*agent.heads()) == [("rows", 1), ("rows", 2)]


def test_pruning_spares_the_only_copy_of_what_was_undone(agent, dsh):
    from dsh_resume.autosave.save import autosave
    from dsh_resume.ops.discovery import choose_session
    from dsh_resume.ops.runtime import Runtime

    def save():
        with Runtime() as runtime:
            return autosave(runtime, choose_session(runtime, "rows", "c"), "mid-turn").id

    dsh.configure("storage: {max_snapshots: 1}")
    agent.say("c", "one", "1")
    save()
    agent.say("c", "two", "2")
    undone = save()
    agent.undo("two", "2")
    agent.say("c", "a longer second prompt", "and a longer answer")
    save()
    agent.say("c", "three", "3")
    newest = save()
    assert dsh.json("gc")["pruned"] == 2
    assert {snapshot["id"] for snapshot in dsh.json("list")} == {undone, newest}


def test_a_round_trip_survives_stripped_keys_and_new_call_ids(agent, dsh):
    source = rich_session(dsh)
    copy = dsh.json("switch", "rows", "--session", source.id)["session_id"]
    agent.capture()
    agent.sql("""UPDATE line SET data = replace(replace(data, '"id":"', '"id":"x'), '_id":"', '_id":"x')""")
    assert agent.sql("""SELECT 1 FROM line WHERE data LIKE '%"tool_call_id":"x%'""")
    assert [row["session_id"] for row in dsh.json("tidy")] == [copy]
    agent.say(copy, "And then?", "This")
    ((head,),) = agent.heads()
    assert head[0] == "rows"
    back = dsh.json("switch", "cc", "--session", copy)
    assert "original-records" in {note["kind"] for note in back["notes"]}
    assert all(text in Path(back["path"]).read_text() for text in ("A private thought", "And then?"))


def test_a_pasted_notice_makes_no_origin(agent, dsh):
    dsh.json("switch", "rows", "--session", dsh.session("cc", "Hello", "Hi").id)
    ((data,),) = agent.sql("SELECT data FROM line ORDER BY rowid DESC LIMIT 1")
    agent.say("other", json.loads(data)["content"], "What is that?")
    captured = dsh.json("capture", "--session", "other")
    assert (captured["turns"], dsh.json("inspect", captured["id"])["origin"]) == (1, None)


def test_a_hook_names_its_session_by_id(agent, dsh):
    agent.say("c", "one", "1")
    agent.say("c2", "other", "2")
    handle_event("rows", b'{"trigger": "exit", "session_id": "c"}')
    assert [snapshot["session_id"] for snapshot in dsh.json("list")] == ["c"]


def test_only_the_sessions_own_rows_are_captured_and_they_come_back_exactly(agent, dsh):
    agent.say("c", "one", "1")
    agent.sql("INSERT INTO line VALUES ('odd', 'c', ' {} ', ?)", '{ "role": "user",  "content": "\\u00e9\\ud83d" }')
    agent.sql("INSERT INTO credential VALUES ('c', 'hunter2')")
    before, snapshot = agent.sql("SELECT * FROM line"), agent.capture()["id"]
    dsh.json("export", snapshot, "--format", "native", "-o", dsh.home / "out")
    (exported,) = [path for path in [dsh.home / "out", *(dsh.home / "out").rglob("*")] if path.is_file()]
    assert "hunter2" not in exported.read_text()
    assert dsh.json("capture", "--session", exported)["session_id"] == "c"
    agent.sql("DELETE FROM line")
    agent.sql("DELETE FROM chat")
    assert dsh.json("restore", snapshot, "--original")["written"]
    assert agent.sql("SELECT * FROM line") == before


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("absent", "Start Rows once"), ("locked", "Another program holds it"), ("schema", "no column `time`")],
)
def test_a_database_that_cannot_take_a_session_is_left_as_it_is(agent, dsh, monkeypatch, fault, expected):
    monkeypatch.setattr("dsh_resume.sdk.sqlite.BUSY_SECONDS", 0.01)
    snapshot = dsh.json("capture", "--session", dsh.session("cc", "Hello", "Hi").id)["id"]
    with closing(sqlite3.connect(agent.database, isolation_level=None)) as db:
        db.execute({"locked": "BEGIN IMMEDIATE", "schema": "ALTER TABLE line RENAME time TO at"}.get(fault, ""))
        if fault == "absent":
            db.close()
            agent.database.unlink()
        assert expected in dsh("restore", snapshot, "--adapter", "rows").refusal()
    assert not agent.database.exists() if fault == "absent" else agent.sql("SELECT * FROM chat") == []


@pytest.fixture
def quill(site, monkeypatch):
    """Installs the example, with some attributes replaced, and `changes` made to its targets."""
    monkeypatch.syspath_prepend(QUILL)
    from dsh_quill import Quill

    def install(changes=None, **attributes):
        def target(self, cwd, now):
            return structs.replace(Quill.target(self, cwd, now), **(changes or {}))

        monkeypatch.setattr(
            "dsh_quill.Changed", type("Changed", (Quill,), {"target": target, **attributes}), raising=False
        )

    install()
    site.register(quill="dsh_quill:Changed")
    return install


def test_the_example_loses_only_foreign_thinking(quill, dsh):
    restored = dsh.json("switch", "quill", "--session", rich_session(dsh).id)
    assert losses(restored) == {"reasoning-dropped"}
    assert '"name":"shell","input":{"cmd":"make test"' in Path(restored["path"]).read_text()


def test_a_result_over_the_agents_limit_is_clipped_and_reported(quill, dsh):
    from dsh_resume.convert.fit import clip_results
    from dsh_resume.ir import Node, Report, Text, ToolResult

    step = [Node("tool", (ToolResult("a", (Text("start " + "x" * 900), Text("end"))),))]
    (text,) = clip_results(step, 100, Report())[0].results[0].content
    assert (len(text.text), text.text[:6], text.text[-3:]) == (100, "start ", "end")
    assert clip_results(step, 910, Report()) == step
    quill({"result_length": 3})
    assert "result-clipped" in losses(dsh.json("switch", "quill", "--session", rich_session(dsh).id))


def test_another_generation_is_converted(quill, dsh):
    dsh.json("switch", "quill", "--session", dsh.session("cc", "Hello", "Hi").id)
    snapshot = dsh.json("capture", "--adapter", "quill")["id"]
    assert dsh.json("restore", snapshot)["grade"] == "native"
    quill({"generation": "2"})
    assert dsh.json("restore", snapshot)["grade"] == "translated"


@pytest.mark.posix("Windows does not tell who holds a lock")
def test_a_shared_file_may_be_there_and_outlives_remove(quill, dsh):
    from dsh_quill import Quill

    shared = dsh.home / ".quill/blobs/abc"

    def write(self, transcript, target):
        yield SharedFile(shared, [b"image"])
        yield from Quill.write(self, transcript, target)

    quill(write=write)
    session = dsh.session("cc", "Hello", "Hi").id
    for _ in range(2):
        assert dsh.json("switch", "quill", "--session", session)["written"]
    assert [row["removed"] for row in dsh.json("tidy", "--yes")] == [True, True]
    assert shared.read_bytes() == b"image"


def test_of_two_copies_that_end_alike_the_first_layout_counts(quill, dsh):
    quill(other_layouts=("{project}/{id}.old",))
    path = Path(dsh.json("switch", "quill", "--session", dsh.session("cc", "Hello", "Hi").id)["path"])
    old = path.with_suffix(".old")
    old.write_bytes(path.read_bytes())
    assert [row["path"] for row in dsh.json("sessions", "--adapter", "quill")] == [str(path)]
    with old.open("a") as file:
        file.write('{"type":"message","id":"z","role":"user","content":"Later","time":"2099-01-01T00:00:00Z"}\n')
    assert [row["path"] for row in dsh.json("sessions", "--adapter", "quill")] == [str(old)]


def test_further_hook_files_come_and_go_with_the_hooks(quill, dsh):
    script = dsh.home / ".quill/hooks/Done"

    class TwoFiles(PluginHooks):
        def own_files(self, command):
            return {script: f"#!/bin/sh\n# {OWN_FILE}\n"}

    def state(action):
        return dsh.json("hooks", action, "--adapter", "quill")[0]["state"]

    quill(hooks=lambda _: TwoFiles(dsh.home / ".quill/plugin.js", "\nrun(COMMAND)\n"))
    before = dsh.files()
    assert state("install") == "installed"
    assert IS_WINDOWS or script.stat().st_mode & 0o777 == 0o700
    script.unlink()
    assert [state(action) for action in ("status", "install", "uninstall")] == ["outdated", "installed", "absent"]
    assert dsh.files() == before
