"""`dsh sessions` beside an agent that is really running."""

import pytest

from tests.conformance import marked
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.moves import each_agent
from tests.conformance.processes import wait_until

pytestmark = [pytest.mark.conformance, pytest.mark.thorough]


@each_agent
def test_a_session_is_live_while_its_agent_has_it_open(recorded, name):
    """Killing leaves the agent's lock and pid files behind. Where nothing can tell, `live` may be null."""
    agent, session = recorded(name)
    other = agent.record("Good morning.")

    def live():
        return {row["session_id"]: row["live"] for row in agent.world.dsh_json("sessions", "--adapter", name)}

    with agent.tui(session.id) as terminal:
        terminal.wait_for(marked.ANSWER, agent.ready)
        idle = live()
        agent.ask(terminal, "What is left to do?")
        terminal.wait_for(DEFAULT_REPLY.text)
        used = live()

    if agent.marks_open_sessions:
        assert idle == used == {session.id: True, other.id: False}
    elif agent.shares_one_file:
        assert idle == used == {session.id: None, other.id: None}
    else:
        assert idle[session.id] is not False
        assert (used[session.id], bool(used[other.id])) == (True, False)
    wait_until(lambda: live() == {session.id: False, other.id: False}, lambda: f"After the kill: {live()}")
