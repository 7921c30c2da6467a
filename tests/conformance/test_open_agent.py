"""Restore tells of a restart only if one is needed."""

import pytest

from tests.conformance import marked
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.moves import capture, each_agent, restore

pytestmark = [pytest.mark.conformance, pytest.mark.thorough]


@each_agent
def test_an_open_agent_lists_the_new_session_without_a_restart(recorded, name):
    source, session = recorded(name)
    capture(source)
    source.delete(session.id)  # it has the same title
    with source.tui() as terminal:
        source.ask(terminal, "An earlier chat.")
        terminal.wait_for(DEFAULT_REPLY.text)
        hint = restore(source)["hint"]
        assert not hint or source.picker_command in hint
        terminal.submit(source.picker_command)
        terminal.wait_for(marked.TITLE, seconds=15)
