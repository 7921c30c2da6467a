"""`dsh sessions` beside an agent that is really running."""

import pytest

from tests.conformance import marked
from tests.conformance.moves import each_agent
from tests.conformance.processes import wait_until

pytestmark = pytest.mark.conformance


@each_agent
def test_a_session_is_live_while_its_agent_has_it_open(recorded, name):
    """Killing leaves the agent's lock and pid files behind. Where nothing can tell, `live` is null, never a guess."""
    agent, session = recorded(name)
    other = agent.record("Good morning.")
    running, stopped = (True, False) if agent.shows_liveness else (None, None)

    def live():
        return {row["session_id"]: row["live"] for row in agent.world.dsh_json("sessions", "--adapter", name)}

    with agent.tui(session.id) as terminal:
        terminal.wait_for(marked.ANSWER, agent.ready)
        assert live() == {session.id: running, other.id: stopped}

    wait_until(lambda: live() == {session.id: stopped, other.id: stopped}, lambda: f"After the kill: {live()}")
