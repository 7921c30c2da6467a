"""What a user sees of a restored session. A TUI can hide, or crash on, a file that a headless run accepts."""

import pytest

from tests.conformance import marked
from tests.conformance.agents import DRIVERS
from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.moves import MOVED, RING, capture, move, restore
from tests.conformance.terminal import Terminal

pytestmark = pytest.mark.conformance

OWN = [pytest.param(name, name, marks=pytest.mark.thorough) for name in DRIVERS]


@pytest.mark.parametrize(("source_name", "target_name"), [*RING, *OWN])
@pytest.mark.proves("terminal", "target_name")
def test_the_printed_command_opens_the_session(recorded, source_name, target_name):
    source, _ = recorded(source_name)
    world = source.world
    target = world.agent(target_name)
    restored = move(source, target)

    with Terminal(world, ["sh", "-c", restored["resume_command"]], cwd=world.home) as terminal:
        terminal.wait_for(*marked.PROMPT.split(), marked.ANSWER, target.ready)  # the prompt may be wrapped
        target.show_calls(terminal)
        commands = [f"cat {name}" for name in marked.OUTPUTS]
        details = [*commands, *marked.OUTPUTS.values(), "upkeep.md", "lamp.png"]
        terminal.wait_for(marked.OPENING, *(target.call_labels or details))
        target.show_calls(terminal)
        request = target.ask(terminal, "Where are we?", [Reply(calls=[target.run("pwd")])])
        terminal.wait_for(DEFAULT_REPLY.text)

    assert request.problems == []
    assert marked.missing(request) == marked.withheld(target)
    assert any(MOVED in text for text in request.texts("user"))
    (where,) = next(filter(None, (marked.results_of(sent, "'pwd'") for sent in world.model.requests)))
    assert str(world.project) in where.text


@pytest.mark.thorough
@pytest.mark.parametrize(("source_name", "target_name"), RING)
def test_the_picker_lists_the_session_under_its_title(recorded, source_name, target_name):
    source, session = recorded(source_name)
    target = source.world.agent(target_name)
    capture(source)
    source.delete(session.id)  # it has the same title
    if target_name == "codex":  # it finds unregistered files only until it knows of one session in the project
        with target.tui() as terminal:
            target.ask(terminal, "An earlier chat.")
            terminal.wait_for(DEFAULT_REPLY.text)

    restore(target)

    with target.picker() as terminal:
        terminal.wait_for(marked.TITLE)
