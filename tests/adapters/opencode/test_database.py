"""One database holds all sessions, both generations and the user's credentials."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_opencode import OpenCode
from dsh_resume.autosave import hook
from dsh_resume.sdk import Setup, sqlite
from tests.adapters.opencode.helpers import ID, START, Database, assistant, response, text, tool, user

NOW = datetime(2026, 1, 5, tzinfo=UTC)
CHAT = user(text("Why?")), assistant(text("Because."))
SECOND_CHAT = ("user", {"text": "Why?"}), response(text("For a new reason."))


def restore_into(dsh, *flags, adapter="opencode"):
    dsh.session("cc")
    return dsh("restore", dsh.json("capture", "--adapter", "cc")["id"], "--adapter", adapter, *flags)


def restored(dsh, **options):
    return json.loads(restore_into(dsh, "--json", **options).out)


def exported(dsh, snapshot):
    dsh.json("export", snapshot, "--format", "native", "-o", dsh.project / "out")
    files = [file for file in (dsh.project / "out").rglob("*") if file.is_file()] or [dsh.project / "out"]
    return "".join(file.read_text() for file in files)


def test_a_snapshot_has_no_credentials_and_no_other_session(dsh):
    db = Database(dsh, "1")
    error = {"name": "APIError", "data": {"message": "Refused", "responseHeaders": {"set-cookie": "HIDDEN"}}}
    db.first(CHAT[0], assistant({"type": "retry", "error": error}, error=error))
    db.first(user(text("HIDDEN")), session_id="ses_other")
    db.sql("CREATE TABLE session_share AS SELECT ? AS session_id, 'HIDDEN' AS secret", ID)
    content = exported(dsh, dsh.json("capture", "--session", ID)["id"])
    assert ("Refused" in content, "HIDDEN" in content) == (True, False)


def test_an_agent_that_never_ran_is_named(dsh):
    assert "Start OpenCode once" in restore_into(dsh).refusal()
    assert not (dsh.home / ".local").exists()


@pytest.mark.parametrize("change", ["ALTER TABLE session RENAME TO chats", "ALTER TABLE part DROP COLUMN time_created"])
def test_an_unknown_schema_is_refused_and_nothing_is_written(dsh, change):
    db = Database(dsh, "1")
    db.sql(change)
    before = db.dump()
    assert "is of a version of OpenCode that is not known" in restore_into(dsh).refusal()
    assert db.dump() == before


def test_a_locked_database_is_refused_and_nothing_is_written(dsh, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0)
    db = Database(dsh, "1")
    before = db.dump()
    with closing(sqlite3.connect(db.path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert "Another program holds it" in restore_into(dsh).refusal()
    assert db.dump() == before


@pytest.mark.parametrize(("printed", "table"), [("1.19.5", "session"), ("opencode v2.2.5", "session_v2")])
def test_the_installed_version_decides_among_both_formats(dsh, printed, table):
    db = Database(dsh, "1", "2")
    dsh.program("opencode", f"echo {printed}")
    session_id = restored(dsh)["session_id"]
    assert db.sql(f"SELECT id FROM {table}") == [(session_id,)]


@pytest.mark.parametrize(("lead", "answer", "action"), [(0, "For a new reason.", "open"), (9, "Because.", "convert")])
def test_of_two_copies_the_newer_counts_and_goes_on_where_the_program_finds_it(dsh, lead, answer, action):
    db = Database(dsh, "1", "2")
    db.first(*CHAT, time_updated=START + lead)
    db.second(*SECOND_CHAT)
    resumed = dsh.json("resume")
    assert (resumed["action"], db.sent(resumed["session_id"])[1]) == (action, ("assistant", answer))
    assert db.sql("SELECT 1 FROM session_v2 WHERE id = ?", resumed["session_id"])


def test_a_session_of_the_other_version_is_not_put_back_where_nothing_opens_it(dsh):
    db = Database(dsh, "1", "2")
    db.first(*CHAT)
    snapshot = dsh.json("capture")["id"]
    assert "does not open" in dsh("restore", snapshot, "--original").refusal()
    for table in ("part", "message", "session"):
        db.sql(f"DELETE FROM {table}")
    assert "version 2 is in use" in dsh("restore", snapshot, "--original").refusal()
    assert dsh.json("resume")["action"] == "convert"


def test_a_killed_turn_is_put_back_without_being_due_to_run(dsh):
    db = Database(dsh, "2")
    db.second(SECOND_CHAT[0], response(text("Bec"), time={}, finish=None), time_suspended=START)
    snapshot = dsh.json("capture")["id"]
    db.sql("DELETE FROM session_v2")
    db.sql("DELETE FROM session_message")
    dsh.json("restore", snapshot, "--original")
    assert db.sql("SELECT time_suspended, seq FROM session_v2 JOIN event_sequence ON id = aggregate_id") == [(None, 2)]
    assert "interrupted" in dsh("doctor").out


def test_subagents_and_long_outputs_are_saved_and_put_back(dsh):
    db = Database(dsh, "1")
    output = db.path.with_name("tool-output") / "tool_1"
    output.parent.mkdir()
    output.write_text("All of it.")
    db.first(CHAT[0], assistant(tool("a", output=f"Full output saved to: {output}\n", metadata={"sessionId": "ses_c"})))
    db.first(*CHAT, session_id="ses_c", parent_id=ID)
    assert [each["session_id"] for each in dsh.json("sessions")] == [ID]
    snapshot, before = dsh.json("capture")["id"], db.dump()
    assert [(each.id, each.call_id) for each in db.read().head.subagents] == [("ses_c", "call_a")]
    output.unlink()
    for table in ("part", "message", "session"):
        db.sql(f"DELETE FROM {table}")

    dsh.json("restore", snapshot, "--original")
    moved = dsh.json("restore", snapshot, "--adapter", "pi")

    assert (db.dump(), output.read_text()) == (before, "All of it.")
    (copy,) = dsh.data.rglob("tool_1")
    assert str(copy) in Path(moved["path"]).read_text()


def test_its_own_session_keeps_model_and_signatures_but_no_permission_and_no_pending_task(dsh):
    db = Database(dsh, "1")
    thinking = {"type": "reasoning", "text": "Hm", "metadata": {"anthropic": {"signature": "SIGNED"}}}
    task = user({"type": "subtask", "prompt": "Review it."})
    db.first(user(text("Why?"), tools={"bash": True}), assistant(thinking, text("So."), tokens={"input": 987654}), task)
    dsh.json("capture")
    session_id = dsh.json("restore", "latest", "--adapter", "opencode")["session_id"]
    messages, parts = (
        str(db.sql(f"SELECT data FROM {table} WHERE session_id = ?", session_id)) for table in ("message", "part")
    )
    assert [word for word in ("SIGNED", "Review it.", "subtask", "bash", "987654") if word in messages + parts] == [
        "SIGNED",
        "Review it.",
    ]
    assert db.read(session_id).head.meta["model"] == "acme/m1"


CONFIG = '{\n  // Mine\n  "model": "acme/big/one",\n'
CONFIG += '  "provider": {"acme": {"models": {"big/one": {"limit": {"context": 9000}}}}},\n}'


@pytest.mark.parametrize(
    ("files", "model", "window"),
    [
        ({".config/opencode/opencode.jsonc": CONFIG}, "acme/big/one", 9000),
        ({".config/opencode/opencode.json": "\ufeff" + CONFIG.replace("\n", "\r\n")}, "acme/big/one", 9000),
        ({".config/opencode/opencode.json": CONFIG, "my project/opencode.json": '{"model": "b/c"}'}, "b/c", None),
        (
            {
                ".config/opencode/opencode.json": "{broken",
                ".local/state/opencode/model.json": '{"recent": [{"providerID": "b", "modelID": "c"}]}',
                ".cache/opencode/models.json": '{"b": {"models": {"c": {"limit": {"context": 9, "input": 7}}}}}',
            },
            "b/c",
            7,
        ),
        ({}, None, None),
    ],
)
def test_the_model_and_its_window_are_the_users(dsh, files, model, window):
    Database(dsh, "1")
    for name, content in files.items():
        (dsh.home / name).parent.mkdir(parents=True, exist_ok=True)
        (dsh.home / name).write_bytes(content.encode())
    target = OpenCode(Setup(dsh.home)).target(dsh.project, NOW)
    assert (target.signer, target.window) == (model, window)


def test_kilo_has_its_own_place_and_variables(dsh, monkeypatch):
    db = Database(dsh, "1", name="kilo")
    db.path = db.path.rename(db.path.with_name("other.db"))
    monkeypatch.setenv("KILO_DB", "other.db")
    monkeypatch.setenv("KILO_CONFIG_CONTENT", '{"model": "b/c"}')
    session = restored(dsh, adapter="kilo")
    assert session["argv"] == ["kilo", "--session", session["session_id"]]
    last = json.loads(db.sql("SELECT data FROM message")[-1][0])
    assert (last["agent"], last["model"]) == ("code", {"providerID": "b", "modelID": "c"})


@pytest.mark.parametrize(
    ("last", "state"),
    [
        (assistant(text("So.")), "healthy"),
        (assistant(tool("typed"), finish=None), "healthy"),
        (assistant(tool("a", "error", error="Aborted"), error={"name": "MessageAbortedError"}), "healthy"),
        (assistant(text("Bec"), time={}, finish=None), "interrupted"),
        (assistant(tool("a"), finish="tool-calls"), "interrupted"),
        (assistant(error={"name": "APIError"}), "failed"),
    ],
)
def test_doctor_tells_how_the_turn_ended(dsh, last, state):
    Database(dsh, "1").first(CHAT[0], last)
    (session,) = json.loads(dsh("doctor", "--json").out)["sessions"]
    assert session["state"] == state


def test_a_marker_changes_with_a_part_and_not_with_another_session(dsh):
    db = Database(dsh, "1")
    db.first(*CHAT)

    def marker():
        return OpenCode(Setup(dsh.home)).locate_id(ID)[0].marker

    before = marker()
    db.first(*CHAT, session_id="ses_other")
    assert marker() == before
    db.sql("UPDATE part SET time_updated = time_updated + 1 WHERE message_id = 'msg_1'")
    assert marker() != before


def test_a_damaged_part_is_not_written_back(dsh):
    db = Database(dsh, "2")
    db.second(SECOND_CHAT[0], response(text("So."), {"type": "tool"}, {"type": 7}))
    dsh.json("capture")
    session = dsh.json("restore", "latest", "--adapter", "opencode")
    assert db.sent(session["session_id"])[1] == ("assistant", "So.")
    assert [note["count"] for note in session["notes"] if note["level"] == "loss"] == [2]


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [("global", None, ("global", "own")), ("gone", None, ("global", None)), ("gone", "shop", ("shop", None))],
)
def test_a_session_comes_back_into_a_project_that_exists(dsh, own, other, expected):
    db = Database(dsh, "1")
    db.first(*CHAT, project_id=own, path="own")
    snapshot = dsh.json("capture")["id"]
    for table in ("part", "message", "session", "project"):
        db.sql(f"DELETE FROM {table}")
    if other:
        db.first(*CHAT, session_id="ses_other", project_id=other, path="other")
    dsh.json("restore", snapshot, "--original")
    assert db.sql("SELECT project_id, path FROM session WHERE id = ?", ID) == [expected]


def test_a_hook_saves_a_session_by_its_id_but_no_subagent_alone(dsh):
    db = Database(dsh, "1")
    db.first(*CHAT)
    db.first(*CHAT, session_id="ses_c", parent_id=ID)
    for session_id in ("ses_c", ID):
        hook.handle_event("opencode", json.dumps({"trigger": "exit", "session_id": session_id}).encode())
    assert [each["session_id"] for each in dsh.json("list")] == [ID]


def test_the_working_context_is_what_the_program_loads(dsh):
    files = {
        "my project/AGENTS.md": "",
        "my project/CLAUDE.md": "",
        ".claude/CLAUDE.md": "",
        ".claude/skills/money/SKILL.md": "",
        ".config/opencode/opencode.json": '{"mcp": {"stock": {}, "off": {"enabled": false}}}',
    }
    for name, content in files.items():
        (dsh.home / name).parent.mkdir(parents=True, exist_ok=True)
        (dsh.home / name).write_text(content)
    names = [item.name for item in OpenCode(Setup(dsh.home)).working_context(dsh.project)]
    assert names == [str(dsh.home / ".claude/CLAUDE.md"), str(dsh.project / "AGENTS.md"), "money", "stock"]


@pytest.mark.parametrize("is_worktree", [False, True])
def test_a_session_in_a_subfolder_gets_the_project_of_its_repository(dsh, is_worktree):
    db, top = Database(dsh, "1"), str(dsh.home)
    (dsh.home / ".git").mkdir()
    places = ("/elsewhere", json.dumps([top])) if is_worktree else (top, "[]")
    db.sql("INSERT INTO project VALUES ('shop', ?, ?, 0, 0, 'git')", *places)
    db.sql("INSERT INTO project VALUES ('of version 2, before git init', ?, '[]', 9, 9, NULL)", top)
    restored(dsh)
    assert db.sql("SELECT project_id FROM session") == [("shop",)]


def test_a_program_that_names_no_version_is_not_guessed(dsh):
    db = Database(dsh, "1", "2")
    dsh.program("opencode", "exit 1")
    before = db.dump()
    assert "did not answer" in restore_into(dsh).refusal()
    assert db.dump() == before
