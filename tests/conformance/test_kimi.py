"""What only Kimi Code needs: its list, its TUI, its hooks, and its own provider's rule for thinking."""

import shutil

import pytest

from tests.conformance import compare, marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import move
from tests.conformance.processes import wait_until

pytestmark = pytest.mark.conformance


def test_a_restored_session_is_listed_and_suits_kimis_own_model(recorded):
    """That model refuses a call without reasoning, and another agent's calls have none."""
    source, _ = recorded("cc")
    target = source.world.agent("kimi", provider="kimi", model="kimi-k2-thinking")
    restored = move(source, target)
    assert marked.TITLE in source.world.run("kimi", "session", "list").stdout
    request = target.resume(restored["session_id"])
    # To its own provider, Kimi Code sends a tool's image inside the result, which the mock does not take.
    assert [problem for problem in request.problems if "cannot hold image_url" not in problem] == []
    assert marked.missing(request) == ["tool's image"]
    assert list(compare.misfits(request)) == []


@pytest.mark.thorough
@pytest.mark.proves("hooks", "kimi")
def test_hooks_alone_keep_a_session_that_comes_back_as_it_was(world):
    agent = world.agent("kimi")
    world.dsh_json("hooks", "install", "--adapter", "kimi")
    world.dsh_json("handoff", "install", "--adapter", "kimi")
    session = marked.record(agent)
    assert world.model.requests[0].mentions("continue-in-another-agent")
    agent.say("And the roof?", session.id, [Reply("The roof is slate.")])

    def is_kept():
        return any("The roof is slate." in world.dsh("show", each["id"]).stdout for each in world.dsh_json("list")[:1])

    wait_until(is_kept, lambda: "No hook saved the last turn.")
    shutil.rmtree(agent.home / "sessions")
    world.dsh_json("restore", world.dsh_json("list")[0]["id"], "--original")
    request = agent.resume(session.id)
    assert (request.problems, marked.missing(request), request.mentions("The roof is slate.")) == ([], [], True)


@pytest.mark.thorough
@pytest.mark.proves("terminal", "kimi")
def test_the_tui_shows_a_restored_session_and_what_it_undoes_stays_behind(recorded):
    source, _ = recorded("cc")
    world, agent = source.world, source.world.agent("kimi")
    session = move(source, agent)["session_id"]
    terminal = agent.tui(session)
    terminal.wait_for("rust")
    terminal.press("Enter")
    terminal.wait_for(marked.ANSWER)
    assert marked.missing(agent.ask(terminal, "Paint the tower pink.", [Reply("It is pink.")])) == []
    terminal.wait_for("It is pink.")
    assert [each["live"] for each in world.dsh_json("sessions", "--adapter", "kimi")] == [True]
    terminal.submit("/undo 1")
    wait_until(lambda: "context.undone" in agent.path(session).read_text(), terminal.screen)
    codex = world.agent("codex")
    request = codex.resume(move(agent, codex)["session_id"])
    assert (marked.missing(request), request.mentions("pink")) == ([], False)
