"""The harness measures what it claims to: each agent, without `dsh`, resumes its own recording."""

import pytest

from tests.conformance import marked
from tests.conformance.moves import each_agent

pytestmark = pytest.mark.conformance


@each_agent
def test_an_agent_sends_all_of_its_own_session(recorded, name):
    agent, session = recorded(name)

    request = agent.resume(session.id)

    assert request.problems == []
    assert len(marked.grade(request)) == 13
    assert marked.missing(request) == marked.withheld(agent)
    assert [reasoning.text for reasoning in request.reasoning] == [marked.THINKING]
    assert [text for text in agent.injects if not request.mentions(text)] == []


@pytest.mark.thorough
def test_synapse_keeps_both_images_but_can_send_a_tools_image_only_to_anthropic(recorded):
    synapse, session = recorded("synapse")

    anthropic = synapse.world.agent("synapse", sees_images=True, provider="anthropic").resume(session.id)
    chat = synapse.world.agent("synapse", sees_images=True).resume(session.id)

    assert (anthropic.problems, marked.missing(anthropic)) == ([], [])
    assert "a tool message cannot hold image_url" in chat.problems[0]


def test_codex_sends_all_of_a_code_mode_session(world):
    codex = world.agent("codex", code_mode=True)

    request = codex.resume(marked.record(codex).id)

    assert request.problems == []
    assert marked.missing(request) == []
    assert {call.name for call in request.calls} == {"exec"}


@pytest.mark.thorough
@each_agent
def test_another_session_in_the_same_project_scores_nothing(recorded, name):
    agent, _ = recorded(name)

    request = agent.resume(agent.record("Good morning.").id)

    assert request.mentions("Good morning.")
    assert not any(marked.grade(request).values())


@pytest.mark.thorough
@each_agent
def test_a_lost_output_is_noticed(recorded, name):
    agent, session = recorded(name)
    agent.damage(session.id, marked.OUTPUTS["south.txt"].encode(), b"Lost.")

    assert marked.missing(agent.resume(session.id)) == ["second parallel result", *marked.withheld(agent)]


@pytest.mark.parametrize("name", ["cc", "codex"])
def test_a_refusal_is_noticed_even_if_the_agent_recovers(recorded, name):
    """Edited thinking no longer fits its signature. Claude Code then drops it, tries again and exits 0."""
    agent, session = recorded(name)
    agent.damage(session.id, marked.THINKING.encode(), b"Edited.")

    request = agent.resume(session.id)

    assert request.problems
    assert request.refused
