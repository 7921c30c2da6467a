"""Qwen Code's hooks, its terminal, and a session that is put back."""

import pytest

from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, restore
from tests.conformance.scenarios import SUMMARY, compacted, troubled
from tests.conformance.test_hooks import hooked, kept
from tests.conformance.test_original import first_request, resume
from tests.support.hooks import wait_for_hooks

pytestmark = pytest.mark.conformance


@pytest.mark.proves("hooks", "qwen")
def test_the_hooks_alone_keep_a_session(world):
    qwen, home = hooked(world, "qwen")
    qwen.record("Good morning.", [Reply("It is a fine one.")])
    wait_for_hooks(home)
    (ended,) = [data for snapshot, data in kept(home) if snapshot.trigger == "turn-end"]
    assert b'"parts":[{"text":"It is a fine one."}]' in ended
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()


def test_a_deleted_session_is_put_back_in_another_folder(recorded):
    qwen, session = recorded("qwen")
    world, snapshot = qwen.world, capture(qwen)["id"]
    qwen.delete(session.id)
    world.project = world.home / "moved 🙂"
    world.project.mkdir()
    world.dsh_json("restore", snapshot, "--original", "--cwd", world.project)
    assert marked.missing(qwen.resume(session.id)) == []


@pytest.mark.thorough
def test_a_new_session_is_shown_the_handoff_note(world):
    qwen = world.agent("qwen")
    world.dsh_json("handoff", "install", "--adapter", "qwen", "--start-hook")
    world.dsh_json("handoff", "save", "--next-action", "Paint the tower blue.")
    qwen.record("Good morning.")
    assert world.model.requests[-1].mentions("Paint the tower blue.")
    assert world.model.requests[-1].mentions("continue-in-another-agent")


@pytest.mark.thorough
@pytest.mark.parametrize("scenario", [troubled, compacted])
def test_every_tool_and_a_compaction_of_claude_code_arrive(world, scenario):
    cc, qwen = world.agent("cc"), world.agent("qwen")
    scenario(cc)
    capture(cc)
    request = qwen.resume(restore(qwen)["session_id"])
    assert (request.problems, list(misfits(request))) == ([], [])
    assert (request.mentions(SUMMARY), request.mentions("Step 0.")) == (scenario is compacted, False)


@pytest.mark.thorough
@pytest.mark.proves("terminal", "qwen")
def test_the_terminal_shows_a_restored_session_and_takes_the_first_prompt(recorded):
    cc, _ = recorded("cc")
    world, qwen = cc.world, cc.world.agent("qwen")
    copy = world.dsh_json("resume", "--in", "qwen")["session_id"]
    assert marked.TITLE in world.run("qwen", "sessions", "list").stdout
    with qwen.tui(copy) as terminal:
        terminal.wait_for(marked.PROMPT, marked.ANSWER, qwen.ready)
        assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "qwen")] == [True]
    (row,) = world.dsh_json("status")["conversations"]
    assert [head["adapter"] for head in row["heads"]] == ["cc"]
    request = first_request(world, resume("--in", "qwen", "--prompt", "/etc is next."), "/etc is next.")
    assert marked.missing(request) == []
