"""The subagents that Claude Code 2.0 wrote beside their sessions stay with the right session."""

import json
from pathlib import Path

import pytest

from tests.support.work import CcSession


def subagent_beside(session, name):
    common = {"isSidechain": True, "sessionId": session.id, "agentId": name, "timestamp": "2026-01-07T12:00:00Z"}
    line = {"type": "user", "uuid": name, "message": {"role": "user", "content": f"Task {name}"}, **common}
    file = session.path.with_name(f"agent-{name}.jsonl")
    file.write_text(json.dumps(line) + "\n")
    return file


@pytest.fixture
def sessions(dsh):
    made = CcSession(dsh), CcSession(dsh)
    for session in made:
        session.turn(f"Work in {session.id}")
    return made


def test_they_are_captured_with_their_session_and_put_back_beside_it(dsh, sessions):
    own, other = subagent_beside(sessions[0], "a1"), subagent_beside(sessions[1], "b2")
    own.with_name("agent-empty.jsonl").touch()
    content, snapshot = own.read_bytes(), dsh.json("capture", "--session", sessions[0].path)["id"]
    for file in (own, other, sessions[0].path):
        file.unlink()
    dsh.json("restore", snapshot, "--original")
    assert own.read_bytes() == content
    assert not other.exists()


def test_a_new_session_gets_them_where_claude_code_now_looks(dsh, sessions):
    subagent_beside(sessions[0], "a1")
    made = dsh.json("restore", dsh.json("capture", "--session", sessions[0].path)["id"], "--adapter", "cc")
    copy = Path(made["path"]).with_suffix("") / "subagents" / "agent-a1.jsonl"
    assert json.loads(copy.read_text())["sessionId"] == made["session_id"]


def test_one_that_begins_later_is_a_change_of_its_session_alone(dsh, sessions):
    late = sessions[0].path.with_name("agent-a1.jsonl")
    late.touch()
    dsh.json("capture", "--all")
    subagent_beside(sessions[0], "a1")
    dsh.json("capture", "--all")
    assert dsh.json("stats")["space"]["snapshots"] == 3


def test_one_is_still_found_by_its_id_and_saved_without_its_session(dsh, sessions):
    subagent_beside(sessions[0], "a1")
    subagent_beside(sessions[1], "b2")
    sessions[1].path.write_text("")
    saved = {snapshot["session_id"] for snapshot in dsh.json("capture", "--all")}
    assert saved == {sessions[0].id, "agent-b2"}
    assert dsh.json("capture", "--session", "agent-a1")["session_id"] == "agent-a1"
