"""The states of sessions that real agents wrote."""

import shutil

import pytest

from dsh_resume.ir import branch_of, turns_of
from dsh_resume.ops.diagnosis import diagnose, find_loop
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import read_session
from tests.support.corpus import conversations
from tests.support.shared import SHARED, needs_shared, shared_files

pytestmark = needs_shared

UNWELL = {
    "00000007-": "interrupted",
    "00000013-": "interrupted",
    "71e5f596d6b1": "interrupted",
    "e0db4abb2f84": "failed",
    "killed.jsonl": "interrupted",
}
DAMAGE = {
    "cc.f32fd9b8429b": [("record-salvaged", 128)],
    "cc.f5ac53c9195b": [("result-orphaned", 1)],
    "codex.8c3e4d9d5603": [("record-salvaged", 1837)],
    "codex.ac505f4386ba": [("image-invalid", 6)],
}
CRASHED = dict.fromkeys(("crashtool001", "crashpar0001", "crashmodel01", "crashsub0001"), "interrupted")


@pytest.mark.parametrize(
    "path",
    shared_files(
        "agents/cc/samples/projects/*/*.jsonl", "agents/codex/samples/**/rollout-*", "agents/pi/samples/*.jsonl"
    ),
)
def test_a_sample_gets_its_state(dsh, path):
    state = next((state for mark, state in UNWELL.items() if mark in path.name), "healthy")
    (session,) = dsh.json("doctor", "--session", path, code=0 if state == "healthy" else 3)["sessions"]
    assert session["state"] == state


@pytest.mark.parametrize(
    ("sample", "states"),
    [
        ("healthy", dict.fromkeys(("chat00000001", "tools0000001", "sub000000001", "compact00001"), "healthy")),
        ("crashed", CRASHED | {"approval0001": "waiting", "failed000001": "failed", "cancel000001": "healthy"}),
    ],
)
def test_each_synapse_thread_gets_its_state(dsh, sample, states):
    shutil.copytree(SHARED / "agents/synapse/samples" / sample, dsh.project / ".synapse")
    sessions = dsh.json("doctor", code=3 if sample == "crashed" else 0)["sessions"]
    assert {each["session_id"]: each["state"] for each in sessions} == states


@pytest.mark.parametrize(("thread", "state", "code"), [("done", "healthy", 0), ("stopped", "interrupted", 3)])
def test_a_plain_graph_gets_its_state(dsh, thread, state, code):
    path = shutil.copy(SHARED / "agents/synapse/samples/plain-langgraph.sqlite", dsh.project)
    assert dsh.json("doctor", "--session", f"{path}#{thread}", code=code)["sessions"][0]["state"] == state


@pytest.mark.parametrize("label", conversations())
def test_the_corpus_has_only_its_known_damage_and_no_loop(dsh, label):
    with Runtime() as runtime:
        found = choose_session(runtime, None, str(conversations()[label]))
    session = read_session(found.adapter, found.adapter.collect(found.source))
    diagnosis = diagnose(found)
    problems = [each for each in diagnosis.findings if each.level == "problem" and not each.kind.endswith("-open")]
    assert [(each.kind, each.line) for each in problems] == DAMAGE.get(label, [])
    assert (diagnosis.state == "damaged") == (label in DAMAGE)
    branch, health = branch_of(session, undo=lambda _: True), found.adapter.health()
    assert not any(find_loop(branch, turn.steps, health) for turn in turns_of(session))
