"""The commands find Qwen Code's sessions and their files, and follow its settings."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_qwen import Qwen
from dsh_resume.sdk import Setup
from tests.adapters.gemini.chats import digest
from tests.adapters.qwen.chats import ID, call, chat, lines, model, result, system, user


def configure(dsh, settings):
    (dsh.home / ".qwen").mkdir(exist_ok=True)
    (dsh.home / ".qwen/settings.json").write_text("// Mine.\n" + json.dumps(settings))


def test_a_loose_file_is_not_taken_for_one_of_claude_code(dsh):
    (dsh.project / "copy.jsonl").write_bytes(lines(system("at_command"), user("Go."), model("Yes."), cwd=dsh.project))
    assert dsh.json("capture", "--session", "copy.jsonl")["adapter"] == "qwen"
    assert dsh.json("capture", "--session", dsh.session("cc").path)["adapter"] == "cc"


@pytest.mark.parametrize(("variable", "value"), [("QWEN_HOME", "~/other"), ("QWEN_RUNTIME_DIR", "{home}/other")])
def test_a_variable_moves_the_sessions(dsh, monkeypatch, variable, value):
    path = chat(dsh)
    path.with_suffix(".ledger.jsonl").write_bytes(path.read_bytes().replace(ID.encode(), b"ledger"))
    (dsh.home / ".qwen").rename(dsh.home / "other")
    monkeypatch.setenv(variable, value.format(home=dsh.home))
    assert [session["session_id"] for session in dsh.json("sessions")] == [ID]


def test_only_the_sessions_own_files_are_captured_and_they_come_back(dsh):
    outputs = dsh.home / ".qwen/tmp" / digest(dsh.project)
    named = [outputs / "run_1.output", outputs / "tool-results/c2.txt", outputs.with_name("0" * 64) / "other.output"]
    results = [result(f"c{at}", output=f"Full output saved to: {file}\n") for at, file in enumerate(named)]
    path = chat(dsh, user("Go."), model(*(call(f"c{at}") for at in range(3))), *results)
    agent = path.parents[1] / f"subagents/{ID}/agent-a.jsonl"
    own, others = [*named[:2], agent], [named[2], agent.with_suffix(".meta.json"), outputs / "unnamed.output"]
    for file in (*own, *others):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file.name)
    snapshot = dsh.json("capture")["id"]
    for file in (path, *own, *others):
        file.unlink()

    dsh.json("restore", snapshot, "--original")

    assert [file.read_text() for file in own] == [file.name for file in own]
    assert [file for file in others if file.exists()] == []
    moved = Path(dsh.json("restore", snapshot, "--adapter", "pi")["path"]).read_text()
    assert [str(file) in moved for file in named] == [False, False, True]


def test_the_title_is_compact_and_last_and_every_record_has_the_folder(dsh):
    path = Path(dsh.json("switch", "qwen", "--session", dsh.session("pi").path)["path"])
    records = path.read_text().splitlines()
    assert '"subtype":"custom_title"' in records[-1]
    assert {json.loads(record)["cwd"] for record in records} == {str(dsh.project)}
    assert json.loads(records[0])["parentUuid"] is None


@pytest.mark.parametrize(
    ("settings", "window"),
    [
        ({}, 200_000),
        ({"model": {"name": "qwen/Qwen3-Coder-Next"}}, 262_144),
        ({"model": {"name": "qwen3-coder-plus", "generationConfig": {"contextWindowSize": 9000}}}, 9000),
        (
            {
                "model": {"name": "mine"},
                "modelProviders": {"openai": [{"id": "mine", "generationConfig": {"contextWindowSize": 7000}}]},
            },
            7000,
        ),
    ],
)
def test_the_window_is_that_of_the_configured_model(dsh, settings, window):
    configure(dsh, settings)
    assert Qwen(Setup(dsh.home)).target(dsh.project, datetime.now(UTC)).window == window


def test_a_session_is_live_while_the_process_that_claimed_it_runs(dsh):
    claim = chat(dsh).with_suffix(".runtime.json")
    for started, is_live in ((datetime.now(UTC).timestamp(), True), (0, False)):
        claim.write_text(json.dumps({"pid": os.getpid(), "started_at": started}))
        assert [session["live"] for session in dsh.json("sessions")] == [is_live]


def test_doctor_says_when_nothing_is_recorded(dsh):
    chat(dsh)
    configure(dsh, {"general": {"chatRecording": False}})
    assert "writes no session files" in dsh("doctor").out
